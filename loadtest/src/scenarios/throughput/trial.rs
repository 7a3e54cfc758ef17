//! One contender's turn at a topic that is already full.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::contender::{Contender, DESTINATION, Running};
use crate::scenarios::Harness;
use crate::scenarios::measure::{self, MIB, delivery_times, settle};
use crate::scenarios::peer::Peer;
use crate::{Cluster, Endpoint, Form, Reply, Service, Traffic, Usage, secs};

pub const SOURCES: u64 = 1_000;
pub const SLOW_REPLY: Duration = Duration::from_millis(200);
pub const PARTITIONS: i32 = 12;

/// Filled once, and read by each contender in a group of its own.
pub struct Topic {
    pub owner: Cluster,
    pub traffic: Traffic,
    pub jobs: u64,
}

impl Topic {
    pub async fn fill(harness: &Harness<'_>, partitions: i32, sources: u64, jobs: u64) -> Result<Self> {
        let mut owner = harness.cluster()?;
        owner.use_kafka(partitions).await?;
        // The value is the body, so that the relay and the peer can send it as it is.
        let traffic = Traffic::spread(sources, DESTINATION, 500).in_form(Form::Raw);
        owner.generator(&traffic)?.burst(jobs).await?;
        Ok(Self { owner, traffic, jobs })
    }
}

#[derive(Default)]
pub struct Trial {
    pub rate: f64,
    /// Microseconds a job, for each kind of process.
    pub cpu: BTreeMap<&'static str, f64>,
    /// Microseconds a job of its own processes and MySQL.
    pub total_cpu: f64,
    /// MiB, for each kind of its own processes, and for MySQL since its start.
    pub peak_memory: BTreeMap<&'static str, f64>,
    /// Bytes a job that MySQL wrote to its files.
    pub written: f64,
}

pub fn endpoint(reply_after: Duration) -> Result<Endpoint> {
    measure::endpoint(1, move |_| Reply::ok().after(reply_after))
}

/// Delivers the whole topic, and audits.
pub async fn run(
    harness: &Harness<'_>,
    contender: Contender,
    peer: Option<&Peer>,
    topic: &Topic,
    reply_after: Duration,
) -> Result<Trial> {
    let endpoint = endpoint(reply_after)?;
    let mut watched = vec![("endpoint", std::process::id())];
    let jaeger = matches!(contender, Contender::Traced).then_some(("Jaeger", Service::Jaeger));
    for (name, service) in [("MySQL", Service::Mysql), ("Kafka", Service::Kafka)].into_iter().chain(jaeger) {
        watched.push((name, harness.stack.pid(service).await?));
    }
    let older = watched.iter().map(|(_, pid)| *pid).chain(peer.map(|peer| peer.process.pid()));
    let before = older.map(|pid| Ok((pid, Usage::of(pid)?.cpu))).collect::<Result<BTreeMap<_, _>>>()?;
    let (rows_before, written_before) = mysql_counters(harness).await?;

    let running = Running::start(harness, contender, peer, &topic.owner.topic(), &endpoint.url("/")).await?;
    settle(&[&endpoint], topic.jobs).await;
    running.finish(topic.jobs).await?;
    let own = running.processes();
    let mut trial = Trial::default();
    for process @ (name, pid) in own.iter().chain(&watched) {
        let usage = Usage::of(*pid)?;
        let cpu = (usage.cpu - before.get(pid).copied().unwrap_or_default()).as_secs_f64() * 1e6 / topic.jobs as f64;
        *trial.cpu.entry(name).or_default() += cpu;
        if own.contains(process) || (*name == "MySQL" && contender.uses_mysql()) {
            trial.total_cpu += cpu;
            *trial.peak_memory.entry(name).or_default() += usage.peak_rss_bytes as f64 / MIB;
        }
    }

    let (rows, written) = mysql_counters(harness).await?;
    trial.written = (written - written_before) as f64 / topic.jobs as f64;
    let rows = rows - rows_before;
    ensure!(!contender.uses_mysql() || rows >= topic.jobs, "MySQL took {rows} rows for {} jobs", topic.jobs);
    let verdict = running.cluster.audit(&topic.traffic, topic.jobs, &[&endpoint]).await?;
    running.stop().await?;
    contender.check(&verdict)?;
    let mut times: Vec<_> = delivery_times(&endpoint.arrivals(), topic.jobs).into_iter().flatten().collect();
    times.sort();
    // The peer's consumers join and finish one by one, which does not count against it.
    let left_out = if matches!(contender, Contender::Peer(_)) { times.len() / 10 } else { 0 };
    trial.rate = measure::rate(&times[left_out..times.len() - left_out]);
    Ok(trial)
}

/// How many rows the server has inserted so far, and how many bytes written. Fails if it does not sync at each commit.
async fn mysql_counters(harness: &Harness<'_>) -> Result<(u64, u64)> {
    let question = "SELECT CAST(@@innodb_flush_log_at_trx_commit AS UNSIGNED), CAST(variable_value AS UNSIGNED), \
                    (SELECT CAST(SUM(sum_number_of_bytes_write) AS UNSIGNED) \
                     FROM performance_schema.file_summary_by_event_name) \
                    FROM performance_schema.global_status WHERE variable_name = 'Innodb_rows_inserted'";
    let (flush, rows, written): (u64, u64, u64) =
        sqlx::query_as(question).fetch_one(&mut harness.stack.mysql().await?).await?;
    ensure!(flush == 1, "MySQL does not sync at each commit: innodb_flush_log_at_trx_commit is {flush}");
    Ok((rows, written))
}

/// Jobs a second over `length`, after as long again to get going. For tuning, and for one too slow to finish.
pub async fn sample(
    harness: &Harness<'_>,
    contender: Contender,
    peer: Option<&Peer>,
    topic: &Topic,
    reply_after: Duration,
    length: Duration,
) -> Result<f64> {
    let endpoint = endpoint(reply_after)?;
    let running = Running::start(harness, contender, peer, &topic.owner.topic(), &endpoint.url("/")).await?;
    endpoint.wait_delivered(1, secs(60)).await?;
    let started = Instant::now();
    // Running out of time is the usual end.
    endpoint.wait_delivered(topic.jobs, length * 2).await.ok();
    let ended = Instant::now();
    let verdict = running.cluster.audit(&topic.traffic, topic.jobs, &[&endpoint]).await?;
    running.stop().await?;
    ensure!(verdict.altered.is_empty() && verdict.unknown == 0, "the audit failed: {verdict}");
    let from = started + (ended - started) / 2;
    let delivered = delivery_times(&endpoint.arrivals(), topic.jobs).into_iter().flatten();
    Ok(delivered.filter(|at| (from..ended).contains(at)).count() as f64 / (ended - from).as_secs_f64())
}

//! One contender's turn at a topic that is already full.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::contender::{Contender, DESTINATION, Running, SIGNING_SECRET};
use super::innodb::InnoDb;
use crate::scenarios::Harness;
use crate::scenarios::measure::{self, MIB, delivery_times, settle};
use crate::scenarios::peer::Peer;
use crate::{Cluster, Content, Endpoint, EndpointOptions, Form, Reply, Service, Signatures, Traffic, Usage, secs};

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
        Self::fill_with(harness, Content::Random, partitions, sources, jobs).await
    }

    pub async fn fill_with(
        harness: &Harness<'_>,
        content: Content,
        partitions: i32,
        sources: u64,
        jobs: u64,
    ) -> Result<Self> {
        let mut owner = harness.cluster()?;
        owner.use_kafka(partitions).await?;
        // The value is the body, so that the relay and the peer can send it as it is.
        let traffic = Traffic::spread(sources, DESTINATION, 500).in_form(Form::Raw).with_content(content);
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

impl fmt::Display for Trial {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.0} jobs/s; µs of CPU a job: {:.1?}", self.rate, self.cpu)?;
        if self.written > 0.0 {
            write!(out, "; MySQL wrote {:.0} bytes a job", self.written)?;
        }
        Ok(())
    }
}

pub fn endpoint(reply_after: Duration) -> Result<Endpoint> {
    measure::endpoint(1, move |_| Reply::ok().after(reply_after))
}

fn https_endpoint(reply_after: Duration, signatures: Signatures) -> Result<Endpoint> {
    let options = EndpointOptions { tls: true, keep_requests: false, ..EndpointOptions::default() };
    Endpoint::start_with(options, move |request| {
        signatures.inspect(request);
        Reply::ok().after(reply_after)
    })
}

/// Delivers the whole topic, and audits.
pub async fn run(
    harness: &Harness<'_>,
    contender: Contender,
    peer: Option<&Peer>,
    topic: &Topic,
    reply_after: Duration,
) -> Result<Trial> {
    let signatures = (contender == Contender::Https).then(|| Signatures::new(SIGNING_SECRET)).transpose()?;
    let endpoint = match &signatures {
        Some(signatures) => https_endpoint(reply_after, signatures.clone())?,
        None => endpoint(reply_after)?,
    };
    let mut innodb = None;
    if contender.uses_mysql() {
        let mut server = InnoDb::connect(&harness.stack).await?;
        innodb = Some((server.bytes_written().await?, server));
    }
    let mysql = ("MySQL", harness.stack.pid(Service::Mysql).await?);
    let mut others = vec![("endpoint", std::process::id()), ("Kafka", harness.stack.pid(Service::Kafka).await?)];
    if contender == Contender::Traced {
        others.push(("Jaeger", harness.stack.pid(Service::Jaeger).await?));
    }
    let older = others.iter().chain([&mysql]).map(|(_, pid)| *pid).chain(peer.map(|peer| peer.process.pid()));
    let mut meter = Meter::start(older, topic.jobs)?;

    let mut running = Running::start(harness, contender, peer, &topic.owner.topic(), &endpoint).await?;
    settle(&[&endpoint], topic.jobs).await;
    running.finish(contender, topic.jobs).await?;
    running.processes().into_iter().try_for_each(|process| meter.charge(process))?;
    others.into_iter().try_for_each(|process| meter.note(process).map(drop))?;
    running.stop().await?;

    contender.check(&running.cluster.audit(&topic.traffic, topic.jobs, &[&endpoint]).await?)?;
    if let Some(signatures) = signatures {
        signatures.check(topic.jobs)?;
    }
    if let Some((before, mut innodb)) = innodb {
        // MySQL's CPU is read after its last pages are written, and before it is asked to count rows.
        meter.trial.written = (innodb.bytes_written().await? - before) as f64 / topic.jobs as f64;
        meter.charge(mysql)?;
        let stored = innodb.jobs_stored(&running.cluster).await?;
        ensure!(stored >= topic.jobs, "MySQL holds {stored} of {} jobs", topic.jobs);
    }
    let mut times: Vec<_> = delivery_times(&endpoint.arrivals(), topic.jobs).into_iter().flatten().collect();
    times.sort();
    Ok(Trial { rate: measure::rate(&times[contender.timed(times.len())]), ..meter.trial })
}

/// Enters what processes have used into a [`Trial`].
struct Meter {
    /// The CPU time of those that are older than the turn, at its start.
    before: BTreeMap<u32, Duration>,
    jobs: u64,
    trial: Trial,
}

impl Meter {
    fn start(older: impl Iterator<Item = u32>, jobs: u64) -> Result<Self> {
        let before = older.map(|pid| Ok((pid, Usage::of(pid)?.cpu))).collect::<Result<_>>()?;
        Ok(Self { before, jobs, trial: Trial::default() })
    }

    /// Enters a process's CPU a job, and returns it.
    fn note(&mut self, (name, pid): (&'static str, u32)) -> Result<f64> {
        let used = Usage::of(pid)?.cpu - self.before.get(&pid).copied().unwrap_or_default();
        let cpu = used.as_secs_f64() * 1e6 / self.jobs as f64;
        *self.trial.cpu.entry(name).or_default() += cpu;
        Ok(cpu)
    }

    /// Like [`Self::note`], for a process whose CPU and memory are the contender's cost.
    fn charge(&mut self, (name, pid): (&'static str, u32)) -> Result<()> {
        self.trial.total_cpu += self.note((name, pid))?;
        *self.trial.peak_memory.entry(name).or_default() += Usage::of(pid)?.peak_rss_bytes as f64 / MIB;
        Ok(())
    }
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
    let mut running = Running::start(harness, contender, peer, &topic.owner.topic(), &endpoint).await?;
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

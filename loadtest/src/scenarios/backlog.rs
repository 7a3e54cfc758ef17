//! Many waiting jobs: the memory that they take, and the time to recover and to deliver them.

use std::time::Instant;

use anyhow::Result;
use rdkafka::producer::{FutureProducer, FutureRecord};

use super::measure::{self, MIB, settle};
use super::{Harness, Part, Target};
use crate::{Cluster, Endpoint, Node, Reply, Role, Traffic, secs, wait_for};

const KIB: usize = 1024;

pub async fn run(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    match part.name {
        "million" => million(harness, part).await,
        "compressed" => compressed(harness, part).await,
        _ => payload(harness, part).await,
    }
}

async fn million(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    // What any restart takes would otherwise weigh ten times as much on each job of the small backlog.
    let restart = Backlog::fill(harness, 1, KIB).await?.kill_and_recover().await?;
    part.note("a restart with one job, which is left out of the recoveries", restart, "s");
    let mut costs = Vec::new();
    for jobs in [harness.count(100_000), harness.count(1_000_000)] {
        let mut backlog = Backlog::fill(harness, jobs, KIB).await?;
        let limit = Target::AtMost(400.0);
        part.judge(format!("{jobs} jobs: peak memory while they come and wait"), backlog.peak_memory()?, "MiB", limit);
        let recovery = (backlog.kill_and_recover().await? - restart).max(0.0) * 1e6 / jobs as f64;
        part.judge(format!("{jobs} jobs: peak memory while recovering"), backlog.peak_memory()?, "MiB", limit);
        part.note(format!("{jobs} jobs: recovery for each"), recovery, "µs");
        let drain = backlog.deliver(part).await?;
        part.judge(format!("{jobs} jobs: peak memory by the end of the drain"), backlog.peak_memory()?, "MiB", limit);
        part.note(format!("{jobs} jobs: drain for each"), drain, "µs");
        costs.push((recovery, drain));
    }
    part.judge("recovery per job, large backlog over small", costs[1].0 / costs[0].0, "", Target::AtMost(1.5));
    part.judge("drain per job, large backlog over small", costs[1].1 / costs[0].1, "", Target::AtMost(1.5));
    Ok(())
}

async fn payload(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    // Even the smaller payloads come to more than the default cache of 128 MiB.
    let jobs = harness.count(150_000);
    let mut peaks = Vec::new();
    for kib in [1, 10] {
        let backlog = Backlog::fill(harness, jobs, kib * KIB).await?;
        backlog.deliver(part).await?;
        let peak = backlog.peak_memory()?;
        part.note(format!("{jobs} jobs of {kib} KiB: peak memory, drain included"), peak, "MiB");
        peaks.push(peak);
    }
    part.judge("memory, large payloads over small", peaks[1] / peaks[0], "", Target::AtMost(1.1));
    Ok(())
}

/// Records that shrink up to 5,000 times, behind small ones that give no warning of it.
async fn compressed(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    let job = |items: usize| {
        format!(
            r#"{{"source":"shop","destination":"up","payload":[{}0]}}"#,
            r#"{"sku":"A-1","count":1},"#.repeat(items)
        )
    };
    let (small, large, count) = (job(1), job(37_500), harness.count(2_500));
    for (codec, partitions) in [("zstd", 1), ("zstd", 48), ("gzip", 48), ("lz4", 48)] {
        let endpoint = measure::endpoint(1, |_| Reply::ok())?;
        let mut cluster = harness.mysql_cluster(partitions).await?;
        cluster.add_destination("up", &endpoint.url("/"), "")?;
        let mut config = cluster.stack.kafka().client_config();
        let producer: FutureProducer = config.set("compression.type", codec).set("linger.ms", "0").create()?;
        let (topic, records) = (cluster.topic(), [&small, &large].map(|job| (0..count).map(move |_| job)));
        for (job, partition) in records.into_iter().flatten().zip((0..partitions).cycle()) {
            let record = FutureRecord::<(), _>::to(&topic).partition(partition).payload(job);
            producer.send(record, secs(60)).await.map_err(|(error, _)| error)?;
        }
        let run = cluster.start(Role::Run).await?;
        wait_for("every job to arrive", secs(1800), async || Ok(endpoint.calls() as u64 >= 2 * count)).await?;
        let name = format!("{count} records of 900 kB, {codec}, partitions: {partitions}: peak memory");
        part.judge(name, run.usage()?.peak_rss_bytes as f64 / MIB, "MiB", Target::AtMost(600.0));
    }
    Ok(())
}

/// Jobs of 100 sources behind an endpoint that answers 503. `run` has the Director, so memory counts ingest's too.
struct Backlog {
    run: Node,
    cluster: Cluster,
    endpoint: Endpoint,
    traffic: Traffic,
    jobs: u64,
}

impl Backlog {
    async fn fill(harness: &Harness<'_>, jobs: u64, size: usize) -> Result<Self> {
        let endpoint = measure::endpoint(1, |_| Reply::status(503))?;
        let mut cluster = harness.mysql_cluster(4).await?;
        cluster.add_destination("down", &endpoint.url("/"), "")?;
        let run = cluster.start(Role::Run).await?;
        let traffic = Traffic::spread(100, "down", size);
        cluster.generator(&traffic)?.burst(jobs).await?;
        cluster.offsets()?.wait_caught_up(secs(900)).await?;
        Ok(Self { run, cluster, endpoint, traffic, jobs })
    }

    fn peak_memory(&self) -> Result<f64> {
        Ok(self.run.usage()?.peak_rss_bytes as f64 / MIB)
    }

    /// Seconds from the restart until the Director has them all again.
    async fn kill_and_recover(&mut self) -> Result<f64> {
        self.run.kill()?;
        let started = Instant::now();
        self.run.respawn()?;
        wait_for("every job to be recovered", secs(600), async || Ok(self.run.api.jobs("pending").await? >= self.jobs))
            .await?;
        Ok(started.elapsed().as_secs_f64())
    }

    /// Microseconds a job, after the first fifth of them, in which the queues pick up speed.
    async fn deliver(&self, part: &Part) -> Result<f64> {
        self.endpoint.set_script(|_| Reply::ok());
        settle(&[&self.endpoint], self.jobs).await;
        let verdict = self.cluster.audit(&self.traffic, self.jobs, &[&self.endpoint]).await?;
        part.say(format!("audit: {verdict}"));
        verdict.check_exactly_once()?;
        let successes = measure::times(&self.endpoint.arrivals(), |arrival| arrival.succeeded());
        Ok(1e6 / measure::rate(&successes[successes.len() / 5..]))
    }
}

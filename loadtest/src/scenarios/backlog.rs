//! Many waiting jobs: the memory that they take, and the time to recover, to deliver and to find them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rdkafka::producer::{FutureProducer, FutureRecord};

use super::measure::{self, MIB, settle};
use super::{Harness, Part, Target};
use crate::{Cluster, Endpoint, Node, Reply, Role, Traffic, secs, wait_for};

const KIB: usize = 1024;
const SOURCES: u64 = 100;

pub async fn run(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    match part.name {
        "million" => million(harness, part).await,
        "interleaved" => interleaved(harness, part).await,
        "keys" => keys(harness, part).await,
        "lookup" => lookup(harness, part).await,
        "compressed" => compressed(harness, part).await,
        _ => payload(harness, part).await,
    }
}

async fn million(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    let small = Costs::measure(harness, part, harness.count(100_000), Traffic::spread(SOURCES, "down", KIB)).await?;
    small.judge(part, 400.0);
    let large = beside_baseline(harness, part, SOURCES).await?;
    part.judge("recovery per job, large backlog over small", large.recovery / small.recovery, "", Target::AtMost(1.5));
    part.judge("drain per job, large backlog over small", large.drain / small.drain, "", Target::AtMost(1.5));
    Ok(())
}

/// The queues take turns, so a queue's jobs lie far apart, and neighbours in the JobDB go out at different times.
async fn interleaved(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    beside_baseline(harness, part, harness.count(100_000)).await.map(drop)
}

/// Each job has an order key of its own.
async fn keys(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    let traffic = Traffic::spread(SOURCES, "down", KIB).ordered(Some);
    Costs::measure(harness, part, harness.count(1_000_000), traffic).await?.judge(part, 500.0);
    Ok(())
}

/// A million jobs.
async fn beside_baseline(harness: &Harness<'_>, part: &mut Part, sources: u64) -> Result<Costs> {
    let traffic = Traffic::spread(sources, "down", KIB);
    let own = Costs::measure(harness, part, harness.count(1_000_000), traffic.clone()).await?;
    own.judge(part, 400.0);
    let Some(baseline) = harness.baseline() else {
        part.say("recovery and drain are not compared with an earlier build, as there is no --baseline");
        return Ok(own);
    };
    let earlier = Costs::measure(&baseline, part, own.jobs, traffic).await?;
    part.note("baseline: peak memory", earlier.memory.into_iter().fold(0.0, f64::max), "MiB");
    for (name, own, earlier) in [("recovery", own.recovery, earlier.recovery), ("drain", own.drain, earlier.drain)] {
        part.note(format!("baseline: {name} for each"), earlier, "µs");
        part.judge(format!("{name} per job, over the baseline's"), own / earlier, "", Target::AtMost(1.0));
    }
    Ok(own)
}

/// Of a backlog that is filled, killed, recovered and delivered.
struct Costs {
    jobs: u64,
    /// The peak in MiB, by the end of the filling, the recovery and the drain.
    memory: [f64; 3],
    /// Microseconds a job.
    recovery: f64,
    drain: f64,
}

impl Costs {
    async fn measure(harness: &Harness<'_>, part: &Part, jobs: u64, traffic: Traffic) -> Result<Self> {
        // What any restart takes would otherwise weigh more on each job of a small backlog.
        let restart = Backlog::fill(harness, 1, traffic.clone()).await?.kill_and_recover().await?;
        let mut backlog = Backlog::fill(harness, jobs, traffic).await?;
        let filled = backlog.peak_memory()?;
        let recovery = (backlog.kill_and_recover().await? - restart) * 1e6 / jobs as f64;
        // One that is lost in the noise of a restart meets no target.
        let recovery = if recovery > 0.0 { recovery } else { f64::NAN };
        let recovered = backlog.peak_memory()?;
        let drain = backlog.deliver(part).await?;
        Ok(Self { jobs, memory: [filled, recovered, backlog.peak_memory()?], recovery, drain })
    }

    fn judge(&self, part: &mut Part, most_mib: f64) {
        let Self { jobs, memory, recovery, drain } = *self;
        for (when, peak) in
            ["while they come and wait", "while recovering", "by the end of the drain"].iter().zip(memory)
        {
            part.judge(format!("{jobs} jobs: peak memory {when}"), peak, "MiB", Target::AtMost(most_mib));
        }
        part.note(format!("{jobs} jobs: recovery for each"), recovery, "µs");
        part.note(format!("{jobs} jobs: drain for each"), drain, "µs");
    }
}

/// Histories in a JobDB with the 4 GiB of jobs at which it would be cycled. Every other job that is looked up has
/// failed again and again meanwhile, so its transitions are spread over the whole JobDB.
async fn lookup(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    let jobs = harness.count(3_200_000);
    let (step, ids) = ((jobs / 200).max(1), Arc::new(Mutex::new(BTreeSet::new())));
    let seen = ids.clone();
    let endpoint = measure::endpoint(1, move |request| {
        let Some(job) = request.job().filter(|job| job % step == 0) else { return Reply::ok() };
        seen.lock().extend(request.header("centrifuge-job-id").map(str::to_owned));
        Reply::status(if job / step % 2 == 0 { 200 } else { 503 })
    })?;
    let mut cluster = harness.mysql_cluster(4).await?;
    cluster.configure("jobdb.cycle_size = '16GiB'")?;
    cluster.add_destination("up", &endpoint.url("/"), "backoff_min = '500ms'\nbackoff_max = '500ms'")?;
    let run = cluster.start(Role::Run).await?;
    cluster.generator(&Traffic::spread(1_009, "up", 500))?.burst(jobs).await?;
    wait_for("every job to be stored", secs(900), async || Ok(run.api.jobs("accepted").await? >= jobs)).await?;
    endpoint.wait_delivered(jobs - jobs.div_ceil(step) / 2, secs(900)).await?;
    let (ids, mut times, mut longest) = (ids.lock().clone(), Vec::new(), 0);
    for id in ids {
        let started = Instant::now();
        let job = run.api.get(&format!("/v1/jobs/{id}")).await?;
        times.push(started.elapsed().as_secs_f64() * 1e3);
        longest = longest.max(job["transitions"].as_array().context("a job has no history")?.len());
    }
    times.sort_by(f64::total_cmp);
    part.note(format!("histories read, of {jobs} jobs"), times.len() as f64, "");
    part.note("transitions in the longest", longest as f64, "");
    part.note("the median lookup", *times.get(times.len() / 2).context("no job was seen")?, "ms");
    part.judge("the slowest lookup", times[times.len() - 1], "ms", Target::AtMost(100.0));
    Ok(())
}

async fn payload(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    // Even the smaller payloads come to more than the default cache of 128 MiB.
    let jobs = harness.count(150_000);
    let mut peaks = Vec::new();
    for kib in [1, 10] {
        let backlog = Backlog::fill(harness, jobs, Traffic::spread(SOURCES, "down", kib * KIB)).await?;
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

/// Jobs behind an endpoint that answers 503. `run` has the Director, so memory counts ingest's too.
struct Backlog {
    run: Node,
    cluster: Cluster,
    endpoint: Endpoint,
    traffic: Traffic,
    jobs: u64,
}

impl Backlog {
    async fn fill(harness: &Harness<'_>, jobs: u64, traffic: Traffic) -> Result<Self> {
        let endpoint = measure::endpoint(1, |_| Reply::status(503))?;
        let mut cluster = harness.mysql_cluster(4).await?;
        cluster.add_destination("down", &endpoint.url("/"), "")?;
        let run = cluster.start(Role::Run).await?;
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

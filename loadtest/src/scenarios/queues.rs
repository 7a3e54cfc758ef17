//! 88,000 queues: how fast they go, and whether the healthy ones notice when a tenth turn bad.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::measure::{self, Latencies, mean, median, settle};
use super::{Harness, Part, Target};
use crate::traffic::scramble;
use crate::{Api, Cluster, Endpoint, Offsets, Queue, Reply, Role, Traffic, millis, secs};

const QUEUES: u64 = 88_000;
const FEW_QUEUES: u64 = 100;
const SOURCES: u64 = 42_000;
const DESTINATIONS: u64 = 200;
/// Refusing connections is something an origin does, so whole destinations do it: a thirtieth of them.
const REFUSING: u64 = 7;
/// Enough for the quarter of the traffic that is spread evenly to reach every queue.
const JOBS: u64 = 360_000;
const PARTITIONS: i32 = 4;

/// Which queue each job is in.
#[derive(Clone, Copy)]
struct Mix {
    queues: u64,
    /// The first this many jobs each have a queue of their own.
    lap: u64,
    /// Of each eight jobs after those, this many visit the queues in turn. The rest follow Zipf's law.
    even: u64,
}

impl Mix {
    fn skewed(queues: u64) -> Self {
        Self { queues, lap: 0, even: 2 }
    }

    /// Visits every queue before an empty one is forgotten, as far as `rate` allows with a quarter left skewed.
    fn keeping_all_alive(lap: u64, rate: f64) -> Self {
        const VISIT_EVERY_SECONDS: f64 = 28.0;
        let even = (QUEUES as f64 / VISIT_EVERY_SECONDS / rate * 8.0).ceil() as u64;
        Self { queues: QUEUES, lap, even: even.clamp(2, 6) }
    }

    fn queue_of(self, job: u64) -> u64 {
        let Some(job) = job.checked_sub(self.lap) else { return job % self.queues };
        if job % 8 < self.even {
            return (job / 8 * self.even + job % 8) % self.queues;
        }
        let uniform = (scramble(job) >> 11) as f64 / (1u64 << 53) as f64;
        (self.queues as f64 + 1.0).powf(uniform) as u64 - 1
    }
}

fn destination_of(queue: u64) -> u64 {
    (scramble(queue % SOURCES) % DESTINATIONS + queue / SOURCES * 67) % DESTINATIONS
}

fn traffic(mix: Mix) -> Traffic {
    Traffic::new(500, move |job| {
        let queue = mix.queue_of(job);
        Queue::new(format!("s{}", queue % SOURCES), format!("d{}", destination_of(queue)))
    })
}

#[derive(PartialEq)]
enum Health {
    Good,
    Refusing,
    Hanging,
    Failing,
}

fn health_of(queue: u64) -> Health {
    match scramble(!queue) % 30 {
        _ if destination_of(queue) < REFUSING => Health::Refusing,
        0 => Health::Hanging,
        1 => Health::Failing,
        _ => Health::Good,
    }
}

/// Each destination has an origin of its own.
struct Destinations {
    refusing: Endpoint,
    others: Endpoint,
}

impl Destinations {
    fn add_to(cluster: &mut Cluster) -> Result<Self> {
        let refusing = measure::endpoint(REFUSING as usize, |_| Reply::ok())?;
        let others = measure::endpoint((DESTINATIONS - REFUSING) as usize, |_| Reply::ok())?;
        let table = |destination: u64| {
            let url = match destination.checked_sub(REFUSING) {
                Some(origin) => others.origin_url(origin as usize, "/"),
                None => refusing.origin_url(destination as usize, "/"),
            };
            format!("destinations.d{destination}.url = '{url}'\n")
        };
        cluster.configure(&(0..DESTINATIONS).map(table).collect::<String>())?;
        Ok(Self { refusing, others })
    }

    fn both(&self) -> [&Endpoint; 2] {
        [&self.refusing, &self.others]
    }

    fn turn_bad(&self, mix: Mix) {
        self.refusing.close();
        self.others.set_script(move |request| match request.job().map(|job| health_of(mix.queue_of(job))) {
            Some(Health::Hanging) => Reply::hang(),
            Some(Health::Failing) => Reply::status(500),
            _ => Reply::ok(),
        });
    }

    fn heal(&self) -> Result<()> {
        self.others.set_script(|_| Reply::ok());
        self.refusing.reopen()
    }
}

pub async fn run(harness: &Harness<'_>) -> Vec<Part> {
    // Isolation is measured at a third of full load, so it needs that figure even alone.
    let mut full_load = None;
    let mut parts = vec![Part::record("speed", async |part| speed(harness, part, &mut full_load).await).await];
    if let Some(full_load) = full_load.filter(|_| harness.wants("isolation")) {
        parts.push(Part::record("isolation", async |part| isolation(harness, part, full_load / 3.0).await).await);
    }
    parts
}

async fn speed(harness: &Harness<'_>, part: &mut Part, full_load: &mut Option<f64>) -> Result<()> {
    let jobs = harness.count(JOBS);
    let mut contenders = Vec::new();
    for queues in [QUEUES].into_iter().chain(harness.wants("speed").then_some(FEW_QUEUES)) {
        let mut topic = harness.cluster()?;
        topic.use_kafka(PARTITIONS).await?;
        topic.generator(&traffic(Mix::skewed(queues)))?.burst(jobs).await?;
        contenders.push((queues, topic, Vec::new()));
    }
    for _ in 0..harness.settings.rounds.unwrap_or(1) {
        for (queues, topic, rates) in &mut contenders {
            let rate = drain(harness, topic, *queues, jobs).await?;
            part.say(format!("{queues} queues: {rate:.0} jobs/s"));
            rates.push(rate);
        }
    }
    let medians: Vec<_> = contenders.into_iter().map(|(queues, _, rates)| (queues, median(rates))).collect();
    for (queues, rate) in &medians {
        part.note(format!("{queues} queues"), *rate, "jobs/s");
    }
    if let [(_, many), (_, few)] = medians[..] {
        part.judge("many queues over few", many / few, "", Target::AtLeast(0.8));
    }
    *full_load = Some(medians[0].1);
    Ok(())
}

async fn drain(harness: &Harness<'_>, topic: &Cluster, queues: u64, jobs: u64) -> Result<f64> {
    let mut cluster = harness.cluster()?;
    cluster.use_mysql()?;
    cluster.use_topic(&topic.topic())?;
    let destinations = Destinations::add_to(&mut cluster)?;
    let _run = cluster.start(Role::Run).await?;
    settle(&destinations.both(), jobs).await;
    cluster.audit(&traffic(Mix::skewed(queues)), jobs, &destinations.both()).await?.check_exactly_once()?;
    let mut times = destinations.both().map(|endpoint| measure::times(&endpoint.arrivals(), |_| true)).concat();
    times.sort();
    Ok(measure::rate(&times))
}

async fn isolation(harness: &Harness<'_>, part: &mut Part, rate: f64) -> Result<()> {
    let mix = Mix::keeping_all_alive(harness.count(QUEUES), rate);
    let traffic = traffic(mix);
    // On one partition every healthy job lies behind bad ones, and the broker leaves the cores to what is measured.
    let mut cluster = harness.mysql_cluster(1).await?;
    let destinations = Destinations::add_to(&mut cluster)?;
    let run = cluster.start(Role::Run).await?;
    let (generator, offsets) = (cluster.generator(&traffic)?, cluster.offsets()?);
    settle(&destinations.both(), generator.burst(mix.lap).await?.end).await;

    let paced = generator.pace(rate);
    // MySQL is still writing out the first lap, and a slow start would flatter every ratio.
    tokio::time::sleep(secs(15)).await;
    let (before, lag_before) = watch(&offsets, harness.span(45)).await?;
    let live_before = run.api.metric("centrifuge_queues").await?;
    let (listing, lists) = list(&run.api, harness.span(15)).await?;
    destinations.turn_bad(mix);
    let (change, _) = watch(&offsets, secs(15)).await?;
    let (after, lag_after) = watch(&offsets, harness.span(45)).await?;
    let (usage, live_after) = (run.usage()?, run.api.metric("centrifuge_queues").await?);
    let jobs = paced.stop().await?.end;
    destinations.heal()?;
    let healed = Instant::now();
    settle(&destinations.both(), jobs).await;
    let recovery = healed.elapsed();

    let healthy = |job| health_of(mix.queue_of(job)) == Health::Good;
    let latencies = Latencies::new(&generator.sent(), &destinations.others.arrivals(), healthy);
    let (p99_before, p99_after) = (latencies.quantile(before.clone(), 0.99), latencies.quantile(after.clone(), 0.99));
    part.say(format!("healthy p99 in each second, in ms: {:.0?}", latencies.by_second(before.start..after.end)));
    part.note("load", rate, "jobs/s");
    part.note(
        "queues that turn bad",
        mean((0..QUEUES).map(|queue| f64::from(health_of(queue) != Health::Good))) * 100.0,
        "%",
    );
    part.note("jobs in them", mean((0..jobs).map(|job| f64::from(!healthy(job)))) * 100.0, "%");
    part.note("queues in memory before", live_before, "");
    part.note("queues in memory after", live_after, "");
    part.note("healthy p99 before", p99_before, "ms");
    part.note("a listing of the worst queues and destinations takes", lists, "ms");
    part.judge(
        "p99 while they are listed, over before",
        latencies.quantile(listing, 0.99) / p99_before,
        "",
        Target::AtMost(1.5),
    );
    part.note("healthy p99 from 15 s after the change", p99_after, "ms");
    part.judge("p99 after over before", p99_after / p99_before, "", Target::AtMost(1.5));
    let [usual_before, usual_after] = [&before, &after].map(|period| latencies.usual_second(period.clone()));
    part.note("p99 of the median second before", usual_before, "ms");
    part.judge("that after over before", usual_after / usual_before, "", Target::AtMost(1.5));
    part.note("p99 of the worst second before", latencies.worst_second(before), "ms");
    part.note("p99 of the worst second since the change", latencies.worst_second(change.start..after.end), "ms");
    part.note("mean Kafka lag before", lag_before, "records");
    part.judge("mean Kafka lag after over before", lag_after / lag_before, "", Target::AtMost(1.5));
    part.note("peak memory", usage.peak_rss_bytes as f64 / measure::MIB, "MiB");
    part.note("descriptors while queues hang", usage.descriptors as f64, "");
    part.note("the bad queues are delivered, once healed, after", recovery.as_secs_f64(), "s");
    let verdict = cluster.audit(&traffic, jobs, &destinations.both()).await?;
    part.audit_allowing(&verdict, |_| false);
    // Closing an origin cuts off replies that were on their way, so its jobs may be repeated.
    part.note("duplicates", verdict.duplicates.len() as f64, "");
    let successes = measure::times(&destinations.others.arrivals(), |arrival| arrival.succeeded()).len();
    part.expect_none(
        "duplicates at the origins that stayed open",
        successes - destinations.others.delivered() as usize,
    );
    Ok(())
}

/// Asks what the dashboard asks, twice a second. Returns that period, and the median milliseconds for both answers.
async fn list(api: &Api, length: Duration) -> Result<(Range<Instant>, f64)> {
    let (started, mut times) = (Instant::now(), Vec::new());
    while started.elapsed() < length {
        let asked = Instant::now();
        tokio::try_join!(api.text("/v1/queues"), api.text("/v1/destinations"))?;
        times.push(asked.elapsed().as_secs_f64() * 1e3);
        tokio::time::sleep(millis(500).saturating_sub(asked.elapsed())).await;
    }
    Ok((started..Instant::now(), median(times)))
}

/// Lets `length` pass, and returns that period and the mean lag in it.
async fn watch(offsets: &Offsets, length: Duration) -> Result<(Range<Instant>, f64)> {
    let (started, mut lags) = (Instant::now(), Vec::new());
    while started.elapsed() < length {
        lags.push(offsets.lag().await? as f64);
        // Out of step with any round interval between commits.
        tokio::time::sleep(millis(370)).await;
    }
    Ok((started..Instant::now(), mean(lags)))
}

#[cfg(test)]
mod tests {
    use foldhash::HashSet;

    use super::*;

    #[test]
    fn the_traffic_has_as_many_queues_as_it_says() {
        let numbers: HashSet<_> = (0..JOBS).map(|job| Mix::skewed(QUEUES).queue_of(job)).collect();
        let pairs: HashSet<_> = numbers.iter().map(|queue| (queue % SOURCES, destination_of(*queue))).collect();
        assert_eq!((numbers.len() as u64, pairs.len() as u64), (QUEUES, QUEUES));
        let bad = numbers.iter().filter(|queue| health_of(**queue) != Health::Good).count();
        assert!((8_500..9_100).contains(&bad), "{bad}");
    }
}

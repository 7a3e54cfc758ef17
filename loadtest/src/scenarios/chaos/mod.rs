//! A fleet under steady load and a schedule of faults; the same without faults; and one timed failover.

mod duplicates;
mod failover;
mod pair_traffic;
mod route;
mod schedule;
mod services;
mod stranded;
mod supervisor;
mod transaction;

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;

use super::fleet::Fleet;
use super::measure::{self, settle};
use super::pairs::Pairs;
use super::{Harness, Part, Target, outcomes};
use crate::traffic::scramble;
use crate::{Cluster, Endpoint, OrderVerdict, Queue, Reply, Request, Stack, Traffic, Verdict, millis, secs};
use pair_traffic::PairTraffic;
use route::Route;
use schedule::Event;
use services::Services;
use supervisor::Supervisor;

/// The source that is paused until every fault is over.
const PAUSED: &str = "paused";
const SLOW: Duration = millis(300);

/// What becomes of a job.
#[derive(PartialEq)]
enum Lot {
    Delivered,
    FailsOnce,
    CutOffOnce,
    Slow,
    Paused,
    Refused,
    Expires,
    Invalid,
}

fn lot_of(job: u64) -> Lot {
    match scramble(job) % 1_000 {
        0 => Lot::Invalid,
        1..5 => Lot::Refused,
        5..10 => Lot::Expires,
        10..20 => Lot::CutOffOnce,
        20..70 => Lot::FailsOnce,
        70..90 => Lot::Slow,
        90..95 => Lot::Paused,
        _ => Lot::Delivered,
    }
}

fn is_undeliverable(job: u64) -> bool {
    matches!(lot_of(job), Lot::Refused | Lot::Expires | Lot::Invalid)
}

/// Of each thousand jobs, 400 have 102 keys of their own, so that keys end at every moment. A few more have twenty
/// keys that last.
fn key_of(job: u64) -> Option<u64> {
    const LASTING: u64 = 20;
    match job % 5 {
        _ if matches!(lot_of(job), Lot::Invalid | Lot::Expires | Lot::Paused) => None,
        0 | 1 => Some(LASTING + job / 1_000 * 102 + job % 1_000 / 5 % 102),
        _ => (job % 100 == 2).then_some(job / 100 % LASTING),
    }
}

fn traffic() -> Traffic {
    let traffic = Traffic::new(500, |job| match lot_of(job) {
        // A name over the limit sends the record to the rejects topic.
        Lot::Invalid => Queue::new("x".repeat(300), "api"),
        Lot::Expires => Queue::new(format!("s{}", job % 10), "dead"),
        Lot::Paused => Queue::new(PAUSED, "api"),
        _ => Queue::new(format!("s{}", key_of(job).unwrap_or(job) % 200), "api"),
    });
    traffic.ordered(key_of)
}

fn script(request: &Request) -> Reply {
    match request.job().map(lot_of) {
        Some(Lot::Refused) => Reply::status(400),
        Some(Lot::Expires) => Reply::status(503),
        Some(Lot::FailsOnce) if request.attempt() == 1 => Reply::status(500),
        Some(Lot::CutOffOnce) if request.attempt() == 1 => Reply::close(),
        Some(Lot::Slow) => Reply::ok().after(SLOW),
        _ => Reply::ok(),
    }
}

pub async fn run(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    match part.name {
        "faults" => faults(harness, part).await,
        "calm" => calm(harness, part).await,
        _ => failover::run(harness, part).await,
    }
}

async fn faults(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    let stack = Stack::private(harness.settings.instance, &services::NEEDED).await?;
    let events = schedule::with_faults(harness.settings.seed, harness.count(100) as usize);
    let faults = events.iter().filter(|event| event.is_fault()).count() as f64;
    let verdict = endure(harness, part, &stack, &events, harness.span(334)).await?;
    part.note("seed", harness.settings.seed as f64, "");
    part.note("faults", faults, "");
    part.note("duplicates", verdict.duplicates.len() as f64, "");
    part.judge("duplicates per fault", verdict.duplicates.len() as f64 / faults, "", Target::AtMost(300.0));
    Ok(())
}

async fn calm(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    let events = schedule::without_faults().repeat(harness.count(8) as usize);
    let verdict = endure(harness, part, &harness.stack, &events, harness.span(334).max(secs(20))).await?;
    part.expect_none("duplicates", verdict.duplicates.len());
    Ok(())
}

/// Spreads `events` over `length` of traffic, lets the fleet finish, and audits.
async fn endure(
    harness: &Harness<'_>,
    part: &mut Part,
    stack: &Stack,
    events: &[Event],
    length: Duration,
) -> Result<Verdict> {
    let endpoint = measure::endpoint(2, script)?;
    let mut cluster = harness.cluster_on(stack)?;
    cluster.use_kafka(6).await?;
    cluster.use_outcomes_topic()?;
    cluster.use_mysql()?;
    cluster.use_consul()?;
    cluster.use_s3()?;
    let services = if stack.is_private() { Some(Services::new(stack).await?) } else { None };
    let mysql_url = services.as_ref().map_or(&stack.mysql_url, |services| &services.replication.url).clone();
    if services.is_some() {
        cluster.configure(&format!("jobdb.servers = [{mysql_url:?}]\nconsul.url = {:?}", stack.consul_agent_url))?;
    }
    cluster.configure("jobdb.cycle_after = '10s'")?;
    cluster.add_destination("api", &endpoint.origin_url(0, "/"), "")?;
    cluster.add_destination("dead", &endpoint.origin_url(1, "/"), "expire_after = '5s'")?;
    let ballast = measure::endpoint(1, |_| Reply::ok())?;
    cluster.add_destination(transaction::BALLAST, &ballast.url("/"), "")?;
    let route = Route::add(&mut cluster).await?;
    let pairs = Pairs::add_to(&mut cluster, pair_traffic::LAYOUT, |_| Reply::ok())?;
    part.say(format!("the logs are in target/clusters/{}", cluster.name));
    let fleet = Fleet::start(&cluster, 2, 3, 2).await?;
    let pair_traffic = PairTraffic::begin(harness, &cluster, &pairs, &fleet).await?;
    let mut supervisor = Supervisor::new(&cluster, fleet, services);
    let paused = json!({"source": PAUSED});
    supervisor.steer("/v1/pause", &paused).await?;
    let trickle = route.begin().await?;

    let (generator, rate) = (cluster.generator(&traffic())?, harness.rate(3_000));
    let least_jobs = (rate * length.as_secs_f64()) as u64;
    let paced = generator.pace(rate);
    endpoint.wait_delivered(1, secs(60)).await?;
    let (started, mut applied) = (Instant::now(), Vec::new());
    for event in events {
        let due = Instant::now() + length / events.len() as u32;
        supervisor.apply(*event).await?;
        applied.push((Instant::now(), *event));
        let waiting = generator.produced() - endpoint.delivered();
        part.say(format!("{:5.1} s  {event:?}; {waiting} jobs are not delivered", started.elapsed().as_secs_f64()));
        supervisor.tend_until(|| Instant::now() >= due).await?;
    }
    supervisor.tend_until(|| generator.produced() >= least_jobs).await?;
    let jobs = paced.stop().await?.end;
    trickle.stop().await?;

    let stopped = Instant::now();
    let pair_traffic = supervisor.tend_during(pair_traffic.stop()).await??;
    let is_paused = |job: &u64| lot_of(*job) == Lot::Paused;
    let due = (0..jobs).filter(|job| !is_undeliverable(*job) && !is_paused(job)).count();
    supervisor.tend_during(settle(&[&endpoint], due as u64)).await?;
    part.note("the fleet catches up, after the last job is produced, in", stopped.elapsed().as_secs_f64(), "s");
    // A thawed Director may yet repeat a job or send a paused one, so all is repaired before anything is judged.
    supervisor.repair_all().await?;
    part.note("paused jobs", (0..jobs).filter(is_paused).count() as f64, "");
    let sent = endpoint.arrivals().iter().filter_map(|arrival| arrival.job).filter(is_paused).count();
    part.expect_none("paused, but sent", sent);
    supervisor.steer("/v1/resume", &paused).await?;
    let verdict = supervisor.tend_during(account(&cluster, &endpoint, jobs)).await??;
    part.audit_allowing(&verdict, is_undeliverable);
    part.expect_none("skipped on the route", supervisor.tend_during(route.skipped()).await?);
    let has_faults = events.iter().any(|event| event.is_fault());
    let manager = supervisor.manager().await?;
    supervisor.tend_during(pair_traffic.judge_recovery(part, &pairs, &manager)).await??;
    supervisor.tend_during(pair_traffic.judge(part, &cluster, &pairs, has_faults)).await??;
    part.expect_none("stranded in a JobDB", supervisor.tend_during(stranded::count(&mysql_url, &cluster.name)).await??);
    let (manager, traffic) = (supervisor.manager().await?, traffic());
    supervisor
        .tend_during(outcomes::audit(part, &cluster, &manager, (&traffic, &endpoint), &["api", "dead"]))
        .await??;
    let delay = |job| if lot_of(job) == Lot::Slow { SLOW } else { Duration::ZERO };
    part.audit_order(&OrderVerdict::new(&traffic, jobs, &endpoint.arrivals(), delay), has_faults);
    if has_faults {
        duplicates::report(part, &applied, &endpoint.arrivals());
    }
    part.note("archived", verdict.archived.len() as f64, "");
    part.note("rejected", verdict.rejected.len() as f64, "");
    part.note("processes that ended by themselves, and were restarted", supervisor.own_exits as f64, "");
    if events.contains(&Event::FreezeInTransaction) {
        part.judge(
            "Directors frozen inside a transaction",
            supervisor.frozen_in_transaction as f64,
            "",
            Target::AtLeast(1.0),
        );
    }
    Ok(verdict)
}

/// Audits until nothing is missing, or nothing more turns up.
async fn account(cluster: &Cluster, endpoint: &Endpoint, jobs: u64) -> Result<Verdict> {
    settle(&[endpoint], (0..jobs).filter(|job| !is_undeliverable(*job)).count() as u64).await;
    let started = Instant::now();
    loop {
        // Reading fails while a service is still on its way back.
        let verdict = cluster.audit(&traffic(), jobs, &[endpoint]).await;
        if verdict.as_ref().is_ok_and(|verdict| verdict.lost.is_empty()) || started.elapsed() > secs(90) {
            return verdict;
        }
        tokio::time::sleep(secs(1)).await;
    }
}

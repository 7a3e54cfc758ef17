//! Each kind of limit, against a backlog, while one Director joins a fleet of three and one leaves.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::fleet::Fleet;
use super::measure::{self, busiest, settle, within};
use super::{Harness, Part, Target, chart};
use crate::{Queue, Reply, Role, Traffic, millis, secs};

const WINDOW: Duration = secs(5);
/// How long the endpoint with a limit on concurrency takes.
const REPLY: Duration = millis(200);
const LIMITED_SOURCES: u64 = 5;
/// Of each 17 jobs, 10 go to `shared`, one for each source to `per-source`, and 2 to `narrow`: the ratio of the limits.
const ROUND: u64 = 17;

fn traffic() -> Traffic {
    Traffic::new(500, |job| match job % ROUND {
        place @ ..10 => Queue::new(format!("s{}", (job / ROUND * 10 + place) % 50), "shared"),
        place @ 10..15 => Queue::new(format!("s{}", place - 10), "per-source"),
        place => Queue::new(format!("s{}", (job / ROUND * 2 + place) % 20), "narrow"),
    })
}

pub async fn run(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    let per_source = harness.rate(100);
    let (whole, concurrency) = (per_source * 10.0, (per_source * 2.0 * REPLY.as_secs_f64()).ceil());
    let endpoint =
        measure::endpoint(3, |request| if request.origin == 2 { Reply::ok().after(REPLY) } else { Reply::ok() })?;
    let mut cluster = harness.mysql_cluster(4).await?;
    cluster.use_consul()?;
    cluster.add_destination("shared", &endpoint.origin_url(0, "/"), &format!("rate_limit = '{whole}/s'"))?;
    cluster.add_destination(
        "per-source",
        &endpoint.origin_url(1, "/"),
        &format!("rate_limit_per_source = '{per_source}/s'"),
    )?;
    cluster.add_destination("narrow", &endpoint.origin_url(2, "/"), &format!("max_concurrency = {concurrency}"))?;
    let mut fleet = Fleet::start(&cluster, 1, 3, 1).await?;

    // Jobs keep coming as fast as the limits let them out, so a Director that joins has demand too.
    let (traffic, inflow) = (traffic(), per_source * ROUND as f64);
    let generator = cluster.generator(&traffic)?;
    generator.burst(inflow as u64 * 10).await?;
    let paced = generator.pace(inflow);
    endpoint.wait_delivered(1, secs(60)).await?;
    let started = Instant::now();
    tokio::time::sleep(harness.span(15)).await;
    part.say("a Director joins");
    fleet.directors.push(cluster.start(Role::Director).await?);
    tokio::time::sleep(harness.span(15)).await;
    part.say("a Director leaves");
    fleet.directors[0].stop().await?;
    tokio::time::sleep(harness.span(20)).await;
    let backlogged = started..Instant::now();
    let jobs = paced.stop().await?.end;
    settle(&[&endpoint], jobs).await;

    let arrivals = endpoint.arrivals();
    let calls = |places: Range<u64>| {
        measure::times(&arrivals, |call| call.job.is_some_and(|job| places.contains(&(job % ROUND))))
    };
    let peak = |calls: &[Instant], limit: f64| busiest(calls, WINDOW) / WINDOW.as_secs_f64() / limit * 100.0;
    let length = (backlogged.end - backlogged.start).as_secs_f64();
    let used = |calls: &[Instant], limit: f64| within(calls, backlogged.clone()).len() as f64 / length / limit * 100.0;
    let (most, least) = (Target::AtMost(102.0), Target::AtLeast(90.0));

    part.judge("rate_limit: the busiest 5 s", peak(&calls(0..10), whole), "%", most);
    part.judge("rate_limit: used by the backlog", used(&calls(0..10), whole), "%", least);
    let sources: Vec<_> = (10..10 + LIMITED_SOURCES).map(|place| calls(place..place + 1)).collect();
    let highest = sources.iter().map(|calls| peak(calls, per_source)).fold(f64::NAN, f64::max);
    let lowest = sources.iter().map(|calls| used(calls, per_source)).fold(f64::NAN, f64::min);
    part.judge("rate_limit_per_source: any source's busiest 5 s", highest, "%", most);
    part.judge("rate_limit_per_source: used by the slowest source", lowest, "%", least);
    // Calls that arrive within one reply's time of each other are open together.
    let narrow = calls(15..ROUND);
    part.judge("max_concurrency: most calls open at once", busiest(&narrow, REPLY) / concurrency * 100.0, "%", most);
    part.judge("max_concurrency: used by the backlog", used(&narrow, concurrency / REPLY.as_secs_f64()), "%", least);
    part.audit(&cluster.audit(&traffic, jobs, &[&endpoint]).await?);

    let percent = |places, limit: f64| -> Vec<_> {
        measure::each_second(&calls(places), backlogged.clone()).iter().map(|calls| calls / limit * 100.0).collect()
    };
    let series = [
        ("rate_limit", percent(0..10, whole)),
        ("rate_limit_per_source", percent(10..15, per_source * LIMITED_SOURCES as f64)),
        ("max_concurrency", percent(15..ROUND, concurrency / REPLY.as_secs_f64())),
    ];
    for (limit, values) in &series {
        part.say(format!("{limit}, % in each second: {values:.0?}"));
    }
    chart::over_time(
        harness.settings,
        "limits",
        "Limits while a Director joins and one leaves",
        "% of the limit",
        &series,
    )
}

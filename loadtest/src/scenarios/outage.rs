//! A busy destination answers most calls with 503 for a while, beside healthy ones, and then comes back.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::measure::{self, Allowance, Latencies, busiest, settle, within};
use super::{Harness, Part, Target, chart};
use crate::traffic::scramble;
use crate::{Endpoint, Generator, Queue, Reply, Request, Role, Traffic, millis, secs};

const HEALTHY_DESTINATIONS: u64 = 5;
const WINDOW: Duration = secs(5);
/// A weak endpoint falls over when a second brings it this many times its capacity.
const FATAL_LOAD: f64 = 1.5;
const DOWN_AFTER_FALLING: Duration = secs(5);

/// Two jobs in three go to the destination that fails.
fn is_affected(job: u64) -> bool {
    job % 3 != 2
}

fn traffic(sources: u64) -> Traffic {
    Traffic::new(500, move |job| match is_affected(job) {
        true => Queue::new(format!("s{}", scramble(job) % sources), "failing"),
        false => Queue::new(format!("s{}", job % 100), format!("healthy{}", job / 3 % HEALTHY_DESTINATIONS)),
    })
}

/// Sheds what is over its capacity with 503s. After falling over, it answers 500 to everything.
fn weak(capacity: f64) -> impl FnMut(&Request) -> Reply {
    let mut allowance = Allowance::new(capacity);
    let (mut last_second, mut down_until) = (std::collections::VecDeque::new(), Instant::now());
    move |request| {
        last_second.push_back(request.at);
        while last_second.pop_front_if(|at| request.at - *at >= secs(1)).is_some() {}
        if last_second.len() as f64 > capacity * FATAL_LOAD {
            down_until = request.at + DOWN_AFTER_FALLING;
        }
        match request.at < down_until {
            true => Reply::status(500),
            false => Reply::status(if allowance.take(request.at) { 200 } else { 503 }),
        }
    }
}

pub async fn run(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    let (normal, length, is_weak) = (harness.rate(1_000), harness.span(105), part.name.ends_with("weak"));
    let traffic = traffic(if part.name.starts_with("one") { 1 } else { 10_000 });
    let failing = measure::endpoint(1, |_| Reply::ok())?;
    let healthy = measure::endpoint(HEALTHY_DESTINATIONS as usize, |_| Reply::ok())?;
    let mut cluster = harness.mysql_cluster(1).await?;
    cluster.add_destination("failing", &failing.url("/"), "")?;
    for origin in 0..HEALTHY_DESTINATIONS as usize {
        cluster.add_destination(&format!("healthy{origin}"), &healthy.origin_url(origin, "/"), "")?;
    }
    let _run = cluster.start(Role::Run).await?;
    let generator = cluster.generator(&traffic)?;
    generator.burst(1).await?;
    failing.wait_delivered(1, secs(60)).await?;

    let paced = generator.pace(normal * 1.5);
    // A slow start would flatter the others' ratio.
    tokio::time::sleep(harness.span(15)).await;
    let before = lasting(harness.span(30)).await;
    let mut calls = 0;
    failing.set_script(move |_| {
        calls += 1;
        Reply::status(if scramble(calls) % 100 < 85 { 503 } else { 200 })
    });
    let outage = lasting(length).await;
    let backlog = waiting(&generator, &failing);
    match is_weak {
        true => failing.set_script(weak(normal * 2.0)),
        false => failing.set_script(|_| Reply::ok()),
    }
    let catching_up = catch_up(&generator, &failing, normal, secs(30) + length * 2).await;
    // The chart shows the return to normal.
    let end = lasting(secs(3)).await.end;
    let jobs = paced.stop().await?.end;
    settle(&[&failing, &healthy], jobs).await;

    let arrivals = failing.arrivals();
    let calls = measure::times(&arrivals, |_| true);
    let storm = busiest(within(&calls, outage.clone()), WINDOW) / (normal * WINDOW.as_secs_f64());
    part.judge("calls in the outage's busiest 5 s, over normal", storm, "", Target::AtMost(1.25));
    part.note("backlog when the endpoint returns", backlog as f64, "jobs");
    part.note("caught up after", catching_up, "s");
    let allowed = Target::AtMost(if is_weak { 1.1 } else { 0.2 });
    part.judge("time to catch up, over the outage's length", catching_up / length.as_secs_f64(), "", allowed);
    if is_weak {
        let recovery = within(&calls, outage.end..end);
        part.note(
            "calls in the recovery's busiest second, over capacity",
            busiest(recovery, secs(1)) / normal / 2.0,
            "",
        );
        let shed = arrivals.iter().filter(|call| call.at >= outage.end && call.status == 503).count();
        part.note("calls in the recovery that got a 503", shed as f64 / recovery.len() as f64 * 100.0, "%");
        part.expect_none("calls that found it knocked over", arrivals.iter().filter(|call| call.status == 500).count());
    }
    let others = Latencies::new(&generator.sent(), &healthy.arrivals(), |job| !is_affected(job));
    let (p99_before, p99_during) = (others.quantile(before.clone(), 0.99), others.quantile(outage.clone(), 0.99));
    part.say(format!("the others' p99 in each second, in ms: {:.0?}", others.by_second(before.start..end)));
    part.note("the others' p99 before", p99_before, "ms");
    part.judge("the others' p99 in the outage, over before", p99_during / p99_before, "", Target::AtMost(1.5));
    let [usual_before, usual_during] = [&before, &outage].map(|period| others.usual_second(period.clone()));
    part.note("their p99 of the median second before", usual_before, "ms");
    part.judge("that in the outage, over before", usual_during / usual_before, "", Target::AtMost(1.5));
    let p99_after = others.quantile(outage.end..end, 0.99);
    part.note("the others' p99 in the recovery", p99_after, "ms");
    part.judge("that, over before the outage", p99_after / p99_before, "", Target::AtMost(4.0));
    part.audit(&cluster.audit(&traffic, jobs, &[&failing, &healthy]).await?);
    draw(harness, part.name, before.start..end, &failing, &healthy)
}

async fn lasting(length: Duration) -> Range<Instant> {
    let start = Instant::now();
    tokio::time::sleep(length).await;
    start..Instant::now()
}

fn waiting(generator: &Generator, failing: &Endpoint) -> u64 {
    let produced = generator.produced();
    (produced - produced / 3).saturating_sub(failing.delivered())
}

/// Seconds until every job from before now is delivered, and less than half a second's newer ones wait.
async fn catch_up(generator: &Generator, failing: &Endpoint, normal: f64, deadline: Duration) -> f64 {
    let started = Instant::now();
    let mut old = (0..generator.produced()).filter(|job| is_affected(*job)).peekable();
    while started.elapsed() < deadline {
        while old.next_if(|job| failing.has_delivered(*job)).is_some() {}
        if old.peek().is_none() && (waiting(generator, failing) as f64) < normal / 2.0 {
            return started.elapsed().as_secs_f64();
        }
        tokio::time::sleep(millis(50)).await;
    }
    f64::INFINITY
}

fn draw(
    harness: &Harness<'_>,
    name: &str,
    period: Range<Instant>,
    failing: &Endpoint,
    healthy: &Endpoint,
) -> Result<()> {
    let each_second = |endpoint: &Endpoint, only_successes: bool| {
        let times = measure::times(&endpoint.arrivals(), |arrival| arrival.succeeded() || !only_successes);
        measure::each_second(&times, period.clone())
    };
    let series = [
        ("calls to the failing destination", each_second(failing, false)),
        ("its successes", each_second(failing, true)),
        ("deliveries to the others", each_second(healthy, true)),
    ];
    let sources = if name.starts_with("one") { "one source" } else { "10,000 sources" };
    let capacity = if name.ends_with("weak") { ", twice the normal capacity afterwards" } else { "" };
    let title = format!("An outage and the recovery: {sources}{capacity}");
    chart::over_time(harness.settings, &format!("outage-{name}"), &title, "requests a second", &series)
}

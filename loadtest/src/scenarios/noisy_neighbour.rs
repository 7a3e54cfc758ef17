//! On one partition, source A's burst is right in front of a few jobs of B and C.

use std::ops::Range;

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::measure::{self, Allowance, delivery_times, settle};
use super::peer::{Peer, Tuning};
use super::{Harness, Part, Target};
use crate::{Form, Queue, Reply, Role, Traffic, secs};

const QUIET_JOBS: u64 = 100;

pub async fn run(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    let limit = harness.rate(1_000);
    // Job 0 shows that the consumer has its partition.
    let noisy = 1..1 + harness.count(50_000);
    let quiet = noisy.end..noisy.end + 2 * QUIET_JOBS;
    let source_of = move |job| match job {
        0 => "first",
        _ if job < quiet.start => "A",
        _ if job < quiet.start + QUIET_JOBS => "B",
        _ => "C",
    };
    let traffic = Traffic::new(500, move |job| Queue::new(source_of(job), "api")).in_form(Form::Raw);
    let mut allowances = HashMap::<_, Allowance>::default();
    let endpoint = measure::endpoint(1, move |request| {
        let allowance = allowances.entry(request.job().map(source_of)).or_insert_with(|| Allowance::new(limit));
        Reply::status(if allowance.take(request.at) { 200 } else { 429 })
    })?;

    let mut cluster = harness.mysql_cluster(1).await?;
    let setting =
        if part.name == "configured" { format!("rate_limit_per_source = '{limit}/s'") } else { String::new() };
    cluster.add_destination("api", &endpoint.url("/"), &setting)?;
    let (_peer, _run) = if part.name == "peer" {
        let peer = Peer::start(&cluster).await?;
        peer.route(&cluster, &endpoint.url("/"), Tuning::one_by_one(1)).await?;
        (Some(peer), None)
    } else {
        (None, Some(cluster.start(Role::Run).await?))
    };
    let generator = cluster.generator(&traffic)?;
    generator.burst(1).await?;
    endpoint.wait_delivered(1, secs(60)).await?;
    generator.burst(quiet.end - 1).await?;
    settle(&[&endpoint], quiet.end).await;
    part.audit(&cluster.audit(&traffic, quiet.end, &[&endpoint]).await?);

    let (arrivals, sent) = (endpoint.arrivals(), generator.sent());
    let delivered = delivery_times(&arrivals, quiet.end);
    let longest_wait = |jobs: Range<u64>| {
        let mut waits = jobs.map(|job| Some(delivered[job as usize]? - sent[job as usize].acknowledged?));
        let longest = waits.try_fold(secs(0), |longest, wait| Some(longest.max(wait?)));
        longest.map(|wait| wait.as_secs_f64()).context("not every job arrived")
    };
    let (noisy_time, quiet_time) = (longest_wait(noisy.clone())?, longest_wait(quiet)?);
    let of_noisy = |job: Option<u64>| job.is_some_and(|job| noisy.contains(&job));
    let calls = measure::times(&arrivals, |arrival| of_noisy(arrival.job));
    let successes = measure::times(&arrivals, |arrival| of_noisy(arrival.job) && arrival.succeeded());
    part.note("A is done after", noisy_time, "s");
    part.note("B and C are done after", quiet_time, "s");

    let targets = match part.name {
        "configured" => Some([Target::AtMost(0.1), Target::AtLeast(95.0), Target::Below(0.5)]),
        "unconfigured" => Some([Target::AtMost(0.1), Target::AtLeast(80.0), Target::Below(5.0)]),
        _ => None,
    };
    let figures = [
        ("B's and C's time over A's", quiet_time / noisy_time, ""),
        ("A's rate, of the limit", measure::rate(&successes) / limit * 100.0, "%"),
        ("A's calls that got a 429", (1.0 - successes.len() as f64 / calls.len() as f64) * 100.0, "%"),
    ];
    for (index, (name, value, unit)) in figures.into_iter().enumerate() {
        match targets {
            Some(targets) => part.judge(name, value, unit, targets[index]),
            None => part.note(name, value, unit),
        }
    }
    Ok(())
}

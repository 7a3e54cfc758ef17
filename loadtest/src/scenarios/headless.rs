//! Deliveries and retries must go on without a Manager, and without Consul.

use std::time::Instant;

use anyhow::Result;

use super::fleet::Fleet;
use super::measure::{self, Latencies, longest_gap, settle};
use super::{Harness, Part, Target};
use crate::{Reply, Request, Service, Stack, Traffic, secs};

pub fn needs_a_retry(job: u64) -> bool {
    job.is_multiple_of(23)
}

pub fn fail_some_once(request: &Request) -> Reply {
    Reply::status(if request.attempt() == 1 && request.job().is_some_and(needs_a_retry) { 500 } else { 200 })
}

pub async fn run(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    let consul = match part.name {
        "no-consul" => Some(Stack::private(harness.settings.instance + 1, &[Service::Consul]).await?),
        _ => None,
    };
    let endpoint = measure::endpoint(1, fail_some_once)?;
    let mut cluster = harness.mysql_cluster(4).await?;
    let consul_url = &consul.as_ref().unwrap_or(&harness.stack).consul_url;
    cluster.configure(&format!("consul.url = '{consul_url}'\njobdb.cycle_after = '10s'"))?;
    cluster.add_destination("api", &endpoint.url("/"), "")?;
    let mut fleet = Fleet::start(&cluster, 1, 2, 1).await?;
    let traffic = Traffic::spread(50, "api", 500);
    let generator = cluster.generator(&traffic)?;
    let paced = generator.pace(harness.rate(300));
    endpoint.wait_delivered(100, secs(60)).await?;

    match &consul {
        Some(stack) => stack.kill(Service::Consul).await?,
        None => fleet.managers[0].kill()?,
    }
    let gone = Instant::now();
    tokio::time::sleep(harness.span(300)).await;
    let absence = gone..Instant::now();
    match &consul {
        Some(stack) => stack.up(Service::Consul).await?,
        None => fleet.managers[0].restart().await?,
    }
    // The return is a change of its own, in which sessions lapse and cycling resumes.
    tokio::time::sleep(secs(25)).await;
    let jobs = paced.stop().await?.end;
    settle(&[&endpoint], jobs).await;

    let arrivals = endpoint.arrivals();
    let retries = measure::times(&arrivals, |call| call.succeeded() && call.job.is_some_and(needs_a_retry));
    let first_attempts = Latencies::new(&generator.sent(), &arrivals, |job| !needs_a_retry(job));
    part.note("absent for", (absence.end - absence.start).as_secs_f64(), "s");
    part.note("p99 from produce to arrival meanwhile", first_attempts.quantile(absence.clone(), 0.99), "ms");
    part.judge(
        "the slowest new job meanwhile",
        first_attempts.quantile(absence.clone(), 1.0) / 1e3,
        "s",
        Target::AtMost(5.0),
    );
    part.judge(
        "longest time without a retry that succeeds",
        longest_gap(&retries, absence.clone()),
        "s",
        Target::AtMost(5.0),
    );
    part.note(
        "the slowest new job after the return",
        first_attempts.quantile(absence.end..Instant::now(), 1.0) / 1e3,
        "s",
    );
    part.audit(&cluster.audit(&traffic, jobs, &[&endpoint]).await?);
    Ok(())
}

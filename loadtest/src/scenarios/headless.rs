//! Deliveries and retries must go on without a Manager, and without Consul.

use std::time::Instant;

use anyhow::Result;

use super::absence::{fail_some_once, judge_deliveries};
use super::fleet::Fleet;
use super::measure::{self, settle};
use super::{Harness, Part};
use crate::{Service, Stack, Traffic, secs};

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
    part.note("absent for", (absence.end - absence.start).as_secs_f64(), "s");
    let first_attempts = judge_deliveries(part, &generator.sent(), &arrivals, absence.clone());
    part.note(
        "the slowest new job after the return",
        first_attempts.quantile(absence.end..Instant::now(), 1.0) / 1e3,
        "s",
    );
    part.audit(&cluster.audit(&traffic, jobs, &[&endpoint]).await?);
    Ok(())
}

//! How soon jobs flow again after a Director is killed and not replaced.

use std::time::Instant;

use anyhow::Result;

use crate::scenarios::absence::{fail_some_once, needs_a_retry};
use crate::scenarios::fleet::Fleet;
use crate::scenarios::measure::{self, Latencies, delivery_times, settle};
use crate::scenarios::{Harness, Part, Target};
use crate::{Traffic, secs};

pub async fn run(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    // Some jobs always wait for a retry, so the Director dies with jobs that only its JobDB has.
    let endpoint = measure::endpoint(1, fail_some_once)?;
    let mut cluster = harness.mysql_cluster(4).await?;
    cluster.use_consul()?;
    cluster.add_destination("api", &endpoint.url("/"), "")?;
    let mut fleet = Fleet::start(&cluster, 1, 2, 1).await?;
    let (traffic, rate) = (Traffic::spread(100, "api", 500), harness.rate(2_000));
    let generator = cluster.generator(&traffic)?;
    let paced = generator.pace(rate);
    endpoint.wait_delivered(rate as u64 * 3, secs(60)).await?;

    fleet.directors[0].kill()?;
    let (killed, earlier) = (Instant::now(), generator.produced());
    tokio::time::sleep(secs(10)).await;
    let jobs = paced.stop().await?.end;
    settle(&[&endpoint], jobs).await;

    let arrivals = endpoint.arrivals();
    let since_kill = |at: Option<Instant>| at.map_or(f64::INFINITY, |at| (at - killed).as_secs_f64());
    let last_old = delivery_times(&arrivals, earlier).into_iter().map(since_kill).fold(0.0, f64::max);
    part.judge("the killed Director's last job is delivered after", last_old, "s", Target::AtMost(8.0));
    let new = Latencies::new(&generator.sent(), &arrivals, |job| !needs_a_retry(job));
    part.judge("the slowest new job", new.quantile(killed..Instant::now(), 1.0) / 1e3, "s", Target::AtMost(5.0));
    let verdict = cluster.audit(&traffic, jobs, &[&endpoint]).await?;
    part.audit_allowing(&verdict, |_| false);
    part.note("duplicates", verdict.duplicates.len() as f64, "");
    Ok(())
}

//! One key in a hundred is stuck behind 503s, on one partition and in one queue.

use std::time::Instant;

use anyhow::Result;
use tokio::time::sleep;

use crate::scenarios::measure::{self, Latencies, median, settle};
use crate::scenarios::{Harness, Part, Target};
use crate::{OrderVerdict, Reply, Role, Traffic, secs};

const KEYS: u64 = 10_000;

fn is_stuck(job: u64) -> bool {
    job.is_multiple_of(100)
}

pub async fn run(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    let endpoint = measure::endpoint(1, |_| Reply::ok())?;
    let mut cluster = harness.mysql_cluster(1).await?;
    cluster.add_destination("api", &endpoint.url("/"), "")?;
    let _run = cluster.start(Role::Run).await?;
    let (traffic, rate, offsets) = (Traffic::keyed(KEYS, 1, "api", 500), harness.rate(2_000), cluster.offsets()?);
    let generator = cluster.generator(&traffic)?;
    let paced = generator.pace(rate);
    endpoint.wait_delivered(rate as u64 * 5, secs(60)).await?;

    let watch = async |seconds: u64| {
        let (from, mut lags) = (Instant::now(), Vec::new());
        while from.elapsed() < harness.span(seconds) {
            sleep(secs(1)).await;
            lags.push(offsets.lag().await? as f64);
        }
        anyhow::Ok((from..Instant::now(), lags))
    };
    let (healthy, lags_before) = watch(30).await?;
    endpoint.set_script(|request| Reply::status(if request.job().is_some_and(is_stuck) { 503 } else { 200 }));
    let (stuck, lags) = watch(60).await?;
    let jobs = paced.stop().await?.end;
    endpoint.set_script(|_| Reply::ok());
    settle(&[&endpoint], jobs).await;

    let arrivals = endpoint.arrivals();
    let others = Latencies::new(&generator.sent(), &arrivals, |job| !is_stuck(job));
    let [before, during] = [healthy.clone(), stuck.clone()].map(|period| others.usual_second(period));
    part.note("the other keys' p99 in the usual second, before", before, "ms");
    part.note("while keys are stuck", during, "ms");
    part.judge("the one over the other", during / before, "", Target::AtMost(1.5));
    part.note("their p99 over all the time before", others.quantile(healthy, 0.99), "ms");
    part.note("and over all the time that keys are stuck", others.quantile(stuck, 0.99), "ms");
    part.note("median Kafka lag, before", median(lags_before), "records");
    let last_third = median(lags[lags.len() * 2 / 3..].iter().copied());
    part.judge("in the last third of the time that keys are stuck", last_third, "records", Target::AtMost(rate / 4.0));
    part.audit(&cluster.audit(&traffic, jobs, &[&endpoint]).await?);
    part.audit_order(&OrderVerdict::new(&traffic, jobs, &arrivals, |_| secs(0)), false);
    Ok(())
}

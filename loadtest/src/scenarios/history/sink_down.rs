//! Five minutes without S3, or without Kafka, under steady traffic through the HTTP intake.

use std::time::Instant;

use anyhow::Result;
use sqlx::AssertSqlSafe;
use tokio::time::{MissedTickBehavior, interval};

use crate::scenarios::absence::{fail_some_once, judge_deliveries};
use crate::scenarios::measure::{self, MIB, settle};
use crate::scenarios::{Harness, Part, Target, outcomes};
use crate::{Cluster, Role, Sent, Service, Stack, Traffic, millis, secs};

const BATCHES_A_SECOND: u64 = 10;

pub async fn run(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    let (service, instance) = if part.name == "s3-down" { (Service::Minio, 2) } else { (Service::Kafka, 3) };
    let stack =
        Stack::private(harness.settings.instance + instance, &[Service::Kafka, Service::Mysql, Service::Minio]).await?;
    let (endpoint, mut cluster) = (measure::endpoint(1, fail_some_once)?, harness.cluster_on(&stack)?);
    cluster.use_kafka(1).await?;
    cluster.use_outcomes_topic()?;
    cluster.use_mysql()?;
    cluster.use_s3()?;
    // Long enough for a Director to forget outcomes and read them back, and short enough for JobDBs to be drained.
    cluster.configure(&format!("jobdb.cycle_after = '{}s'", harness.span(60).as_secs().max(1)))?;
    cluster.add_destination("api", &endpoint.url("/"), "")?;
    let (run, traffic) = (cluster.start(Role::Run).await?, Traffic::spread(200, "api", 500));

    let (batch, mut sent, mut memory) = (harness.rate(1_500) as u64 / BATCHES_A_SECOND, Vec::new(), Vec::new());
    let mut ticks = interval(millis(1000 / BATCHES_A_SECOND));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut send_for = async |length| -> Result<_> {
        let began = Instant::now();
        while began.elapsed() < length {
            ticks.tick().await;
            let first = sent.len() as u64;
            sent.extend((0..batch).map(|_| Sent { intended: Instant::now(), acknowledged: None }));
            run.api.submit(traffic.json_lines(first..first + batch)).await?;
            memory.push((Instant::now(), run.usage()?.rss_bytes as f64 / MIB));
        }
        Ok(began..Instant::now())
    };
    send_for(secs(5)).await?;
    stack.kill(service).await?;
    let outage = send_for(harness.span(300)).await?;
    let (status, with_payloads) = (run.api.get("/v1/status").await?, jobdbs_with_payloads(&cluster).await?);
    tokio::try_join!(stack.up(service), send_for(secs(10)))?;
    let jobs = sent.len() as u64;
    settle(&[&endpoint], jobs).await;

    let length = outage.end - outage.start;
    let peak = |fifths: std::ops::Range<u32>| {
        let period = outage.start + length * fifths.start / 5..outage.start + length * fifths.end / 5;
        memory.iter().filter(|(at, _)| period.contains(at)).map(|(_, size)| *size).fold(f64::NAN, f64::max)
    };
    part.note("down for", length.as_secs_f64(), "s");
    judge_deliveries(part, &sent, &endpoint.arrivals(), outage.clone());
    for fifth in 0..5 {
        part.note(format!("peak memory in fifth {} of that time", fifth + 1), peak(fifth..fifth + 1), "MiB");
    }
    part.judge(
        "peak memory in the last two fifths, against the two before",
        peak(3..5) / peak(1..3),
        "",
        Target::AtMost(1.15),
    );
    part.judge("JobDBs with payloads at the end of it", with_payloads as f64, "", Target::AtMost(2.0));
    let named =
        status["problems"].as_array().into_iter().flatten().filter(|it| it.to_string().contains("cannot write to"));
    part.judge("problems in the status that name the sink", named.count() as f64, "", Target::AtLeast(1.0));
    part.audit(&cluster.audit(&traffic, jobs, &[&endpoint]).await?);
    outcomes::audit(part, &cluster, &run.api, (&traffic, &endpoint), &["api"]).await
}

/// The bodies are random text of 500 bytes, so packs that have them are several times as large as those without.
async fn jobdbs_with_payloads(cluster: &Cluster) -> Result<usize> {
    let (mut mysql, mut found) = (cluster.stack.mysql().await?, 0);
    for jobdb in cluster.databases().await? {
        let query = format!(
            "SELECT COUNT(*) FROM (SELECT 1 FROM `{jobdb}`.job_packs WHERE LENGTH(pack) > 2000 LIMIT 1) AS large"
        );
        // One that has just been dropped has none.
        let large: i64 = sqlx::query_scalar(AssertSqlSafe(query)).fetch_one(&mut mysql).await.unwrap_or(0);
        found += large as usize;
    }
    Ok(found)
}

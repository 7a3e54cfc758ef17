//! Steady traffic over many cycles, in which nothing may grow.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use foldhash::HashSet;

use super::absence::fail_some_once;
use super::fleet::Fleet;
use super::measure::{self, MIB, mean, settle};
use super::{Harness, Part, Target};
use crate::{Cluster, Node, Queue, Role, Traffic, millis, secs};

/// Later over earlier. The mean of a sawtooth over a few teeth varies by nearly this much.
const FLAT: Target = Target::AtMost(1.2);
const RESOURCES: [(&str, &str); 5] =
    [("JobDBs", ""), ("disk", "MiB"), ("memory", "MiB"), ("descriptors", ""), ("queues", "")];

pub async fn run(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    // Under 12 cycles, the periods that are compared would hold too few to mean anything.
    let cycles = harness.count(30).max(12) as usize;
    let cycle_after = harness.span(5).max(secs(2));
    let endpoint = measure::endpoint(1, fail_some_once)?;
    let mut cluster = harness.cluster()?;
    cluster.use_kafka(4).await?;
    cluster.configure(&format!("jobdb.cycle_after = '{}ms'", cycle_after.as_millis()))?;
    cluster.add_destination("api", &endpoint.url("/"), "")?;
    let on_mysql = part.name == "fleet";
    let nodes = if on_mysql {
        cluster.use_mysql()?;
        cluster.use_consul()?;
        Fleet::start(&cluster, 1, 1, 1).await?.into_nodes()
    } else {
        vec![cluster.start(Role::Run).await?]
    };
    // Sources come and go, so whatever is remembered of an empty queue shows as growth.
    let traffic = Traffic::new(500, |job| Queue::new(format!("s{}", job / 500 * 50 + job % 50), "api"));
    let generator = cluster.generator(&traffic)?;
    let paced = generator.pace(harness.rate(1_000));
    endpoint.wait_delivered(1, secs(60)).await?;

    let (mut seen, mut samples, mut dropped, mut last_drop) = (HashSet::default(), Vec::new(), 0, Instant::now());
    while dropped < cycles {
        let jobdbs =
            if on_mysql { mysql_jobdbs(&cluster).await? } else { sqlite_jobdbs(&cluster.directory().join("data"))? };
        samples.push(sample(&jobdbs, &nodes).await?);
        seen.extend(jobdbs.keys().cloned());
        if seen.len() - jobdbs.len() > dropped {
            (dropped, last_drop) = (seen.len() - jobdbs.len(), Instant::now());
        }
        ensure!(last_drop.elapsed() < secs(120), "cycling stopped after {dropped} cycles, with {jobdbs:?}");
        tokio::time::sleep(millis(230)).await;
    }
    let jobs = paced.stop().await?.end;
    settle(&[&endpoint], jobs).await;

    part.note("JobDBs used and dropped", dropped as f64, "");
    // The first sixth is the warm-up.
    let sixth = samples.len() / 6;
    let (early, late) = (&samples[sixth..3 * sixth], &samples[4 * sixth..]);
    for (index, (name, unit)) in RESOURCES.into_iter().enumerate() {
        let level = |samples: &[[f64; 5]]| mean(samples.iter().map(|sample| sample[index]));
        part.note(format!("{name}, mean of the last third"), level(late), unit);
        // An empty queue is remembered for 30 s, so in a shortened run their number has not yet levelled off.
        if name == "queues" && harness.settings.scale < 1.0 {
            continue;
        }
        part.judge(format!("{name}, last third over an early third"), level(late) / level(early), "", FLAT);
    }
    part.audit(&cluster.audit(&traffic, jobs, &[&endpoint]).await?);
    Ok(())
}

/// In the order of [`RESOURCES`].
async fn sample(jobdbs: &BTreeMap<String, u64>, nodes: &[Node]) -> Result<[f64; 5]> {
    let usages = nodes.iter().map(|node| node.usage()).collect::<Result<Vec<_>>>()?;
    let director = nodes.iter().find(|node| matches!(node.role, Role::Director | Role::Run)).context("no Director")?;
    Ok([
        jobdbs.len() as f64,
        jobdbs.values().sum::<u64>() as f64 / MIB,
        usages.iter().map(|usage| usage.rss_bytes as f64 / MIB).sum(),
        usages.iter().map(|usage| usage.descriptors as f64).sum(),
        director.api.metric("centrifuge_queues").await?,
    ])
}

/// Each JobDB, and the bytes of its files.
async fn mysql_jobdbs(cluster: &Cluster) -> Result<BTreeMap<String, u64>> {
    let query = "SELECT CAST(SUBSTRING_INDEX(name, '/', 1) AS CHAR) AS jobdb, CAST(COALESCE(SUM(file_size), 0) AS UNSIGNED) \
                 FROM information_schema.innodb_tablespaces WHERE INSTR(name, ?) GROUP BY jobdb";
    let rows = sqlx::query_as(query).bind(&cluster.name).fetch_all(&mut cluster.stack.mysql().await?).await?;
    Ok(rows.into_iter().collect())
}

/// A JobDB's log and shared memory are files named after it.
fn sqlite_jobdbs(data: &Path) -> Result<BTreeMap<String, u64>> {
    let mut jobdbs = BTreeMap::new();
    for entry in std::fs::read_dir(data)? {
        let entry = entry?;
        // A file may be dropped between the listing and this.
        let Ok(metadata) = entry.metadata() else { continue };
        if metadata.is_dir() {
            jobdbs.extend(sqlite_jobdbs(&entry.path())?);
        } else if let Some((name, _)) = entry.file_name().to_string_lossy().split_once(".sqlite") {
            *jobdbs.entry(name.to_owned()).or_default() += metadata.len();
        }
    }
    Ok(jobdbs)
}

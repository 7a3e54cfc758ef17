//! Lookups and counts over a month of history on MinIO.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use centrifuge_schemas::sizing::Retention;
use centrifuge_schemas::{JobOutcome, Name, State, Timestamp};
use centrifuge_storage::archive;
use centrifuge_storage::history::HistorySink;
use centrifuge_storage::sink::Sink;
use serde_json::Value;

use super::sample::{MONTH, Month, source};
use crate::scenarios::measure::MIB;
use crate::scenarios::{Harness, Part, Target};
use crate::{Cluster, Node, Role, secs, wait_for};

const HOUR: Duration = Duration::from_hours(1);
/// The last hours are written in pieces, as a Director would, for the Manager to merge.
const UNMERGED_HOURS: u32 = 12;
const PIECES: usize = 360;
const LOOKUPS: u64 = 5;

pub async fn run(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    let is_judged = part.name == "month";
    let month = Month {
        start: (Timestamp::now() - MONTH - HOUR).floor(HOUR),
        jobs: harness.count(10_000_000) / if is_judged { 1 } else { 10 },
    };
    let mut cluster = harness.cluster()?;
    cluster.use_s3()?;
    let (delivered, unmerged) = fill(&cluster, &month).await?;
    let mut run = cluster.start(Role::Run).await?;
    let (archive, began) = (cluster.archive(), run.usage()?.cpu);
    wait_for("each hour to be one object", secs(300), async || {
        tokio::time::sleep(secs(1)).await;
        let keys = archive.history_objects().await?;
        Ok(keys
            .windows(2)
            .all(|pair| pair[0].0.rsplit_once('/').map(|it| it.0) != pair[1].0.rsplit_once('/').map(|it| it.0)))
    })
    .await?;
    part.note(
        "CPU to merge 360 objects an hour, a job",
        (run.usage()?.cpu - began).as_secs_f64() * 1e6 / unmerged as f64,
        "µs",
    );
    let objects = archive.history_objects().await?;
    let bytes = objects.iter().map(|(_, size)| *size).sum::<u64>() as f64;
    let mut figure = |name: &str, value, unit, target| match is_judged {
        true => part.judge(name, value, unit, target),
        false => part.note(name, value, unit),
    };
    figure("stored, a job", bytes / month.jobs as f64, "bytes", Target::AtMost(80.0));

    let mut asker = Asker { run: &mut run, bytes };
    for (kind, is_by_key) in [("id", false), ("key", true)] {
        for (when, is_cold) in [("after a restart", true), ("again", false)] {
            let mut worst = Cost::default();
            for lookup in 0..LOOKUPS {
                let wanted = month.outcome((month.jobs - 1) * lookup / (LOOKUPS - 1));
                let path = if is_by_key {
                    format!("/v1/jobs?idempotency_key={}", wanted.key())
                } else {
                    format!("/v1/jobs/{}", wanted.id)
                };
                let (reply, cost) = asker.ask(&path, is_cold).await?;
                let job = if is_by_key { &reply["jobs"][0] } else { &reply };
                ensure!(
                    job["id"] == wanted.id.to_string() && job["state"] == wanted.end.state.as_str(),
                    "{path} gave {reply}"
                );
                worst = Cost { seconds: worst.seconds.max(cost.seconds), percent: worst.percent.max(cost.percent) };
            }
            figure(&format!("lookup by {kind}, {when}: the slowest"), worst.seconds, "s", Target::Below(2.0));
            figure(&format!("lookup by {kind}, {when}: the most read"), worst.percent, "%", Target::Below(2.0));
        }
    }
    let (reply, cost) = asker.ask("/v1/jobs?idempotency_key=never-sent", true).await?;
    ensure!(reply["jobs"][0].is_null() && reply["history_since"].is_string(), "a key that was never sent gave {reply}");
    figure("lookup of a key that was never sent, after a restart", cost.seconds, "s", Target::Below(2.0));
    for (kind, name) in [("largest", source(1)), ("a small", source(5_000))] {
        let (reply, cost) = asker.ask(&format!("/v1/stats?source={name}&group_by=day"), true).await?;
        ensure!(reply["succeeded"] == delivered.get(&name).copied().unwrap_or(0), "{name} has {}", reply["succeeded"]);
        figure(&format!("stats for the month, {kind} source, after a restart"), cost.seconds, "s", Target::Below(5.0));
    }
    let (reply, cost) = asker.ask("/v1/stats?group_by=source", false).await?;
    ensure!(reply["succeeded"] == delivered.values().sum::<u64>(), "all have {}", reply["succeeded"]);
    part.note("stats for the month, every source", cost.seconds, "s");
    part.note(
        "the newest 50 jobs of a small source",
        asker.ask("/v1/jobs?source=shop-5000", false).await?.1.seconds,
        "s",
    );
    part.note("the Manager's peak memory", run.usage()?.peak_rss_bytes as f64 / MIB, "MiB");
    part.note("jobs", month.jobs as f64, "");
    part.note("objects", objects.len() as f64, "");
    Ok(())
}

/// Writes with the Director's own writer. Returns each source's deliveries, and how many jobs are left to be merged.
async fn fill(cluster: &Cluster, month: &Month) -> Result<(HashMap<Name, u64>, usize)> {
    ensure!(std::env::var_os("AWS_ACCESS_KEY_ID").is_some(), r#"run `eval "$(compose/stack env)"` first"#);
    let url = format!("s3://{}/{}", cluster.stack.s3_bucket, cluster.name);
    let sink = HistorySink::new(archive::open(&url, Some(&cluster.stack.s3_endpoint))?, Retention::default());
    let (mut delivered, mut unmerged, mut open, mut next) = (HashMap::new(), 0, Vec::new(), 0);
    let mut end = month.start + HOUR;
    while next < month.jobs || !open.is_empty() {
        while next < month.jobs && open.last().is_none_or(|last: &Arc<JobOutcome>| last.created_at < end) {
            open.push(Arc::new(month.outcome(next)));
            next += 1;
        }
        let mut hour: Vec<_> = open.extract_if(.., |outcome| outcome.end.at < end).collect();
        hour.sort_by_key(|outcome| outcome.end.at);
        for outcome in hour.iter().filter(|outcome| outcome.end.state == State::Succeeded) {
            *delivered.entry(outcome.source.clone()).or_default() += 1;
        }
        let pieces = if end + HOUR * UNMERGED_HOURS > month.start + MONTH { PIECES } else { 1 };
        unmerged += if pieces > 1 { hour.len() } else { 0 };
        for piece in hour.chunks(hour.len().div_ceil(pieces).max(1)) {
            sink.write(piece).await?;
        }
        end = end + HOUR;
    }
    Ok((delivered, unmerged))
}

#[derive(Default)]
struct Cost {
    seconds: f64,
    /// Of the history's bytes.
    percent: f64,
}

struct Asker<'a> {
    run: &'a mut Node,
    bytes: f64,
}

impl Asker<'_> {
    /// A restart empties the cache of footers.
    async fn ask(&mut self, path: &str, is_cold: bool) -> Result<(Value, Cost)> {
        if is_cold {
            self.run.restart().await?;
        }
        let (began, before) = (Instant::now(), loopback_bytes()?);
        let reply = self.run.api.get(path).await?;
        let percent = (loopback_bytes()? - before) / self.bytes * 100.0;
        Ok((reply, Cost { seconds: began.elapsed().as_secs_f64(), percent }))
    }
}

/// All that has crossed the interface, with requests, headers and any other service's chatter.
fn loopback_bytes() -> Result<f64> {
    let devices = std::fs::read_to_string("/proc/net/dev")?;
    let counts = devices.lines().find_map(|line| line.trim().strip_prefix("lo:")).context("there is no loopback")?;
    Ok(counts.split_whitespace().next().unwrap_or_default().parse()?)
}

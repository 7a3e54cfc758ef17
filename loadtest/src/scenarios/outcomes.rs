//! Audits the history, the outcomes topic and `stats`, once every job has ended.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use foldhash::HashMap;
use serde_json::json;

use super::Part;
use crate::{Api, Cluster, Endings, Endpoint, Outcome, Traffic, secs, wait_for, wait_for_value};

/// Time for a sink that has come back to get all that waited for it.
const CATCH_UP: Duration = secs(180);
/// Low enough that faults make some jobs late.
const LATE_AFTER_SECONDS: i64 = 2;
const STATES: [&str; 3] = ["succeeded", "discarded", "archived"];

/// Of the generated jobs, which are all those for `destinations`.
pub async fn audit(
    part: &mut Part,
    cluster: &Cluster,
    manager: &Api,
    (traffic, endpoint): (&Traffic, &Endpoint),
    destinations: &[&str],
) -> Result<()> {
    let began = Instant::now();
    wait_for("every outcome to be written out", CATCH_UP, async || {
        let (flushed, status) = (manager.post("/v1/flush", &json!({})).await?, manager.get("/v1/status").await?);
        let is_draining = status["jobdbs"].as_array().into_iter().flatten().any(|jobdb| jobdb["state"] == "draining");
        Ok(flushed["unanswered"] == json!([]) && status["jobs"]["pending"] == 0 && !is_draining)
    })
    .await?;
    let endings = Endings::new(&endpoint.arrivals(), &cluster.archive().lines().await?)?;
    let generated = |mut all: Vec<Outcome>| {
        all.retain(|outcome| destinations.contains(&&*outcome.destination));
        all
    };
    // A merge may remove an object that has just been listed.
    let read = async || Ok(Some(generated(cluster.archive().history().await?)));
    let history = wait_for_value("the history", secs(60), read).await?;
    let mut on_topic = endings.check(&generated(cluster.outcomes().await?));
    while on_topic.missing > 0 && began.elapsed() < CATCH_UP {
        tokio::time::sleep(secs(2)).await;
        on_topic = endings.check(&generated(cluster.outcomes().await?));
    }
    for (place, findings) in [("in the history", endings.check(&history)), ("on the topic", on_topic)] {
        part.expect_none(format!("outcomes missing {place}"), findings.missing);
        part.expect_none(format!("outcomes {place} that the endpoint did not give"), findings.wrong);
        part.note(format!("outcomes repeated {place}"), findings.repeated as f64, "");
    }

    let mut expected = endings.counts(|job| {
        let queue = traffic.queue(job);
        format!("{} {}", queue.destination, queue.source)
    });
    expected.extend(slow_successes(&history));
    let counted = stats(manager, destinations).await?;
    let differing = expected.iter().filter(|(key, jobs)| counted.get(*key) != Some(*jobs)).count();
    let extra = counted.keys().filter(|key| !expected.contains_key(*key)).count();
    part.note("counts of `stats` compared", expected.len() as f64, "");
    part.expect_none("counts of `stats` that differ from the audit's", differing + extra);
    Ok(())
}

/// By each job's first success, for each queue.
fn slow_successes(history: &[Outcome]) -> BTreeMap<(String, String), u64> {
    let mut jobs = HashMap::<&str, &Outcome>::default();
    for outcome in history.iter().filter(|outcome| outcome.state == "succeeded") {
        let first = jobs.entry(&outcome.idempotency_key).or_insert(outcome);
        *first = std::cmp::min_by_key(*first, outcome, |copy| copy.finished_at);
    }
    let mut counts = BTreeMap::new();
    for first in jobs.into_values() {
        let is_late = first.finished_at - first.created_at > LATE_AFTER_SECONDS * 1_000_000;
        for (name, _) in [("succeeded_after_retry", first.attempts > 1), ("late", is_late)].iter().filter(|it| it.1) {
            *counts.entry((format!("{} {}", first.destination, first.source), name.to_string())).or_default() += 1;
        }
    }
    counts
}

/// The counts that are not zero, for each queue.
async fn stats(manager: &Api, destinations: &[&str]) -> Result<BTreeMap<(String, String), u64>> {
    let mut counts = BTreeMap::new();
    for destination in destinations {
        let path = format!("/v1/stats?destination={destination}&group_by=source&late_after={LATE_AFTER_SECONDS}s");
        for group in manager.get(&path).await?["groups"].as_array().context("stats has no groups")? {
            let queue = format!("{destination} {}", group["source"].as_str().unwrap_or_default());
            for name in STATES.iter().chain(&["succeeded_after_retry", "late", "pending"]) {
                let jobs = group[name].as_u64().with_context(|| format!("stats has no {name}"))?;
                counts.extend((jobs > 0).then(|| ((queue.clone(), name.to_string()), jobs)));
            }
        }
    }
    Ok(counts)
}

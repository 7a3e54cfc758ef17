//! The whole path beside a limit, the bare relay, and two peers, Apache Camel and Restate.

mod contender;
mod innodb;
mod latency;
mod relay;
mod restate;
mod rounds;
mod slow;
mod standings;
mod trial;
mod tuning;

use std::time::Duration;

use anyhow::Result;

pub use relay::Relay;

use super::peer::{Peer, Tuning};
use super::{Harness, Part, Target};
use crate::{Usage, secs};
use contender::{Contender, Running};
use trial::{PARTITIONS, SOURCES, Topic};

pub async fn run(harness: &Harness<'_>) -> Result<Vec<Part>> {
    let peer = match ["peer", "slow", "latency"].iter().any(|part| harness.wants(part)) {
        true => Some(warm_peer(harness).await?),
        false => None,
    };
    let mut parts = Vec::new();
    // A part of its own, so that the rounds go on without Restate if it cannot be started.
    let mut restate = None;
    if harness.wants("restate") {
        let tune = async |part: &mut Part| rounds::tune_restate(harness, part).await.map(|best| restate = Some(best));
        parts.push(Part::record("restate", tune).await);
    }
    if rounds::is_wanted(harness) {
        parts.push(Part::record("rounds", async |part| rounds::run(harness, part, peer.as_ref(), restate).await).await);
    }
    if harness.wants("latency") {
        parts.push(Part::record("latency", async |part| latency::run(harness, part, peer.as_ref()).await).await);
    }
    // Last of the peer's parts, because it ends by killing it.
    if let Some(peer) = peer.filter(|_| harness.wants("slow")) {
        parts.push(Part::record("slow", async |part| slow::run(harness, part, peer).await).await);
    }
    if harness.wants("idle") {
        parts.push(Part::record("idle", async |part| idle(harness, part).await).await);
    }
    Ok(parts)
}

async fn warm_peer(harness: &Harness<'_>) -> Result<Peer> {
    let peer = Peer::start(&harness.cluster()?).await?;
    let topic = Topic::fill(harness, PARTITIONS, SOURCES, harness.count(200_000)).await?;
    eprintln!("warming up the JVM");
    for tuning in [Tuning { consumers: 2, senders: 32, batch: 500 }, Tuning::one_by_one(4)] {
        trial::run(harness, Contender::Peer(tuning), Some(&peer), &topic, Duration::ZERO).await?;
    }
    Ok(peer)
}

async fn idle(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    let (topic, mut contenders, mut before) =
        (Topic::fill(harness, PARTITIONS, SOURCES, SOURCES).await?, Vec::new(), Vec::new());
    for contender in [Contender::Mysql, Contender::Sqlite, Contender::Separate(1)] {
        let endpoint = trial::endpoint(Duration::ZERO)?;
        let running = Running::start(harness, contender, None, &topic.owner.topic(), &endpoint).await?;
        endpoint.wait_delivered(topic.jobs, secs(60)).await?;
        contenders.push((contender, running, endpoint));
    }
    tokio::time::sleep(secs(2)).await;
    for (contender, running, _) in &contenders {
        for (role, pid) in running.processes() {
            before.push((format!("{}: {role}, of a core", contender.label()), pid, Usage::of(pid)?.cpu));
        }
    }
    let length = secs(10);
    tokio::time::sleep(length).await;
    for (name, pid, cpu) in before {
        part.judge(name, (Usage::of(pid)?.cpu - cpu).div_duration_f64(length) * 100.0, "%", Target::Below(1.0));
    }
    Ok(())
}

//! The whole path beside a limit, the bare relay, and a peer, Apache Camel.

mod contender;
mod heat;
mod latency;
mod relay;
mod rounds;
mod slow;

use std::time::Duration;

use anyhow::Result;

pub use relay::Relay;

use super::peer::{Peer, Tuning};
use super::{Bench, Part, Target};
use crate::{Usage, millis, secs};
use contender::{Contender, Running};
use heat::{PARTITIONS, Topic};

const SOURCES: u64 = 1_000;
const SLOW_REPLY: Duration = millis(200);

pub async fn run(bench: &Bench<'_>) -> Result<Vec<Part>> {
    let peer = match ["peer", "slow", "latency"].iter().any(|part| bench.wants(part)) {
        true => Some(warm_peer(bench).await?),
        false => None,
    };
    let mut parts = Vec::new();
    if rounds::is_wanted(bench) {
        parts.push(Part::record("rounds", async |part| rounds::run(bench, part, peer.as_ref()).await).await);
    }
    if bench.wants("latency") {
        parts.push(Part::record("latency", async |part| latency::run(bench, part, peer.as_ref()).await).await);
    }
    // Last of the peer's parts, because it ends by killing it.
    if let Some(peer) = peer.filter(|_| bench.wants("slow")) {
        parts.push(Part::record("slow", async |part| slow::run(bench, part, peer).await).await);
    }
    if bench.wants("idle") {
        parts.push(Part::record("idle", async |part| idle(bench, part).await).await);
    }
    Ok(parts)
}

async fn warm_peer(bench: &Bench<'_>) -> Result<Peer> {
    let peer = Peer::start(&bench.cluster()?).await?;
    let topic = Topic::fill(bench, PARTITIONS, SOURCES, bench.count(200_000)).await?;
    eprintln!("warming up the JVM");
    for tuning in [Tuning { consumers: 2, senders: 32, batch: 500 }, Tuning::one_by_one(4)] {
        heat::run(bench, Contender::Peer(tuning), Some(&peer), &topic, Duration::ZERO).await?;
    }
    Ok(peer)
}

async fn idle(bench: &Bench<'_>, part: &mut Part) -> Result<()> {
    let (topic, mut contenders, mut before) =
        (Topic::fill(bench, PARTITIONS, SOURCES, SOURCES).await?, Vec::new(), Vec::new());
    for contender in [Contender::Mysql, Contender::Sqlite, Contender::Separate(1)] {
        let endpoint = heat::endpoint(Duration::ZERO)?;
        let running = Running::start(bench, contender, None, &topic.owner.topic(), &endpoint.url("/")).await?;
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

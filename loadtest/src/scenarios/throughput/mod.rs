//! The whole path beside a limit, the bare relay, and a peer, Apache Camel.

mod contender;
mod delay;
mod heat;
mod latency;
mod relay;
mod rounds;

use std::time::Duration;

use anyhow::Result;

pub use relay::Relay;

use super::measure::{median, settle};
use super::peer::{Peer, Tuning};
use super::{Bench, Part, Target};
use crate::{Usage, millis, secs};
use contender::{Contender, Running};
use heat::{PARTITIONS, Topic};

const SOURCES: u64 = 1_000;
const SLOW_REPLY: Duration = millis(200);
/// Enough threads for each of the peer's consumers to send a whole batch at once.
const CONCURRENT_PEER: Tuning = Tuning { consumers: PARTITIONS, senders: 2_400, batch: 200 };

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
        parts.push(Part::record("slow", async |part| slow(bench, part, peer).await).await);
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

async fn slow(bench: &Bench<'_>, part: &mut Part, peer: Peer) -> Result<()> {
    let topic = Topic::fill(bench, PARTITIONS, SOURCES, bench.count(100_000)).await?;
    // Small polls, so that it is not busy for minutes when the group is formed or stopped.
    let plain = Contender::Peer(Tuning { batch: 5, ..Tuning::one_by_one(PARTITIONS) });
    let (mut ours, mut one_by_one, mut concurrent) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..rounds::count(bench) {
        ours.push(heat::run(bench, Contender::Mysql, None, &topic, SLOW_REPLY).await?.rate);
        one_by_one.push(heat::sample(bench, plain, Some(&peer), &topic, SLOW_REPLY, secs(6)).await?);
        concurrent
            .push(heat::run(bench, Contender::Peer(CONCURRENT_PEER), Some(&peer), &topic, SLOW_REPLY).await?.rate);
        part.say(format!("ours {ours:.0?}, the peer {one_by_one:.0?}, concurrently {concurrent:.0?} jobs/s"));
    }
    let [ours, one_by_one, concurrent] = [ours, one_by_one, concurrent].map(median);
    part.note("run on MySQL", ours, "jobs/s");
    part.note("Apache Camel, a consumer for each partition", one_by_one, "jobs/s");
    part.judge("run on MySQL over that", ours / one_by_one, "", Target::AtLeast(10.0));
    part.note("Apache Camel, sending each batch concurrently", concurrent, "jobs/s");
    part.note("run on MySQL over that setting", ours / concurrent, "");
    kill_peer(bench, part, peer, &topic).await
}

/// Whether the concurrent setting loses jobs when it is killed half-way.
async fn kill_peer(bench: &Bench<'_>, part: &mut Part, peer: Peer, topic: &Topic) -> Result<()> {
    let (endpoint, mut cluster) = (heat::endpoint(SLOW_REPLY)?, bench.cluster()?);
    cluster.use_topic(&topic.owner.topic())?;
    peer.route(&cluster, &endpoint.url("/"), CONCURRENT_PEER).await?;
    settle(&[&endpoint], topic.jobs / 2).await;
    drop(peer);
    let peer = Peer::start(&cluster).await?;
    peer.route(&cluster, &endpoint.url("/"), CONCURRENT_PEER).await?;
    settle(&[&endpoint], topic.jobs).await;
    let verdict = cluster.audit(&topic.traffic, topic.jobs, &[&endpoint]).await?;
    part.note("jobs that setting loses on a kill", verdict.lost.len() as f64, "");
    part.note("jobs that it repeats", verdict.duplicates.len() as f64, "");
    Ok(())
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

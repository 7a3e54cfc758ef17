//! Centrifuge and the peer against an endpoint that takes 200 ms over each reply.

use anyhow::{Result, bail};

use super::contender::Contender;
use super::trial::{self, PARTITIONS, SLOW_REPLY, SOURCES, Topic};
use super::{rounds, tuning};
use crate::scenarios::measure::settle;
use crate::scenarios::peer::{Peer, Tuning};
use crate::scenarios::{Harness, Part, Target};
use crate::secs;

/// Small polls, so that it is not busy for minutes when the group is formed or stopped.
const PLAIN: Tuning = Tuning { batch: 5, ..Tuning::one_by_one(PARTITIONS) };
/// Enough threads for each consumer to send a whole batch at once.
const CONCURRENT: [Tuning; 2] = [
    Tuning { consumers: PARTITIONS, senders: 2_400, batch: 200 },
    Tuning { consumers: PARTITIONS, senders: 4_800, batch: 400 },
];

pub async fn run(harness: &Harness<'_>, part: &mut Part, peer: Peer) -> Result<()> {
    let topic = Topic::fill(harness, PARTITIONS, SOURCES, harness.count(200_000)).await?;
    let settings = CONCURRENT.map(|tuning| (Contender::Peer(tuning), &topic));
    let (Contender::Peer(tuning), _) = tuning::fastest(harness, part, &settings, Some(&peer), SLOW_REPLY).await? else {
        bail!("the fastest setting is not the peer's");
    };
    let mut entrants = [
        ("run on MySQL", Contender::Mysql, Vec::new()),
        ("Apache Camel, a consumer for each partition", Contender::Peer(PLAIN), Vec::new()),
        ("Apache Camel, sending each batch concurrently", Contender::Peer(tuning), Vec::new()),
    ];
    for round in 1..=rounds::count(harness) {
        for (name, contender, rates) in &mut entrants {
            let rate = match contender {
                Contender::Peer(Tuning { senders: 0, .. }) => {
                    trial::sample(harness, *contender, Some(&peer), &topic, SLOW_REPLY, secs(4)).await?
                }
                _ => trial::run(harness, *contender, Some(&peer), &topic, SLOW_REPLY).await?.rate,
            };
            part.say(format!("{round}: {name}: {rate:.0} jobs/s"));
            rates.push(rate);
        }
    }
    let [(_, _, ours), _, (_, _, concurrent)] = &entrants;
    let ratios: Vec<_> = ours.iter().zip(concurrent).map(|(ours, theirs)| ours / theirs).collect();
    let [ours, plain, _] = entrants.map(|(name, _, rates)| part.note_rounds(name, &rates, "jobs/s"));
    part.judge("run on MySQL over a consumer for each partition", ours / plain, "", Target::AtLeast(10.0));
    part.judge_rounds("run on MySQL over the concurrent setting", &ratios, Target::AtLeast(1.0));
    kill_peer(harness, part, peer, tuning, &topic).await
}

/// Whether the concurrent setting loses jobs when it is killed half-way.
async fn kill_peer(harness: &Harness<'_>, part: &mut Part, peer: Peer, tuning: Tuning, topic: &Topic) -> Result<()> {
    let (endpoint, mut cluster) = (trial::endpoint(SLOW_REPLY)?, harness.cluster()?);
    cluster.use_topic(&topic.owner.topic())?;
    peer.route(&cluster, &endpoint.url("/"), tuning).await?;
    settle(&[&endpoint], topic.jobs / 2).await;
    drop(peer);
    let peer = Peer::start(&cluster).await?;
    peer.route(&cluster, &endpoint.url("/"), tuning).await?;
    settle(&[&endpoint], topic.jobs).await;
    let verdict = cluster.audit(&topic.traffic, topic.jobs, &[&endpoint]).await?;
    part.note("jobs that setting loses on a kill", verdict.lost.len() as f64, "");
    part.note("jobs that it repeats", verdict.duplicates.len() as f64, "");
    Ok(())
}

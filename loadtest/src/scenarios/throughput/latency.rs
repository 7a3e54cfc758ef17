//! From produce to arrival, at a rate that every contender keeps up with.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::contender::{Contender, Running};
use super::rounds;
use super::trial::{self, PARTITIONS, SOURCES, Topic};
use crate::scenarios::measure::{Latencies, settle};
use crate::scenarios::peer::{Peer, Tuning};
use crate::scenarios::{Harness, Part, Target};
use crate::secs;

const CONTENDERS: [Contender; 5] = [
    Contender::Relay { threads: 1, in_flight: 256 },
    Contender::Peer(Tuning::one_by_one(4)),
    Contender::Mysql,
    Contender::Sqlite,
    Contender::Separate(1),
];
const QUANTILES: [(&str, f64); 2] = [("p50", 0.5), ("p99", 0.99)];

pub async fn run(harness: &Harness<'_>, part: &mut Part, peer: Option<&Peer>) -> Result<()> {
    let mut entrants = CONTENDERS.map(|contender| (contender, Vec::new()));
    for round in 1..=rounds::count(harness) {
        for (contender, turns) in &mut entrants {
            let quantiles = turn(harness, *contender, peer).await?;
            part.say(format!("{round}: {}: p50 and p99 are {quantiles:.1?} ms", contender.label()));
            turns.push(quantiles);
        }
    }
    for (contender, turns) in &entrants {
        for (index, (name, _)) in QUANTILES.iter().enumerate() {
            let rounds: Vec<_> = turns.iter().map(|turn| turn[index]).collect();
            part.note_rounds(&format!("{}: {name}", contender.label()), &rounds, "ms");
        }
    }
    let [(_, relay), _, (_, mysql), ..] = &entrants;
    let ratios: Vec<_> = mysql.iter().zip(relay).map(|([ours, _], [theirs, _])| ours / theirs).collect();
    part.judge_rounds("p50, run on MySQL over bare relay", &ratios, Target::AtMost(1.6));
    Ok(())
}

async fn turn(harness: &Harness<'_>, contender: Contender, peer: Option<&Peer>) -> Result<[f64; 2]> {
    let (topic, endpoint) = (Topic::fill(harness, PARTITIONS, SOURCES, 0).await?, trial::endpoint(Duration::ZERO)?);
    let mut running = Running::start(harness, contender, peer, &topic.owner.topic(), &endpoint).await?;
    let generator = topic.owner.generator(&topic.traffic)?;
    // One job of each source shows that every partition is being read.
    settle(&[&endpoint], generator.burst(SOURCES).await?.end).await;
    let paced = generator.pace(harness.rate(2_000));
    let from = Instant::now() + secs(2);
    tokio::time::sleep(secs(2) + harness.span(10)).await;
    let jobs = paced.stop().await?.end;
    settle(&[&endpoint], jobs).await;
    contender.check(&running.cluster.audit(&topic.traffic, jobs, &[&endpoint]).await?)?;
    running.stop().await?;
    let latencies = Latencies::new(&generator.sent(), &endpoint.arrivals(), |_| true);
    Ok(QUANTILES.map(|(_, quantile)| latencies.quantile(from..Instant::now(), quantile)))
}

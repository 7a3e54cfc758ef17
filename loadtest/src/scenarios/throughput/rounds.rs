//! Contenders take turns at one full topic. The parts that compare their rates share these rounds.

use std::time::Duration;

use anyhow::Result;

use super::contender::Contender;
use super::standings::{self, Turns};
use super::trial::{self, PARTITIONS, SLOW_REPLY, SOURCES, Topic};
use super::{restate, tuning};
use crate::Content;
use crate::scenarios::peer::{Peer, Tuning};
use crate::scenarios::{Harness, Part};

const JOBS: u64 = 500_000;
const RELAYS: [Contender; 5] = [
    Contender::Relay { threads: 1, in_flight: 32 },
    Contender::Relay { threads: 1, in_flight: 64 },
    Contender::Relay { threads: 1, in_flight: 256 },
    Contender::Relay { threads: 2, in_flight: 64 },
    Contender::Relay { threads: 2, in_flight: 256 },
];
/// The peer may have this many partitions, if that makes it faster.
const MORE_PARTITIONS: i32 = 48;
const PEERS: [Tuning; 6] = [
    Tuning { consumers: 2, senders: 32, batch: 500 },
    Tuning::one_by_one(2),
    Tuning::one_by_one(4),
    Tuning::one_by_one(PARTITIONS),
    Tuning::one_by_one(MORE_PARTITIONS / 2),
    Tuning::one_by_one(MORE_PARTITIONS),
];
/// As many as Restate delivers in the time that the others take for `JOBS`.
const RESTATE_JOBS: u64 = 15_000;
/// Its default of 24 partitions is meant for more cores; on two it only costs CPU.
const RESTATES: [restate::Tuning; 2] =
    [restate::Tuning { partitions: 2, invocations: 200 }, restate::Tuning { partitions: 4, invocations: 1_000 }];

/// The parts that compare something with `run` on MySQL.
const BESIDE_MYSQL: &[&str] = &["speed", "peer", "restate", "json", "https", "tracing", "outcomes", "network"];

pub fn is_wanted(harness: &Harness<'_>) -> bool {
    BESIDE_MYSQL.iter().chain(&["directors"]).any(|part| harness.wants(part))
}

pub fn count(harness: &Harness<'_>) -> u32 {
    harness.settings.rounds.unwrap_or(3)
}

/// Restate at its fastest, and its shorter topic.
pub async fn tune_restate(harness: &Harness<'_>, part: &mut Part) -> Result<(Contender, Topic)> {
    let topic = Topic::fill(harness, PARTITIONS, SOURCES, harness.count(RESTATE_JOBS)).await?;
    let settings = RESTATES.map(|tuning| (Contender::Restate(tuning), &topic));
    let (best, _) = tuning::fastest(harness, part, &settings, None, Duration::ZERO).await?;
    part.remark(format!("It joins the rounds with {} jobs, as {best:?}.", topic.jobs));
    Ok((best, topic))
}

struct Topics {
    usual: Topic,
    wide: Topic,
    one_queue: Topic,
    events: Topic,
}

pub async fn run(
    harness: &Harness<'_>,
    part: &mut Part,
    peer: Option<&Peer>,
    restate: Option<(Contender, Topic)>,
) -> Result<()> {
    let jobs_for = |part| if harness.wants(part) { harness.count(JOBS) } else { 0 };
    let topics = Topics {
        usual: Topic::fill(harness, PARTITIONS, SOURCES, harness.count(JOBS)).await?,
        wide: Topic::fill(harness, MORE_PARTITIONS, SOURCES, jobs_for("peer")).await?,
        one_queue: Topic::fill(harness, PARTITIONS, 1, jobs_for("network")).await?,
        events: Topic::fill_with(harness, Content::Event, PARTITIONS, SOURCES, jobs_for("json")).await?,
    };
    let mut entrants = entrants(harness, part, peer, &topics).await?;
    entrants.extend(restate.iter().map(|(contender, topic)| (*contender, topic)));
    let mut all: Vec<_> = entrants.iter().map(|&(contender, _)| Turns { contender, trials: Vec::new() }).collect();
    for round in 1..=count(harness) {
        for (&(contender, topic), turns) in entrants.iter().zip(&mut all) {
            let reply_after = if contender == Contender::Distant { SLOW_REPLY } else { Duration::ZERO };
            let trial = trial::run(harness, contender, peer, topic, reply_after).await?;
            part.say(format!("{round}: {}: {trial}", contender.label()));
            turns.trials.push(trial);
        }
    }
    standings::report(harness.settings, part, &all)
}

/// In the order of their turns, which keeps those that are compared close in time.
async fn entrants<'a>(
    harness: &Harness<'_>,
    part: &Part,
    peer: Option<&Peer>,
    topics: &'a Topics,
) -> Result<Vec<(Contender, &'a Topic)>> {
    let Topics { usual, wide, one_queue, events } = topics;
    let wanted = |&(contender, topic, parts): &(_, &'a Topic, &[&str])| {
        let has_binary = !Contender::is_baseline(contender) || harness.settings.baseline.is_some();
        (has_binary && parts.iter().any(|part| harness.wants(part))).then_some((contender, topic))
    };
    let before: [(_, _, &[_]); _] = [
        (Contender::Separate(4), usual, &["directors"]),
        (Contender::Separate(1), usual, &["speed", "directors"]),
        (Contender::Sqlite, usual, &["speed"]),
    ];
    let after: [(_, _, &[_]); _] = [
        (Contender::NoHistory, usual, &["outcomes"]),
        (Contender::Mysql, usual, BESIDE_MYSQL),
        (Contender::Topic, usual, &["outcomes"]),
        (Contender::Traced, usual, &["tracing"]),
        (Contender::Baseline, usual, BESIDE_MYSQL),
        (Contender::Distant, one_queue, &["network"]),
        (Contender::Https, usual, &["https"]),
        (Contender::Json, events, &["json"]),
        (Contender::JsonBaseline, events, &["json"]),
    ];
    let mut entrants: Vec<_> = before.iter().filter_map(wanted).collect();
    if harness.wants("speed") {
        let settings = RELAYS.map(|relay| (relay, usual));
        entrants.push(tuning::fastest(harness, part, &settings, None, Duration::ZERO).await?);
    }
    if harness.wants("peer") {
        let topic = |tuning: Tuning| if tuning.consumers > PARTITIONS { wide } else { usual };
        let settings = PEERS.map(|tuning| (Contender::Peer(tuning), topic(tuning)));
        entrants.push(tuning::fastest(harness, part, &settings, peer, Duration::ZERO).await?);
    }
    entrants.extend(after.iter().filter_map(wanted));
    Ok(entrants)
}

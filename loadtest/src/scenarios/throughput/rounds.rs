//! Contenders take turns at one full topic. The parts that compare their rates share these rounds.

use std::time::Duration;

use anyhow::{Context, Result};

use super::contender::Contender;
use super::trial::{self, PARTITIONS, SLOW_REPLY, SOURCES, Topic, Trial};
use crate::scenarios::chart;
use crate::scenarios::measure::Spread;
use crate::scenarios::peer::{Peer, Tuning};
use crate::scenarios::{Harness, Part, Target};
use crate::secs;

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

pub fn is_wanted(harness: &Harness<'_>) -> bool {
    ["speed", "peer", "tracing", "network", "directors"].iter().any(|part| harness.wants(part))
}

pub fn count(harness: &Harness<'_>) -> u32 {
    harness.settings.rounds.unwrap_or(3)
}

struct Topics {
    usual: Topic,
    wide: Topic,
    one_queue: Topic,
}

struct Entrant<'a> {
    contender: Contender,
    topic: &'a Topic,
    trials: Vec<Trial>,
}

impl Entrant<'_> {
    fn each_round(&self, figure: impl Fn(&Trial) -> f64) -> Vec<f64> {
        self.trials.iter().map(figure).collect()
    }

    fn rates(&self) -> Vec<f64> {
        self.each_round(|trial| trial.rate)
    }

    /// Within each round, because a machine's speed drifts from one to the next.
    fn over(&self, other: &Self, figure: impl Fn(&Trial) -> f64) -> Vec<f64> {
        self.trials.iter().zip(&other.trials).map(|(ours, theirs)| figure(ours) / figure(theirs)).collect()
    }
}

pub async fn run(harness: &Harness<'_>, part: &mut Part, peer: Option<&Peer>) -> Result<()> {
    let jobs_for = |part| if harness.wants(part) { harness.count(JOBS) } else { 0 };
    let topics = Topics {
        usual: Topic::fill(harness, PARTITIONS, SOURCES, harness.count(JOBS)).await?,
        wide: Topic::fill(harness, MORE_PARTITIONS, SOURCES, jobs_for("peer")).await?,
        one_queue: Topic::fill(harness, PARTITIONS, 1, jobs_for("network")).await?,
    };
    let mut entrants = entrants(harness, part, peer, &topics).await?;
    for round in 1..=count(harness) {
        for Entrant { contender, topic, trials } in &mut entrants {
            let reply_after = if matches!(contender, Contender::Distant) { SLOW_REPLY } else { Duration::ZERO };
            let trial = trial::run(harness, *contender, peer, topic, reply_after).await?;
            part.say(format!(
                "{round}: {}: {:.0} jobs/s; µs of CPU a job: {:.1?}",
                contender.label(),
                trial.rate,
                trial.cpu
            ));
            trials.push(trial);
        }
    }
    for entrant in &entrants {
        describe(part, entrant);
    }
    compare(part, &entrants);
    let bars: Vec<_> =
        entrants.iter().map(|entrant| (entrant.contender.label(), Spread::of(&entrant.rates()))).collect();
    chart::bars(harness.settings, "throughput", "Jobs delivered a second: median, and range of the rounds", &bars)
}

async fn entrants<'a>(
    harness: &Harness<'_>,
    part: &Part,
    peer: Option<&Peer>,
    topics: &'a Topics,
) -> Result<Vec<Entrant<'a>>> {
    let mut contenders = Vec::new();
    if harness.wants("peer") {
        let topic = |tuning: Tuning| if tuning.consumers > PARTITIONS { &topics.wide } else { &topics.usual };
        let settings = PEERS.map(|tuning| (Contender::Peer(tuning), topic(tuning)));
        contenders.push(fastest(harness, part, &settings, peer, Duration::ZERO).await?);
    }
    if harness.wants("speed") {
        contenders
            .push(fastest(harness, part, &RELAYS.map(|relay| (relay, &topics.usual)), None, Duration::ZERO).await?);
    }
    let ours: [(_, &[_]); 6] = [
        (Contender::Mysql, &["speed", "peer", "tracing", "network"]),
        (Contender::Traced, &["tracing"]),
        (Contender::Sqlite, &["speed"]),
        (Contender::Separate(1), &["speed", "directors"]),
        (Contender::Separate(4), &["directors"]),
        (Contender::Distant, &["network"]),
    ];
    let wanted = ours.into_iter().filter(|(_, parts)| parts.iter().any(|part| harness.wants(part)));
    let topic = |contender| if matches!(contender, Contender::Distant) { &topics.one_queue } else { &topics.usual };
    contenders.extend(wanted.map(|(contender, _)| (contender, topic(contender))));
    if harness.wants("speed") && harness.baseline().is_some() {
        contenders.push((Contender::Baseline, &topics.usual));
    }
    Ok(contenders.into_iter().map(|(contender, topic)| Entrant { contender, topic, trials: Vec::new() }).collect())
}

/// Tries each setting twice for a few seconds, so that the relay and the peer are at their best on this machine.
pub async fn fastest<'a>(
    harness: &Harness<'_>,
    part: &Part,
    settings: &[(Contender, &'a Topic)],
    peer: Option<&Peer>,
    reply_after: Duration,
) -> Result<(Contender, &'a Topic)> {
    // A group of many consumers takes some seconds to form.
    let length = secs(if peer.is_some() { 4 } else { 2 });
    let mut totals: Vec<_> = settings.iter().map(|setting| (*setting, 0.0)).collect();
    for _ in 0..2 {
        for ((contender, topic), total) in &mut totals {
            let rate = trial::sample(harness, *contender, peer, topic, reply_after, length).await?;
            part.say(format!("trying {contender:?}: {rate:.0} jobs/s"));
            *total += rate;
        }
    }
    let (best, _) = totals.into_iter().max_by(|a, b| f64::total_cmp(&a.1, &b.1)).context("there is no setting")?;
    part.say(format!("chose {:?}", best.0));
    Ok(best)
}

fn describe(part: &mut Part, entrant: &Entrant) {
    let label = entrant.contender.label();
    part.note_rounds(label, &entrant.rates(), "jobs/s");
    for process in entrant.trials.iter().take(1).flat_map(|trial| trial.cpu.keys()) {
        part.note_rounds(
            &format!("{label}: CPU a job, {process}"),
            &entrant.each_round(|trial| trial.cpu[process]),
            "µs",
        );
    }
    for process in entrant.trials.iter().take(1).flat_map(|trial| trial.peak_memory.keys()) {
        let peaks = entrant.each_round(|trial| trial.peak_memory[process]);
        part.note_rounds(&format!("{label}: peak memory, {process}"), &peaks, "MiB");
    }
    if entrant.contender.uses_mysql() {
        part.note_rounds(
            &format!("{label}: MySQL's writes a job"),
            &entrant.each_round(|trial| trial.written),
            "bytes",
        );
    }
}

fn compare(part: &mut Part, entrants: &[Entrant]) {
    let find = |contender: Contender| entrants.iter().find(|entrant| entrant.contender.label() == contender.label());
    let rates = [
        (Contender::Mysql, RELAYS[0], Target::AtLeast(0.35)),
        (Contender::Separate(1), RELAYS[0], Target::AtLeast(0.30)),
        (Contender::Sqlite, RELAYS[0], Target::AtLeast(0.45)),
        (Contender::Mysql, Contender::Peer(PEERS[0]), Target::Above(1.0)),
        (Contender::Traced, Contender::Mysql, Target::AtLeast(0.95)),
        (Contender::Distant, Contender::Mysql, Target::AtLeast(0.5)),
    ];
    for (one, other, target) in rates {
        if let Some((ours, theirs)) = find(one).zip(find(other)) {
            part.judge_rounds(
                &format!("{} over {}", one.label(), other.label()),
                &ours.over(theirs, |trial| trial.rate),
                target,
            );
        }
    }
    if let Some((four, one)) = find(Contender::Separate(4)).zip(find(Contender::Separate(1))) {
        let ratios = four.over(one, |trial| trial.total_cpu);
        part.judge_rounds("CPU a job, MySQL's included, four Directors over one", &ratios, Target::AtMost(1.25));
    }
    if let Some((traced, plain)) = find(Contender::Traced).zip(find(Contender::Mysql)) {
        // The endpoint does the same work in both turns, so its CPU time shows how fast the machine was in each.
        let ratios = traced.over(plain, |trial| trial.total_cpu / trial.cpu["endpoint"]);
        part.note_rounds("CPU a job relative to the endpoint's, traced over not", &ratios, "");
    }
}

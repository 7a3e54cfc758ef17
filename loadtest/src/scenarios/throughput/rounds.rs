//! Contenders take turns at one full topic. The parts that compare their rates share these rounds.

use std::time::Duration;

use anyhow::{Context, Result};

use super::contender::Contender;
use super::heat::{self, Heat, PARTITIONS, Topic};
use super::{SLOW_REPLY, SOURCES};
use crate::scenarios::chart::{self, Bar};
use crate::scenarios::measure::median;
use crate::scenarios::peer::{Peer, Tuning};
use crate::scenarios::{Bench, Part, Target};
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

pub fn is_wanted(bench: &Bench<'_>) -> bool {
    ["speed", "peer", "tracing", "network", "directors"].iter().any(|part| bench.wants(part))
}

pub fn count(bench: &Bench<'_>) -> u32 {
    bench.settings.rounds.unwrap_or(3)
}

/// Every other round runs backwards, so that nobody always follows the same contender.
pub fn in_turn<T>(contenders: &mut [T], round: u32) -> Vec<&mut T> {
    let order = contenders.iter_mut();
    if round.is_multiple_of(2) { order.rev().collect() } else { order.collect() }
}

struct Topics {
    usual: Topic,
    wide: Topic,
    one_queue: Topic,
}

struct Entrant<'a> {
    contender: Contender,
    topic: &'a Topic,
    heats: Vec<Heat>,
}

impl Entrant<'_> {
    fn median(&self, figure: impl Fn(&Heat) -> f64) -> f64 {
        median(self.heats.iter().map(figure))
    }

    fn bar(&self) -> Bar {
        let rates = || self.heats.iter().map(|heat| heat.rate);
        let (lowest, highest) = (rates().fold(f64::NAN, f64::min), rates().fold(f64::NAN, f64::max));
        Bar { label: self.contender.label(), median: median(rates()), lowest, highest }
    }
}

pub async fn run(bench: &Bench<'_>, part: &mut Part, peer: Option<&Peer>) -> Result<()> {
    let jobs_for = |part| if bench.wants(part) { bench.count(JOBS) } else { 0 };
    let topics = Topics {
        usual: Topic::fill(bench, PARTITIONS, SOURCES, bench.count(JOBS)).await?,
        wide: Topic::fill(bench, MORE_PARTITIONS, SOURCES, jobs_for("peer")).await?,
        one_queue: Topic::fill(bench, PARTITIONS, 1, jobs_for("network")).await?,
    };
    let mut entrants = entrants(bench, part, peer, &topics).await?;
    for round in 1..=count(bench) {
        for Entrant { contender, topic, heats } in in_turn(&mut entrants, round) {
            let reply_after = if matches!(contender, Contender::Distant) { SLOW_REPLY } else { Duration::ZERO };
            let heat = heat::run(bench, *contender, peer, topic, reply_after).await?;
            part.say(format!(
                "{round}: {}: {:.0} jobs/s; µs of CPU a job: {:.1?}",
                contender.label(),
                heat.rate,
                heat.cpu
            ));
            heats.push(heat);
        }
    }
    for entrant in &entrants {
        describe(part, entrant);
    }
    compare(part, &entrants);
    let bars: Vec<_> = entrants.iter().map(Entrant::bar).collect();
    chart::bars(bench.settings, "throughput", "Jobs delivered a second: median, and range of the rounds", &bars)
}

async fn entrants<'a>(
    bench: &Bench<'_>,
    part: &Part,
    peer: Option<&Peer>,
    topics: &'a Topics,
) -> Result<Vec<Entrant<'a>>> {
    let mut contenders = Vec::new();
    if bench.wants("speed") {
        contenders.push(fastest(bench, part, &RELAYS.map(|relay| (relay, &topics.usual)), None, Duration::ZERO).await?);
    }
    if bench.wants("peer") {
        let topic = |tuning: Tuning| if tuning.consumers > PARTITIONS { &topics.wide } else { &topics.usual };
        let settings = PEERS.map(|tuning| (Contender::Peer(tuning), topic(tuning)));
        contenders.push(fastest(bench, part, &settings, peer, Duration::ZERO).await?);
    }
    let ours: [(_, &[_]); 6] = [
        (Contender::Mysql, &["speed", "peer", "tracing", "network"]),
        (Contender::Traced, &["tracing"]),
        (Contender::Sqlite, &["speed"]),
        (Contender::Separate(1), &["speed", "directors"]),
        (Contender::Separate(4), &["directors"]),
        (Contender::Distant, &["network"]),
    ];
    let wanted = ours.into_iter().filter(|(_, parts)| parts.iter().any(|part| bench.wants(part)));
    let topic = |contender| if matches!(contender, Contender::Distant) { &topics.one_queue } else { &topics.usual };
    contenders.extend(wanted.map(|(contender, _)| (contender, topic(contender))));
    Ok(contenders.into_iter().map(|(contender, topic)| Entrant { contender, topic, heats: Vec::new() }).collect())
}

/// Tries each setting twice for a few seconds, so that the relay and the peer are at their best on this machine.
pub async fn fastest<'a>(
    bench: &Bench<'_>,
    part: &Part,
    settings: &[(Contender, &'a Topic)],
    peer: Option<&Peer>,
    reply_after: Duration,
) -> Result<(Contender, &'a Topic)> {
    // A group of many consumers takes some seconds to form.
    let length = secs(if peer.is_some() { 4 } else { 2 });
    let mut totals: Vec<_> = settings.iter().map(|setting| (*setting, 0.0)).collect();
    for pass in 1..=2 {
        for ((contender, topic), total) in in_turn(&mut totals, pass) {
            let rate = heat::sample(bench, *contender, peer, topic, reply_after, length).await?;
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
    part.note_rounds(label, &entrant.heats.iter().map(|heat| heat.rate).collect::<Vec<_>>(), "jobs/s");
    for process in entrant.heats.iter().take(1).flat_map(|heat| heat.cpu.keys()) {
        part.note(format!("{label}: CPU a job, {process}"), entrant.median(|heat| heat.cpu[process]), "µs");
    }
    part.note(format!("{label}: peak memory"), entrant.median(|heat| heat.peak_memory), "MiB");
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
            let ratio = ours.median(|heat| heat.rate) / theirs.median(|heat| heat.rate);
            part.judge(format!("{} over {}", one.label(), other.label()), ratio, "", target);
        }
    }
    if let Some((four, one)) = find(Contender::Separate(4)).zip(find(Contender::Separate(1))) {
        let ratio = four.median(|heat| heat.total_cpu) / one.median(|heat| heat.total_cpu);
        part.judge("CPU a job, MySQL's included, four Directors over one", ratio, "", Target::AtMost(1.25));
    }
}

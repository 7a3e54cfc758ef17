//! Contenders take turns at one full topic. The parts that compare their rates share these rounds.

use std::time::Duration;

use anyhow::Result;

use super::contender::Contender;
use super::heat::{self, Heat, PARTITIONS, Topic};
use super::{SLOW_REPLY, SOURCES};
use crate::scenarios::chart::{self, Bar};
use crate::scenarios::measure::median;
use crate::scenarios::peer::{Peer, Tuning};
use crate::scenarios::{Bench, Part, Target};
use crate::secs;

const JOBS: u64 = 500_000;
const RELAYS: [Contender; 4] = [
    Contender::Relay { threads: 1, in_flight: 64 },
    Contender::Relay { threads: 1, in_flight: 256 },
    Contender::Relay { threads: 2, in_flight: 64 },
    Contender::Relay { threads: 2, in_flight: 256 },
];
const PEERS: [Contender; 4] = [
    Contender::Peer(Tuning { consumers: 2, senders: 32, batch: 500 }),
    Contender::Peer(Tuning::one_by_one(4)),
    Contender::Peer(Tuning::one_by_one(6)),
    Contender::Peer(Tuning::one_by_one(PARTITIONS)),
];

pub fn is_wanted(bench: &Bench<'_>) -> bool {
    ["speed", "peer", "tracing", "network", "directors"].iter().any(|part| bench.wants(part))
}

pub fn count(bench: &Bench<'_>) -> u32 {
    bench.settings.rounds.unwrap_or(3)
}

struct Entrant {
    contender: Contender,
    heats: Vec<Heat>,
}

impl Entrant {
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
    let topic = Topic::fill(bench, SOURCES, bench.count(JOBS)).await?;
    let one_queue = Topic::fill(bench, 1, if bench.wants("network") { topic.jobs } else { 0 }).await?;
    let mut entrants = entrants(bench, part, peer, &topic).await?;
    for round in 1..=count(bench) {
        for Entrant { contender, heats } in &mut entrants {
            let heat = match contender {
                Contender::Distant => heat::run(bench, *contender, peer, &one_queue, SLOW_REPLY).await?,
                _ => heat::run(bench, *contender, peer, &topic, Duration::ZERO).await?,
            };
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

async fn entrants(bench: &Bench<'_>, part: &Part, peer: Option<&Peer>, topic: &Topic) -> Result<Vec<Entrant>> {
    let mut contenders = Vec::new();
    if bench.wants("speed") {
        contenders.push(fastest(bench, part, RELAYS, None, topic).await?);
    }
    if bench.wants("peer") {
        part.say("warming up the JVM");
        heat::sample(bench, PEERS[3], peer, topic, Duration::ZERO, bench.span(20)).await?;
        contenders.push(fastest(bench, part, PEERS, peer, topic).await?);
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
    contenders.extend(wanted.map(|(contender, _)| contender));
    Ok(contenders.into_iter().map(|contender| Entrant { contender, heats: Vec::new() }).collect())
}

/// Tries each setting for a few seconds, so that the relay and the peer are at their best on this machine.
async fn fastest(
    bench: &Bench<'_>,
    part: &Part,
    settings: [Contender; 4],
    peer: Option<&Peer>,
    topic: &Topic,
) -> Result<Contender> {
    let mut best = (settings[0], 0.0);
    for contender in settings {
        let rate = heat::sample(bench, contender, peer, topic, Duration::ZERO, secs(3)).await?;
        part.say(format!("trying {contender:?}: {rate:.0} jobs/s"));
        if rate > best.1 {
            best = (contender, rate);
        }
    }
    Ok(best.0)
}

fn describe(part: &mut Part, entrant: &Entrant) {
    let Bar { label, median, lowest, highest } = entrant.bar();
    part.note(label, median, "jobs/s");
    part.note(format!("{label}: spread, highest less lowest"), (highest - lowest) / median * 100.0, "%");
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
        (Contender::Mysql, PEERS[0], Target::Above(1.0)),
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

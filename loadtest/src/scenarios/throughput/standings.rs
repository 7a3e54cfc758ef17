//! What the rounds showed: each contender's figures, and their ratios beside the targets.

use anyhow::Result;

use super::contender::Contender;
use super::trial::Trial;
use crate::scenarios::measure::Spread;
use crate::scenarios::{Part, Settings, Target, chart};

/// A contender's turns, one for each round.
pub struct Turns {
    pub contender: Contender,
    pub trials: Vec<Trial>,
}

impl Turns {
    fn each_round(&self, figure: impl Fn(&Trial) -> f64) -> Vec<f64> {
        self.trials.iter().map(figure).collect()
    }

    fn rates(&self) -> Vec<f64> {
        self.each_round(|trial| trial.rate)
    }

    fn describe(&self, part: &mut Part) {
        let label = self.contender.label();
        part.note_rounds(label, &self.rates(), "jobs/s");
        for process in self.trials.iter().take(1).flat_map(|trial| trial.cpu.keys()) {
            let costs = self.each_round(|trial| trial.cpu[process]);
            part.note_rounds(&format!("{label}: CPU a job, {process}"), &costs, "µs");
        }
        for process in self.trials.iter().take(1).flat_map(|trial| trial.peak_memory.keys()) {
            let peaks = self.each_round(|trial| trial.peak_memory[process]);
            part.note_rounds(&format!("{label}: peak memory, {process}"), &peaks, "MiB");
        }
        if self.contender.uses_mysql() {
            let written = self.each_round(|trial| trial.written);
            part.note_rounds(&format!("{label}: MySQL's writes a job"), &written, "bytes");
        }
    }
}

/// A figure of a turn, and what its ratio's name starts with.
type Measure = (&'static str, fn(&Trial) -> f64);
type Who = fn(Contender) -> bool;

const RATE: Measure = ("", |trial| trial.rate);
const OWN_CPU: Measure = ("own CPU a job, ", |trial| trial.cpu["run"]);
const TOTAL_CPU: Measure = ("CPU a job, MySQL's included, ", |trial| trial.total_cpu);
const MYSQL_CPU: Measure = ("MySQL's CPU a job, ", |trial| trial.cpu["MySQL"]);
const MYSQL_WRITES: Measure = ("MySQL's writes a job, ", |trial| trial.written);
/// The endpoint does the same work in both turns, so its CPU time shows how fast the machine was in each.
const RELATIVE_CPU: Measure = ("CPU relative to the endpoint's, ", |trial| trial.total_cpu / trial.cpu["endpoint"]);

const RELAY: Who = |contender| matches!(contender, Contender::Relay { .. });
const CAMEL: Who = |contender| matches!(contender, Contender::Peer(_));
const RESTATE: Who = |contender| matches!(contender, Contender::Restate(_));
const MYSQL: Who = |contender| contender == Contender::Mysql;
const NO_HISTORY: Who = |contender| contender == Contender::NoHistory;
const BASELINE: Who = |contender| contender == Contender::Baseline;
const JSON_BASELINE: Who = |contender| contender == Contender::JsonBaseline;
const SEPARATE: Who = |contender| contender == Contender::Separate(1);

/// Each is the first contender's figure over the second's, and is reported if both took part.
const RATIOS: &[(Measure, Contender, Who, Option<Target>)] = &[
    (RATE, Contender::Mysql, CAMEL, Some(Target::Above(1.0))),
    (RATE, Contender::Mysql, RELAY, Some(Target::AtLeast(0.62))),
    (RATE, Contender::Separate(1), RELAY, Some(Target::AtLeast(0.58))),
    (RATE, Contender::Sqlite, RELAY, Some(Target::AtLeast(0.85))),
    (RATE, Contender::Mysql, RESTATE, None),
    (RATE, Contender::Mysql, BASELINE, None),
    (MYSQL_CPU, Contender::Mysql, BASELINE, Some(Target::AtMost(0.4))),
    (MYSQL_WRITES, Contender::Mysql, BASELINE, Some(Target::AtMost(0.6))),
    (RATE, Contender::Json, MYSQL, None),
    (MYSQL_CPU, Contender::Json, JSON_BASELINE, None),
    (MYSQL_WRITES, Contender::Json, JSON_BASELINE, None),
    (RATE, Contender::Https, MYSQL, None),
    (OWN_CPU, Contender::Https, MYSQL, None),
    (RATE, Contender::Traced, MYSQL, Some(Target::AtLeast(0.95))),
    (RELATIVE_CPU, Contender::Traced, MYSQL, None),
    (TOTAL_CPU, Contender::Mysql, NO_HISTORY, Some(Target::AtMost(1.06))),
    (RELATIVE_CPU, Contender::Mysql, NO_HISTORY, None),
    (OWN_CPU, Contender::Mysql, NO_HISTORY, None),
    (TOTAL_CPU, Contender::Topic, MYSQL, Some(Target::AtMost(1.08))),
    (RELATIVE_CPU, Contender::Topic, MYSQL, None),
    (OWN_CPU, Contender::Topic, MYSQL, None),
    (RATE, Contender::Distant, MYSQL, Some(Target::AtLeast(0.5))),
    (TOTAL_CPU, Contender::Separate(4), SEPARATE, Some(Target::AtMost(1.25))),
];

pub fn report(settings: &Settings, part: &mut Part, all: &[Turns]) -> Result<()> {
    for turns in all {
        turns.describe(part);
    }
    compare(part, all);
    if settings.baseline.is_none() {
        part.remark("MySQL's CPU and writes a job were not compared with an earlier build's: no --baseline was given.");
    }
    let mut bars: Vec<_> = all.iter().map(|turns| (turns.contender.label(), Spread::of(&turns.rates()))).collect();
    bars.sort_by(|(_, one), (_, other)| other.median.total_cmp(&one.median));
    chart::bars(settings, "throughput", "Jobs delivered a second: median, and range of the rounds", &bars)
}

/// Within each round, because a machine's speed drifts from one to the next.
fn compare(part: &mut Part, all: &[Turns]) {
    for &((what, figure), one, is_other, target) in RATIOS {
        let ours = all.iter().find(|turns| turns.contender == one);
        let Some((ours, theirs)) = ours.zip(all.iter().find(|turns| is_other(turns.contender))) else { continue };
        let ratios: Vec<_> = ours.trials.iter().zip(&theirs.trials).map(|(a, b)| figure(a) / figure(b)).collect();
        let name = format!("{what}{} over {}", one.label(), theirs.contender.label());
        match target {
            Some(target) => part.judge_rounds(&name, &ratios, target),
            None => _ = part.note_rounds(&name, &ratios, ""),
        }
    }
}

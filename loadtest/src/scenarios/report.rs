//! Figures beside their targets.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::Settings;
use super::measure::Spread;
use crate::{OrderVerdict, Verdict};

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    Above(f64),
    Below(f64),
}

impl Target {
    /// A figure that could not be measured is NaN, and meets no target.
    fn is_met_by(self, value: f64) -> bool {
        match self {
            Self::AtLeast(bound) => value >= bound,
            Self::AtMost(bound) => value <= bound,
            Self::Above(bound) => value > bound,
            Self::Below(bound) => value < bound,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::AtLeast(bound) => write!(out, "at least {bound}"),
            Self::AtMost(bound) => write!(out, "at most {bound}"),
            Self::Above(bound) => write!(out, "above {bound}"),
            Self::Below(bound) => write!(out, "below {bound}"),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Figure {
    pub name: String,
    pub value: f64,
    pub unit: &'static str,
    pub target: Option<Target>,
    pub missed: bool,
}

#[derive(Debug, Serialize)]
pub struct Part {
    pub name: &'static str,
    pub figures: Vec<Figure>,
    /// What a reader must know beside the figures.
    pub remarks: Vec<String>,
    /// Why it did not get to its end.
    pub error: Option<String>,
}

impl Part {
    /// Keeps the figures that `run` had before an error, and lets the other parts go on.
    pub(super) async fn record(name: &'static str, run: impl AsyncFnOnce(&mut Self) -> Result<()>) -> Self {
        let mut part = Self { name, figures: Vec::new(), remarks: Vec::new(), error: None };
        part.say("starting");
        if let Err(error) = run(&mut part).await {
            part.say(format!("failed: {error:#}"));
            part.error = Some(format!("{error:#}"));
        }
        part
    }

    /// Progress, on standard error.
    pub(super) fn say(&self, message: impl fmt::Display) {
        eprintln!("{}: {message}", self.name);
    }

    pub(super) fn remark(&mut self, remark: impl Into<String>) {
        self.remarks.push(remark.into());
    }

    pub(super) fn note(&mut self, name: impl Into<String>, value: f64, unit: &'static str) {
        self.figures.push(Figure { name: name.into(), value, unit, target: None, missed: false });
    }

    /// The median of several rounds, which is returned, and their spread.
    pub(super) fn note_rounds(&mut self, name: &str, rounds: &[f64], unit: &'static str) -> f64 {
        let Spread { lowest, median, highest } = Spread::of(rounds);
        self.note(name, median, unit);
        self.note(format!("{name}: spread, highest less lowest"), (highest - lowest) / median * 100.0, "%");
        median
    }

    /// Judges the median of several rounds' ratios.
    pub(super) fn judge_rounds(&mut self, name: &str, ratios: &[f64], target: Target) {
        let Spread { lowest, median, highest } = Spread::of(ratios);
        self.judge(name, median, "", target);
        self.note(format!("{name}: lowest round"), lowest, "");
        self.note(format!("{name}: highest round"), highest, "");
    }

    pub(super) fn judge(&mut self, name: impl Into<String>, value: f64, unit: &'static str, target: Target) {
        let missed = !target.is_met_by(value);
        self.figures.push(Figure { name: name.into(), value, unit, target: Some(target), missed });
    }

    pub(super) fn expect_none(&mut self, name: impl Into<String>, count: usize) {
        self.judge(name, count as f64, "", Target::AtMost(0.0));
    }

    /// For traffic in which every job can be delivered, and no fault excuses a duplicate.
    pub(super) fn audit(&mut self, verdict: &Verdict) {
        self.audit_allowing(verdict, |_| false);
        self.expect_none("duplicates", verdict.duplicates.len());
    }

    pub(super) fn audit_order(&mut self, verdict: &OrderVerdict, has_faults: bool) {
        self.note("order keys", verdict.keys as f64, "");
        self.note("their jobs", verdict.jobs as f64, "");
        self.expect_none("requests before an earlier job of their key had ended", verdict.early);
        self.expect_none("keys that do not end on their last job", verdict.stale);
        match has_faults {
            true => self.note("times that a key was rewound", verdict.inversions as f64, ""),
            false => self.expect_none("inversions", verdict.inversions),
        }
    }

    pub(super) fn audit_allowing(&mut self, verdict: &Verdict, undeliverable: impl Fn(u64) -> bool) {
        self.say(format!("audit: {verdict}"));
        self.note("jobs audited", verdict.produced as f64, "");
        self.expect_none("lost, altered or under a wrong key", verdict.violations() as usize);
        let given_up = verdict.archived.iter().chain(&verdict.rejected);
        self.expect_none("deliverable, but archived or rejected", given_up.filter(|job| !undeliverable(**job)).count());
    }

    fn passed(&self) -> bool {
        self.error.is_none() && !self.figures.iter().any(|figure| figure.missed)
    }
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub scenario: String,
    pub passed: bool,
    pub scale: f64,
    pub pace: f64,
    pub rounds: Option<u32>,
    pub together: bool,
    pub seconds: u64,
    pub hardware: String,
    pub parts: Vec<Part>,
}

impl Report {
    pub(super) fn new(scenario: String, settings: &Settings, took: Duration, parts: Vec<Part>) -> Self {
        let Settings { scale, pace, rounds, together, .. } = *settings;
        let passed = !parts.is_empty() && parts.iter().all(Part::passed);
        Self { scenario, passed, scale, pace, rounds, together, seconds: took.as_secs(), hardware: hardware(), parts }
    }

    /// Fails, with the whole report, if a target was missed.
    pub fn check(&self) -> Result<()> {
        ensure!(self.passed, "{self}");
        Ok(())
    }
}

fn hardware() -> String {
    let field = |file, name| {
        let text = std::fs::read_to_string(file).ok()?;
        Some(text.lines().find(|line| line.starts_with(name))?.split_once(':')?.1.trim().to_owned())
    };
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    let model = field("/proc/cpuinfo", "model name").unwrap_or("an unnamed CPU".into());
    let kib = field("/proc/meminfo", "MemTotal").and_then(|total| total.trim_end_matches(" kB").parse::<f64>().ok());
    format!("{cores} cores of {model}, {:.0} GiB", kib.unwrap_or(f64::NAN) / 1024.0 / 1024.0)
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{}, in {} s on {}", self.scenario, self.seconds, self.hardware)?;
        if (self.scale, self.pace) != (1.0, 1.0) {
            writeln!(out, "NOT AT FULL SIZE: --scale {} --pace {}", self.scale, self.pace)?;
        }
        if let Some(rounds) = self.rounds {
            writeln!(out, "Rounds: {rounds}")?;
        }
        if self.together {
            writeln!(out, "The parts ran at the same time.")?;
        }
        for part in &self.parts {
            writeln!(out, "\n{}", part.name)?;
            for figure in &part.figures {
                writeln!(out, "{}", figure.to_string().trim_end())?;
            }
            for remark in &part.remarks {
                writeln!(out, "  {remark}")?;
            }
            if let Some(error) = &part.error {
                writeln!(out, "  FAILED: {error}")?;
            }
        }
        write!(out, "\n{}", if self.passed { "Every target is met." } else { "Not every target is met." })
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let decimals = match self.value.abs() {
            size if size >= 100.0 || size.fract() == 0.0 => 0,
            10.0.. => 1,
            _ => 3,
        };
        write!(out, "  {:<76} {:>10.decimals$} {:<7}", self.name, self.value, self.unit)?;
        match self.target {
            Some(target) => write!(out, "{:<16} {}", target.to_string(), if self.missed { "MISSED" } else { "ok" }),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_miss_an_unmeasured_figure_or_an_error_fails_the_report() {
        for (value, error, passes) in
            [(1.0, false, true), (1.1, false, false), (f64::NAN, false, false), (1.0, true, false)]
        {
            let part = Part::record("part", async |part| {
                part.judge("ratio", value, "", Target::AtMost(1.0));
                ensure!(!error, "broken");
                Ok(())
            });
            let report = Report::new("test".into(), &Settings::new(""), Duration::ZERO, vec![part.await]);
            assert_eq!(report.check().is_ok(), passes, "{report}");
        }
    }
}

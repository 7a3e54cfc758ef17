//! Accounts for every job from outside: what was produced, against what endpoints, the archive and the rejects hold.

mod order;
#[cfg(test)]
mod tests;

use std::fmt;
use std::time::Instant;

use anyhow::{Result, ensure};
use foldhash::HashSet;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

pub use self::order::OrderVerdict;
use crate::traffic::identify;
use crate::{Archive, Arrival, Form, Record, Traffic};

#[derive(Clone, Copy, Default)]
struct Fate {
    body_hash: u64,
    key_hash: u64,
    delivered: bool,
    archived: bool,
    rejected: bool,
    altered: bool,
    key_changed: bool,
}

/// Give it all the evidence, then ask for the [`Verdict`].
pub struct Audit {
    traffic: Traffic,
    fates: Vec<Fate>,
    duplicates: Vec<Instant>,
    unknown: u64,
}

impl Audit {
    /// Of jobs `0..produced`.
    pub fn new(traffic: &Traffic, produced: u64) -> Self {
        let fate = |number| Fate { body_hash: xxh3_64(&traffic.body(number)), ..Fate::default() };
        Self { traffic: traffic.clone(), fates: (0..produced).map(fate).collect(), duplicates: Vec::new(), unknown: 0 }
    }

    /// Every attempt must have the job's bytes and its key, whatever the endpoint answered.
    pub fn arrivals(&mut self, arrivals: &[Arrival]) {
        for arrival in arrivals {
            let fate = self.sighting(arrival.job, arrival.body_hash, arrival.key_hash);
            if fate.is_some_and(|fate| arrival.succeeded() && std::mem::replace(&mut fate.delivered, true)) {
                self.duplicates.push(arrival.at);
            }
        }
    }

    /// A line must also name the job's queue, or a replay would send it elsewhere.
    pub fn archived(&mut self, lines: &[Value]) -> Result<()> {
        for line in lines {
            let body = Archive::body_of(line)?;
            let job = identify(&body).map(|(number, _)| number);
            let key = line["idempotency_key"].as_str().or(line["id"].as_str()).unwrap_or_default();
            let queue = job.map(|job| self.traffic.queue(job));
            if let Some((fate, queue)) = self.sighting(job, xxh3_64(&body), xxh3_64(key.as_bytes())).zip(queue) {
                fate.archived = true;
                fate.altered |= line["source"] != queue.source || line["destination"] != queue.destination;
            }
        }
        Ok(())
    }

    /// A reject accounts for a job only if it has the record unchanged, and a reason.
    pub fn rejected(&mut self, records: &[Record]) {
        for record in records {
            let value = record.value.as_deref().unwrap_or_default();
            let body_starts = value.windows(5).position(|window| window == b"{\"n\":").unwrap_or(0);
            let job = identify(&value[body_starts..]).map(|(number, _)| number);
            let Some((job, fate)) = job.and_then(|job| Some((job, self.fates.get_mut(job as usize)?))) else {
                self.unknown += 1;
                continue;
            };
            fate.rejected |= record.header("centrifuge-error").is_some_and(|reason| !reason.is_empty());
            fate.altered |= match self.traffic.form() {
                Form::Json => value != self.traffic.json(job),
                Form::Raw => value != self.traffic.body(job),
            };
        }
    }

    fn sighting(&mut self, job: Option<u64>, body_hash: u64, key_hash: u64) -> Option<&mut Fate> {
        let Some(fate) = job.and_then(|job| self.fates.get_mut(job as usize)) else {
            self.unknown += 1;
            return None;
        };
        fate.altered |= fate.body_hash != body_hash;
        fate.key_changed |= fate.key_hash != 0 && fate.key_hash != key_hash;
        fate.key_hash = key_hash;
        Some(fate)
    }

    pub fn verdict(self) -> Verdict {
        let numbers = |mut wanted: Box<dyn FnMut(&Fate) -> bool>| -> Vec<u64> {
            (0..).zip(&self.fates).filter(|(_, fate)| wanted(fate)).map(|(number, _)| number).collect()
        };
        let mut keys = HashSet::default();
        Verdict {
            produced: self.fates.len() as u64,
            delivered: self.fates.iter().filter(|fate| fate.delivered).count() as u64,
            archived: numbers(Box::new(|fate| fate.archived)),
            rejected: numbers(Box::new(|fate| fate.rejected)),
            lost: numbers(Box::new(|fate| !(fate.delivered || fate.archived || fate.rejected))),
            altered: numbers(Box::new(|fate| fate.altered)),
            wrong_key: numbers(Box::new(move |fate| {
                fate.key_changed || (fate.key_hash != 0 && !keys.insert(fate.key_hash))
            })),
            unknown: self.unknown,
            duplicates: self.duplicates,
        }
    }
}

/// The lists hold job numbers.
pub struct Verdict {
    pub produced: u64,
    pub delivered: u64,
    pub archived: Vec<u64>,
    pub rejected: Vec<u64>,
    pub lost: Vec<u64>,
    pub altered: Vec<u64>,
    /// Seen under two idempotency keys, or under another job's.
    pub wrong_key: Vec<u64>,
    /// Requests, lines and rejects that are no job that was produced.
    pub unknown: u64,
    /// When each request came that repeated a job already answered with 2xx.
    pub duplicates: Vec<Instant>,
}

impl Verdict {
    /// How many things are wrong. Duplicates under the right key are not.
    pub fn violations(&self) -> u64 {
        (self.lost.len() + self.altered.len() + self.wrong_key.len()) as u64 + self.unknown
    }

    /// Fails unless every job is accounted for, unchanged, under one key.
    pub fn check(&self) -> Result<()> {
        ensure!(self.violations() == 0, "the audit failed: {self}");
        Ok(())
    }

    /// Like [`Self::check`], and every job must have been delivered and none archived or rejected.
    pub fn check_all_delivered(&self) -> Result<()> {
        self.check()?;
        ensure!(self.archived.is_empty() && self.rejected.is_empty(), "not every job was simply delivered: {self}");
        Ok(())
    }

    /// Like [`Self::check_all_delivered`], with no duplicate.
    pub fn check_exactly_once(&self) -> Result<()> {
        self.check_all_delivered()?;
        ensure!(self.duplicates.is_empty(), "jobs were delivered twice: {self}");
        Ok(())
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} produced, {} delivered, {} duplicates", self.produced, self.delivered, self.duplicates.len())?;
        let lists = [
            ("archived", &self.archived),
            ("rejected", &self.rejected),
            ("lost", &self.lost),
            ("altered", &self.altered),
            ("under a wrong key", &self.wrong_key),
        ];
        for (what, jobs) in lists.into_iter().filter(|(_, jobs)| !jobs.is_empty()) {
            write!(out, ", {} {what} (first: {:?})", jobs.len(), &jobs[..jobs.len().min(5)])?;
        }
        if self.unknown > 0 {
            write!(out, ", {} that were never produced", self.unknown)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

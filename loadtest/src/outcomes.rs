//! Reads outcomes as any other tool would, from Parquet and from the topic, and checks them against the endpoints.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use foldhash::HashMap;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::{Field, Row};
use parquet::schema::types::Type;
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use crate::traffic::identify;
use crate::{Archive, Arrival, Record};

/// The fields that the audit looks at.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Outcome {
    pub idempotency_key: String,
    pub source: String,
    pub destination: String,
    pub state: String,
    pub attempts: u32,
    pub last_status: Option<u16>,
    /// Microseconds since the Unix epoch; only from the history.
    #[serde(skip)]
    pub created_at: i64,
    #[serde(skip)]
    pub finished_at: i64,
}

impl Outcome {
    pub(crate) fn from_parquet(object: Bytes) -> Result<Vec<Self>> {
        let file = SerializedFileReader::new(object)?;
        let schema = file.metadata().file_metadata().schema();
        let flat = schema.get_fields().iter().filter(|field| field.is_primitive()).cloned().collect();
        let projection = Type::group_type_builder(schema.name()).with_fields(flat).build()?;
        file.get_row_iter(Some(projection))?.map(|row| Self::from_row(row?)).collect()
    }

    fn from_row(row: Row) -> Result<Self> {
        let mut outcome = Self::default();
        for (name, field) in row.into_columns() {
            match (name.as_str(), field) {
                ("idempotency_key", Field::Str(text)) => outcome.idempotency_key = text,
                ("source", Field::Str(text)) => outcome.source = text,
                ("destination", Field::Str(text)) => outcome.destination = text,
                ("state", Field::Str(text)) => outcome.state = text,
                ("attempts", Field::Int(number)) => outcome.attempts = number.try_into()?,
                ("last_status", Field::Int(number)) => outcome.last_status = Some(number.try_into()?),
                ("created_at", Field::TimestampMicros(time)) => outcome.created_at = time,
                ("finished_at", Field::TimestampMicros(time)) => outcome.finished_at = time,
                _ => {}
            }
        }
        Ok(outcome)
    }

    pub(crate) fn from_record(record: &Record) -> Result<Self> {
        let outcome: Self = serde_json::from_slice(record.value.as_deref().context("an outcome has no value")?)?;
        ensure!(record.key.as_deref() == Some(outcome.source.as_bytes()), "an outcome is not keyed by its source");
        Ok(outcome)
    }
}

/// What is known of a job from outside Centrifuge's own account of it.
#[derive(Default)]
struct Truth {
    job: u64,
    statuses: Vec<u16>,
    /// Its state by the archive's line.
    given_up: Option<&'static str>,
}

impl Truth {
    fn state(&self) -> Option<&'static str> {
        self.statuses.iter().any(|status| (200..300).contains(status)).then_some("succeeded").or(self.given_up)
    }
}

/// How every generated job ended, by the hash of its idempotency key.
pub struct Endings(HashMap<u64, Truth>);

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Findings {
    pub missing: usize,
    /// With a state or a status that the endpoint never gave it, or of no job at all.
    pub wrong: usize,
    pub repeated: usize,
}

impl Endings {
    pub fn new(arrivals: &[Arrival], archived: &[serde_json::Value]) -> Result<Self> {
        let mut jobs = HashMap::<u64, Truth>::default();
        for (arrival, job) in arrivals.iter().filter_map(|arrival| Some((arrival, arrival.job?))) {
            jobs.entry(arrival.key_hash).or_insert(Truth { job, ..Truth::default() }).statuses.push(arrival.status);
        }
        for line in archived {
            let Some((job, _)) = identify(&Archive::body_of(line)?) else { continue };
            let key = xxh3_64(line["idempotency_key"].as_str().unwrap_or_default().as_bytes());
            let state = if line["reason"] == "refused" { "discarded" } else { "archived" };
            jobs.entry(key).or_insert(Truth { job, ..Truth::default() }).given_up = Some(state);
        }
        jobs.retain(|_, truth| truth.state().is_some());
        Ok(Self(jobs))
    }

    pub fn check(&self, outcomes: &[Outcome]) -> Findings {
        let (mut findings, mut seen) = (Findings::default(), HashMap::<u64, usize>::default());
        for outcome in outcomes {
            let key = xxh3_64(outcome.idempotency_key.as_bytes());
            let is_true = |truth: &Truth| {
                truth.state() == Some(&outcome.state)
                    && outcome.last_status.is_none_or(|it| truth.statuses.contains(&it))
            };
            findings.wrong += usize::from(!self.0.get(&key).is_some_and(is_true));
            *seen.entry(key).or_default() += 1;
        }
        findings.missing = self.0.keys().filter(|key| !seen.contains_key(key)).count();
        Findings { repeated: outcomes.len() - seen.len(), ..findings }
    }

    /// The jobs in each state, for each group that `group` puts their numbers in.
    pub fn counts(&self, group: impl Fn(u64) -> String) -> BTreeMap<(String, String), u64> {
        let mut counts = BTreeMap::new();
        for (truth, state) in self.0.values().filter_map(|truth| Some((truth, truth.state()?))) {
            *counts.entry((group(truth.job), state.to_owned())).or_default() += 1;
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_missing_a_false_and_a_repeated_outcome_are_each_found() -> Result<()> {
        let arrival = |key: &str, status| Arrival {
            at: Instant::now(),
            job: Some(0),
            status,
            body_hash: 0,
            key_hash: xxh3_64(key.as_bytes()),
        };
        let endings = Endings::new(&[arrival("a", 500), arrival("a", 200), arrival("b", 204), arrival("c", 500)], &[])?;
        let outcome = |key: &str, state: &str, status| Outcome {
            idempotency_key: key.into(),
            state: state.into(),
            last_status: Some(status),
            ..Outcome::default()
        };
        let (a, b) = (outcome("a", "succeeded", 200), outcome("b", "succeeded", 204));
        assert_eq!(endings.check(&[a.clone(), b]), Findings::default());
        assert_eq!(endings.check(&[a.clone(), a.clone()]), Findings { missing: 1, wrong: 0, repeated: 1 });
        let false_ones = [a, outcome("b", "succeeded", 200), outcome("c", "archived", 500)];
        assert_eq!(endings.check(&false_ones), Findings { missing: 0, wrong: 2, repeated: 0 });
        Ok(())
    }
}

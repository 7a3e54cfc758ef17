//! Tells which form a Kafka record is in, and reads its jobs.

use super::record::Record;
use super::routed::Shaped;
use super::{cloudevents, json, raw, routed};
use crate::parse::{self, Invalid};
use crate::route::Route;
use crate::settings::Settings;
use crate::{Job, Origin};

#[derive(Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "the large variant is the usual one, and is moved at once")]
pub enum Decoded {
    Tombstone,
    /// Its route's `when` is false for it.
    Filtered,
    One(Job),
    Routed(Vec<Job>),
}

impl Decoded {
    /// The jobs of one record all have an order key, or none has.
    pub fn is_ordered(&self) -> bool {
        match self {
            Self::Tombstone | Self::Filtered => false,
            Self::One(job) => job.order.is_some(),
            Self::Routed(jobs) => jobs.iter().any(|job| job.order.is_some()),
        }
    }

    pub fn into_jobs(self) -> impl Iterator<Item = Job> {
        let (one, many) = match self {
            Self::Tombstone | Self::Filtered => (None, Vec::new()),
            Self::One(job) => (Some(job), Vec::new()),
            Self::Routed(jobs) => (None, jobs),
        };
        one.into_iter().chain(many)
    }
}

/// Reads a record of the jobs topic or, given its route, of a routed topic whose records are delivered as they are.
pub fn decode(record: &Record, route: Option<&Route>, settings: &Settings) -> Result<Decoded, Invalid> {
    let json_job = |value| json::job(&parse::text(value)?, record.job_id());
    let job = match (route, record.value) {
        (None, _) if raw::is_raw(record) => raw::job(record, record.job_id())?,
        (None, Some(value)) => json_job(value).map_err(|cause| raw::with_hint(record, cause))?,
        (Some(route), value) if value.is_some() || cloudevents::is_binary(record) => {
            return decode_shaped(record, &Shaped { key: record.key, value, ..Shaped::default() }, route, settings);
        }
        _ => return Ok(Decoded::Tombstone),
    };
    Ok(Decoded::One(with_origin(job, record)))
}

pub fn decode_shaped(record: &Record, shaped: &Shaped, route: &Route, settings: &Settings) -> Result<Decoded, Invalid> {
    let jobs = routed::jobs(record, shaped, route, settings)?;
    Ok(Decoded::Routed(jobs.into_iter().map(|job| with_origin(job, record)).collect()))
}

fn with_origin(mut job: Job, record: &Record) -> Job {
    job.origin = Some(Origin { topic: record.topic.clone(), partition: record.partition, offset: record.offset });
    job.continue_trace(record.header("traceparent"), record.header("tracestate"));
    job
}

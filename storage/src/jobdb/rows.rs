//! Jobs and transitions as rows, and back.

use std::fmt::Display;

use bytes::Bytes;
use centrifuge_schemas::wire::proto;
use centrifuge_schemas::{Destination, Job, JobId, QueueKey, StoredJob, Timestamp, Transition};
use prost::Message;

use super::JobSummary;
use super::sql::{Row, Value, damaged};
use crate::{Result, StorageError};

pub(super) const JOB_ROW: [&str; 10] =
    ["id", "source", "destination", "named", "idempotency_key", "created_at", "expire_at", "size", "spec", "payload"];
pub(super) const TRANSITION_ROW: [&str; 7] = ["job_id", "seq", "state", "at", "attempt", "status", "detail"];

/// What `Head::decode` reads. `decode_job` reads `spec, payload` after them.
pub(super) const HEAD_COLUMNS: &str = "id, source, destination, named, idempotency_key, created_at, expire_at, size";
/// What `decode_transition` reads.
pub(super) const TRANSITION_COLUMNS: &str = "job_id, state, at, attempt, status, detail";

pub(super) fn encode_job(stored: &StoredJob) -> [Value<'_>; JOB_ROW.len()] {
    let job = stored.job.as_ref();
    [
        Value::bytes(job.id.as_bytes()),
        Value::bytes(job.queue.source.as_bytes()),
        Value::bytes(job.queue.destination.name().as_bytes()),
        Value::Int(job.queue.destination.is_named().into()),
        job.idempotency_key.as_ref().map_or(Value::Null, |key| Value::bytes(key.as_bytes())),
        Value::Int(stored.created_at.as_micros()),
        Value::Int(stored.expire_at.as_micros()),
        Value::Int(job.size().into()),
        Value::Bytes(proto::Spec::from(job).encode_to_vec().into()),
        Value::bytes(&job.payload),
    ]
}

pub(super) fn encode_transition<'a>(id: &'a JobId, seq: i64, step: &Transition) -> [Value<'a>; TRANSITION_ROW.len()] {
    let step = proto::Transition::from(step);
    [
        Value::bytes(id.as_bytes()),
        Value::Int(seq),
        Value::Int(step.state.into()),
        Value::Int(step.at),
        Value::Int(step.attempt.into()),
        step.status.map_or(Value::Null, |status| Value::Int(status.into())),
        step.detail.map_or(Value::Null, |detail| Value::Bytes(detail.encode_to_vec().into())),
    ]
}

/// The narrow columns of a job.
pub(super) struct Head {
    pub id: JobId,
    queue: QueueKey,
    idempotency_key: Option<String>,
    created_at: Timestamp,
    expire_at: Timestamp,
    size: u32,
}

impl Head {
    pub fn decode(row: &dyn Row) -> Result<Self> {
        let destination = Destination::new(row.text(2)?.into(), row.int(3)? != 0);
        let key = row.optional_bytes(4)?.map(str::from_utf8).transpose().map_err(damaged)?;
        Ok(Self {
            id: row.id(0)?,
            queue: QueueKey { source: row.text(1)?.into(), destination },
            idempotency_key: key.map(str::to_owned),
            created_at: Timestamp::from_micros(row.int(5)?),
            expire_at: Timestamp::from_micros(row.int(6)?),
            size: narrow(row.int(7)?)?,
        })
    }

    pub fn summary(self, last: Transition) -> JobSummary {
        let Self { id, queue, idempotency_key, created_at, expire_at, size } = self;
        JobSummary { id, queue, idempotency_key, created_at, expire_at, size, last }
    }
}

/// A job, when it was created and when it expires.
pub(super) fn decode_job(row: &dyn Row) -> Result<(Job, Timestamp, Timestamp)> {
    let head = Head::decode(row)?;
    let mut job = Job::new(head.id, head.queue, Bytes::copy_from_slice(row.bytes(9)?));
    job.idempotency_key = head.idempotency_key;
    let spec = proto::Spec::decode(row.bytes(8)?).map_err(in_job(head.id))?;
    let job = spec.complete(job).map_err(in_job(head.id))?;
    Ok((job, head.created_at, head.expire_at))
}

pub(super) fn decode_transition(row: &dyn Row) -> Result<(JobId, Transition)> {
    let id = row.id(0)?;
    let step = proto::Transition {
        state: narrow(row.int(1)?)?,
        at: row.int(2)?,
        attempt: narrow(row.int(3)?)?,
        status: row.optional_int(4)?.map(narrow).transpose()?,
        detail: row.optional_bytes(5)?.map(proto::Detail::decode).transpose().map_err(in_job(id))?,
    };
    Ok((id, step.try_into().map_err(in_job(id))?))
}

fn in_job<E: Display>(id: JobId) -> impl Fn(E) -> StorageError {
    move |cause| damaged(format_args!("job {id}: {cause}"))
}

fn narrow(number: i64) -> Result<u32> {
    number.try_into().map_err(damaged)
}

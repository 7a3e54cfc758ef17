//! Jobs and transitions as rows, and back.

use bytes::Bytes;
use centrifuge_schemas::wire::proto;
use centrifuge_schemas::{Destination, Job, JobId, QueueKey, State, StoredJob, Timestamp, Transition, limits};
use prost::Message;

use crate::Result;
use crate::sql::pool::Pool;
use crate::sql::session::{Row, Value, damaged};

/// What MySQL's columns take. A longer name from SQLite would fail every commit that it is part of.
const NAME_BYTES: usize = 1024;
/// Well above the size of any job within the limits.
const MAX_JOB_SIZE: u32 = 2 * limits::PAYLOAD_BYTES as u32;

/// Connections to one JobDB, and its tables' names as statements spell them.
#[derive(Clone)]
pub(super) struct Tables {
    pub pool: Pool,
    pub jobs: String,
    pub transitions: String,
    pub commits: String,
}

pub(super) const JOB_ROW: [&str; 10] =
    ["id", "source", "destination", "named", "idempotency_key", "created_at", "expire_at", "size", "spec", "payload"];
pub(super) const TRANSITION_ROW: [&str; 7] = ["job_id", "seq", "state", "at", "attempt", "status", "detail"];

/// What `Metadata::decode` reads. `decode_job` reads `spec, payload` after them.
pub(super) const METADATA_COLUMNS: &str =
    "id, source, destination, named, idempotency_key, created_at, expire_at, size";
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

/// The columns of a job but its spec and payload.
pub(super) struct Metadata {
    pub id: JobId,
    pub queue: QueueKey,
    pub idempotency_key: Option<String>,
    pub created_at: Timestamp,
    pub expire_at: Timestamp,
    pub size: u32,
}

impl Metadata {
    pub fn decode(row: &dyn Row) -> Result<Self> {
        let destination = Destination::new(name(row, 2)?.into(), number(row, 3)? != 0);
        Ok(Self {
            id: row.id(0)?,
            queue: QueueKey { source: name(row, 1)?.into(), destination },
            idempotency_key: row.optional_bytes(4)?.map(|_| name(row, 4).map(str::to_owned)).transpose()?,
            created_at: Timestamp::from_micros(number(row, 5)?),
            expire_at: Timestamp::from_micros(number(row, 6)?),
            size: to_u32(number(row, 7)?)
                .ok()
                .filter(|size| *size <= MAX_JOB_SIZE)
                .ok_or_else(|| damaged("no job has its size"))?,
        })
    }
}

/// A job, when it was created and when it expires.
pub(super) fn decode_job(row: &dyn Row) -> Result<(Job, Timestamp, Timestamp)> {
    let metadata = Metadata::decode(row)?;
    let mut job = Job::new(metadata.id, metadata.queue, Bytes::copy_from_slice(row.bytes(9)?));
    job.idempotency_key = metadata.idempotency_key;
    let job = proto::Spec::decode(row.bytes(8)?).map_err(damaged)?.complete(job).map_err(damaged)?;
    Ok((job, metadata.created_at, metadata.expire_at))
}

pub(super) fn decode_transition(row: &dyn Row) -> Result<Transition> {
    let step = proto::Transition {
        state: to_u32(number(row, 1)?)?,
        at: number(row, 2)?,
        attempt: to_u32(number(row, 3)?)?,
        status: row.optional_int(4)?.map(|_| to_u32(number(row, 4)?)).transpose()?,
        detail: row.optional_bytes(5)?.map(proto::Detail::decode).transpose().map_err(damaged)?,
    };
    match Transition::try_from(step).map_err(damaged)? {
        Transition { state: State::Archiving, reason: None, .. } => Err(damaged("it is given up for no reason")),
        step => Ok(step),
    }
}

/// SQLite lets a column of numbers hold anything, and reads that as 0.
pub(super) fn number(row: &dyn Row, column: usize) -> Result<i64> {
    match row.int(column)? {
        0 if row.bytes(column)? != b"0" => Err(damaged("something else stands for a number")),
        number => Ok(number),
    }
}

fn name(row: &dyn Row, column: usize) -> Result<&str> {
    Some(row.text(column)?).filter(|name| name.len() <= NAME_BYTES).ok_or_else(|| damaged("a name is too long"))
}

fn to_u32(number: i64) -> Result<u32> {
    number.try_into().map_err(damaged)
}

//! What differs between the formats of a JobDB. The fence, the search by id and the paging of scans are the same in all.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use centrifuge_schemas::limits::{self, FIRST_ATTEMPTS, LATEST_ATTEMPTS};
use centrifuge_schemas::order::Order;
use centrifuge_schemas::wire::proto;
use centrifuge_schemas::{Destination, Job, JobId, QueueKey, State, StoredJob, Timestamp, Transition};
use serde_json::{Map, Value};

use super::damage::Damage;
use super::outbox::{Cursor, FinishedPage};
use super::place::{JobRef, Place};
use super::traits::JobSummary;
use crate::Result;
use crate::sql::pool::Pool;
use crate::sql::session::{Insert, Later, Row, damaged};

/// What MySQL's columns take. A longer name from SQLite would fail every commit that it is part of.
const NAME_BYTES: usize = 1024;
/// Well above the size of any job within the limits.
pub(super) const MAX_JOB_SIZE: u32 = 2 * limits::PAYLOAD_BYTES as u32;

/// Of a long history, so many of the first and of the latest transitions are read: one for the acceptance, and two for
/// each attempt. It is thus bounded wherever it goes from here: to the API, to the archive, or to the next JobDB.
pub(super) const FIRST: usize = 1 + 2 * FIRST_ATTEMPTS as usize;
pub(super) const LATEST: usize = 2 * LATEST_ATTEMPTS as usize;

/// Connections to one JobDB, and its tables' names as statements spell them.
#[derive(Clone)]
pub(super) struct Tables {
    pub pool: Pool,
    pub jobs: String,
    pub packs: String,
    pub transitions: String,
    pub commits: String,
    /// Format 1 has no such table.
    pub marks: Option<String>,
}

pub(super) struct Encoded<'a> {
    pub rows: Vec<Insert<'a>>,
    pub packs: Later<'a>,
    /// Of the new jobs.
    pub places: Vec<Place>,
}

#[async_trait]
pub(super) trait Format: Send + Sync {
    /// The columns of `jobs` that `metadata` reads: `id, source, destination, idempotency_key`, and its own.
    fn metadata_columns(&self) -> &'static [&'static str];

    fn metadata(&self, row: &dyn Row) -> Result<Metadata>;

    /// The rows for new jobs, which are in id order, and for older jobs' transitions. The keys that it makes count
    /// up from `first_key`.
    fn encode<'a>(
        &self,
        tables: &'a Tables,
        first_key: i64,
        jobs: &[&'a StoredJob],
        transitions: &'a [(JobRef, Transition)],
    ) -> Result<Encoded<'a>>;

    /// Each job's last transition, or why it cannot be read. This and the next two take at most `KEYS_PER_QUERY` jobs.
    async fn last_transitions(&self, tables: &Tables, jobs: &[JobRef]) -> Result<HashMap<JobId, Result<Transition>>>;

    /// Each job's transitions: all, or else more than the `FIRST` and at least the `LATEST`.
    async fn transitions(&self, tables: &Tables, jobs: &[JobRef]) -> Result<HashMap<JobId, Vec<Result<Transition>>>>;

    async fn jobs(&self, tables: &Tables, jobs: &[JobRef]) -> Result<Vec<Job>>;

    async fn finished(&self, tables: &Tables, range: Range<Cursor>) -> Result<FinishedPage>;

    async fn orphans(&self, tables: &Tables) -> Result<Vec<Damage>>;

    /// All that is stored of a damaged job, by table.
    async fn raw_rows(&self, tables: &Tables, damage: &Damage) -> Result<Map<String, Value>>;
}

/// What a scan reads of a job.
pub(super) struct Metadata {
    pub job: JobRef,
    pub queue: QueueKey,
    pub idempotency_key: Option<String>,
    pub order: Option<Box<Order>>,
    pub created_at: Timestamp,
    expire_at: Timestamp,
    pub size: u32,
}

impl Metadata {
    /// From the columns that every format has, and what each keeps in its own way.
    pub fn new(row: &dyn Row, place: Place, summary: proto::Summary) -> Result<Self> {
        let destination = Destination::new(name(row, 2)?.into(), summary.named);
        Ok(Self {
            job: JobRef { id: row.id(0)?, place },
            queue: QueueKey { source: name(row, 1)?.into(), destination },
            idempotency_key: row.optional_bytes(3)?.map(|_| name(row, 3).map(str::to_owned)).transpose()?,
            order: summary.order.map(|order| order.at(summary.position)),
            created_at: Timestamp::from_micros(summary.created_at),
            expire_at: Timestamp::from_micros(summary.expire_at),
            size: Some(summary.size)
                .filter(|size| (1..=MAX_JOB_SIZE).contains(size))
                .ok_or_else(|| damaged("no job has its size"))?,
        })
    }

    pub fn into_summary(self, last: Transition) -> JobSummary {
        let Self { job: JobRef { id, place }, queue, idempotency_key, order, created_at, expire_at, size } = self;
        JobSummary { id, place, queue, idempotency_key, order, created_at, expire_at, size, last }
    }

    pub fn into_stored(self, job: Job, steps: Vec<Result<Transition>>) -> Result<StoredJob> {
        let Self { created_at, expire_at, .. } = self;
        Ok(StoredJob { job: Arc::new(job), created_at, expire_at, history: shorten(steps)? })
    }
}

/// A damaged transition matters only if it is kept.
fn shorten(mut steps: Vec<Result<Transition>>) -> Result<Vec<Transition>> {
    if steps.len() > FIRST + LATEST {
        let starts = |index: usize| steps[index].as_ref().is_ok_and(|step| step.state == State::Executing);
        // No attempt is cut in half.
        let (from, to) = (FIRST - usize::from(starts(FIRST - 1)), steps.len() - LATEST);
        let to = to + usize::from(!starts(to));
        steps.drain(from..to);
    }
    steps.into_iter().collect()
}

pub(super) fn decode_transition(step: proto::Transition) -> Result<Transition> {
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

//! Jobs and batches for the tests.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use centrifuge_schemas::{
    Destination, Encoding, Job, JobId, Origin, Overrides, QueueKey, Reason, State, StoredJob, Timestamp, TraceContext,
    Transition,
};
use centrifuge_storage::jobdb::{Batch, JobDb};

pub fn id(number: u32) -> JobId {
    let mut bytes = [0; 20];
    bytes[16..].copy_from_slice(&number.to_be_bytes());
    JobId::from_bytes(bytes)
}

pub fn step(state: State, attempt: u32) -> Transition {
    let reason = (state == State::Archiving).then_some(Reason::Expired);
    Transition { reason, ..Transition::new(state, Timestamp::from_micros(1000 + 1000 * i64::from(attempt)), attempt) }
}

pub fn job(number: u32, change: impl FnOnce(&mut Job)) -> StoredJob {
    let queue = QueueKey { source: "shop".into(), destination: Destination::Host("example.com".into()) };
    let mut job = Job::new(id(number), queue, Bytes::new());
    change(&mut job);
    StoredJob {
        job: Arc::new(job),
        created_at: Timestamp::from_micros(1000),
        expire_at: Timestamp::from_micros(9000),
        history: vec![step(State::AwaitingScheduling, 0)],
    }
}

pub fn batch(numbers: impl IntoIterator<Item = u32>) -> Batch {
    Batch { jobs: numbers.into_iter().map(|number| job(number, |_| ())).collect(), ..Batch::default() }
}

/// What a busy Director writes: jobs 1000 to 1599, and a transition for each of the jobs `OLDER`.
pub fn busy_batch() -> Batch {
    Batch { transitions: OLDER.map(|number| (id(number), step(State::Executing, 1))).collect(), ..batch(1000..1600) }
}

pub const OLDER: Range<u32> = 100..700;

/// How many of the older jobs have their transition once, and how many of the new ones are there with their history.
pub async fn of_busy_batch(db: &dyn JobDb) -> (usize, usize) {
    let with_steps = |jobs: Vec<StoredJob>, steps| jobs.iter().filter(|job| job.history.len() == steps).count();
    (with_steps(stored(db, OLDER).await, 2), with_steps(stored(db, 1000..1600).await, 1))
}

/// Job 1, with every field set, in it and in its last transition.
pub fn full_job() -> StoredJob {
    let seconds = |seconds| Some(Duration::from_secs(seconds));
    let mut stored = job(1, |job| {
        *job = Job {
            id: job.id,
            queue: QueueKey { source: "shop 🛒".into(), destination: Destination::Named("crm".into()) },
            endpoint: Some("https://example.com/a?b=%20".into()),
            method: Some("PUT".parse().unwrap()),
            headers: vec![("x-tag".parse().unwrap(), "one".parse().unwrap())],
            payload: Bytes::from_static(b"\0'\\\xff"),
            encoding: Some(Encoding::Gzip),
            idempotency_key: Some("key-1".into()),
            trace: Some(TraceContext { trace_id: 7, span_id: 8, sampled: true }),
            replay_of: Some(id(99)),
            overrides: Overrides {
                timeout: seconds(1),
                backoff_min: seconds(2),
                backoff_max: seconds(3),
                backoff_coefficient: Some(1.5),
                expire_after: seconds(4),
                max_attempts: Some(5),
            },
            origin: Some(Origin { topic: "orders".into(), partition: 3, offset: 300 }),
        }
    });
    stored.history.push(Transition {
        state: State::AwaitingRetry,
        at: Timestamp::from_micros(3000),
        attempt: 1,
        status: Some(503),
        error: Some("busy".into()),
        excerpt: Some("<b>later</b>".into()),
        reason: Some(Reason::Expired),
        retry_at: Some(Timestamp::from_micros(5000)),
        not_before: Some(Timestamp::from_micros(4000)),
        traced: true,
    });
    stored
}

/// Those of the jobs that the JobDB has, in id order.
pub async fn stored(db: &dyn JobDb, numbers: impl IntoIterator<Item = u32>) -> Vec<StoredJob> {
    let mut jobs = db.histories(&numbers.into_iter().map(id).collect::<Vec<_>>()).await.unwrap();
    jobs.sort_by_key(|stored| stored.job.id);
    jobs
}

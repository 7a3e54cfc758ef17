//! Jobs and batches for the tests.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use centrifuge_schemas::order::Order;
use centrifuge_schemas::{
    Destination, Encoding, Job, JobId, Origin, Overrides, QueueKey, Reason, State, StoredJob, Timestamp, TraceContext,
    Transition,
};
use centrifuge_storage::Result;
use centrifuge_storage::jobdb::{Batch, Filter, JobDb, JobRef, Place};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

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

/// The positions of the jobs that a commit left out.
pub fn left_out(committed: Result<Vec<Option<Place>>>) -> Result<Vec<usize>> {
    Ok((0..).zip(committed?).filter(|(_, place)| place.is_none()).map(|(position, _)| position).collect())
}

/// These jobs of the JobDB, as a scan tells of them.
pub async fn refs(db: &dyn JobDb, numbers: impl IntoIterator<Item = u32>) -> Vec<JobRef> {
    let page = db.scan(&Filter::default(), None, usize::MAX).await.unwrap();
    let found: HashMap<_, _> = page.jobs.iter().map(|job| (job.id, job.to_ref())).collect();
    numbers.into_iter().map(|number| found[&id(number)]).collect()
}

/// A batch that gives each of these jobs the transition.
pub fn advance(jobs: &[JobRef], step: Transition) -> Batch {
    Batch { transitions: jobs.iter().map(|job| (*job, step.clone())).collect(), ..Batch::default() }
}

/// What a busy Director writes: jobs 1000 to 1599, whose packs are sent to MySQL apart from the text, and a transition
/// for each of the jobs `OLDER`.
pub async fn busy_batch(db: &dyn JobDb) -> Batch {
    let jobs = (1000..1600).map(|number| job(number, |job| job.payload = noise(number, 500))).collect();
    Batch { jobs, ..advance(&refs(db, OLDER).await, step(State::Executing, 1)) }
}

/// Bytes that do not shrink.
pub fn noise(seed: u32, length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    SmallRng::seed_from_u64(seed.into()).fill_bytes(&mut bytes);
    bytes.into()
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
            event_type: Some("order.paid".into()),
            headers: vec![("x-tag".parse().unwrap(), "one".parse().unwrap())],
            payload: Bytes::from_static(b"\0'\\\xff"),
            encoding: Some(Encoding::Gzip),
            idempotency_key: Some("key-1".into()),
            order: Some(Box::new(Order { sequence: 17, ..*Order::new("customer 🔑".into()) })),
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

//! What became of a job. It is a row of the history, and a record on the outcomes topic.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::sync::Arc;

use bytes::Bytes;

use crate::order::Order;
use crate::{
    Destination, Job, JobId, Name, Origin, QueueKey, Secrets, State, StoredJob, Timestamp, TraceContext, Transition,
};

/// A finished job, without its payload, endpoint and headers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobOutcome {
    pub id: JobId,
    pub source: Name,
    pub destination: Name,
    pub event_type: Option<Name>,
    /// `None` when the id is the key.
    pub idempotency_key: Option<String>,
    pub order_key: Option<Name>,
    pub created_at: Timestamp,
    pub replay_of: Option<JobId>,
    pub origin: Option<Origin>,
    pub trace_id: Option<u128>,
    /// The transitions before `end`, oldest first.
    pub before: Vec<Transition>,
    pub end: Transition,
}

impl JobOutcome {
    pub fn new(job: &Job, created_at: Timestamp, mut before: Vec<Transition>, end: Transition) -> Self {
        // An earlier release may have stored them, under a rule that cut less.
        let secrets = LazyCell::new(|| Secrets::of(job));
        before.iter_mut().filter_map(|step| step.excerpt.as_mut()).for_each(|text| *text = secrets.cut_from(text));
        let has_trace = job.trace.is_some() || end.traced || before.iter().any(|step| step.traced);
        Self {
            id: job.id,
            source: job.queue.source.clone(),
            destination: job.queue.destination.name().clone(),
            event_type: job.event_type.clone(),
            idempotency_key: job.idempotency_key.clone(),
            order_key: job.order_key().cloned(),
            created_at,
            replay_of: job.replay_of,
            origin: job.origin.clone(),
            trace_id: has_trace.then(|| job.trace_id()),
            before,
            end,
        }
    }

    /// `None` unless the job has finished.
    pub fn of(StoredJob { job, created_at, mut history, .. }: StoredJob) -> Option<Self> {
        let end = history.pop().filter(|last| last.state.is_finished())?;
        Some(Self::new(&job, created_at, history, end))
    }

    /// A finished job that has this outcome and nothing else, for a JobDB to keep.
    pub fn into_stored(mut self) -> StoredJob {
        let queue = QueueKey { source: self.source, destination: Destination::Named(self.destination) };
        let job = Job {
            event_type: self.event_type,
            idempotency_key: self.idempotency_key,
            order: self.order_key.map(Order::new),
            replay_of: self.replay_of,
            origin: self.origin,
            trace: self.trace_id.map(|trace_id| TraceContext { trace_id, span_id: 1, sampled: false }),
            ..Job::new(self.id, queue, Bytes::new())
        };
        self.before.push(self.end);
        StoredJob { job: Arc::new(job), created_at: self.created_at, expire_at: Timestamp::ZERO, history: self.before }
    }

    /// Whether `into_stored` made this job.
    pub fn is_all_of(stored: &StoredJob) -> bool {
        stored.expire_at == Timestamp::ZERO
    }

    pub fn key(&self) -> String {
        self.idempotency_key.clone().unwrap_or_else(|| self.id.to_string())
    }

    pub fn transitions(&self) -> impl DoubleEndedIterator<Item = &Transition> {
        self.before.iter().chain([&self.end])
    }

    /// The transition that ended the latest attempt.
    pub fn last_attempt(&self) -> Option<&Transition> {
        self.transitions().rfind(|step| step.ends_attempt())
    }

    /// About the bytes that it takes in memory.
    pub fn size(&self) -> usize {
        let texts = self.transitions().flat_map(|step| [&step.error, &step.excerpt]).chain([&self.idempotency_key]);
        size_of::<Self>() + size_of_val(&self.before[..]) + texts.flatten().map(String::len).sum::<usize>()
    }
}

/// After a fault a job can finish twice. The copy that ranks highest counts: a success, and of equals the first.
pub fn rank(state: State, finished_at: Timestamp) -> (bool, Reverse<Timestamp>) {
    (state == State::Succeeded, Reverse(finished_at))
}

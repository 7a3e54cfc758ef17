//! What became of a job. It is a row of the history, and a record on the outcomes topic.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::sync::Arc;

use bytes::Bytes;
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::{
    Destination, Job, JobId, Name, Origin, QueueKey, Secrets, State, StoredJob, Timestamp, TraceContext, Transition,
};

/// A finished job, without its payload, endpoint and headers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobOutcome {
    pub id: JobId,
    pub source: Name,
    pub destination: Name,
    /// `None` when the id is the key.
    pub idempotency_key: Option<String>,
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
        let secrets = LazyCell::new(|| Secrets::of(job, None));
        before.iter_mut().filter_map(|step| step.excerpt.as_mut()).for_each(|text| *text = secrets.cut_from(text));
        let has_trace = job.trace.is_some() || end.traced || before.iter().any(|step| step.traced);
        Self {
            id: job.id,
            source: job.queue.source.clone(),
            destination: job.queue.destination.name().clone(),
            idempotency_key: job.idempotency_key.clone(),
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
            idempotency_key: self.idempotency_key,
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

    /// Appends its record for the outcomes topic, which `outcome.schema.json` describes.
    pub fn write_event(&self, json: &mut Vec<u8>) -> serde_json::Result<()> {
        serde_json::to_writer(json, &Event(self))
    }
}

/// After a fault a job can finish twice. The copy that ranks highest counts: a success, and of equals the first.
pub fn rank(state: State, finished_at: Timestamp) -> (bool, Reverse<Timestamp>) {
    (state == State::Succeeded, Reverse(finished_at))
}

struct Event<'a>(&'a JobOutcome);

impl Serialize for Event<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (outcome, last, mut map) = (self.0, self.0.last_attempt(), serializer.serialize_map(None)?);
        let id = outcome.id.to_ascii();
        let id = str::from_utf8(&id).map_err(serde::ser::Error::custom)?;
        map.serialize_entry("event", "job.finished")?;
        map.serialize_entry("id", id)?;
        map.serialize_entry("source", &outcome.source)?;
        map.serialize_entry("destination", &outcome.destination)?;
        map.serialize_entry("idempotency_key", outcome.idempotency_key.as_deref().unwrap_or(id))?;
        map.serialize_entry("state", &outcome.end.state)?;
        map.serialize_entry("reason", &outcome.end.reason)?;
        map.serialize_entry("attempts", &outcome.end.attempt)?;
        map.serialize_entry("created_at", &outcome.created_at)?;
        map.serialize_entry("finished_at", &outcome.end.at)?;
        map.serialize_entry("last_status", &last.and_then(|step| step.status))?;
        map.serialize_entry("last_error", &last.and_then(|step| step.error.as_ref()))?;
        map.serialize_entry("last_reply", &last.and_then(|step| step.excerpt.as_ref()))?;
        map.serialize_entry("replay_of", &outcome.replay_of)?;
        map.serialize_entry("origin", &outcome.origin)?;
        map.serialize_entry("trace_id", &outcome.trace_id.map(|trace_id| format!("{trace_id:032x}")))?;
        map.serialize_entry("transitions", &Steps(outcome))?;
        map.end()
    }
}

struct Steps<'a>(&'a JobOutcome);

impl Serialize for Steps<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.transitions().map(Step))
    }
}

/// A transition without the fields that it lacks, which are most.
struct Step<'a>(&'a Transition);

impl Serialize for Step<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        fn optional<M: SerializeMap>(map: &mut M, name: &str, value: &Option<impl Serialize>) -> Result<(), M::Error> {
            value.as_ref().map_or(Ok(()), |value| map.serialize_entry(name, value))
        }
        let (step, mut map) = (self.0, serializer.serialize_map(None)?);
        map.serialize_entry("state", &step.state)?;
        map.serialize_entry("at", &step.at)?;
        map.serialize_entry("attempt", &step.attempt)?;
        optional(&mut map, "status", &step.status)?;
        optional(&mut map, "error", &step.error)?;
        optional(&mut map, "excerpt", &step.excerpt)?;
        optional(&mut map, "reason", &step.reason)?;
        optional(&mut map, "retry_at", &step.retry_at)?;
        optional(&mut map, "not_before", &step.not_before)?;
        map.end()
    }
}

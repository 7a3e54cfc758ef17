use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method};

use crate::order::{KeyHash, Order, Slot};
use crate::{JobId, Name, QueueKey, State, Timestamp, TraceContext, Transition, limits, trace};

const TRACESTATE: &str = "tracestate";

/// One request to deliver, valid and within the limits. It never changes, and never holds a destination's secrets.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub queue: QueueKey,
    /// An http or https URL or a [`crate::relative`] one, as it was given. Absent when the destination's `url` is meant.
    pub endpoint: Option<String>,
    pub method: Option<Method>,
    /// The body's `content-type` is among them. Values are UTF-8.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// An allocation of its own, so that keeping one job never keeps a whole batch's buffer.
    pub payload: Bytes,
    pub encoding: Option<Encoding>,
    /// Its `type`.
    pub event_type: Option<Name>,
    pub idempotency_key: Option<String>,
    pub order: Option<Box<Order>>,
    pub trace: Option<TraceContext>,
    pub replay_of: Option<JobId>,
    pub overrides: Overrides,
    pub origin: Option<Origin>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Gzip,
}

/// The delivery settings that a job may bring.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Overrides {
    pub timeout: Option<Duration>,
    pub backoff_min: Option<Duration>,
    pub backoff_max: Option<Duration>,
    pub backoff_coefficient: Option<f64>,
    pub expire_after: Option<Duration>,
    pub max_attempts: Option<u32>,
}

/// The Kafka record that a job came from.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{topic}/{partition}/{offset}")]
pub struct Origin {
    pub topic: Name,
    pub partition: i32,
    pub offset: i64,
}

impl Origin {
    /// Reads what `Display` writes.
    pub fn parse(text: &str) -> Option<Self> {
        let (rest, offset) = text.rsplit_once('/')?;
        let (topic, partition) = rest.rsplit_once('/')?;
        Some(Self { topic: topic.into(), partition: partition.parse().ok()?, offset: offset.parse().ok()? })
    }
}

impl serde::Serialize for Origin {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Job {
    /// The part of [`Self::size`] that every job has.
    pub const FIXED_SIZE: usize = size_of::<Job>() + 192;

    /// A job with every option left out.
    pub fn new(id: JobId, queue: QueueKey, payload: Bytes) -> Self {
        Self {
            id,
            queue,
            endpoint: None,
            method: None,
            headers: Vec::new(),
            payload,
            encoding: None,
            event_type: None,
            idempotency_key: None,
            order: None,
            trace: None,
            replay_of: None,
            overrides: Overrides::default(),
            origin: None,
        }
    }

    /// Whether it has only a type to go by: it is yet to be fanned out, or has matched no pair.
    pub fn is_event(&self) -> bool {
        self.queue.destination.is_none()
    }

    /// What the endpoint gets as `Idempotency-Key`.
    pub fn key(&self) -> String {
        self.idempotency_key.clone().unwrap_or_else(|| self.id.to_string())
    }

    pub fn order_key(&self) -> Option<&Name> {
        self.order.as_ref().map(|order| &order.key)
    }

    pub fn key_hash(&self) -> Option<KeyHash> {
        self.order_key().map(|key| KeyHash::of(&self.queue, key))
    }

    /// About the bytes that the job takes in memory. Batches, caches and JobDBs are bounded by it.
    pub fn size(&self) -> u32 {
        const PER_HEADER: usize = size_of::<(HeaderName, HeaderValue)>();
        let headers = self.headers.iter().map(|(name, value)| PER_HEADER + name.as_str().len() + value.len());
        let texts = [&self.endpoint, &self.idempotency_key].into_iter().flatten().map(String::len);
        let names = self.queue.source.len()
            + self.queue.destination.name().len()
            + self.event_type.as_deref().map_or(0, str::len)
            + self.order.as_ref().map_or(0, |order| size_of::<Order>() + order.key.len());
        u32::try_from(Self::FIXED_SIZE + names + self.payload.len() + headers.chain(texts).sum::<usize>())
            .unwrap_or(u32::MAX)
    }

    /// Continues the trace of the record or request that brought the job, unless the job names another.
    pub fn continue_trace(&mut self, traceparent: Option<&[u8]>, tracestate: Option<&[u8]>) {
        let Some(carried) = traceparent.and_then(|value| TraceContext::parse(str::from_utf8(value).ok()?)) else {
            return;
        };
        if self.trace.get_or_insert(carried).trace_id == carried.trace_id
            && let Some(state) = tracestate
        {
            self.keep_tracestate(state);
        }
    }

    /// Keeps it among the headers, which are stored and sent. As the standard says, one that is invalid, too large or
    /// without a trace is ignored.
    pub(crate) fn keep_tracestate(&mut self, state: &[u8]) {
        let state = state.trim_ascii();
        let Err(place) = self.headers.binary_search_by(|(name, _)| name.as_str().cmp(TRACESTATE)) else { return };
        let bytes: usize = self.headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        let fits =
            self.headers.len() < limits::HEADER_COUNT && bytes + TRACESTATE.len() + state.len() <= limits::HEADER_BYTES;
        if self.trace.is_some()
            && fits
            && trace::is_valid_state(state)
            && let Ok(value) = HeaderValue::from_bytes(state)
        {
            self.headers.insert(place, (HeaderName::from_static(TRACESTATE), value));
        }
    }

    /// Parts the job from its trace.
    pub fn take_trace(&mut self) -> Option<TraceContext> {
        self.trace.take().inspect(|_| self.headers.retain(|(name, _)| name != TRACESTATE))
    }

    pub fn tracestate(&self) -> Option<&str> {
        self.headers.iter().find(|(name, _)| name == TRACESTATE)?.1.to_str().ok()
    }

    /// The job's trace. One that came with none gets it from its id, so its failed attempts stay together.
    pub fn trace_id(&self) -> u128 {
        self.trace.map_or_else(|| xxhash_rust::xxh3::xxh3_128(self.id.as_bytes()).max(1), |trace| trace.trace_id)
    }
}

/// A job as a JobDB has it.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredJob {
    pub job: Arc<Job>,
    /// When a Director first accepted it.
    pub created_at: Timestamp,
    pub expire_at: Timestamp,
    /// Oldest first, and never empty.
    pub history: Vec<Transition>,
}

impl StoredJob {
    pub fn last(&self) -> Option<&Transition> {
        self.history.last()
    }

    /// The transition that ended the latest attempt.
    pub fn last_outcome(&self) -> Option<&Transition> {
        self.history.iter().rfind(|step| step.ends_attempt())
    }
}

/// What a Director is asked to take.
#[derive(Clone, Debug, PartialEq)]
pub enum Submission {
    New(Arc<Job>),
    /// A live job from a JobDB that is being drained.
    Moved(Arc<StoredJob>),
}

impl Submission {
    pub fn job(&self) -> &Arc<Job> {
        match self {
            Self::New(job) => job,
            Self::Moved(stored) => &stored.job,
        }
    }

    /// The slot whose holder must take it, if it has a turn to wait for. One that is given up has had its turn.
    pub fn slot(&self) -> Option<Slot> {
        match self {
            Self::Moved(stored) if stored.last().is_some_and(|last| last.state == State::Archiving) => None,
            _ => self.job().order.as_ref().map(|_| Slot::of(&self.job().queue)),
        }
    }
}

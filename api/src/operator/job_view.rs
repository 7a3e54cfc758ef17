//! A job as the API shows it.

use centrifuge_schemas::control::Wait;
use centrifuge_schemas::order::Rank;
use centrifuge_schemas::{
    JobId, JobOutcome, Name, QueueKey, Reason, Secrets, State, StoredJob, Timestamp, Transition, mask,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::broadcast::Unanswered;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JobView {
    pub id: JobId,
    pub source: Name,
    pub destination: Name,
    #[serde(rename = "type", default)]
    pub event_type: Option<Name>,
    pub state: State,
    /// Why it was given up.
    pub reason: Option<Reason>,
    pub attempts: u32,
    pub idempotency_key: String,
    #[serde(default)]
    pub order_key: Option<Name>,
    /// `earlier-job` while an earlier job of its key has not finished.
    #[serde(default)]
    pub waiting: Option<Wait>,
    /// The first unfinished job of its key. It is null while that is between Directors.
    #[serde(default)]
    pub waiting_for: Option<JobId>,
    #[serde(skip)]
    pub(super) rank: Option<(QueueKey, Rank)>,
    pub created_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    /// This and the next two say how its latest attempt ended.
    pub last_status: Option<u16>,
    pub last_error: Option<String>,
    pub last_reply: Option<String>,
    /// The JobDB in which this copy was read. If it is null, only the outcome is left, and so are the next five fields
    /// null or empty.
    pub jobdb: Option<String>,
    pub expire_at: Option<Timestamp>,
    /// The job's own, with what may be a credential masked.
    pub endpoint: Option<String>,
    pub method: Option<String>,
    /// The job's own. Values are masked, except those of a few headers that are known to be harmless.
    pub headers: Vec<HeaderView>,
    pub payload_bytes: Option<usize>,
    /// The Kafka record, as `topic/partition/offset`.
    pub origin: Option<String>,
    pub replay_of: Option<JobId>,
    /// The replays of its event, oldest first.
    #[serde(default)]
    pub replays: Vec<ReplayOfJob>,
    pub trace_id: Option<String>,
    /// The trace in Jaeger, if the job has spans and Jaeger's address is configured.
    pub trace_url: Option<String>,
    #[serde(skip)]
    pub(super) has_spans: bool,
    /// Oldest first.
    pub transitions: Vec<Transition>,
    /// These may have a later copy, or replays.
    pub unanswered: Vec<Unanswered>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HeaderView {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReplayOfJob {
    pub id: JobId,
    pub state: State,
}

impl JobView {
    /// It serves for a waiting job too, whose `end` is its latest transition.
    pub(super) fn of_outcome(job: JobOutcome) -> Self {
        let last = job.last_attempt();
        Self {
            id: job.id,
            source: job.source.clone(),
            destination: job.destination.clone(),
            event_type: job.event_type.clone(),
            state: job.end.state,
            reason: job.end.reason,
            attempts: job.end.attempt,
            idempotency_key: job.key(),
            order_key: job.order_key.clone(),
            waiting: None,
            waiting_for: None,
            rank: None,
            created_at: job.created_at,
            finished_at: job.end.state.is_finished().then_some(job.end.at),
            last_status: last.and_then(|step| step.status),
            last_error: last.and_then(|step| step.error.clone()),
            last_reply: last.and_then(|step| step.excerpt.clone()),
            jobdb: None,
            expire_at: None,
            endpoint: None,
            method: None,
            headers: Vec::new(),
            payload_bytes: None,
            origin: job.origin.as_ref().map(ToString::to_string),
            replay_of: job.replay_of,
            replays: Vec::new(),
            trace_id: job.trace_id.map(|trace_id| format!("{trace_id:032x}")),
            trace_url: None,
            has_spans: job.transitions().any(|step| step.traced),
            transitions: job.transitions().cloned().collect(),
            unanswered: Vec::new(),
        }
    }

    pub(super) fn of_stored(mut stored: StoredJob, jobdb: &str) -> Option<Self> {
        let (is_outcome, job) = (JobOutcome::is_all_of(&stored), &stored.job);
        let mut last = stored.history.pop()?;
        // An excerpt may have been stored under a rule that cut less.
        last.excerpt = last.excerpt.map(|text| Secrets::of(job).cut_from(&text));
        let view = Self::of_outcome(JobOutcome::new(job, stored.created_at, stored.history, last));
        if is_outcome {
            return Some(view);
        }
        let header = |(name, value): &(_, _)| HeaderView { value: mask::header(name, value), name: name.to_string() };
        Some(Self {
            jobdb: Some(jobdb.to_owned()),
            rank: job.order.as_ref().map(|order| (job.queue.clone(), order.rank(&job.queue))),
            expire_at: Some(stored.expire_at),
            endpoint: job.endpoint.as_deref().map(mask::url),
            method: job.method.as_ref().map(ToString::to_string),
            headers: job.headers.iter().map(header).collect(),
            payload_bytes: Some(job.payload.len()),
            has_spans: view.has_spans || job.trace.is_some_and(|trace| trace.sampled),
            ..view
        })
    }

    pub(super) fn with_trace_url(self, jaeger_url: Option<&str>) -> Self {
        let link = jaeger_url.zip(self.trace_id.as_ref()).filter(|_| self.has_spans);
        Self { trace_url: link.map(|(url, trace)| format!("{}/trace/{trace}", url.trim_end_matches('/'))), ..self }
    }
}

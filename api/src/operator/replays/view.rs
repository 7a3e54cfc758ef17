//! Replays as the API shows them.

use std::collections::BTreeMap;

use centrifuge_ingest::replay::Event;
use centrifuge_schemas::{JobId, Name, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::request::ReplayRequest;
use crate::caller::Caller;
use crate::operator::broadcast::Unanswered;

const MAX_PROBLEMS: usize = 10;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Replays {
    /// Newest first.
    pub replays: Vec<Replay>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ReplayState {
    Running,
    Done,
    Failed,
    Cancelled,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Replay {
    pub id: JobId,
    pub state: ReplayState,
    pub request: ReplayRequest,
    /// The source whose own token started it.
    #[serde(default)]
    pub started_by: Option<Name>,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    #[serde(flatten)]
    pub counts: ReplayCounts,
    /// Why it failed.
    pub error: Option<String>,
}

impl Replay {
    /// `None` if it is not the caller's to see.
    pub(super) fn for_caller(self, caller: &Caller) -> Option<Self> {
        let Some(source) = caller.source() else { return Some(self) };
        let error = self.error.map(|_| "it may not have sent everything; start it again".to_owned());
        let counts = self.counts.for_caller(caller);
        (self.started_by.as_ref() == Some(source)).then_some(Self { error, counts, ..self })
    }

    pub(super) fn new(id: JobId, request: ReplayRequest, started_by: Option<Name>) -> Self {
        let (state, counts) = (ReplayState::Running, ReplayCounts::default());
        Self { id, state, request, started_by, started_at: Timestamp::now(), ended_at: None, counts, error: None }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ReplayCounts {
    /// Jobs to publish, as far as the archive has been read.
    pub matched: u64,
    pub published: u64,
    /// The matched jobs that have an `order_key`. A key's go out in their first order, but may arrive after newer ones.
    #[serde(default)]
    pub ordered: u64,
    /// This and the next two count jobs that are left out: an earlier replay has delivered them,
    pub already_delivered: u64,
    /// or still has them waiting,
    pub still_waiting: u64,
    /// or they were cancelled.
    pub cancelled: u64,
    /// The archive's objects that have been read, and how many there are to read.
    pub objects_read: u64,
    pub objects: u64,
    /// What was passed over, and why: the first ten.
    pub problems: Vec<String>,
}

impl ReplayCounts {
    /// The archive's objects are everyone's.
    pub(super) fn for_caller(self, caller: &Caller) -> Self {
        if caller.source().is_none() {
            return self;
        }
        let problem = self.problems.first().map(|_| "a part of the archive could not be used".to_owned());
        Self { objects_read: 0, objects: 0, problems: Vec::from_iter(problem), ..self }
    }

    pub(super) fn follow(&mut self, event: Event) {
        match event {
            Event::Problem(text) | Event::Warning(text) => {
                self.problems.extend((self.problems.len() < MAX_PROBLEMS).then(|| text.to_owned()));
            }
            Event::Progress(report) => {
                (self.matched, self.published, self.cancelled) = (report.matched, report.published, report.cancelled);
                (self.already_delivered, self.still_waiting) = (report.already_delivered, report.still_waiting);
                (self.objects_read, self.objects, self.ordered) = (report.read, report.total, report.ordered);
            }
        }
    }
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct DryRun {
    #[serde(flatten)]
    pub counts: ReplayCounts,
    pub by_destination: BTreeMap<String, u64>,
    pub by_reason: BTreeMap<String, u64>,
    pub by_status: BTreeMap<String, u64>,
    /// Where it looked; null for a source's token.
    pub archive: Option<String>,
    /// These may have jobs that were given up, and are not in the archive yet.
    pub unanswered: Vec<Unanswered>,
}

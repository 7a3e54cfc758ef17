//! What Directors and the Manager tell each other. These travel as JSON, the same that the operator API serves.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::order::{Rank, Watermarks};
use crate::{JobId, Name, QueueKey, Selector, State, Tally, Timestamp, Transition};

/// A live Director, as the registry lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Member {
    /// Unique to one run of one process.
    pub id: String,
    /// The URL of its RPC server; empty for a Director that only its own process can reach.
    pub address: String,
    /// False while it starts, stops, or lacks a share of the limits.
    pub accepting: bool,
    /// Whether a Manager has given it a share of the limits.
    pub has_share: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Report,
    Demand,
    Queues(QueueQuery),
    Destinations(QueueQuery),
    /// Makes waiting jobs due now.
    Retry(Selector),
    /// Archives waiting jobs.
    Cancel(Selector),
    /// To how many jobs it has applied this action as they arrived.
    Applied(Action),
    /// The reply comes once the jobs that have ended so far are in the archive and the history.
    Flush,
    /// The registry's pauses or actions have changed; the reply comes once they hold.
    ReloadPauses,
    /// The catalog's pairs or erasures have changed; the reply comes once they hold.
    ReloadSources,
    /// Lets go of the JobDB of this name, if the Director has it, so that it is drained and dropped.
    Cycle(String),
    /// Until the next `ConfirmShares`, use the least of the shares in force and of all those proposed since.
    ProposeShares(Shares),
    /// Every Director has taken the proposal with this epoch, so it may be used in full.
    ConfirmShares(u64),
    /// Which job of this queue the one with this rank waits for.
    EarlierJob(QueueKey, Rank),
    /// Keeps those of a JobDB that is about to be dropped; the reply comes once they are durable.
    KeepWatermarks(Watermarks),
    /// Keeps the rows of a job that cannot be decoded beside the archive; the reply comes once they are durable.
    SetAside {
        jobdb: String,
        job: String,
        rows: String,
    },
}

/// A retry or cancel that stays in the registry until it has reached the jobs that were between Directors.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Action {
    pub verb: Verb,
    pub selector: Selector,
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Retry,
    Cancel,
}

impl Verb {
    /// Whether, asked for `at` that time, it is meant for a live job: one that waited then, and still does.
    pub fn reaches(self, at: Timestamp, created_at: Timestamp, last: &Transition) -> bool {
        last.state != State::Archiving && if self == Self::Cancel { created_at <= at } else { last.at <= at }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Report(Report),
    Demand(Demand),
    Queues(Listing<QueueInfo>),
    Destinations(Listing<DestinationInfo>),
    /// The jobs that a retry or cancel applied to.
    Jobs(u64),
    EarlierJob(EarlierJob),
    Done,
}

/// What one Director knows of the jobs before one of a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EarlierJob {
    /// The first of them that it has, with its sequence number.
    pub first: Option<(u64, JobId)>,
    /// It has the job itself, which waits for those in another JobDB.
    pub is_blocked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// It has no JobDB yet.
    Starting,
    Recovering,
    Ready,
    /// Its JobDB takes no writes.
    Stalled,
    Stopping,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Report {
    pub phase: Phase,
    pub started_at: Timestamp,
    pub jobdb: Option<String>,
    /// The JobDBs that it is letting go. Their jobs still count in `jobs.pending`.
    #[serde(default)]
    pub closing: Vec<ClosingJobDb>,
    /// Since it started, together with what the JobDB that it adopted held.
    pub jobs: Tally,
    pub attempts: u64,
    pub failed_attempts: u64,
    pub in_flight: u64,
    /// Jobs that wait for the archive; a part of `jobs.pending`.
    pub archiving: u64,
    pub queues: u64,
    pub cache_bytes: u64,
    /// What keeps it from writing to its JobDB, the archive, the history or the outcomes topic.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ClosingJobDb {
    pub name: String,
    /// Whether its waiting jobs are still in the Director's queues.
    pub queued: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueueQuery {
    pub selector: Selector,
    /// Part of a source's or destination's name, in any letter case.
    pub search: Option<String>,
    /// Only queues whose latest attempt failed.
    #[serde(default)]
    pub failing: bool,
    /// Only the queues of these destinations.
    #[serde(default)]
    pub among: Option<BTreeSet<Name>>,
    /// How many of the longest to return; a Director returns at most `QueueQuery::MAX_LIMIT`.
    pub limit: usize,
}

impl QueueQuery {
    pub const MAX_LIMIT: usize = 100_000;

    /// Whether it asks for this queue. `search` must be in lower case.
    pub fn matches(&self, queue: &QueueKey, failing: bool) -> bool {
        let has = |name: &Name, text: &str| {
            name.contains(text) || (name.chars().any(char::is_uppercase) && name.to_lowercase().contains(text))
        };
        (failing || !self.failing)
            && self.selector.matches(queue)
            && self.among.as_ref().is_none_or(|names| names.contains(queue.destination.name()))
            && self.search.as_ref().is_none_or(|text| has(&queue.source, text) || has(queue.destination.name(), text))
    }
}

/// Queues come longest first; destinations, those with failing queues first and then the longest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing<T> {
    pub items: Vec<T>,
    /// How many matched.
    pub total: u64,
}

/// Why a queue's jobs are not going out right now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Wait {
    Paused,
    /// Its jobs are in a JobDB that no Director delivers from, on their way to one that does.
    Moving,
    UnknownDestination,
    /// The Director cannot read its source's pairs, or cannot decrypt its own.
    Catalog,
    RetryAfter,
    /// A configured rate limit.
    RateLimit,
    /// The rate that was learned from the endpoint's 429s.
    Throttled,
    MaxConcurrency,
    /// As many attempts are open as the endpoint has shown that it takes.
    Concurrency,
    /// Its attempts hang, and the slots for such queues are taken.
    SlowEndpoint,
    RetryBudget,
    Backoff,
    /// For more jobs to fill its batch, up to `max_wait`.
    Batch,
    /// For an earlier job with the same `order_key`.
    EarlierJob,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LastError {
    pub at: Timestamp,
    pub job: JobId,
    pub status: Option<u16>,
    pub error: String,
    pub excerpt: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct QueueInfo {
    pub source: Name,
    pub destination: Name,
    /// Jobs waiting or in flight.
    pub length: u64,
    pub in_flight: u64,
    /// Waiting jobs that have failed before.
    pub retrying: u64,
    /// When the oldest waiting job was accepted.
    pub oldest_at: Option<Timestamp>,
    /// Waiting jobs that are behind an earlier one with the same `order_key`.
    #[serde(default)]
    pub behind: u64,
    /// A job that some of those wait for: as a rule, the one that was accepted first.
    #[serde(default)]
    pub waiting_for: Option<JobId>,
    pub waiting: Option<Wait>,
    /// When that wait ends, where it is known.
    pub waiting_until: Option<Timestamp>,
    /// Its latest attempt failed.
    pub failing: bool,
    /// Its latest attempt succeeded. Neither holds for a queue that has had none.
    #[serde(default)]
    pub succeeding: bool,
    /// Attempts that it may have open.
    pub concurrency: u64,
    pub last_error: Option<LastError>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DestinationInfo {
    pub destination: Name,
    pub queues: u64,
    pub failing_queues: u64,
    /// Jobs waiting or in flight.
    pub length: u64,
    pub in_flight: u64,
    /// Waiting jobs that have failed before.
    #[serde(default)]
    pub retrying: u64,
    pub oldest_at: Option<Timestamp>,
    /// Why its longest queue that is not paused waits; `paused` if all that have jobs are.
    pub waiting: Option<Wait>,
    /// Attempts by outcome, since the destination was last forgotten for being idle.
    pub succeeded: u64,
    pub failed: u64,
    /// The share of about its last fifty attempts that failed.
    pub failure_ratio: f64,
    pub last_error: Option<LastError>,
}

/// What a Director would like of the limits that span Directors. Rates are over the last second or so.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    /// False until it has a JobDB. Only Directors that take jobs belong in `Shares::homes`.
    pub takes_jobs: bool,
    /// Every destination that has a `rate_limit` or a `max_concurrency`.
    pub destinations: BTreeMap<Name, DestinationDemand>,
    /// Queues under a limit per source that have jobs here, and whose home is elsewhere or which are in
    /// `Shares::queues`.
    pub queues: Vec<(QueueKey, QueueDemand)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DestinationDemand {
    pub rate_limit: Option<f64>,
    pub max_concurrency: Option<u32>,
    /// Attempts started a second.
    pub rate: f64,
    pub in_flight: u32,
    /// Queues that these limits are holding back.
    pub held_queues: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueueDemand {
    pub rate_limit: f64,
    pub rate: f64,
    /// Whether the limit is holding it back.
    pub held: bool,
}

/// One Director's part of the limits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shares {
    pub epoch: u64,
    /// The ids of the Directors that take jobs. A queue's limit per source belongs wholly to its home among them (see
    /// `home`), unless the queue is in `queues`.
    pub homes: Vec<String>,
    /// A limited destination that is missing here is split evenly among `homes`.
    pub destinations: BTreeMap<Name, DestinationShare>,
    /// This Director's fraction of the limit of each queue that is on several. All Directors get the same keys.
    pub queues: Vec<(QueueKey, f64)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DestinationShare {
    /// The fraction of `rate_limit`.
    pub rate: f64,
    /// The part of `max_concurrency`.
    pub slots: u32,
}

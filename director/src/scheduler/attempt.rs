//! An attempt: as it starts, while it is open, and what its end tells.

use std::time::Duration;

use centrifuge_schemas::Timestamp;

use super::entry::Entry;
use crate::delivery::{Failure, Outcome, Verdict};

/// Names one open attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub(super) slot: usize,
    pub(super) serial: u64,
}

/// An attempt to make. `entry.attempts` counts it.
#[derive(Clone, Copy, Debug)]
pub struct Start {
    pub ticket: Ticket,
    pub entry: Entry,
    pub at: Timestamp,
}

/// Failing queues and healthy ones have separate retry budgets, so one source's failures cost another nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RetryClass {
    Healthy,
    Failing,
}

#[derive(Debug)]
pub struct Attempt {
    pub queue: usize,
    pub entry: Entry,
    /// The other jobs of its batch.
    pub companions: Vec<Entry>,
    /// Of all that it began with.
    pub size: u32,
    pub started: Timestamp,
    /// The budget that paid for a retry.
    pub paid_by: Option<RetryClass>,
    /// It counts against the hanging queues' part of the pool.
    pub hanging: bool,
    /// It counts against the untried queues' part.
    pub untried: bool,
    pub overdue: bool,
    pub cancelled: bool,
}

impl Attempt {
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        [self.entry].into_iter().chain(self.companions.iter().copied())
    }
}

/// What the feedback loops are told when an attempt ends.
#[derive(Clone, Copy, Debug, Default)]
pub struct Feedback {
    pub started: Timestamp,
    pub now: Timestamp,
    /// The endpoint's own time, without what the attempt waited in the Director.
    pub latency: Duration,
    pub status: Option<u16>,
    /// A refused job is no failure: the endpoint is up, and has answered.
    pub failed: bool,
    pub timed_out: bool,
    /// It failed at the token server or the proxy.
    pub is_on_the_way: bool,
    pub overdue: bool,
    /// The end of its `Retry-After`.
    pub not_before: Option<Timestamp>,
    /// It is a retry, and its destination's are crowding out first attempts in the Director.
    pub crowded: bool,
}

impl Feedback {
    pub fn new(attempt: &Attempt, outcome: &Outcome, crowded: bool, now: Timestamp) -> Self {
        Self {
            started: attempt.started,
            now,
            latency: outcome.latency,
            status: outcome.status,
            failed: outcome.verdict == Verdict::Retry,
            timed_out: outcome.failure == Some(Failure::Timeout),
            is_on_the_way: outcome.failure.is_some_and(Failure::is_on_the_way),
            overdue: attempt.overdue,
            // A wait beyond the job's life would stop its queue for nothing.
            not_before: outcome.retry_after.map(|wait| (now + wait).min(attempt.entry.expire_at)),
            crowded,
        }
    }

    /// Whether the endpoint has asked for fewer calls.
    pub fn is_throttled(&self) -> bool {
        self.failed && (self.status == Some(429) || self.not_before.is_some())
    }
}

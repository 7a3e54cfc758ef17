//! One source's jobs for one destination, and what they have taught.

use std::time::Duration;

use centrifuge_schemas::control::{LastError, Wait};
use centrifuge_schemas::{QueueKey, Timestamp};

use super::backlog::Backlog;
use super::concurrency::Concurrency;
use super::pace::{Ceiling, Meter};
use super::target::Lane;
use super::throttle::Throttle;

/// Failures in a row that make a queue's retries probes. One alone may be bad luck.
const FAILING_AFTER: u32 = 2;
/// Failures in a row after which a success counts as a recovery.
const OUTAGE_AFTER: u32 = 3;
/// How long an empty queue is remembered: briefly, unless it has something to teach or show.
const LINGER: Duration = Duration::from_secs(30);
const LINGER_TROUBLED: Duration = Duration::from_secs(900);
/// A queue that keeps a job waiting this long for a slot is held back by its endpoint, however well that answers.
const SLOW_TO_DRAIN: Duration = Duration::from_secs(5);

/// The lines that a queue can stand in. It stands in each at most once, and is not forgotten while it does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lines {
    pub ready: bool,
    pub limit: bool,
    pub suspects: bool,
    pub share: bool,
    pub budget: [bool; 2],
    /// The express line of the healthy queues' budget.
    pub express: bool,
    /// By `Bench`.
    pub benched: [bool; 3],
}

#[derive(Debug)]
pub struct Queue {
    pub key: QueueKey,
    pub target: usize,
    pub group: usize,
    pub backlog: Backlog,
    pub in_flight: u32,
    pub overdue: u32,
    /// It has an overdue attempt, or has had no prompt reply since one.
    pub suspect: bool,
    /// Its latest attempt got a prompt reply.
    pub prompt: bool,
    pub paused: bool,
    /// This Director's part of the limit per source.
    pub rate_limit: Option<Ceiling>,
    pub starts: Meter,
    pub concurrency: Concurrency,
    pub throttle: Throttle,
    pub retry_after: Timestamp,
    pub failures_in_a_row: u32,
    /// It has had a success while retries waited, and has not been failing since. That tells it from the thousands that
    /// an outage has made fail once.
    pub proven: bool,
    /// The lane whose budget has paid for its next retry.
    pub permit: Option<Lane>,
    /// It has had its turn among the suspects, and now waits for its destination's limit.
    pub passed_suspects: bool,
    pub lines: Lines,
    pub wait: Option<Wait>,
    pub timer: Option<Timestamp>,
    pub active_at: Timestamp,
    pub last_error: Option<Box<LastError>>,
    /// Its latest attempt failed or was refused.
    pub erred: bool,
    /// Starts until payloads are next fetched ahead, for first attempts and for retries.
    pub until_prefetch: [u16; 2],
    /// Searching a long backlog for expired jobs is slow, so it is done less often.
    pub next_search: Timestamp,
    /// Until then it counts as having a large part of the waiting bytes.
    pub long_until: Timestamp,
    /// Recoveries of its destination up to this time have been acted on.
    pub told_until: Timestamp,
    recovery: Recovery,
}

#[derive(Clone, Copy, Debug, Default)]
struct Recovery {
    awaited: bool,
    count: u8,
    not_before: Timestamp,
}

impl Queue {
    pub fn new(key: QueueKey, target: usize, group: usize, now: Timestamp) -> Self {
        Self {
            key,
            target,
            group,
            backlog: Backlog::default(),
            in_flight: 0,
            overdue: 0,
            suspect: false,
            prompt: false,
            paused: false,
            rate_limit: None,
            starts: Meter::default(),
            concurrency: Concurrency::default(),
            throttle: Throttle::default(),
            retry_after: Timestamp::ZERO,
            failures_in_a_row: 0,
            proven: false,
            permit: None,
            passed_suspects: false,
            lines: Lines::default(),
            wait: None,
            timer: None,
            active_at: now,
            last_error: None,
            erred: false,
            until_prefetch: [0; 2],
            next_search: Timestamp::ZERO,
            long_until: Timestamp::ZERO,
            told_until: now,
            recovery: Recovery::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.backlog.len() + self.in_flight as usize
    }

    /// Whether nothing tells yet if its next attempt will hang.
    pub fn is_untried(&self) -> bool {
        self.in_flight == 0 && !self.prompt && !self.suspect
    }

    pub fn lane(&self) -> Lane {
        if self.failures_in_a_row >= FAILING_AFTER { Lane::Probes } else { Lane::Healthy }
    }

    /// Which of its own paces holds it, and until when.
    pub fn paced(&self, now: Timestamp) -> Option<(Wait, Timestamp)> {
        let limited = self.rate_limit.map_or(Timestamp::ZERO, Ceiling::next);
        [(Wait::RetryAfter, self.retry_after), (Wait::RateLimit, limited), (Wait::Throttled, self.throttle.next())]
            .into_iter()
            .find(|(_, until)| *until > now)
    }

    /// Whether its endpoint, a limit or a pause keeps its jobs waiting, and not the Director.
    pub fn is_held(&self, now: Timestamp) -> bool {
        let troubled = self.suspect || self.lane() == Lane::Probes;
        match self.wait {
            None => troubled,
            Some(Wait::Concurrency) => {
                troubled || self.backlog.oldest().is_some_and(|at| now.since(at) > SLOW_TO_DRAIN)
            }
            Some(_) => true,
        }
    }

    /// How many jobs start before a new one; `None` if the queue is held. Retries that wait hold back no first attempt.
    pub fn ahead_of_new_job(&self, now: Timestamp) -> Option<usize> {
        match self.wait {
            Some(Wait::Backoff | Wait::RetryBudget) => Some(self.backlog.len() - self.backlog.retrying()),
            _ => (!self.is_held(now)).then(|| self.backlog.len()),
        }
    }

    /// Whether it stands in the line in which it waits for its lane's budget.
    pub fn budget_line(&mut self) -> &mut bool {
        if self.proven { &mut self.lines.express } else { &mut self.lines.budget[self.lane() as usize] }
    }

    pub fn failed(&mut self) {
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        self.proven &= self.lane() == Lane::Healthy;
        self.recovery.awaited |= self.failures_in_a_row >= OUTAGE_AFTER;
    }

    /// Brings resting retries forward after an outage, once those that were due have gone out well.
    pub fn succeeded(&mut self, now: Timestamp) {
        self.failures_in_a_row = 0;
        self.proven = self.backlog.retrying() > 0;
        let recovery = &mut self.recovery;
        if self.backlog.retrying() == 0 && self.in_flight == 0 && now >= recovery.not_before {
            *recovery = Recovery::default();
        } else if recovery.awaited && !self.backlog.has_due_retry() && now >= recovery.not_before {
            self.backlog.bring_forward(now);
            // Jobs that always fail, among others that never do, look like one recovery after another.
            let count = (recovery.count + 1).min(9);
            *recovery = Recovery { awaited: false, count, not_before: now + Duration::from_secs(1 << count) };
        }
    }

    /// In a `crowd`, an empty queue does not linger.
    pub fn can_be_forgotten(&self, crowd: bool, now: Timestamp) -> bool {
        let troubled = self.suspect || self.throttle.is_active() || self.erred;
        self.len() == 0
            && (crowd || now.since(self.active_at) >= if troubled { LINGER_TROUBLED } else { LINGER })
            && self.lines == Lines::default()
            && self.paced(now).is_none_or(|(_, until)| until == Timestamp::NEVER)
    }
}

//! One source's jobs for one destination, and what they have taught.

use std::sync::Arc;

use centrifuge_schemas::control::{LastError, Wait};
use centrifuge_schemas::pair::LoadedPair;
use centrifuge_schemas::{JobId, QueueKey, Timestamp, Transition};

use super::attempt::{Attempt, Feedback, RetryClass};
use super::backlog::Backlog;
use super::batching::Batching;
use super::concurrency::Concurrency;
use super::departures::Exit;
use super::entry::Entry;
use super::groups::Group;
use super::hanging::HangDetector;
use super::learned_rate::LearnedRate;
use super::notes::Notes;
use super::rate::{Meter, TokenBucket};
use super::recovery::RecoveryDetector;
use super::tuning::Tuning;
use super::turns::{Turn, Turns};
use crate::delivery::Outcome;

#[derive(Debug, Default)]
pub struct Queue {
    pub key: QueueKey,
    pub destination: usize,
    /// No other queue has that destination, whatever its name.
    pub own: bool,
    pub group: Group,
    pub pair: Option<Arc<LoadedPair>>,
    /// Why its settings do not let it start any job.
    pub unusable: Option<Wait>,
    /// Its jobs that were accepted until then leave without an attempt.
    pub closed: Option<(Exit, Timestamp)>,
    pub backlog: Backlog,
    pub batching: Option<Box<Batching>>,
    pub notes: Notes,
    pub in_flight: u32,
    pub paused: bool,
    /// This Director's part of the limit per source.
    pub rate_limit: Option<TokenBucket>,
    /// And of its pair's `max_concurrency`.
    pub slots: Option<u32>,
    pub retry_after: Timestamp,
    pub starts: Meter,
    pub concurrency: Concurrency,
    learned_rate: LearnedRate,
    pub hang: HangDetector,
    pub recovery: RecoveryDetector,
    /// It has had a success while retries waited, and has not been failing since. That tells it from the thousands that
    /// an outage has made fail once.
    pub succeeding: bool,
    /// The budget that has paid for its next retry.
    pub permit: Option<RetryClass>,
    pub wait: Option<Wait>,
    pub active_at: Timestamp,
    pub last_error: Option<Box<LastError>>,
    /// Its latest attempt failed or was refused.
    pub erred: bool,
    /// An attempt has ended here.
    pub has_attempted: bool,
    /// Jobs that start until payloads are next fetched ahead, for first attempts and for retries.
    until_prefetch: [u16; 2],
    /// Until then it counts as having a large part of the waiting bytes.
    pub long_until: Timestamp,
    pub swept_at: Timestamp,
}

impl Queue {
    pub fn new(key: QueueKey, now: Timestamp) -> Self {
        Self { key, active_at: now, swept_at: now, ..Self::default() }
    }

    /// How the job leaves, if the queue is closed to it.
    pub fn exit_for(&self, entry: &Entry) -> Option<Exit> {
        self.closed.filter(|(_, until)| entry.created_at <= *until).map(|(exit, _)| exit)
    }

    pub fn len(&self) -> usize {
        self.backlog.len() + self.in_flight as usize
    }

    /// Asks for a turn, if it has a job. `id` is its own.
    pub fn wake(&self, id: usize, turns: &mut Turns) {
        if self.backlog.ready() > 0 {
            turns.wake(Turn::Queue(id));
        }
    }

    /// Whether nothing tells yet if its next attempt will hang.
    pub fn is_untried(&self) -> bool {
        self.in_flight == 0 && !self.hang.prompt && !self.hang.hanging
    }

    pub fn retry_class(&self) -> RetryClass {
        if self.recovery.failures_in_a_row >= Tuning::FAILING_AFTER { RetryClass::Failing } else { RetryClass::Healthy }
    }

    /// Which of its own rates holds it, and until when.
    pub fn check_rates(&self, now: Timestamp) -> Result<(), (Wait, Timestamp)> {
        if self.retry_after > now {
            return Err((Wait::RetryAfter, self.retry_after));
        }
        self.rate_limit.map_or(Ok(()), |limit| limit.check(now)).map_err(|until| (Wait::RateLimit, until))?;
        self.learned_rate.check(now).map_err(|until| (Wait::Throttled, until))
    }

    /// Whether its endpoint, a limit or a pause keeps its jobs waiting, and not the Director.
    pub fn is_held(&self, now: Timestamp) -> bool {
        let unhealthy = self.hang.hanging || self.retry_class() == RetryClass::Failing;
        match self.wait {
            None | Some(Wait::Batch) => unhealthy,
            Some(Wait::Concurrency) => {
                unhealthy || self.backlog.oldest_ready().is_some_and(|at| now.since(at) > Tuning::HELD_AFTER)
            }
            Some(_) => true,
        }
    }

    /// Whether its jobs wait for earlier ones of their keys, rather than for a turn.
    pub fn is_held_by_order(&self) -> bool {
        self.backlog.behind() > 0 && self.backlog.ready() - self.backlog.retrying() <= self.concurrency.limit() as usize
    }

    /// Whether a new job would start soon. Retries that wait hold back no first attempt.
    pub fn is_short(&self, now: Timestamp) -> bool {
        let batch = self.batching.as_ref().map_or(1, |batching| batching.settings.max_jobs);
        let short = Tuning::SHORT_QUEUE.max(2 * self.concurrency.limit() as usize * batch);
        match self.wait {
            Some(Wait::Backoff | Wait::RetryBudget) => self.backlog.ready() - self.backlog.retrying() < short,
            _ => !self.is_held(now) && self.backlog.ready() < short,
        }
    }

    /// The jobs that follow those of an attempt, in their keys' lines and in the queue, if it is time to fetch their
    /// payloads.
    pub fn upcoming(&mut self, attempt: &Attempt, now: Timestamp) -> Vec<Entry> {
        let jobs = 1 + attempt.companions.len();
        let count = ((self.starts.rate(now) * Tuning::PREFETCH_SECONDS) as usize * jobs).min(Tuning::PREFETCH_JOBS);
        let mut entries = self.upcoming_ready(attempt.entry.attempts > 1, jobs as u16, count);
        if let Some(lines) = &mut self.backlog.lines {
            entries.extend(attempt.entries().flat_map(|started| lines.upcoming(&started, count)));
        }
        entries
    }

    fn upcoming_ready(&mut self, retries: bool, started: u16, count: usize) -> Vec<Entry> {
        let (countdown, half) = (&mut self.until_prefetch[usize::from(retries)], (count / 2) as u16);
        if *countdown >= started {
            // A queue that has slowed down asks sooner, as the cache drops what waits for long.
            *countdown = (*countdown - started).min(half);
            return Vec::new();
        }
        *countdown = half;
        self.backlog.upcoming(retries, count)
    }

    /// Starts an attempt at jobs that have been taken from the backlog. `id` is the queue's own.
    pub fn on_start(&mut self, id: usize, entry: Entry, companions: Vec<Entry>, now: Timestamp) -> Attempt {
        let counted = |entry: Entry| Entry { attempts: entry.attempts.saturating_add(1), ..entry };
        let attempt = Attempt {
            queue: id,
            entry: counted(entry),
            size: companions.iter().fold(entry.size, |size, other| size.saturating_add(other.size)),
            companions: companions.into_iter().map(counted).collect(),
            started: now,
            paid_by: self.permit.take_if(|_| entry.attempts > 0),
            hanging: self.hang.hanging,
            untried: self.is_untried(),
            overdue: false,
            cancelled: false,
        };
        self.rate_limit.iter_mut().for_each(|limit| limit.take(now));
        self.learned_rate.on_start(now);
        self.hang.on_start();
        self.starts.count(now);
        self.in_flight += 1;
        attempt
    }

    /// An attempt is no longer open, with or without an outcome.
    pub fn release(&mut self, attempt: &Attempt, now: Timestamp) {
        self.in_flight -= 1;
        self.active_at = now;
        self.hang.release(attempt.overdue);
    }

    /// Until an attempt of its own ends, the latest failure of its waiting jobs is what is known of it.
    pub fn recall_failure(&mut self, entry: &Entry, failure: &Transition) {
        let at = entry.waiting_since;
        if !self.has_attempted && self.last_error.as_ref().is_none_or(|known| known.at < at) {
            let Transition { status, error, excerpt, .. } = failure.clone();
            let error = LastError { at, job: entry.id, status, error: error.unwrap_or_default(), excerpt };
            (self.erred, self.last_error) = (true, Some(Box::new(error)));
        }
    }

    pub fn on_end(&mut self, end: &Feedback, job: JobId, outcome: &Outcome) {
        (self.erred, self.has_attempted) = (outcome.error.is_some(), true);
        if let Some(error) = outcome.error.clone() {
            let (status, excerpt) = (outcome.status, outcome.excerpt.clone());
            self.last_error = Some(Box::new(LastError { at: end.now, job, status, error, excerpt }));
        }
        self.hang.on_end(end);
        self.concurrency.on_end(end);
        self.learned_rate.on_end(end, self.in_flight);
        self.recovery.count(end.failed, &Tuning::QUEUE_RECOVERY);
        if end.failed {
            self.retry_after = self.retry_after.max(end.not_before.unwrap_or_default());
            self.succeeding &= self.retry_class() == RetryClass::Healthy;
            return;
        }
        self.succeeding = self.backlog.retrying() > 0;
        if !self.succeeding && self.in_flight == 0 {
            self.recovery.reset(end.now);
        } else if !self.backlog.has_due_retry() && self.recovery.take_recovery(&Tuning::QUEUE_RECOVERY, end.now) {
            // Only once the retries that were due have gone out well.
            self.backlog.bring_forward(end.now);
        }
    }

    /// With `too_many` queues, an empty one is not kept for what it has learned.
    pub fn can_be_forgotten(&self, too_many: bool, now: Timestamp) -> bool {
        let unhealthy = self.hang.hanging || self.learned_rate.is_active() || self.erred;
        let timeout = if unhealthy { Tuning::IDLE_TIMEOUT_UNHEALTHY } else { Tuning::IDLE_TIMEOUT };
        self.len() == 0
            && self.backlog.lines.is_none()
            && (too_many || now.since(self.active_at) >= timeout)
            && self.check_rates(now).err().is_none_or(|(_, until)| until == Timestamp::NEVER)
    }
}

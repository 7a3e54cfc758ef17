//! What the queues of one destination share: its limits, its retry budgets, and what its replies have shown.

use centrifuge_schemas::Timestamp;

use super::attempt::{Attempt, Feedback, RetryClass};
use super::batching;
use super::queue::Queue;
use super::rate::{Meter, TokenBucket};
use super::recovery::RecoveryDetector;
use super::retry_budget::RetryBudget;
use super::tuning::Tuning;
use super::window::MinFilter;

#[derive(Debug, Default)]
pub struct DestinationState {
    /// This Director's parts of `rate_limit` and `max_concurrency`.
    pub rate_limit: Option<TokenBucket>,
    pub slots: Option<u32>,
    /// When these last held a queue back.
    pub held_at: Timestamp,
    budgets: [RetryBudget; 2],
    pub queues: u32,
    pub hanging_queues: u32,
    pub in_flight: u32,
    pub hanging_in_flight: u32,
    pub starts: Meter,
    pub latencies: MinFilter,
    /// What operators are shown.
    pub succeeded: u64,
    pub failed: u64,
    pub failure_ratio: f64,
    recovery: RecoveryDetector,
    /// When it last came back from an outage. The sweep tells the queues that are too quiet to find that out.
    pub recovered_at: Timestamp,
}

impl DestinationState {
    pub fn budget(&mut self, class: RetryClass) -> &mut RetryBudget {
        &mut self.budgets[class as usize]
    }

    pub fn is_full(&self) -> bool {
        self.slots.is_some_and(|slots| self.in_flight >= slots)
    }

    /// Whether its limits allow an attempt, or else when: `NEVER` if an open one must end first.
    pub fn check_limits(&self, now: Timestamp) -> Result<(), Timestamp> {
        if self.is_full() { Err(Timestamp::NEVER) } else { self.rate_limit.map_or(Ok(()), |limit| limit.check(now)) }
    }

    /// Whether the slots that are left are for sources that have no attempt open.
    pub fn has_only_reserved_slots(&self) -> bool {
        self.queues > 1 && self.slots.is_some_and(|slots| self.in_flight >= slots - slots / Tuning::RESERVED_SLOT_IN)
    }

    pub fn is_full_for_hanging(&self) -> bool {
        self.hanging_queues < self.queues
            && self.slots.is_some_and(|slots| self.hanging_in_flight >= (slots / Tuning::HANGING_SLOT_IN).max(1))
    }

    pub fn on_start(&mut self, attempt: &Attempt, queue: &Queue) {
        if attempt.paid_by.is_none() {
            self.budget(queue.retry_class()).on_first_attempt(attempt.started);
        }
        self.rate_limit.iter_mut().for_each(|limit| limit.take(attempt.started));
        self.starts.count(attempt.started);
        self.in_flight += 1;
        self.hanging_in_flight += u32::from(attempt.hanging);
    }

    /// An attempt is no longer open, with or without an outcome.
    pub fn release(&mut self, attempt: &Attempt) {
        self.in_flight -= 1;
        self.hanging_in_flight -= u32::from(attempt.hanging);
    }

    pub fn on_end(&mut self, attempt: &Attempt, end: &Feedback, queue: &Queue) {
        let is_own_limit = end.status == Some(429) && queue.starts.rate(end.now) > Tuning::BUSY_RATE;
        if let Some(class) = attempt.paid_by.filter(|_| !is_own_limit) {
            // Or an endpoint that refuses every job would get two requests for each, as fast as it takes them.
            let is_refused_half = batching::blames_content(end) && queue.notes.of(&attempt.entry).half != 0;
            self.budget(class).on_end(&Feedback { failed: end.failed || is_refused_half, ..*end });
        }
        self.recovery.count(end.failed, &Tuning::DESTINATION_RECOVERY);
        if self.recovery.take_recovery(&Tuning::DESTINATION_RECOVERY, end.now) {
            self.recovered_at = end.now;
        }
        *if queue.erred { &mut self.failed } else { &mut self.succeeded } += 1;
        let attempts = (self.succeeded + self.failed).min(Tuning::FAILURE_RATIO_ATTEMPTS);
        self.failure_ratio += (f64::from(queue.erred) - self.failure_ratio) / attempts as f64;
    }

    /// Its bucket outlives its queues, or a slow limit would start afresh with each job.
    pub fn can_be_forgotten(&self, now: Timestamp) -> bool {
        self.queues == 0 && self.check_limits(now).err().is_none_or(|until| until == Timestamp::NEVER)
    }
}

//! How fast retries go out to one destination. While they fail they get a fixed ratio of the first attempts. Above that
//! floor the rate is MIMD: multiplied while retries succeed as often as usual, and cut by a factor when they do not,
//! or when they crowd out first attempts.

use centrifuge_schemas::Timestamp;

use super::attempt::Feedback;
use super::baseline::{Baseline, Health};
use super::rate::{Meter, TokenBucket};
use super::tuning::Tuning;

#[derive(Clone, Debug, Default)]
pub struct RetryBudget {
    first_attempts: Meter,
    /// Of the reserve. Each retry that fails draws one from it, and each that succeeds puts one back.
    spent: u32,
    /// When its last retry failed, unless one has succeeded since.
    failed_at: Option<Timestamp>,
    /// How many of the Director's budgets are failing.
    pub failing: usize,
    earned: f64,
    /// The last cut was for overload, and not for an outage, which says nothing about what the endpoint takes.
    overloaded: bool,
    bucket: TokenBucket,
    baseline: Baseline,
    sample_from: Timestamp,
    cut_at: Timestamp,
    /// Whether a retry had to wait in this sample.
    reached: bool,
}

impl RetryBudget {
    pub fn is_failing(&self, now: Timestamp) -> bool {
        self.failed_at.is_some_and(|at| now.since(at) < Tuning::FAILING_FOR)
    }

    fn floor(&self, now: Timestamp) -> f64 {
        let probes = if self.spent < Tuning::RETRY_RESERVE { Tuning::RESERVE_RATE } else { Tuning::PROBE_RATE };
        let sharing = if self.is_failing(now) { self.failing as f64 / Tuning::FAILING_DESTINATIONS } else { 1.0 };
        (self.first_attempts.rate(now) * Tuning::RETRY_RATIO).max(probes / sharing.max(1.0)).max(Tuning::PROBE_RATE_MIN)
    }

    pub fn on_first_attempt(&mut self, now: Timestamp) {
        self.first_attempts.count(now);
    }

    pub fn check(&mut self, now: Timestamp) -> Result<(), Timestamp> {
        self.bucket.rate = self.earned.max(self.floor(now));
        self.bucket.check(now).inspect_err(|_| self.reached = true)
    }

    pub fn on_start(&mut self, now: Timestamp) {
        self.bucket.take(now);
    }

    pub fn on_end(&mut self, end: &Feedback) {
        self.spent = self.spent.saturating_add_signed(if end.failed { 1 } else { -1 }).min(Tuning::RETRY_RESERVE);
        self.failed_at = end.failed.then_some(end.now);
        if end.started < self.cut_at {
            return;
        } else if self.baseline.replies() == 0 {
            self.sample_from = end.now;
        }
        self.baseline.count(end.failed);
        let (length, replies) = Tuning::RETRY_SAMPLE;
        let length = if end.crowded { Tuning::CROWDING_SAMPLE } else { length };
        if self.baseline.replies() >= replies && end.now.since(self.sample_from) >= length {
            self.adjust(end.crowded, end.now);
        }
    }

    fn adjust(&mut self, crowded: bool, now: Timestamp) {
        let floor = self.floor(now);
        let rate = self.earned.max(floor);
        let used = rate.min(f64::from(self.baseline.replies()) / now.since(self.sample_from).as_secs_f64());
        let reached = std::mem::take(&mut self.reached);
        match self.baseline.judge(self.earned <= floor) {
            Health::Down => {
                self.earned = used * Tuning::RETRY_CUT_DOWN;
                (self.overloaded, self.cut_at) = (self.earned > floor, now);
            }
            Health::Worse(missing) => {
                let (most, per_missing, least) = Tuning::RETRY_CUT_WORSE;
                self.earned = used * (most - per_missing * f64::from(missing)).max(least);
                (self.overloaded, self.cut_at) = (true, now);
            }
            Health::Usual if crowded => {
                self.earned = used * Tuning::RETRY_CUT_CROWDED;
                (self.overloaded, self.cut_at) = (true, now);
            }
            Health::Usual if reached => {
                let careful = Tuning::RETRY_GROWTH_AFTER_CUT * now.since(self.cut_at).as_secs_f64().exp();
                let growth = if self.overloaded { careful } else { Tuning::RETRY_GROWTH_MAX };
                self.earned = rate.min(used * Tuning::RETRY_UNUSED_MAX) * (1.0 + growth.min(Tuning::RETRY_GROWTH_MAX));
            }
            Health::Usual => {}
        }
    }
}

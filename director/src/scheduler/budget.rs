//! How fast retries go out to one destination.

use std::time::Duration;

use centrifuge_schemas::Timestamp;

use super::norm::{Health, Norm};
use super::pace::{Meter, Pace};

/// Retries that are always allowed for each first attempt. This is all that an outage adds to the traffic.
const SHARE: f64 = 0.12;
/// Retries a second that are always allowed, so that a recovery is noticed without new jobs.
const PROBES: f64 = 10.0;
/// Retries a second that are allowed while the reserve lasts, so that a brief fault costs no more than its backoff.
const MODEST: f64 = 100.0;
/// Each retry that fails draws one from the reserve, and each that succeeds puts one back.
const RESERVE: f64 = 300.0;
const RESERVE_PER_FIRST_ATTEMPT: f64 = 0.01;
/// However many destinations fail, they share what this many would get, or their retries would cost the healthy ones
/// the Director's time. A success ends that at once.
const FAILING_TOGETHER: f64 = 2.0;
const FEWEST_PROBES: f64 = 0.5;
const RECENTLY: Duration = Duration::from_secs(15);
const WINDOW: Duration = Duration::from_millis(125);
const WINDOW_REPLIES: u32 = 6;
/// The most that one window adds: from 100 to 5,000 a second in four seconds.
const GROWTH: f64 = 0.15;

/// Retries get a small share of the traffic while they fail, and more for as long as more of them succeed.
#[derive(Clone, Debug)]
pub struct Budget {
    first_attempts: Meter,
    reserve: f64,
    /// When its last retry failed, unless one has succeeded since.
    failed_at: Option<Timestamp>,
    /// How many of the Director's budgets are failing.
    pub failing: usize,
    earned: f64,
    /// The last cut was an outage, which says nothing about what the endpoint takes when it is up.
    at_floor: bool,
    pace: Pace,
    norm: Norm,
    window_from: Timestamp,
    cut_at: Timestamp,
    /// Whether a retry had to wait in this window.
    reached: bool,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            first_attempts: Meter::default(),
            reserve: RESERVE,
            failed_at: None,
            failing: 0,
            earned: 0.0,
            at_floor: true,
            pace: Pace::default(),
            norm: Norm::default(),
            window_from: Timestamp::ZERO,
            cut_at: Timestamp::ZERO,
            reached: false,
        }
    }
}

impl Budget {
    fn floor(&self, now: Timestamp) -> f64 {
        let allowed = if self.reserve >= 1.0 { MODEST } else { PROBES };
        let part = if self.is_failing(now) { (FAILING_TOGETHER / self.failing as f64).min(1.0) } else { 1.0 };
        (self.first_attempts.rate(now) * SHARE).max(allowed * part).max(FEWEST_PROBES)
    }

    pub fn is_failing(&self, now: Timestamp) -> bool {
        self.failed_at.is_some_and(|at| now.since(at) < RECENTLY)
    }

    fn rate(&self, now: Timestamp) -> f64 {
        self.earned.max(self.floor(now))
    }

    pub fn first_attempt(&mut self, now: Timestamp) {
        self.first_attempts.count(now);
        self.reserve = (self.reserve + RESERVE_PER_FIRST_ATTEMPT).min(RESERVE);
    }

    /// Takes one retry, or says when to ask again.
    pub fn take(&mut self, now: Timestamp) -> Result<(), Timestamp> {
        let rate = self.rate(now);
        let next = self.pace.next(rate);
        if next > now {
            self.reached = true;
            return Err(next);
        }
        self.pace.take(rate, now);
        Ok(())
    }

    pub fn retried(&mut self, failed: bool, started: Timestamp, now: Timestamp) {
        self.reserve = (self.reserve + if failed { -1.0 } else { 1.0 }).clamp(0.0, RESERVE);
        self.failed_at = failed.then_some(now);
        if started < self.cut_at {
            return;
        }
        if self.norm.replies() == 0 {
            self.window_from = now;
        }
        self.norm.count(failed);
        if self.norm.replies() >= WINDOW_REPLIES && now.since(self.window_from) >= WINDOW {
            self.adjust(now);
        }
    }

    fn adjust(&mut self, now: Timestamp) {
        let rate = self.rate(now);
        let used = rate.min(f64::from(self.norm.replies()) / now.since(self.window_from).as_secs_f64());
        let reached = std::mem::take(&mut self.reached);
        match self.norm.close(self.earned <= self.floor(now)) {
            Health::Down => {
                self.earned = used * 0.3;
                self.at_floor = self.earned <= self.floor(now);
                self.cut_at = now;
            }
            Health::Worse(missing) => {
                self.earned = used * (0.95 - 2.0 * f64::from(missing)).max(0.4);
                self.at_floor = false;
                self.cut_at = now;
            }
            Health::Usual if reached => {
                // Near a rate that was too much it feels its way, and the longer that goes well the faster.
                let careful = 0.005 * now.since(self.cut_at).as_secs_f64().exp();
                let growth = if self.at_floor { GROWTH } else { careful.min(GROWTH) };
                self.earned = rate.min(used * 1.1) * (1.0 + growth);
            }
            // A rate that is not used is not proven.
            Health::Usual => self.earned = self.earned.min(used * (1.0 + GROWTH)),
        }
    }
}

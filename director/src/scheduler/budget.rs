//! How fast retries go out to one destination.

use std::time::Duration;

use centrifuge_schemas::Timestamp;

use super::norm::{Health, Norm};
use super::pace::{Meter, Pace};

/// Retries that are always allowed for each first attempt. This is all that an outage adds to the traffic.
const SHARE: f64 = 0.12;
/// Retries a second that are always allowed, so that a recovery is noticed without new jobs.
const PROBES: f64 = 10.0;
/// What a destination that has not failed yet may take, and below which the rate doubles.
const MODEST: f64 = 100.0;
const WINDOW: Duration = Duration::from_millis(250);
const WINDOW_REPLIES: u32 = 6;
/// The most that one window adds: from 100 to 5,000 a second in four seconds.
const GROWTH: f64 = 0.3;

/// Retries get a small share of the traffic while they fail, and more for as long as more of them succeed.
#[derive(Clone, Debug)]
pub struct Budget {
    first_attempts: Meter,
    earned: f64,
    growth: f64,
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
            earned: MODEST,
            growth: GROWTH,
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
        (self.first_attempts.rate(now) * SHARE).max(PROBES)
    }

    fn rate(&self, now: Timestamp) -> f64 {
        self.earned.max(self.floor(now))
    }

    pub fn first_attempt(&mut self, now: Timestamp) {
        self.first_attempts.count(now);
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
        match self.norm.close() {
            Health::Down => {
                self.earned = used * 0.3;
                self.growth = if self.earned <= self.floor(now) { GROWTH } else { 0.01 };
                self.cut_at = now;
            }
            Health::Worse(missing) => {
                self.earned = used * (0.97 - 1.5 * f64::from(missing)).max(0.4);
                self.growth = 0.01;
                self.cut_at = now;
            }
            Health::Usual if reached => {
                self.earned = (rate * (1.0 + self.growth)).max((rate * 2.0).min(MODEST));
                self.growth = (self.growth * 1.3).min(GROWTH);
            }
            Health::Usual => {}
        }
    }
}

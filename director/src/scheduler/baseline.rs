//! Tells failures that load causes from failures that an endpoint has anyway. Backing off cures the first kind. The
//! second kind stays, and so becomes the baseline.

use super::tuning::Tuning;

/// How a sample of replies compares with the baseline.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Usual,
    /// More failed than chance explains: this share of the successes that were expected is missing.
    Worse(f32),
    Down,
}

/// A control chart for the share of successes: a moving average, and the sample that is being taken.
#[derive(Clone, Copy, Debug)]
pub struct Baseline {
    usual: f32,
    replies: u32,
    failures: u32,
}

impl Default for Baseline {
    fn default() -> Self {
        Self { usual: 1.0, replies: 0, failures: 0 }
    }
}

impl Baseline {
    pub fn replies(&self) -> u32 {
        self.replies
    }

    pub fn count(&mut self, failed: bool) {
        self.replies += 1;
        self.failures += u32::from(failed);
    }

    /// Failures beyond those that were to be expected.
    fn surplus(&self) -> f32 {
        self.failures as f32 - self.replies as f32 * (1.0 - self.usual)
    }

    fn noise(&self) -> f32 {
        Tuning::CHANCE_DEVIATIONS * (self.replies as f32 * self.usual * (1.0 - self.usual)).sqrt() + 1.0
    }

    pub fn is_worse(&self) -> bool {
        self.surplus() > self.noise()
    }

    /// Judges the sample, which must have a reply, and starts the next. `unloaded` says that too little was sent to
    /// have caused its failures.
    pub fn judge(&mut self, unloaded: bool) -> Health {
        let replies = self.replies as f32;
        let share = 1.0 - self.failures as f32 / replies;
        let health = if share < Tuning::DOWN_BELOW {
            Health::Down
        } else if self.is_worse() {
            Health::Worse(1.0 - share / self.usual)
        } else {
            Health::Usual
        };
        let trusted = unloaded || self.failures == 0 || self.surplus() < -self.noise();
        let weight = if trusted { Tuning::BASELINE_WEIGHT } else { Tuning::BASELINE_WEIGHT_UNDER_LOAD };
        let weight = weight * replies / (replies + Tuning::BASELINE_HALF_WEIGHT_REPLIES);
        *self = Self { usual: self.usual + (share - self.usual) * weight, replies: 0, failures: 0 };
        health
    }
}

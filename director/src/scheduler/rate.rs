//! Limiting and measuring rates.

use std::time::Duration;

use centrifuge_schemas::Timestamp;

use super::tuning::Tuning;

/// A token bucket whose burst is so small that it spaces starts evenly.
#[derive(Clone, Copy, Debug, Default)]
pub struct TokenBucket {
    /// A change applies at once, also to the time since the last start.
    pub rate: f64,
    /// Tokens beyond the one that a start needs, so a new bucket allows one at once.
    spare: f64,
    at: Timestamp,
}

impl TokenBucket {
    pub fn new(rate: f64, now: Timestamp) -> Self {
        Self { rate, spare: 0.0, at: now }
    }

    /// Makes, changes or removes the bucket for this Director's part of a configured limit. Tokens are earned at the
    /// rate that was in force at the time, so Directors that pass a limit among them do not each spend the same wait.
    pub fn configure(bucket: &mut Option<Self>, limit: Option<f64>, now: Timestamp) {
        let spare = bucket.map_or(0.0, |old| old.spare(now));
        *bucket = limit.map(|limit| Self { rate: limit * Tuning::LIMIT_USED, spare, at: now });
    }

    fn spare(self, now: Timestamp) -> f64 {
        (self.spare + now.since(self.at).as_secs_f64() * self.rate).min(Tuning::BURST_SECONDS * self.rate)
    }

    /// Whether it has a token, or else when it will.
    pub fn check(self, now: Timestamp) -> Result<(), Timestamp> {
        let wait = if self.rate > 0.0 { (-self.spare).max(0.0) / self.rate } else { f64::INFINITY };
        let at = Timestamp::from_micros(self.at.as_micros().saturating_add((wait * 1e6) as i64));
        if at <= now { Ok(()) } else { Err(at) }
    }

    pub fn take(&mut self, now: Timestamp) {
        (self.spare, self.at) = (self.spare(now) - 1.0, now);
    }
}

/// Events a second: an exponentially weighted average over about the last second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Meter {
    value: f64,
    at: Timestamp,
}

impl Meter {
    pub fn rate(self, now: Timestamp) -> f64 {
        match now.since(self.at) {
            Duration::ZERO => self.value,
            gap => self.value * (-gap.as_secs_f64()).exp(),
        }
    }

    pub fn count(&mut self, now: Timestamp) {
        *self = Self { value: self.rate(now) + 1.0, at: now };
    }
}

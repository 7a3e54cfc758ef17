//! Measuring and pacing rates.

use std::time::Duration;

use centrifuge_schemas::Timestamp;

/// How much lateness a pace makes up for, in microseconds. Timers fire late, and on a busy machine very late.
const CATCH_UP: f64 = 20_000.0;
/// The part of a configured limit that is used. With `CATCH_UP`, no second then holds more than the limit.
const HEADROOM: f64 = 0.98;

/// Spaces starts evenly. The rate is not stored, so a change of it applies at once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    /// When the last start was due, in microseconds.
    last: f64,
}

impl Pace {
    pub fn next(self, rate: f64) -> Timestamp {
        Timestamp::from_micros((self.last + 1e6 / rate).ceil() as i64)
    }

    pub fn take(&mut self, rate: f64, now: Timestamp) {
        let now = now.as_micros() as f64;
        self.last = (self.last + 1e6 / rate).clamp(now - CATCH_UP, now);
    }
}

/// This Director's part of a configured limit. Credit is earned at the rate that was in force at the time, so Directors
/// that pass a limit among them do not each spend the same wait.
#[derive(Clone, Copy, Debug)]
pub struct Ceiling {
    rate: f64,
    credit: f64,
    at: Timestamp,
}

impl Ceiling {
    /// Makes, changes or removes a ceiling of `limit` attempts a second.
    pub fn set(ceiling: &mut Option<Self>, limit: Option<f64>, now: Timestamp) {
        let credit = ceiling.map_or(1.0, |old| old.credit(now));
        *ceiling = limit.map(|limit| Self { rate: limit * HEADROOM, credit, at: now });
    }

    fn credit(self, now: Timestamp) -> f64 {
        (self.credit + now.since(self.at).as_secs_f64() * self.rate).min(1.0 + CATCH_UP / 1e6 * self.rate)
    }

    pub fn next(self) -> Timestamp {
        let wait = Duration::try_from_secs_f64((1.0 - self.credit).max(0.0) / self.rate);
        wait.map_or(Timestamp::NEVER, |wait| self.at + wait)
    }

    pub fn take(&mut self, now: Timestamp) {
        (self.credit, self.at) = (self.credit(now) - 1.0, now);
    }
}

/// Events a second, over about the last second.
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

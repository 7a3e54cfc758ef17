//! Measuring and pacing rates.

use std::time::Duration;

use centrifuge_schemas::Timestamp;

/// How much lateness a pace makes up for, in microseconds. Timers fire late, and on a busy machine very late.
const CATCH_UP: f64 = 20_000.0;
/// The part of a configured limit that is used. With `CATCH_UP`, no second then holds more than the limit.
pub const HEADROOM: f64 = 0.98;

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

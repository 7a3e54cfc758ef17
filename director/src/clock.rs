//! A Director keeps two times. Its timers, leases and limits run on a steady one, which setting the system's clock does
//! not move. What it stores or shows is in the wall clock's, so a time is converted whenever it comes in or goes out.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::{Timestamp, Transition};
use tokio::time::Instant;

/// Less than this between the two times is an error of reading them, and not a clock that was set.
const TOLERANCE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Clock {
    read_wall: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    /// In steady time, like `now`.
    pub started_at: Timestamp,
    started: Instant,
    offset: Offset,
}

/// How many microseconds the wall clock is ahead of the steady time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offset(i64);

impl Clock {
    pub fn new(read_wall: Arc<dyn Fn() -> Timestamp + Send + Sync>) -> Self {
        Self { started_at: read_wall(), started: Instant::now(), read_wall, offset: Offset::default() }
    }

    pub fn now(&self) -> Timestamp {
        self.started_at + self.started.elapsed()
    }

    pub fn wall(&self) -> Timestamp {
        (self.read_wall)()
    }

    pub fn instant(&self, at: Timestamp) -> Instant {
        self.started + at.since(self.started_at)
    }

    /// As `offset` last found it.
    pub fn known_offset(&self) -> Offset {
        self.offset
    }

    pub fn offset(&mut self) -> Offset {
        let (before, wall, after) = (self.now(), self.wall(), self.now());
        let offset = Offset(wall.as_micros() - after.as_micros());
        let step = offset.0 - self.offset.0;
        // A process that is frozen between the readings sees a step that is none.
        if Duration::from_micros(step.unsigned_abs()) > TOLERANCE && after.since(before) < TOLERANCE / 2 {
            tracing::warn!(seconds = step as f64 / 1e6, "the clock was set; stored times follow it, and timers do not");
            self.offset = offset;
        }
        self.offset
    }
}

impl Offset {
    pub fn wall(self, steady: Timestamp) -> Timestamp {
        Timestamp::from_micros(steady.as_micros() + self.0)
    }

    pub fn steady(self, wall: Timestamp) -> Timestamp {
        Timestamp::from_micros(wall.as_micros() - self.0)
    }

    /// The steady time at which a stored wait ends. One that seems to begin after `now` was stamped by a clock that
    /// was ahead of this one, and gets no more than its length.
    pub fn deadline(self, began: Timestamp, ends: Timestamp, now: Timestamp) -> Timestamp {
        self.steady(ends).min(now + ends.since(began))
    }

    /// Turns a transition's steady times into the wall clock's.
    pub fn stamp(self, step: &mut Transition) {
        for time in std::iter::once(&mut step.at).chain(&mut step.retry_at).chain(&mut step.not_before) {
            *time = self.wall(*time);
        }
    }
}

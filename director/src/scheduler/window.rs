//! The admission window: only so many open attempts may have begun within the last few milliseconds. That keeps the
//! Director from starting work faster than it finishes it, while a slow endpoint uses up nothing that others need.
//!
//! The span stretches with the queueing delay. As in CoDel, that is the least delay of any recent reply: one prompt
//! reply shows that the Director keeps up, so no slow endpoint can hold back the others.

use std::collections::VecDeque;
use std::time::Duration;

use centrifuge_schemas::Timestamp;

use super::attempt::Feedback;
use super::tuning::Tuning;

#[derive(Debug, Default)]
pub struct AdmissionWindow {
    size: usize,
    /// When each attempt began, from serial number `first` on. `None` has ended.
    starts: VecDeque<Option<Timestamp>>,
    first: u64,
    open: usize,
    span: Duration,
    replied_at: Timestamp,
    delay: MinFilter,
    period: Period,
}

/// A run of replies, over which the least delay is taken.
#[derive(Debug, Default)]
struct Period {
    number: i64,
    began: Timestamp,
    replies: u32,
}

impl AdmissionWindow {
    pub fn new(size: usize) -> Self {
        Self { size, span: Tuning::WINDOW_SPAN, ..Self::default() }
    }

    /// Lets the attempts leave whose time in the window is over.
    pub fn advance(&mut self, now: Timestamp) {
        // Without replies nothing else would end a stretch.
        if now.since(self.replied_at) > Tuning::OVERDUE_AFTER {
            self.span = Tuning::WINDOW_SPAN;
        }
        while let Some(start) = self.starts.pop_front_if(|start| start.is_none_or(|at| at + self.span <= now)) {
            self.first += 1;
            self.open -= usize::from(start.is_some());
        }
    }

    pub fn check(&self) -> Result<(), Timestamp> {
        if self.open < self.size {
            return Ok(());
        }
        Err(self.starts.iter().flatten().next().map_or(Timestamp::NEVER, |oldest| *oldest + self.span))
    }

    /// Returns the attempt's serial number.
    pub fn on_start(&mut self, now: Timestamp) -> u64 {
        self.starts.push_back(Some(now));
        self.open += 1;
        self.first + self.starts.len() as u64 - 1
    }

    /// An attempt is no longer open, with or without an outcome.
    pub fn release(&mut self, serial: u64) {
        let start = serial.checked_sub(self.first).and_then(|index| self.starts.get_mut(index as usize));
        self.open -= usize::from(start.and_then(Option::take).is_some());
    }

    /// `latencies` are those of the attempt's destination.
    pub fn on_end(&mut self, end: &Feedback, latencies: &mut MinFilter) {
        if end.status.is_none() {
            return;
        }
        let (now, took) = (end.now, end.now.since(end.started));
        let min_latency = latencies.add(took, now.as_secs() / Tuning::MIN_LATENCY_SECONDS);
        let delay = self.delay.add(took - min_latency, self.period.count(min_latency, now));
        let round_trip = took.max(Tuning::ROUND_TRIP_MIN);
        let round_trips = now.since(self.replied_at).div_duration_f64(round_trip);
        let decayed = self.span.mul_f64((-round_trips / Tuning::WINDOW_DECAY_ROUND_TRIPS).exp());
        // Where queueing is most of a reply's time, the span must outlast it well. Where it is a small part, as much
        // would leave the cores half idle.
        let needed = delay.mul_f64(1.0 + delay.div_duration_f64(round_trip).min(1.0));
        let is_slow = min_latency > Tuning::WINDOW_SPAN;
        let shortest = if is_slow { Tuning::WINDOW_SPAN_SLOW_ENDPOINTS } else { Tuning::WINDOW_SPAN };
        (self.span, self.replied_at) = (needed.max(decayed).clamp(shortest, Tuning::OVERDUE_AFTER), now);
    }
}

impl Period {
    /// Counts a reply, and returns the number of its period. Any pause of the process makes a burst of a slow
    /// endpoint's replies late, so a period also lasts half of a round trip.
    fn count(&mut self, min_latency: Duration, now: Timestamp) -> i64 {
        self.replies += 1;
        if self.replies >= Tuning::DELAY_SAMPLE && now.since(self.began) >= (min_latency / 2).min(Tuning::PAUSE_MAX) {
            *self = Self { number: self.number + 1, began: now, replies: 0 };
        }
        self.number
    }
}

/// A windowed minimum: the least sample of this period and the one before.
#[derive(Clone, Copy, Debug)]
pub struct MinFilter {
    minima: [Duration; 2],
    period: i64,
}

impl Default for MinFilter {
    fn default() -> Self {
        Self { minima: [Duration::MAX; 2], period: 0 }
    }
}

impl MinFilter {
    fn add(&mut self, sample: Duration, period: i64) -> Duration {
        if std::mem::replace(&mut self.period, period) != period {
            self.minima = [Duration::MAX, self.minima[0]];
        }
        self.minima[0] = self.minima[0].min(sample);
        self.minima[0].min(self.minima[1])
    }
}

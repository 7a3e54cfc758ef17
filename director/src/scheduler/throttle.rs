//! The rate that one queue learns from 429s and `Retry-After`.

use std::time::Duration;

use centrifuge_schemas::Timestamp;

use super::pace::{Meter, Pace};

/// The least that a queue slows to. Only `Retry-After` stops it altogether.
const FLOOR: f64 = 1.0;
/// Where the search starts for a queue that was too quiet to have shown a rate.
const FIRST_GUESS: f64 = 10.0;
/// A rate that no endpoint objected to on the way up is no limit.
const CEILING: f64 = 100_000.0;
/// One refusal undoes this many successes, so about one attempt in as many is refused.
const SUCCESSES_PER_REFUSAL: f64 = 50.0;
const CUT: f64 = 0.05;
/// Where each refusal stops the queue for a while, the limit is approached only once in this many such stops.
const STOPS_BETWEEN_PROBES: f64 = 15.0;

#[derive(Clone, Debug, Default)]
pub struct Throttle {
    accepted: Meter,
    learned: Option<Box<Learned>>,
}

#[derive(Clone, Debug)]
struct Learned {
    rate: f64,
    pace: Pace,
    /// The limit is unknown, or seems to have changed: grow quickly until the next refusal.
    searching: bool,
    /// The latest `Retry-After`, in seconds.
    stop: f64,
    cut_at: Timestamp,
    /// Growth since the last refusal, in cuts.
    regained: f64,
    refusals_in_a_row: u32,
}

/// Feedback comes a round trip late. Smaller steps when many attempts are open keep the rate from swinging.
fn damping(in_flight: u32) -> f64 {
    (10.0 / f64::from(in_flight)).min(1.0)
}

impl Throttle {
    pub fn is_active(&self) -> bool {
        self.learned.is_some()
    }

    pub fn next(&self) -> Timestamp {
        self.learned.as_ref().map_or(Timestamp::ZERO, |learned| learned.pace.next(learned.rate))
    }

    pub fn take(&mut self, now: Timestamp) {
        if let Some(learned) = &mut self.learned {
            learned.pace.take(learned.rate, now);
        }
    }

    pub fn accepted(&mut self, in_flight: u32, now: Timestamp) {
        self.accepted.count(now);
        if let Some(learned) = &mut self.learned {
            learned.grow(in_flight);
            if learned.rate > CEILING {
                self.learned = None;
            }
        }
    }

    pub fn refused(&mut self, stop: Duration, in_flight: u32, started: Timestamp, now: Timestamp) {
        let stop = stop.as_secs_f64();
        match &mut self.learned {
            Some(learned) => learned.cut(stop, in_flight, started, now),
            None => {
                let rate = self.accepted.rate(now).max(FIRST_GUESS);
                let pace = Pace::default();
                let learned =
                    Learned { rate, pace, searching: true, stop, cut_at: now, regained: 0.0, refusals_in_a_row: 1 };
                self.learned = Some(Box::new(learned));
            }
        }
    }
}

impl Learned {
    fn grow(&mut self, in_flight: u32) {
        self.refusals_in_a_row = 0;
        if self.searching {
            // One more a second for each success: a factor of e a second.
            self.rate += 1.0;
            return;
        }
        let per_cut = (SUCCESSES_PER_REFUSAL / damping(in_flight)).max(self.rate * self.stop * STOPS_BETWEEN_PROBES);
        // The longer no refusal comes, the likelier that the limit is far off.
        let step = self.regained.max(1.0).powi(2) / per_cut;
        self.rate *= 1.0 + CUT * step;
        self.regained += step;
        self.searching = self.regained > 10.0;
    }

    fn cut(&mut self, stop: f64, in_flight: u32, started: Timestamp, now: Timestamp) {
        // Attempts that were open when the queue stopped or began its search are part of the same refusal.
        if started <= self.cut_at && (stop > 0.0 || self.searching) {
            return;
        }
        let factor = match (self.searching, stop > 0.0) {
            (true, _) => 0.75,
            // The sooner a refusal follows the last, the further off the rate is.
            (false, true) if self.regained < 0.05 => 0.8,
            (false, true) => 1.0 - CUT,
            (false, false) => 1.0 - CUT * damping(in_flight),
        };
        self.rate = (self.rate * factor).max(FLOOR);
        self.refusals_in_a_row += 1;
        // An endpoint that takes nothing gives no hint of what it will take later.
        self.searching = self.refusals_in_a_row > 4 * in_flight.max(2);
        (self.stop, self.cut_at, self.regained) = (stop, now, 0.0);
    }
}

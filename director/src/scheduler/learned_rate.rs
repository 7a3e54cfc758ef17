//! The rate that one queue learns from 429s and `Retry-After`. Its course is that of TCP CUBIC: slow start until a
//! refusal, a cut by a factor, and growth that is slow near the rate that was refused and quickens beyond it.

use centrifuge_schemas::Timestamp;

use super::attempt::Feedback;
use super::rate::{Meter, TokenBucket};
use super::tuning::Tuning;

#[derive(Clone, Debug, Default)]
pub struct LearnedRate {
    successes: Meter,
    /// Most queues are never refused, and need no room for this.
    limit: Option<Box<Limit>>,
}

#[derive(Clone, Debug)]
struct Limit {
    bucket: TokenBucket,
    /// The endpoint's limit is unknown, or seems to have changed: grow quickly until the next refusal.
    searching: bool,
    /// The latest `Retry-After`, in seconds.
    stop: f64,
    cut_at: Timestamp,
    /// Growth since the last refusal, in cuts.
    regained: f64,
    refusals_in_a_row: u32,
}

impl LearnedRate {
    pub fn is_active(&self) -> bool {
        self.limit.is_some()
    }

    pub fn check(&self, now: Timestamp) -> Result<(), Timestamp> {
        self.limit.as_ref().map_or(Ok(()), |limit| limit.bucket.check(now))
    }

    pub fn on_start(&mut self, now: Timestamp) {
        if let Some(limit) = &mut self.limit {
            limit.bucket.take(now);
        }
    }

    pub fn on_end(&mut self, end: &Feedback, in_flight: u32) {
        let now = end.now;
        if !end.failed {
            self.successes.count(now);
            self.limit.take_if(|limit| limit.grow(in_flight) > Tuning::LEARNED_RATE_MAX);
        } else if end.is_throttled() {
            let stop = end.not_before.unwrap_or_default().since(now).as_secs_f64();
            if let Some(limit) = &mut self.limit {
                return limit.cut(stop, in_flight, end);
            }
            let bucket = TokenBucket::new(self.successes.rate(now).max(Tuning::LEARNED_RATE_INITIAL), now);
            let limit = Limit { bucket, searching: true, stop, cut_at: now, regained: 0.0, refusals_in_a_row: 1 };
            self.limit = Some(Box::new(limit));
        }
    }
}

impl Limit {
    /// Returns the new rate.
    fn grow(&mut self, in_flight: u32) -> f64 {
        let rate = &mut self.bucket.rate;
        if self.searching {
            // One more a second for each success: a factor of e a second.
            *rate += 1.0;
        } else {
            let successes_per_cut =
                (Tuning::SUCCESSES_PER_REFUSAL / damping(in_flight)).max(*rate * self.stop * Tuning::STOPS_PER_REFUSAL);
            // The longer no refusal comes, the likelier that the limit is far off.
            let step = self.regained.max(1.0).powi(2) / successes_per_cut;
            *rate *= 1.0 + Tuning::REFUSAL_CUT * step;
            self.regained += step;
            self.searching = self.regained > Tuning::SEARCH_AFTER_REGAINED;
        }
        self.refusals_in_a_row = 0;
        *rate
    }

    fn cut(&mut self, stop: f64, in_flight: u32, end: &Feedback) {
        // Attempts that were open when the queue stopped or began its search are part of the same refusal.
        if end.started <= self.cut_at && (stop > 0.0 || self.searching) {
            return;
        }
        let cut = match (self.searching, stop > 0.0) {
            (true, _) => Tuning::REFUSAL_CUT_IN_SEARCH,
            (false, true) => Tuning::REFUSAL_CUT,
            (false, false) => Tuning::REFUSAL_CUT * damping(in_flight),
        };
        self.bucket.rate = (self.bucket.rate * (1.0 - cut)).max(Tuning::LEARNED_RATE_MIN);
        self.refusals_in_a_row += 1;
        // An endpoint that takes nothing gives no hint of what it will take later.
        self.searching = self.refusals_in_a_row > Tuning::SEARCH_AFTER_REFUSED_ROUNDS * in_flight.max(2);
        (self.stop, self.cut_at, self.regained) = (stop, end.now, 0.0);
    }
}

fn damping(in_flight: u32) -> f64 {
    (Tuning::UNDAMPED_ATTEMPTS / f64::from(in_flight)).min(1.0)
}

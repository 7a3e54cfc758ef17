//! Whether retries crowd out first attempts in the Director itself. A backlog goes out as fast as its endpoint takes
//! it, which can be faster than the cores do, and then every tenant's new jobs wait behind it.
//!
//! As in LEDBAT, the sign is delay and not loss: how long first attempts wait for a core.

use std::time::Duration;

use centrifuge_schemas::Timestamp;
use foldhash::HashMap;

use super::tuning::Tuning;

#[derive(Debug, Default)]
pub struct Crowding {
    began: Timestamp,
    /// The attempts that have ended in the present sample. Retries are by destination.
    retries: HashMap<usize, usize>,
    first_attempts: usize,
    late_first_attempts: usize,
    /// The destinations whose retries crowded the last sample.
    causes: Vec<usize>,
}

impl Crowding {
    pub fn on_first_attempt(&mut self, queued: Duration, now: Timestamp) {
        self.advance(now);
        self.first_attempts += 1;
        self.late_first_attempts += usize::from(queued > Tuning::LATE_AFTER);
    }

    /// Counts a retry that has ended, and returns whether its destination's retries should slow down.
    pub fn on_retry(&mut self, destination: usize, now: Timestamp) -> bool {
        self.advance(now);
        *self.retries.entry(destination).or_default() += 1;
        self.causes.contains(&destination)
    }

    fn advance(&mut self, now: Timestamp) {
        if now.since(self.began) < Tuning::CROWDING_SAMPLE {
            return;
        }
        let Self { began, retries, first_attempts, late_first_attempts, .. } = std::mem::take(self);
        let all: usize = retries.values().sum();
        // Where first attempts are the most, they are their own cause, and retries must keep their turns.
        let is_crowded = all > first_attempts.max(Tuning::CROWDING_RETRIES_MIN)
            && late_first_attempts * Tuning::CROWDED_ONE_IN > first_attempts
            && now.since(began) < Tuning::OVERDUE_AFTER;
        let has_its_share = |count: usize| is_crowded && count * retries.len() >= all;
        self.causes
            .extend(retries.iter().filter(|(_, count)| has_its_share(**count)).map(|(destination, _)| *destination));
        self.began = now;
    }
}

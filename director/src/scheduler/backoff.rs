//! What becomes of a job after an attempt, and how long it waits for the next.

use std::time::Duration;

use centrifuge_schemas::settings::Timing;
use centrifuge_schemas::{Reason, Timestamp};

use super::attempt::{Attempt, Feedback};
use super::batching;
use super::entry::{Entry, RetryAt};
use super::notes::Notes;
use super::queue::Queue;
use super::tuning::Tuning;
use crate::delivery::Verdict;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Succeeded,
    Retry(RetryAt),
    Archive(Reason),
}

/// How an attempt has ended, which is the same for all jobs of a batch.
pub struct Ending<'a> {
    attempt: &'a Attempt,
    verdict: Verdict,
    end: Feedback,
    timing: &'a Timing,
    /// It then counts neither against `max_attempts` nor towards a longer backoff.
    is_halved: bool,
    /// Its halves are tried without a backoff.
    is_refused_batch: bool,
    /// From `0..1`. With the same for all, a batch's jobs come due together.
    jitter: f64,
}

impl<'a> Ending<'a> {
    /// Halves the batch, if it is one and that is due.
    pub fn new(
        attempt: &'a Attempt,
        verdict: Verdict,
        end: Feedback,
        timing: &'a Timing,
        queue: &mut Queue,
        jitter: impl FnOnce() -> f64,
    ) -> Self {
        let is_halved = !attempt.companions.is_empty()
            && (batching::blames_content(&end)
                || batching::is_suspect(&attempt.entry, &end, timing, &queue.notes, queue.succeeding));
        if is_halved {
            queue.notes.halve(&Vec::from_iter(attempt.entries()));
        }
        let is_refused_batch = is_halved && verdict == Verdict::Refused;
        let jitter = if verdict == Verdict::Retry { jitter() } else { 0.0 };
        Self {
            attempt,
            verdict: if is_refused_batch { Verdict::Retry } else { verdict },
            end,
            timing,
            is_halved,
            is_refused_batch,
            jitter,
        }
    }

    pub fn next(&self, entry: &Entry, notes: &mut Notes) -> Next {
        let Self { end, timing, .. } = self;
        match self.verdict {
            Verdict::Succeeded => return Next::Succeeded,
            Verdict::Refused => return Next::Archive(Reason::Refused),
            Verdict::Blocked => return Next::Archive(Reason::Blocked),
            Verdict::Retry if self.attempt.cancelled => return Next::Archive(Reason::Cancelled),
            Verdict::Retry if self.is_halved => notes.edit(entry).halvings += 1,
            Verdict::Retry if end.is_on_the_way && timing.max_attempts.is_some() => {
                notes.edit(entry).failed_on_the_way += 1
            }
            Verdict::Retry => {}
        }
        let note = notes.of(entry);
        let failures = entry.attempts.saturating_sub(note.halvings);
        let counts = !self.is_halved && !end.is_on_the_way;
        if counts && timing.max_attempts.is_some_and(|most| failures.saturating_sub(note.failed_on_the_way) >= most) {
            return Next::Archive(Reason::Exhausted);
        } else if entry.expire_at <= end.now {
            return Next::Archive(Reason::Expired);
        }
        let due = end.now + if self.is_refused_batch { Duration::ZERO } else { backoff(timing, failures, self.jitter) };
        let due = due.max(end.not_before.unwrap_or(Timestamp::ZERO)).min(entry.expire_at);
        Next::Retry(RetryAt { due, not_before: end.not_before })
    }
}

/// The wait after attempt number `attempt` has failed. It is at least `backoff_min` and at most `backoff_max`, and
/// stays spread out at both ends.
pub fn backoff(timing: &Timing, attempt: u32, jitter: f64) -> Duration {
    let (min, max) = (timing.backoff_min.as_secs_f64(), timing.backoff_max.as_secs_f64());
    let growth = timing.backoff_coefficient.max(1.0).powf(f64::from(attempt.saturating_sub(1)));
    let longest = (min * growth * Tuning::BACKOFF_SPREAD).min(max);
    let seconds = longest - jitter * (longest - longest / Tuning::BACKOFF_SPREAD);
    Duration::try_from_secs_f64(seconds).unwrap_or(timing.backoff_max).min(timing.backoff_max).max(timing.backoff_min)
}

//! What becomes of a job after an attempt, and how long it waits for the next.

use std::time::Duration;

use centrifuge_schemas::settings::Timing;
use centrifuge_schemas::{Reason, Timestamp};

use super::attempt::{Attempt, Feedback};
use super::entry::RetryAt;
use super::tuning::Tuning;
use crate::delivery::Verdict;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Succeeded,
    Retry(RetryAt),
    Archive(Reason),
}

/// `jitter` draws from `0..1`.
pub fn next(
    attempt: &Attempt,
    verdict: Verdict,
    end: &Feedback,
    timing: &Timing,
    jitter: impl FnOnce() -> f64,
) -> Next {
    let entry = &attempt.entry;
    match verdict {
        Verdict::Succeeded => Next::Succeeded,
        Verdict::Refused => Next::Archive(Reason::Refused),
        Verdict::Blocked => Next::Archive(Reason::Blocked),
        Verdict::Retry if attempt.cancelled => Next::Archive(Reason::Cancelled),
        Verdict::Retry if timing.max_attempts.is_some_and(|most| entry.attempts >= most) => {
            Next::Archive(Reason::Exhausted)
        }
        Verdict::Retry if entry.expire_at <= end.now => Next::Archive(Reason::Expired),
        Verdict::Retry => {
            let due = end.now + backoff(timing, entry.attempts, jitter());
            let due = due.max(end.not_before.unwrap_or(Timestamp::ZERO)).min(entry.expire_at);
            Next::Retry(RetryAt { due, not_before: end.not_before })
        }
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

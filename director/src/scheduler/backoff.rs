use std::time::Duration;

use centrifuge_schemas::settings::Timing;

/// The wait after attempt number `attempt` has failed; `jitter` is in `0..1`.
///
/// It is at least `backoff_min` and at most `backoff_max`, and stays spread out at both ends.
pub fn backoff(timing: &Timing, attempt: u32, jitter: f64) -> Duration {
    let (min, max) = (timing.backoff_min.as_secs_f64(), timing.backoff_max.as_secs_f64());
    let growth = timing.backoff_coefficient.max(1.0).powf(f64::from(attempt.saturating_sub(1)));
    let longest = (min * growth * 1.25).min(max);
    let seconds = longest * (1.0 - 0.2 * jitter);
    Duration::try_from_secs_f64(seconds).unwrap_or(timing.backoff_max).min(timing.backoff_max).max(timing.backoff_min)
}

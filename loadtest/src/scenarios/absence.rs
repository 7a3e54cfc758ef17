//! What is asked of deliveries while a process or a service is away.

use std::ops::Range;
use std::time::Instant;

use super::measure::{Latencies, longest_gap, times};
use super::{Part, Target};
use crate::{Arrival, Reply, Request, Sent};

pub fn needs_a_retry(job: u64) -> bool {
    job.is_multiple_of(23)
}

pub fn fail_some_once(request: &Request) -> Reply {
    Reply::status(if request.attempt() == 1 && request.job().is_some_and(needs_a_retry) { 500 } else { 200 })
}

/// New jobs and retries must go on during `absence`. Returns the latencies of all jobs that need no retry.
pub fn judge_deliveries(part: &mut Part, sent: &[Sent], arrivals: &[Arrival], absence: Range<Instant>) -> Latencies {
    let retries = times(arrivals, |call| call.succeeded() && call.job.is_some_and(needs_a_retry));
    let gap = longest_gap(&retries, absence.clone());
    part.judge("longest time without a retry that succeeds", gap, "s", Target::AtMost(5.0));
    let first_attempts = Latencies::new(sent, arrivals, |job| !needs_a_retry(job));
    part.note("p99 from sending to arrival meanwhile", first_attempts.quantile(absence.clone(), 0.99), "ms");
    part.judge("the slowest new job meanwhile", first_attempts.quantile(absence, 1.0) / 1e3, "s", Target::AtMost(5.0));
    first_attempts
}

//! How many jobs travel together, to a Director or to the jobs topic.

use centrifuge_schemas::Job;

/// Larger commits gain MySQL nothing more, and a killed replay repeats at most this many.
pub const JOBS: usize = 1000;
/// With one job at the payload limit on top, this still fits an RPC and, as base64, an intake request.
pub const BYTES: usize = 4 << 20;

/// Takes the next batch off `jobs`; it is empty at their end.
pub fn next(jobs: &mut impl Iterator<Item = Job>) -> Vec<Job> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while batch.len() < JOBS
        && bytes < BYTES
        && let Some(job) = jobs.next()
    {
        bytes += job.size() as usize;
        batch.push(job);
    }
    batch
}

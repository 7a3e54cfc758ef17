//! When a queue with `batch` starts a request, which of its jobs go in it, and when a batch is halved.

use std::sync::Arc;

use centrifuge_schemas::batch::Batch;
use centrifuge_schemas::settings::Timing;
use centrifuge_schemas::{Job, Timestamp};

use super::attempt::Feedback;
use super::backlog::Backlog;
use super::entry::Entry;
use super::notes::Notes;
use super::tuning::Tuning;

#[derive(Debug)]
pub struct Batching {
    pub settings: Arc<Batch>,
    /// How many jobs the next batch takes. Whether they make the same request is known only from their payloads, and
    /// if few do, the others would be taken and put back for each of them.
    candidates: usize,
}

impl Batching {
    pub fn new(settings: Arc<Batch>) -> Self {
        Self { candidates: settings.max_jobs, settings }
    }

    /// Until when a batch that begins with `first` waits for more jobs. Retries wait for none. Nor does a job that
    /// others of its key wait for, as each of those would then wait as long again.
    pub fn check(&self, first: &Entry, backlog: &Backlog, now: Timestamp) -> Result<(), Timestamp> {
        let Batch { max_jobs, max_bytes, max_wait, .. } = *self.settings;
        let payloads = (backlog.bytes() as usize).saturating_sub(backlog.len() * Job::FIXED_SIZE);
        let is_full = backlog.ready() - backlog.retrying() >= max_jobs || payloads >= max_bytes;
        let due = first.waiting_since + max_wait.min(first.expire_at.since(first.waiting_since) / 2);
        if first.attempts > 0 || backlog.behind() > 0 || is_full || due <= now { Ok(()) } else { Err(due) }
    }

    /// At least the bytes that a batch which begins with `first` holds.
    pub fn size(&self, first: &Entry, backlog: &Backlog) -> u32 {
        let most = self.settings.max_bytes + self.candidates * Job::FIXED_SIZE;
        first.size.max(backlog.bytes().min(most as u64) as u32)
    }

    /// Takes the jobs that go with `first`: first attempts with a first attempt, and retries with one of their half.
    pub fn take(&self, first: &Entry, backlog: &mut Backlog, notes: &Notes, now: Timestamp) -> Vec<Entry> {
        let payload = |entry: &Entry| (entry.size as usize).saturating_sub(Job::FIXED_SIZE);
        let (mut bytes, half) = (payload(first), notes.of(first).half);
        let (mut taken, mut passed) = (Vec::new(), Vec::new());
        let is_ready = |entry: &Entry| entry.generation == first.generation && entry.expire_at > now;
        // The halves of batches that were open together lie among each other.
        while taken.len() + 1 < self.candidates
            && passed.len() < Tuning::BATCHES_PASSED * self.settings.max_jobs
            && let Some(entry) = backlog.pop_if(first.attempts > 0, is_ready)
        {
            if notes.of(&entry).half != half {
                passed.push(entry);
            } else if bytes + payload(&entry) <= self.settings.max_bytes {
                bytes += payload(&entry);
                taken.push(entry);
            } else {
                passed.push(entry);
                break;
            }
        }
        passed.into_iter().for_each(|entry| backlog.push(entry, None));
        taken
    }

    /// So many jobs have turned out to go together.
    pub fn on_launch(&mut self, jobs: usize, put_back: usize) {
        let candidates = jobs * Tuning::BATCH_CANDIDATES_PER_JOB;
        let candidates = if put_back == 0 { candidates.max(self.candidates) } else { candidates };
        self.candidates = candidates.min(self.settings.max_jobs);
    }
}

/// Whether the reply blames what is in the request, which may be one job or the batch's size.
pub fn blames_content(end: &Feedback) -> bool {
    matches!(end.status, Some(400 | 413 | 422))
}

/// Whether an endpoint that keeps failing a batch may be failing on one job of it. That is likely while it takes other
/// batches. Otherwise it may be down, so only one batch at a time is taken apart, and only for a plain 500.
pub fn is_suspect(first: &Entry, end: &Feedback, timing: &Timing, notes: &Notes, others_succeed: bool) -> bool {
    let keeps_failing = first.attempts >= Tuning::BATCH_HALVED_AFTER.min(timing.max_attempts.unwrap_or(u32::MAX));
    let is_only_one = end.status == Some(500) && (notes.of(first).half != 0 || !notes.has_halves());
    end.failed && keeps_failing && !end.is_throttled() && !end.is_on_the_way && (others_succeed || is_only_one)
}

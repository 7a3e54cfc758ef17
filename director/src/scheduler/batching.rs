//! When a queue with `batch` starts a request, which of its jobs go in it, and when a batch is halved.

use std::sync::Arc;

use centrifuge_schemas::batch::Batch;
use centrifuge_schemas::{Job, Timestamp};

use super::attempt::Feedback;
use super::backlog::Backlog;
use super::entry::Entry;
use super::notes::Notes;
use super::tuning::Tuning;
use crate::delivery::Verdict;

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
        let mut joins = |entry: &Entry| {
            bytes += payload(entry);
            bytes <= self.settings.max_bytes
                && entry.generation == first.generation
                && entry.expire_at > now
                && notes.of(entry).half == half
        };
        std::iter::from_fn(|| backlog.pop_if(first.attempts > 0, &mut joins)).take(self.candidates - 1).collect()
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

/// `attempts` are those of its first job. An endpoint that takes other batches and keeps failing this one may be
/// failing on one job of it.
pub fn is_halved(verdict: Verdict, end: &Feedback, attempts: u32, others_succeed: bool) -> bool {
    let keeps_failing = verdict == Verdict::Retry && attempts >= Tuning::BATCH_HALVED_AFTER && others_succeed;
    blames_content(end) || (keeps_failing && !end.is_throttled() && !end.is_on_the_way)
}

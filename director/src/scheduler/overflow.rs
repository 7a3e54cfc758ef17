//! Which jobs go to the archive when more wait than a Director has room for, by their number or by their bytes.

use centrifuge_schemas::{QueueKey, Reason, Timestamp};

use super::backlog::Backlog;
use super::departures::Exit;
use super::entry::Entry;
use super::queue::Queue;
use super::queues::Queues;
use super::tuning::Tuning;

#[derive(Debug)]
pub struct Overflow {
    pub max_jobs: usize,
    /// A queue with more than this is long.
    long_bytes: u64,
    overflow_bytes: u64,
    /// No search for jobs to shed begins before this.
    next_search: Timestamp,
    /// The latest of any queue.
    long_until: Timestamp,
}

impl Overflow {
    pub fn new(max_jobs: usize) -> Self {
        let (next_search, long_until) = (Timestamp::ZERO, Timestamp::ZERO);
        Self { max_jobs, long_bytes: u64::MAX, overflow_bytes: u64::MAX, next_search, long_until }
    }

    pub fn set_room(&mut self, max_bytes: u64, overflow_bytes: u64) {
        (self.long_bytes, self.overflow_bytes) = (max_bytes / Tuning::LONG_ONE_IN, overflow_bytes);
    }

    pub fn is_long(&self, key: &QueueKey, queues: &Queues, now: Timestamp) -> bool {
        let is_long = |bytes, long_until| bytes > self.long_bytes || now < long_until;
        // The first test spares most jobs the lookup.
        is_long(queues.bytes, self.long_until)
            && queues.find(key).is_some_and(|id| is_long(queues.all[id].backlog.bytes(), queues.all[id].long_until))
    }

    pub fn note_length(&mut self, queue: &mut Queue, now: Timestamp) {
        if queue.backlog.bytes() > self.long_bytes {
            self.long_until = now + Tuning::STAYS_LONG;
            queue.long_until = self.long_until;
        }
    }

    pub fn shed(&mut self, queues: &mut Queues, now: Timestamp) {
        if now >= self.next_search && (queues.jobs > self.max_jobs || queues.bytes > self.overflow_bytes) {
            self.next_search = now + Tuning::SHED_PAUSE_PER_QUEUE * queues.all.len() as u32;
            shed_by((Backlog::bytes, Entry::bytes), queues.bytes, self.overflow_bytes, queues, now);
            shed_by((|backlog| backlog.len() as u64, |_| 1), queues.jobs as u64, self.max_jobs as u64, queues, now);
        }
    }
}

/// How much a backlog counts for, and one job.
type Measure = (fn(&Backlog) -> u64, fn(&Entry) -> u64);

/// Cuts the longest held queues to one length, which is max-min fair.
fn shed_by((of_backlog, of_job): Measure, waiting: u64, room: u64, queues: &mut Queues, now: Timestamp) {
    if waiting <= room {
        return;
    }
    let held = queues
        .all
        .iter()
        .filter(|(_, queue)| !queue.backlog.is_empty() && (queue.is_held(now) || queue.is_held_by_order()));
    let mut lengths: Vec<(u64, usize)> = held.map(|(id, queue)| (of_backlog(&queue.backlog), id)).collect();
    let held: u64 = lengths.iter().map(|(length, _)| length).sum();
    let wanted = waiting - room + room / Tuning::SHED_EXTRA_ONE_IN;
    let mut excess = wanted.min(held.saturating_sub(room / Tuning::HELD_KEEP_ONE_IN));
    lengths.sort_unstable_by(|a, b| b.cmp(a));
    let level = level(&lengths, excess);
    for (length, id) in lengths.into_iter().take_while(|(length, _)| *length > level) {
        let amount = (length - level).min(excess);
        queues.dismiss(id, Exit::Archive(Reason::Overflow), |backlog| backlog.shed(amount, of_job));
        excess = excess.saturating_sub(length - of_backlog(&queues.all[id].backlog));
    }
}

/// The length to which the longest queues must be cut to free `excess`. `lengths` is longest first.
fn level(lengths: &[(u64, usize)], excess: u64) -> u64 {
    let mut total = 0;
    for (index, (length, _)) in lengths.iter().enumerate() {
        total += length;
        let level = total.saturating_sub(excess) / (index as u64 + 1);
        if lengths.get(index + 1).is_none_or(|(next, _)| level >= *next) {
            return level;
        }
    }
    0
}

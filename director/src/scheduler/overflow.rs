//! Which jobs go to the archive when more wait than a Director has room for, by their number or by their bytes.

use std::time::Duration;

use centrifuge_schemas::{QueueKey, Reason, Timestamp};

use super::backlog::Measure;
use super::{Exit, Scheduler};

/// A search goes through every queue. Waiting this long for each keeps searches to a small part of the engine's time.
const PAUSE_PER_QUEUE: Duration = Duration::from_micros(1);
/// A queue is long once it has this part of the bytes that may wait.
const LONG_PART: u64 = 8;
/// A cycle empties a queue until the drainer has brought its jobs back.
const STAYS_LONG: Duration = Duration::from_secs(10);

impl Scheduler {
    /// A queue is long by `max_bytes`. Jobs overflow beyond `overflow_bytes`, which is more where that frees nothing.
    pub fn set_room(&mut self, max_bytes: u64, overflow_bytes: u64) {
        (self.max_bytes, self.overflow_bytes) = (max_bytes, overflow_bytes);
    }

    pub fn waiting_bytes(&self) -> u64 {
        self.waiting_bytes
    }

    pub fn is_full(&self) -> bool {
        self.waiting > self.pool.capacity.jobs
    }

    /// Whether any of these queues has a large part of the bytes that may wait, or had a moment ago.
    pub fn has_long_queue<'a>(&self, mut keys: impl Iterator<Item = &'a QueueKey>, now: Timestamp) -> bool {
        let long = self.max_bytes / LONG_PART;
        let queue = |key| self.queue_index.get(key).map(|id| &self.queues[*id]);
        (self.waiting_bytes > long || now < self.long_until)
            && keys.any(|key| queue(key).is_some_and(|queue| queue.backlog.bytes() > long || now < queue.long_until))
    }

    pub(super) fn note_length(&mut self, id: usize, now: Timestamp) {
        if let Some(queue) = self.queues.get_mut(id).filter(|queue| queue.backlog.bytes() > self.max_bytes / LONG_PART)
        {
            (queue.long_until, self.long_until) = (now + STAYS_LONG, now + STAYS_LONG);
        }
    }

    /// Makes room in a full Director, from the longest queues that something else than the Director holds back. They
    /// keep half of the room: if the rest does not fit, the Director is the bottleneck, and pushes back.
    pub fn shed(&mut self, now: Timestamp) {
        if now < self.shed_at || !(self.is_full() || self.waiting_bytes > self.overflow_bytes) {
            return;
        }
        self.shed_at = now + PAUSE_PER_QUEUE * self.queues.len() as u32;
        self.shed_by(Measure::Bytes, self.waiting_bytes, self.overflow_bytes, now);
        self.shed_by(Measure::Jobs, self.waiting as u64, self.pool.capacity.jobs as u64, now);
    }

    fn shed_by(&mut self, measure: Measure, waiting: u64, room: u64, now: Timestamp) {
        if waiting <= room {
            return;
        }
        let held = self.queues.iter().filter(|(_, queue)| !queue.backlog.is_empty() && queue.is_held(now));
        let mut lengths: Vec<(u64, usize)> = held.map(|(id, queue)| (queue.backlog.length(measure), id)).collect();
        let held: u64 = lengths.iter().map(|(length, _)| length).sum();
        // A little more than is needed, as the search is slow.
        let mut excess = (waiting - room + room / 200).min(held.saturating_sub(room / 2));
        lengths.sort_unstable_by(|a, b| b.cmp(a));
        let level = level(&lengths, excess);
        for (length, id) in lengths.into_iter().take_while(|(length, _)| *length > level) {
            let amount = (length - level).min(excess);
            self.remove(id, Exit::Archive(Reason::Overflow), |backlog| backlog.shed(amount, measure));
            excess = excess.saturating_sub(length - self.queues[id].backlog.length(measure));
        }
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

//! The waiting jobs of one queue.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use centrifuge_schemas::{JobId, Timestamp, limits};

/// Which of a Director's JobDBs has a job. While it cycles it holds more than one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation(pub u32);

/// All that a waiting job costs in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: JobId,
    pub generation: Generation,
    pub attempts: u32,
    /// `Job::size`.
    pub size: u32,
    pub created_at: Timestamp,
    pub expire_at: Timestamp,
    /// When it was accepted, or its last attempt ended.
    pub waiting_since: Timestamp,
}

impl Entry {
    pub fn bytes(&self) -> u64 {
        limits::weight(self.size, self.attempts).into()
    }
}

/// The greatest is the oldest, which a heap then yields first.
impl Ord for Entry {
    fn cmp(&self, other: &Self) -> Ordering {
        other.created_at.cmp(&self.created_at).then_with(|| other.id.cmp(&self.id))
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Resting {
    due: std::cmp::Reverse<Timestamp>,
    entry: Entry,
    /// Its `Retry-After`.
    not_before: Timestamp,
}

/// What a backlog's length is counted in.
#[derive(Clone, Copy, Debug)]
pub enum Measure {
    Jobs,
    Bytes,
}

#[derive(Debug, Default)]
pub struct Backlog {
    /// Never attempted.
    fresh: BinaryHeap<Entry>,
    /// Retries whose backoff is over.
    due: BinaryHeap<Entry>,
    resting: BinaryHeap<Resting>,
    bytes: u64,
    /// No job expires before this. It may be earlier than need be.
    pub first_expiry: Timestamp,
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.fresh.len() + self.retrying()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn length(&self, measure: Measure) -> u64 {
        match measure {
            Measure::Jobs => self.len() as u64,
            Measure::Bytes => self.bytes,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn retrying(&self) -> usize {
        self.due.len() + self.resting.len()
    }

    pub fn has_due_retry(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.resting.peek().map(|resting| resting.due.0)
    }

    /// Among resting jobs only the next one due is looked at, to keep this cheap on a million.
    pub fn oldest(&self) -> Option<Timestamp> {
        let resting = self.resting.peek().map(|resting| &resting.entry);
        [self.fresh.peek(), self.due.peek(), resting].into_iter().flatten().map(|entry| entry.created_at).min()
    }

    fn note(&mut self, entry: &Entry) {
        self.bytes += entry.bytes();
        self.first_expiry = if self.is_empty() { entry.expire_at } else { self.first_expiry.min(entry.expire_at) };
    }

    pub fn push(&mut self, entry: Entry) {
        self.note(&entry);
        if entry.attempts == 0 { &mut self.fresh } else { &mut self.due }.push(entry);
    }

    pub fn rest(&mut self, entry: Entry, due: Timestamp, not_before: Timestamp) {
        self.note(&entry);
        self.resting.push(Resting { due: std::cmp::Reverse(due), entry, not_before });
    }

    /// Ends the backoffs that are over.
    pub fn ripen(&mut self, now: Timestamp) {
        while self.next_due().is_some_and(|due| due <= now) {
            self.due.extend(self.resting.pop().map(|resting| resting.entry));
        }
    }

    /// Ends every backoff, but no `Retry-After` that lasts beyond `floor`.
    pub fn bring_forward(&mut self, floor: Timestamp) {
        for resting in std::mem::take(&mut self.resting).into_vec() {
            if resting.not_before <= floor {
                self.due.push(resting.entry);
            } else {
                self.resting.push(resting);
            }
        }
    }

    /// The oldest job that may start.
    pub fn peek(&self, may_retry: bool) -> Option<&Entry> {
        self.fresh.peek().max(self.due.peek().filter(|_| may_retry))
    }

    pub fn pop(&mut self, may_retry: bool) -> Option<Entry> {
        let first = self.peek(may_retry)?.attempts == 0;
        let entry = if first { &mut self.fresh } else { &mut self.due }.pop()?;
        self.bytes -= entry.bytes();
        Some(entry)
    }

    /// The next `count` first attempts, or the next `count` retries.
    pub fn upcoming(&mut self, retries: bool, count: usize) -> Vec<Entry> {
        let heap = if retries { &mut self.due } else { &mut self.fresh };
        let entries: Vec<Entry> = std::iter::from_fn(|| heap.pop()).take(count).collect();
        heap.extend(&entries);
        entries
    }

    /// Removes jobs until `amount` is freed, those with the longest wait ahead of them first.
    pub fn shed(&mut self, amount: u64, measure: Measure) -> Vec<Entry> {
        /// A heap's tail holds its least urgent items, and what is left is still a heap.
        fn cut_tail<T: Ord>(heap: &mut BinaryHeap<T>, mut take: impl FnMut(&T) -> bool) {
            let mut items = std::mem::take(heap).into_vec();
            while items.pop_if(|item| take(item)).is_some() {}
            *heap = items.into();
        }
        let (mut shed, mut freed) = (Vec::new(), 0);
        let mut take = |entry: &Entry| {
            if freed >= amount {
                return false;
            }
            freed += match measure {
                Measure::Jobs => 1,
                Measure::Bytes => entry.bytes(),
            };
            shed.push(*entry);
            true
        };
        cut_tail(&mut self.fresh, &mut take);
        cut_tail(&mut self.resting, |resting| take(&resting.entry));
        cut_tail(&mut self.due, &mut take);
        self.bytes -= bytes(&shed);
        shed
    }

    pub fn extract(&mut self, unwanted: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        let mut extracted = Vec::new();
        let mut first_expiry = Timestamp::NEVER;
        let mut keep = |entry: &Entry| {
            let keep = !unwanted(entry);
            if keep {
                first_expiry = first_expiry.min(entry.expire_at);
            } else {
                extracted.push(*entry);
            }
            keep
        };
        self.fresh.retain(&mut keep);
        self.due.retain(&mut keep);
        self.resting.retain(|resting| keep(&resting.entry));
        self.first_expiry = first_expiry;
        self.bytes -= bytes(&extracted);
        extracted
    }

    /// Gives back the memory of a backlog that has gone.
    pub fn shrink(&mut self) {
        fn shrink<T>(heap: &mut BinaryHeap<T>) {
            if heap.capacity() > 16 && heap.len() < heap.capacity() / 2 - heap.capacity() / 8 {
                heap.shrink_to(heap.len() + heap.len() / 4);
            }
        }
        shrink(&mut self.fresh);
        shrink(&mut self.due);
        shrink(&mut self.resting);
    }
}

fn bytes(entries: &[Entry]) -> u64 {
    entries.iter().map(Entry::bytes).sum()
}

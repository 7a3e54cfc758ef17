//! The waiting jobs of one queue.

use std::cmp::{Ordering, Reverse};

use centrifuge_schemas::{JobId, Timestamp, limits};
use centrifuge_storage::jobdb::{JobRef, Place};

use super::heap::Heap;
use super::tuning::Tuning;

/// Which of a Director's JobDBs has a job. While it cycles it holds more than one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation(pub u32);

/// All that a waiting job costs in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: JobId,
    pub place: Place,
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
    pub fn to_ref(self) -> JobRef {
        JobRef { id: self.id, place: self.place }
    }

    pub fn bytes(&self) -> u64 {
        limits::weight(self.size, self.attempts).into()
    }
}

/// When a job that has failed before may be tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryAt {
    pub due: Timestamp,
    /// Its `Retry-After`.
    pub not_before: Option<Timestamp>,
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
struct Delayed {
    due: Reverse<Timestamp>,
    entry: Entry,
    /// Its `Retry-After`.
    not_before: Timestamp,
}

#[derive(Debug, Default)]
pub struct Backlog {
    /// Never attempted.
    fresh: Heap<Entry>,
    /// Retries whose backoff is over.
    due: Heap<Entry>,
    delayed: Heap<Delayed>,
    bytes: u64,
    /// No job expires before this. It may be earlier than need be.
    first_expiry: Timestamp,
    /// Searching a long backlog for expired jobs is slow, so it is done less often.
    next_search: Timestamp,
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.fresh.len() + self.retrying()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn retrying(&self) -> usize {
        self.due.len() + self.delayed.len()
    }

    pub fn has_due_retry(&self) -> bool {
        self.due.peek().is_some()
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.delayed.peek().map(|delayed| delayed.due.0)
    }

    /// Among delayed jobs only the next one due is looked at, to keep this cheap on a million.
    pub fn oldest(&self) -> Option<Timestamp> {
        let delayed = self.delayed.peek().map(|delayed| &delayed.entry);
        [self.fresh.peek(), self.due.peek(), delayed].into_iter().flatten().map(|entry| entry.created_at).min()
    }

    pub fn push(&mut self, entry: Entry, retry: Option<RetryAt>) {
        self.bytes += entry.bytes();
        self.first_expiry = if self.is_empty() { entry.expire_at } else { self.first_expiry.min(entry.expire_at) };
        match retry {
            Some(RetryAt { due, not_before }) => {
                self.delayed.push(Delayed { due: Reverse(due), entry, not_before: not_before.unwrap_or_default() });
            }
            None if entry.attempts == 0 => self.fresh.push(entry),
            None => self.due.push(entry),
        }
    }

    /// Ends the backoffs that are over.
    pub fn end_backoffs(&mut self, now: Timestamp) {
        while self.next_due().is_some_and(|due| due <= now)
            && let Some(delayed) = self.delayed.pop()
        {
            self.due.push(delayed.entry);
        }
    }

    /// Ends every backoff, but no `Retry-After` that lasts beyond `floor`.
    pub fn bring_forward(&mut self, floor: Timestamp) {
        self.delayed.retain(|delayed| {
            let waits = delayed.not_before > floor;
            if !waits {
                self.due.push(delayed.entry);
            }
            waits
        });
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
        if retries { &mut self.due } else { &mut self.fresh }.greatest(count)
    }

    /// Removes jobs until `amount` is freed, those with the longest wait ahead of them first.
    pub fn shed(&mut self, amount: u64, measure: fn(&Entry) -> u64) -> Vec<Entry> {
        let (mut shed, mut freed) = (Vec::new(), 0);
        let mut take = |entry: &Entry| {
            if freed >= amount {
                return false;
            }
            freed += measure(entry);
            shed.push(*entry);
            true
        };
        self.fresh.cut_tail(&mut take);
        self.delayed.cut_tail(|delayed| take(&delayed.entry));
        self.due.cut_tail(&mut take);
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
        self.delayed.retain(|delayed| keep(&delayed.entry));
        self.first_expiry = first_expiry;
        self.bytes -= bytes(&extracted);
        extracted
    }

    pub fn may_have_expired(&self, now: Timestamp) -> bool {
        !self.is_empty() && self.first_expiry.max(self.next_search) <= now
    }

    pub fn extract_expired(&mut self, now: Timestamp) -> Vec<Entry> {
        self.next_search = now + Tuning::EXPIRY_PAUSE_PER_JOB * self.len() as u32;
        self.extract(|entry| entry.expire_at <= now)
    }
}

pub fn bytes(entries: &[Entry]) -> u64 {
    entries.iter().map(Entry::bytes).sum()
}

//! The waiting jobs of one queue.

use std::cmp::Reverse;

use centrifuge_schemas::Timestamp;
use centrifuge_schemas::order::{KeyHash, Rank};

use super::entry::{Entry, Generation, RetryAt};
use super::heap::Heap;
use super::lines::Lines;
use super::tuning::Tuning;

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
    /// While it has ordered jobs.
    pub lines: Option<Box<Lines>>,
    bytes: u64,
    /// No job expires before this. It may be earlier than need be.
    first_expiry: Timestamp,
    /// Searching a long backlog for expired jobs is slow, so it is done less often.
    next_search: Timestamp,
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.ready() + self.behind()
    }

    /// Those that wait for no other job.
    pub fn ready(&self) -> usize {
        self.fresh.len() + self.retrying()
    }

    pub fn behind(&self) -> usize {
        self.lines.as_ref().map_or(0, |lines| lines.behind())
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

    pub fn oldest(&self) -> Option<Timestamp> {
        self.oldest_ready().into_iter().chain(self.lines.as_ref().and_then(|lines| lines.oldest())).min()
    }

    /// Among delayed jobs only the next one due is looked at, to keep this cheap on a million.
    pub fn oldest_ready(&self) -> Option<Timestamp> {
        let delayed = self.delayed.peek().map(|delayed| &delayed.entry);
        [self.fresh.peek(), self.due.peek(), delayed].into_iter().flatten().map(|entry| entry.created_at).min()
    }

    fn count(&mut self, entry: &Entry) {
        self.bytes += entry.bytes();
        self.first_expiry = if self.is_empty() { entry.expire_at } else { self.first_expiry.min(entry.expire_at) };
    }

    pub fn push_behind(&mut self, rank: Rank, entry: Entry, retry: Option<RetryAt>, is_blocked: bool) {
        self.count(&entry);
        self.lines.get_or_insert_default().push_behind(rank, entry, retry, is_blocked);
    }

    /// Takes the first job of a key's line, if its turn has come.
    pub fn advance(&mut self, key: KeyHash, generation: Generation) -> Option<(Entry, Option<RetryAt>)> {
        let next = self.lines.as_mut()?.advance(key, generation);
        self.lines.take_if(|lines| lines.is_empty());
        next.inspect(|(entry, _)| self.bytes -= entry.bytes())
    }

    pub fn push(&mut self, entry: Entry, retry: Option<RetryAt>) {
        self.count(&entry);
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
        self.pop_if(!first, |_| true)
    }

    /// The oldest retry that is due, or the oldest job that was never attempted, if it is `wanted`.
    pub fn pop_if(&mut self, retry: bool, wanted: impl FnOnce(&Entry) -> bool) -> Option<Entry> {
        let heap = if retry { &mut self.due } else { &mut self.fresh };
        let entry = heap.peek().is_some_and(wanted).then(|| heap.pop())??;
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
        self.lines.iter_mut().for_each(|lines| lines.cut_tails(&mut take));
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
        self.lines.iter_mut().for_each(|lines| lines.extract(|entry| !keep(entry)));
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

//! The lines of one queue's order keys. Of each key in each JobDB, only the first job is out: among the queue's other
//! waiting jobs, in an attempt, or leaving. The rest stand behind it here.

use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::RangeInclusive;

use centrifuge_schemas::control::EarlierJob;
use centrifuge_schemas::order::{KeyHash, Rank};
use centrifuge_schemas::{JobId, Timestamp};
use centrifuge_storage::jobdb::Place;
use foldhash::HashMap;

use super::entry::{Entry, Generation, RetryAt};
use super::tuning::Tuning;

/// With the sequence number.
type Index = (KeyHash, Generation, u64);

#[derive(Debug, Default)]
pub struct Lines {
    behind: BTreeMap<Index, Behind>,
    /// A job is out until its end is in the journal, or else for as long as its JobDB is here. With its sequence number.
    out: BTreeMap<(KeyHash, Generation, JobId), u64>,
    /// Of the jobs that are out. A place takes less room than an id.
    keys: HashMap<(Generation, Place), KeyHash>,
    /// Of `behind`.
    blocked: usize,
}

#[derive(Debug)]
struct Behind {
    entry: Entry,
    retry: Option<Box<RetryAt>>,
    /// Another JobDB may have an earlier job of its key.
    is_blocked: bool,
    /// Its payload was asked for, with more that follow.
    is_fetched: bool,
}

fn line(key: KeyHash, generation: Generation) -> RangeInclusive<Index> {
    (key, generation, 0)..=(key, generation, u64::MAX)
}

impl Lines {
    pub fn is_empty(&self) -> bool {
        self.behind.is_empty() && self.out.is_empty()
    }

    pub fn behind(&self) -> usize {
        self.behind.len()
    }

    /// The sequence numbers and ids of a line's jobs that are out.
    fn out_of(&self, key: KeyHash, generation: Generation) -> impl Iterator<Item = (u64, JobId)> {
        let [first, last] = [0, u8::MAX].map(|byte| (key, generation, JobId::from_bytes([byte; 20])));
        self.out.range(first..=last).map(|((.., id), sequence)| (*sequence, *id))
    }

    pub fn has_line(&self, key: KeyHash, generation: Generation) -> bool {
        self.out_of(key, generation).next().is_some() || self.behind.range(line(key, generation)).next().is_some()
    }

    pub fn push_behind(&mut self, rank: Rank, entry: Entry, retry: Option<RetryAt>, is_blocked: bool) {
        let mut index = (rank.key, entry.generation, rank.sequence);
        // JobDBs that never met, as after a move from SQLite, may have given two jobs one number.
        while self.behind.contains_key(&index) {
            index.2 = index.2.wrapping_add(1);
        }
        self.behind.insert(index, Behind { entry, retry: retry.map(Box::new), is_blocked, is_fetched: false });
        self.blocked += usize::from(is_blocked);
    }

    pub fn push_out(&mut self, Rank { key, sequence }: Rank, entry: &Entry) {
        self.out.insert((key, entry.generation, entry.id), sequence);
        self.keys.insert((entry.generation, entry.place), key);
    }

    /// A job's end is in the journal. Returns its key, if it has one.
    pub fn end(&mut self, entry: &Entry) -> Option<KeyHash> {
        let key = self.keys.remove(&(entry.generation, entry.place))?;
        self.out.remove(&(key, entry.generation, entry.id));
        if self.keys.capacity() > 4 * self.keys.len().max(Tuning::SHORT_QUEUE) {
            self.keys.shrink_to_fit();
        }
        Some(key)
    }

    /// Lets out the first job of a key, if its turn has come.
    pub fn advance(&mut self, key: KeyHash, generation: Generation) -> Option<(Entry, Option<RetryAt>)> {
        let (&index, first) = self.behind.range(line(key, generation)).next()?;
        if first.is_blocked || self.out_of(key, generation).next().is_some() {
            return None;
        }
        let Behind { entry, retry, .. } = self.behind.remove(&index)?;
        self.push_out(Rank { key: index.0, sequence: index.2 }, &entry);
        Some((entry, retry.map(|retry| *retry)))
    }

    /// Returns the keys that it has unblocked, and one that is still blocked.
    pub fn unblock(
        &mut self,
        generation: Generation,
        is_blocked: impl Fn(KeyHash) -> bool,
    ) -> (Vec<KeyHash>, Option<KeyHash>) {
        let (mut freed, mut still_blocked, blocked) = (Vec::new(), None, self.blocked);
        for (&(key, of, _), job) in self.behind.iter_mut().filter(|(_, job)| job.is_blocked).take(blocked) {
            if of != generation || still_blocked == Some(key) {
                continue;
            } else if freed.last() != Some(&key) && is_blocked(key) {
                still_blocked = Some(key);
                continue;
            }
            freed.extend((freed.last() != Some(&key)).then_some(key));
            (job.is_blocked, self.blocked) = (false, self.blocked - 1);
        }
        (freed, still_blocked)
    }

    /// Takes the jobs that `unwanted` picks.
    pub fn extract(&mut self, mut unwanted: impl FnMut(&Entry) -> bool) {
        let picked = Vec::from_iter(self.behind.iter().filter(|(_, job)| unwanted(&job.entry)).map(|(at, _)| *at));
        picked.into_iter().for_each(|index| self.send_out(index));
    }

    /// Takes the last job of the longest line, for as long as `take` wants it.
    pub fn cut_tails(&mut self, mut take: impl FnMut(&Entry) -> bool) {
        let mut lengths = Vec::<(usize, KeyHash, Generation)>::new();
        for &(key, generation, _) in self.behind.keys() {
            let same = lengths.pop_if(|(_, other, of)| (*other, *of) == (key, generation));
            lengths.push((same.map_or(1, |(length, ..)| length + 1), key, generation));
        }
        let mut longest = BinaryHeap::from(lengths);
        while let Some((length, key, generation)) = longest.pop()
            && let Some((&index, last)) = self.behind.range(line(key, generation)).next_back()
            && take(&last.entry)
        {
            self.send_out(index);
            longest.extend((length > 1).then_some((length - 1, key, generation)));
        }
    }

    /// It counts as out until it has ended.
    fn send_out(&mut self, index: Index) {
        if let Some(Behind { entry, is_blocked, .. }) = self.behind.remove(&index) {
            self.blocked -= usize::from(is_blocked);
            self.push_out(Rank { key: index.0, sequence: index.2 }, &entry);
        }
    }

    pub fn end_backoffs(&mut self) {
        self.behind.values_mut().for_each(|job| job.retry = None);
    }

    /// The jobs that follow one that is out, if it is time to fetch their payloads. The queue's keys share `count`.
    pub fn upcoming(&mut self, entry: &Entry, count: usize) -> Vec<Entry> {
        let Some(&key) = self.keys.get(&(entry.generation, entry.place)) else { return Vec::new() };
        let depth = (count / self.out.len()).max(1);
        let mut following = self.behind.range_mut(line(key, entry.generation)).map(|(_, job)| job).peekable();
        if following.peek().is_none_or(|next| next.is_fetched) {
            return Vec::new();
        }
        let fetch = |(position, job): (usize, &mut Behind)| {
            job.is_fetched = position < depth / 2;
            job.entry
        };
        following.take(depth).enumerate().map(fetch).collect()
    }

    /// With repeats, and in no order.
    pub fn keys(&self, generation: Generation) -> impl Iterator<Item = KeyHash> {
        let behind = self.behind.keys().map(|(key, of, _)| (*key, *of));
        self.out
            .keys()
            .map(|(key, of, _)| (*key, *of))
            .chain(behind)
            .filter(move |(_, of)| *of == generation)
            .map(|(key, _)| key)
    }

    /// The generation's JobDB has been let go, and its waiting jobs were forgotten before.
    pub fn forget(&mut self, generation: Generation) {
        self.out.retain(|(_, of, _), _| *of != generation);
        self.keys.retain(|(of, _), _| *of != generation);
    }

    pub fn earlier_job(&self, Rank { key, sequence }: Rank, generations: &[Generation]) -> EarlierJob {
        let firsts = generations.iter().flat_map(|generation| {
            let out = self.out_of(key, *generation).min();
            let behind = self.behind.range(line(key, *generation)).next().map(|(index, job)| (index.2, job.entry.id));
            out.into_iter().chain(behind)
        });
        let is_blocked =
            |generation: &Generation| self.behind.get(&(key, *generation, sequence)).is_some_and(|job| job.is_blocked);
        EarlierJob {
            first: firsts.min().filter(|(first, _)| *first < sequence),
            is_blocked: generations.iter().any(is_blocked),
        }
    }

    /// The first job that is behind, in each of the first few lines. It keeps a listing cheap on a million.
    fn sample(&self) -> impl Iterator<Item = (&Index, &Behind)> {
        let after = |&(key, generation, _): &Index| {
            self.behind.range((Excluded((key, generation, u64::MAX)), Unbounded)).next()
        };
        std::iter::successors(self.behind.first_key_value(), move |(index, _)| after(index)).take(Tuning::SURVEY_LINES)
    }

    pub fn oldest(&self) -> Option<Timestamp> {
        self.sample().map(|(_, job)| job.entry.created_at).min()
    }

    /// Of the jobs that others wait for, the one that was accepted first.
    pub fn awaited(&self) -> Option<JobId> {
        let heads = self.sample().filter_map(|((key, of, _), _)| self.out_of(*key, *of).next());
        heads.min().map(|(_, id)| id)
    }
}

//! The lines of one queue's order keys. Of each key in each JobDB, only the first job is out: among the queue's other
//! waiting jobs, in an attempt, or leaving. The rest stand behind it here.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use centrifuge_schemas::JobId;
use centrifuge_schemas::control::EarlierJob;
use centrifuge_schemas::order::{KeyHash, Turn};

use super::entry::{Entry, Generation, RetryAt};
use super::tuning::Tuning;

/// With the sequence number.
type Rank = (KeyHash, Generation, u64);

#[derive(Debug, Default)]
pub struct Lines {
    behind: BTreeMap<Rank, Behind>,
    /// A job is out until its end is in the journal, or else for as long as its JobDB is here.
    out: BTreeMap<Rank, JobId>,
    turns: BTreeMap<(Generation, JobId), Turn>,
    /// Of `behind`.
    held: usize,
}

#[derive(Debug)]
struct Behind {
    entry: Entry,
    retry: Option<Box<RetryAt>>,
    /// Another JobDB may have an earlier job of its key.
    is_held: bool,
    /// Its payload was asked for, with more that follow.
    is_fetched: bool,
}

fn line(key: KeyHash, generation: Generation) -> RangeInclusive<Rank> {
    (key, generation, 0)..=(key, generation, u64::MAX)
}

impl Lines {
    pub fn is_empty(&self) -> bool {
        self.behind.is_empty() && self.out.is_empty()
    }

    pub fn behind(&self) -> usize {
        self.behind.len()
    }

    pub fn has_line(&self, key: KeyHash, generation: Generation) -> bool {
        self.out.range(line(key, generation)).next().is_some()
            || self.behind.range(line(key, generation)).next().is_some()
    }

    /// JobDBs that never met, as after a move from SQLite, may have given two jobs one number.
    fn free_rank(&self, Turn { key, mut sequence }: Turn, generation: Generation) -> Rank {
        while [(key, generation, sequence)].iter().any(|at| self.behind.contains_key(at) || self.out.contains_key(at)) {
            sequence = sequence.wrapping_add(1);
        }
        (key, generation, sequence)
    }

    pub fn push_behind(&mut self, turn: Turn, entry: Entry, retry: Option<RetryAt>, is_held: bool) {
        let behind = Behind { entry, retry: retry.map(Box::new), is_held, is_fetched: false };
        self.behind.insert(self.free_rank(turn, entry.generation), behind);
        self.held += usize::from(is_held);
    }

    pub fn push_out(&mut self, turn: Turn, entry: &Entry) {
        self.note_out(self.free_rank(turn, entry.generation), entry.id);
    }

    fn note_out(&mut self, rank @ (key, generation, sequence): Rank, id: JobId) {
        self.out.insert(rank, id);
        self.turns.insert((generation, id), Turn { key, sequence });
    }

    /// A job's end is in the journal. Returns its key, if it has one.
    pub fn end(&mut self, entry: &Entry) -> Option<KeyHash> {
        let Turn { key, sequence } = self.turns.remove(&(entry.generation, entry.id))?;
        self.out.remove(&(key, entry.generation, sequence));
        Some(key)
    }

    /// Lets out the first job of a key, if its turn has come.
    pub fn advance(&mut self, key: KeyHash, generation: Generation) -> Option<(Entry, Option<RetryAt>)> {
        let (&rank, first) = self.behind.range(line(key, generation)).next()?;
        if first.is_held || self.out.range(line(key, generation)).next().is_some() {
            return None;
        }
        let Behind { entry, retry, .. } = self.behind.remove(&rank)?;
        self.note_out(rank, entry.id);
        Some((entry, retry.map(|retry| *retry)))
    }

    /// Returns the keys that it has stopped holding, and one that it still holds.
    pub fn stop_holding(
        &mut self,
        generation: Generation,
        is_blocked: impl Fn(KeyHash) -> bool,
    ) -> (Vec<KeyHash>, Option<KeyHash>) {
        let (mut freed, mut still_held, held) = (Vec::new(), None, self.held);
        for (&(key, of, _), job) in self.behind.iter_mut().filter(|(_, job)| job.is_held).take(held) {
            if of != generation || still_held == Some(key) {
                continue;
            } else if freed.last() != Some(&key) && is_blocked(key) {
                still_held = Some(key);
                continue;
            }
            freed.extend((freed.last() != Some(&key)).then_some(key));
            (job.is_held, self.held) = (false, self.held - 1);
        }
        (freed, still_held)
    }

    /// Takes the jobs that `unwanted` picks, the last of each line first. They count as out until they have ended.
    pub fn extract(&mut self, mut unwanted: impl FnMut(&Entry) -> bool) {
        let ranks = Vec::from_iter(self.behind.iter().rev().filter(|(_, job)| unwanted(&job.entry)).map(|(at, _)| *at));
        for rank in ranks {
            let Some(Behind { entry, is_held, .. }) = self.behind.remove(&rank) else { continue };
            self.held -= usize::from(is_held);
            self.note_out(rank, entry.id);
        }
    }

    pub fn end_backoffs(&mut self) {
        self.behind.values_mut().for_each(|job| job.retry = None);
    }

    /// The jobs that follow one that is out, if it is time to fetch their payloads. The queue's keys share `count`.
    pub fn upcoming(&mut self, entry: &Entry, count: usize) -> Vec<Entry> {
        let Some(turn) = self.turns.get(&(entry.generation, entry.id)) else { return Vec::new() };
        let depth = (count / self.out.len()).max(1);
        let mut following = self.behind.range_mut(line(turn.key, entry.generation)).map(|(_, job)| job).peekable();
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
        self.out.keys().chain(self.behind.keys()).filter(move |(_, of, _)| *of == generation).map(|(key, ..)| *key)
    }

    /// The generation's JobDB has been let go, and its waiting jobs were forgotten before.
    pub fn forget(&mut self, generation: Generation) {
        self.out.retain(|(_, of, _), _| *of != generation);
        self.turns.retain(|(of, _), _| *of != generation);
    }

    pub fn earlier_job(&self, Turn { key, sequence }: Turn, generations: &[Generation]) -> EarlierJob {
        let firsts = generations.iter().flat_map(|generation| {
            let out = self.out.range(line(key, *generation)).next().map(|(rank, id)| (rank.2, *id));
            let behind = self.behind.range(line(key, *generation)).next().map(|(rank, job)| (rank.2, job.entry.id));
            out.into_iter().chain(behind)
        });
        let is_held =
            |generation: &Generation| self.behind.get(&(key, *generation, sequence)).is_some_and(|job| job.is_held);
        EarlierJob {
            first: firsts.min().filter(|(first, _)| *first < sequence),
            is_held: generations.iter().any(is_held),
        }
    }

    /// Of the first few lines that have a job out and others behind it, the job that was accepted first.
    pub fn awaited(&self) -> Option<JobId> {
        let after = |&(key, generation, _): &Rank| self.behind.range((key, generation, u64::MAX)..).next();
        let firsts = std::iter::successors(self.behind.first_key_value(), |(rank, _)| after(rank));
        let heads =
            firsts.take(Tuning::SURVEY_LINES).filter_map(|((key, of, _), _)| self.out.range(line(*key, *of)).next());
        heads.min_by_key(|((.., sequence), _)| *sequence).map(|(_, id)| *id)
    }
}

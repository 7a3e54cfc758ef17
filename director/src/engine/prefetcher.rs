//! Chooses which payloads to read back from one JobDB, of those that the cache does not have.

use std::collections::btree_map::Entry::Occupied;
use std::collections::{BTreeMap, VecDeque};
use std::iter::from_fn;
use std::sync::Arc;

use centrifuge_schemas::{Job, JobId};
use centrifuge_storage::jobdb::JobRef;

use super::cache::Cache;
use crate::scheduler::{Entry, Start, Ticket};

/// One read, and how many may be under way.
const READ_JOBS: usize = 512;
const READ_BYTES: u64 = 2 << 20;
const MAX_READS: usize = 2;

#[derive(Default)]
pub struct Prefetcher {
    /// Attempts that have their slot and lack only payloads. They are read first.
    starts: BTreeMap<Ticket, Waiting>,
    /// With each one's place in its attempt.
    lacking: BTreeMap<JobId, (Ticket, usize)>,
    urgent: VecDeque<Entry>,
    ahead: VecDeque<Entry>,
    reads: usize,
}

struct Waiting {
    start: Start,
    jobs: Vec<Option<Arc<Job>>>,
    lacking: usize,
}

impl Prefetcher {
    /// `jobs` are all of the attempt's, with the payloads that are at hand.
    pub fn fetch_for(&mut self, start: Start, jobs: impl Iterator<Item = (Entry, Option<Arc<Job>>)>) {
        let mut waiting = Waiting { start, jobs: Vec::new(), lacking: 0 };
        for (place, (entry, job)) in jobs.enumerate() {
            if job.is_none() {
                self.lacking.insert(entry.id, (start.ticket, place));
                self.urgent.push_back(entry);
                waiting.lacking += 1;
            }
            waiting.jobs.push(job);
        }
        self.starts.insert(start.ticket, waiting);
    }

    /// For a job that has a reservation in the cache.
    pub fn fetch_ahead(&mut self, entry: Entry) {
        self.ahead.push_back(entry);
    }

    /// Gives up the attempts that wait here.
    pub fn withdraw(&mut self) -> impl Iterator<Item = Start> + use<> {
        self.urgent.clear();
        self.ahead.clear();
        self.lacking.clear();
        std::mem::take(&mut self.starts).into_values().map(|waiting| waiting.start)
    }

    /// Leaves out what nobody waits for any more. Once attempts have overtaken the reads, each job would otherwise be
    /// read twice, and the reads might never get ahead again.
    pub fn next_read(&mut self, cache: &Cache) -> Option<Vec<JobRef>> {
        if self.reads >= MAX_READS {
            return None;
        }
        // While attempts fill every read, nothing else shortens this list.
        if self.ahead.len() > 2 * cache.jobs() {
            self.ahead.retain(|entry| cache.awaits(&entry.id));
        }
        let urgent = from_fn(|| self.urgent.pop_front()).filter(|entry| self.lacking.contains_key(&entry.id));
        let ahead = from_fn(|| self.ahead.pop_front()).filter(|entry| cache.awaits(&entry.id));
        let (mut jobs, mut bytes) = (Vec::new(), 0);
        for entry in urgent.chain(ahead) {
            bytes += u64::from(entry.size);
            jobs.push(entry.to_ref());
            if jobs.len() >= READ_JOBS || bytes >= READ_BYTES {
                break;
            }
        }
        jobs.sort_unstable();
        jobs.dedup();
        self.reads += usize::from(!jobs.is_empty());
        (!jobs.is_empty()).then_some(jobs)
    }

    /// Ends a read. Returns the attempts that now have all their jobs; the other jobs go to the cache.
    pub fn fetched(&mut self, jobs: Vec<Job>, cache: &mut Cache) -> Vec<(Start, Vec<Arc<Job>>)> {
        self.reads -= 1;
        let mut ready = Vec::new();
        for job in jobs.into_iter().map(Arc::new) {
            let wanted = self.lacking.remove(&job.id).map(|(ticket, place)| (self.starts.entry(ticket), place));
            let Some((Occupied(mut waiting), place)) = wanted else {
                cache.fill(job);
                continue;
            };
            waiting.get_mut().jobs[place] = Some(job);
            waiting.get_mut().lacking -= 1;
            if waiting.get().lacking == 0 {
                let Waiting { start, jobs, .. } = waiting.remove();
                ready.push((start, jobs.into_iter().flatten().collect()));
            }
        }
        ready
    }

    /// The attempt that still waits for this job, if any.
    pub fn take(&mut self, id: &JobId) -> Option<Start> {
        self.starts.remove(&self.lacking.remove(id)?.0).map(|waiting| waiting.start)
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{NOW, entry, id};
    use super::*;

    /// So many jobs were asked for ahead of need, and some of them then left the cache unread.
    fn overtaken(asked: u128, gone: std::ops::Range<u128>) -> (Prefetcher, Cache) {
        let (mut prefetcher, mut cache) = (Prefetcher::default(), Cache::new(1 << 30));
        for entry in (0..asked).map(entry) {
            assert!(cache.reserve(entry.id, entry.size, NOW));
            prefetcher.fetch_ahead(entry);
        }
        gone.for_each(|number| assert!(cache.take(&id(number)).is_none()));
        (prefetcher, cache)
    }

    #[test]
    fn jobs_that_nobody_waits_for_are_not_read() {
        let (mut prefetcher, cache) = overtaken(10, 0..3);
        prefetcher.urgent.push_back(prefetcher.ahead[0]);
        assert_eq!(prefetcher.next_read(&cache), Some((3..10).map(|number| entry(number).to_ref()).collect()));
        assert_eq!(prefetcher.next_read(&cache), None);
    }

    #[test]
    fn the_cache_bounds_the_list_of_jobs_to_read_ahead() {
        let (mut prefetcher, cache) = overtaken(10_000, 1000..10_000);
        assert_eq!(prefetcher.next_read(&cache).unwrap().len(), READ_JOBS);
        assert_eq!(prefetcher.ahead.len(), 1000 - READ_JOBS);
    }

    #[test]
    fn a_further_read_waits_for_one_to_end() {
        let (mut prefetcher, mut cache) = overtaken(10_000, 0..0);
        assert_eq!(from_fn(|| prefetcher.next_read(&cache)).count(), MAX_READS);
        prefetcher.fetched(Vec::new(), &mut cache);
        assert_eq!(from_fn(|| prefetcher.next_read(&cache)).count(), 1);
    }
}

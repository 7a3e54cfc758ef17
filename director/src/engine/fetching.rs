//! Reading back payloads that the cache had no room for.

use std::collections::{BTreeMap, VecDeque};
use std::iter::from_fn;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::{Job, JobId, Timestamp};
use centrifuge_storage::Result as Stored;
use centrifuge_storage::jobdb::{Damage, read_around_damage};

use super::{Engine, Event};
use crate::cache::{Cache, Claim};
use crate::scheduler::{Entry, Generation, Start};

/// One read, and how many may be under way on one JobDB.
const READ_JOBS: usize = 512;
const READ_BYTES: u64 = 2 << 20;
const READS: usize = 2;
/// Paced attempts that have waited longer for their payloads would go out in a bunch, so they queue again.
const LATE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Fetches {
    /// Attempts that have their slot and lack only their payload. They are read first.
    starts: BTreeMap<JobId, Start>,
    urgent: VecDeque<Entry>,
    ahead: VecDeque<Entry>,
    reads: usize,
}

pub struct Fetched {
    asked: Vec<JobId>,
    jobs: Stored<(Vec<Job>, Vec<Damage>)>,
}

impl Fetches {
    /// Gives up the attempts that wait here.
    pub fn withdraw(&mut self) -> impl Iterator<Item = Start> + use<> {
        self.urgent.clear();
        self.ahead.clear();
        std::mem::take(&mut self.starts).into_values()
    }

    /// Leaves out what nobody waits for any more. Once attempts have overtaken the reads, each job would otherwise be
    /// read twice, and the reads might never get ahead again.
    fn next_read(&mut self, cache: &Cache) -> Option<Vec<JobId>> {
        // While attempts fill every read, nothing else shortens this list.
        if self.ahead.len() > 2 * cache.jobs() {
            self.ahead.retain(|entry| cache.awaits(&entry.id));
        }
        let urgent = from_fn(|| self.urgent.pop_front()).filter(|entry| self.starts.contains_key(&entry.id));
        let ahead = from_fn(|| self.ahead.pop_front()).filter(|entry| cache.awaits(&entry.id));
        let (mut ids, mut bytes) = (Vec::new(), 0);
        for entry in urgent.chain(ahead) {
            bytes += u64::from(entry.size);
            ids.push(entry.id);
            if ids.len() >= READ_JOBS || bytes >= READ_BYTES {
                break;
            }
        }
        ids.sort_unstable();
        ids.dedup();
        (!ids.is_empty()).then_some(ids)
    }
}

impl Engine {
    pub(super) fn fetch_for(&mut self, start: Start, now: Timestamp) {
        let Some(holding) = self.holdings.get_mut(&start.entry.generation) else {
            return self.scheduler.abandon(start.ticket, now);
        };
        holding.fetches.starts.insert(start.entry.id, start);
        holding.fetches.urgent.push_back(start.entry);
    }

    pub(super) fn fetch_ahead(&mut self, start: &Start, now: Timestamp) {
        for entry in self.scheduler.upcoming(start.ticket, now) {
            if let Some(holding) = self.holdings.get_mut(&entry.generation)
                && self.cache.reserve(entry.id, entry.size, now)
            {
                holding.fetches.ahead.push_back(entry);
            }
        }
    }

    pub(super) fn fetch(&mut self) {
        for (&generation, holding) in &mut self.holdings {
            while holding.fetches.reads < READS
                && let Some(asked) = holding.fetches.next_read(&self.cache)
            {
                holding.fetches.reads += 1;
                let (db, trouble) = (holding.db.clone(), holding.reading.clone());
                self.tasks.spawn(holding.guard(async move {
                    let jobs = trouble.persist(|| read_around_damage(&*db, &asked, |ids| db.jobs(ids))).await;
                    Event::Fetched(generation, Fetched { asked, jobs })
                }));
            }
        }
    }

    pub(super) fn on_fetched(&mut self, generation: Generation, fetched: Fetched, now: Timestamp) {
        let Some(holding) = self.holdings.get_mut(&generation) else { return };
        holding.fetches.reads -= 1;
        let (jobs, damaged) = match fetched.jobs {
            Ok(read) => read,
            Err(error) => return self.lose(generation, &error, now),
        };
        self.metrics.fetched.inc_by(jobs.len() as u64);
        holding.note_damage(damaged);
        let mut ready = Vec::new();
        for job in jobs.into_iter().map(Arc::new) {
            match holding.fetches.starts.remove(&job.id) {
                Some(start) => ready.push((start, job)),
                None => self.cache.fill(job),
            }
        }
        for id in &fetched.asked {
            let Some(start) = holding.fetches.starts.remove(id) else { continue };
            if holding.damage.is_none() {
                holding.note_damage([Damage::new(*id, "it has no row in jobs")]);
            }
            self.scheduler.abandon(start.ticket, now);
        }
        for (start, job) in ready {
            let late = now.since(start.at) > LATE && self.scheduler.is_timed(start.ticket, now);
            if late && self.cache.offer(job.clone(), start.entry.size, Claim::Ahead, now) {
                self.scheduler.put_back(start.ticket, now);
            } else {
                self.launch(start, job, now);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::ZERO;

    fn id(number: u128) -> JobId {
        JobId::new(NOW, number.to_be_bytes())
    }

    /// So many jobs were asked for ahead of need, and some of them then left the cache unread.
    fn overtaken(asked: u128, gone: std::ops::Range<u128>) -> (Fetches, Cache) {
        let (mut fetches, mut cache) = (Fetches::default(), Cache::new(1 << 30));
        for id in (0..asked).map(id) {
            assert!(cache.reserve(id, 100, NOW));
            fetches.ahead.push_back(Entry {
                id,
                generation: Generation(0),
                attempts: 0,
                size: 100,
                created_at: NOW,
                expire_at: NOW,
                waiting_since: NOW,
            });
        }
        gone.for_each(|number| assert!(cache.take(&id(number)).is_none()));
        (fetches, cache)
    }

    #[test]
    fn jobs_that_nobody_waits_for_are_not_read() {
        let (mut fetches, cache) = overtaken(10, 0..3);
        fetches.urgent.push_back(fetches.ahead[0]);
        assert_eq!(fetches.next_read(&cache), Some((3..10).map(id).collect()));
        assert_eq!(fetches.next_read(&cache), None);
    }

    #[test]
    fn the_cache_bounds_the_list_of_jobs_to_read_ahead() {
        let (mut fetches, cache) = overtaken(10_000, 1000..10_000);
        assert_eq!(fetches.next_read(&cache).unwrap().len(), READ_JOBS);
        assert_eq!(fetches.ahead.len(), 1000 - READ_JOBS);
    }
}

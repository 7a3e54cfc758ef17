//! The payloads of waiting jobs, within a fixed number of bytes. Whatever is not here is in a JobDB.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::{Job, JobId, Timestamp};
use foldhash::HashMap;

/// A job that was expected to start soon and has not after this long gives up its claim.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(3);

/// Why a payload is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// New, and near the head of a queue that is moving.
    Soon,
    /// Fetched ahead of need.
    Ahead,
    /// In a backlog.
    Later,
}

impl Claim {
    /// The most that such payloads may have of the cache. Backlogs get little: they must not crowd out queues that keep
    /// up, and nearly all of a long one is read back anyway.
    fn share(self, capacity: u64) -> u64 {
        match self {
            Self::Soon => capacity,
            Self::Ahead => capacity / 2,
            Self::Later => capacity / 4,
        }
    }
}

struct Slot {
    /// `None` while it is being fetched.
    job: Option<Arc<Job>>,
    size: u32,
    claim: Claim,
    since: Timestamp,
}

pub struct Cache {
    slots: HashMap<JobId, Slot>,
    capacity: u64,
    /// By claim.
    bytes: [u64; 3],
    swept_at: Timestamp,
}

impl Cache {
    pub fn new(capacity: u64) -> Self {
        Self { slots: HashMap::default(), capacity, bytes: [0; 3], swept_at: Timestamp::ZERO }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.iter().sum()
    }

    pub fn jobs(&self) -> usize {
        self.slots.len()
    }

    /// Whether new jobs that could go out at once are accumulating.
    pub fn is_pressed(&self) -> bool {
        self.bytes[Claim::Soon as usize] > self.capacity / 8
    }

    fn fits(&self, claim: Claim, size: u32) -> bool {
        let share = claim.share(self.capacity);
        self.bytes() + u64::from(size) <= self.capacity && self.bytes[claim as usize] + u64::from(size) <= share
    }

    fn insert(&mut self, id: JobId, slot: Slot) -> bool {
        let admitted = self.fits(slot.claim, slot.size) && !self.slots.contains_key(&id);
        if admitted {
            self.bytes[slot.claim as usize] += u64::from(slot.size);
            self.slots.insert(id, slot);
        }
        admitted
    }

    /// Keeps the job if there is room, and says whether there was.
    pub fn offer(&mut self, job: Arc<Job>, size: u32, claim: Claim, now: Timestamp) -> bool {
        self.insert(job.id, Slot { job: Some(job), size, claim, since: now })
    }

    /// Reserves space for a job. Returns whether it should now be fetched.
    pub fn reserve(&mut self, id: JobId, size: u32, now: Timestamp) -> bool {
        self.insert(id, Slot { job: None, size, claim: Claim::Ahead, since: now })
    }

    /// Whether space is reserved for a job that has not come yet.
    pub fn awaits(&self, id: &JobId) -> bool {
        self.slots.get(id).is_some_and(|slot| slot.job.is_none())
    }

    /// Keeps a fetched job if its space is still reserved.
    pub fn fill(&mut self, job: Arc<Job>) {
        if let Some(slot) = self.slots.get_mut(&job.id) {
            slot.job = Some(job);
        }
    }

    pub fn take(&mut self, id: &JobId) -> Option<(Arc<Job>, Claim)> {
        let slot = self.slots.remove(id)?;
        self.bytes[slot.claim as usize] -= u64::from(slot.size);
        Some((slot.job?, slot.claim))
    }

    /// Moves jobs that did not start after all among the backlogs, or drops them.
    pub fn sweep(&mut self, now: Timestamp) {
        let Self { slots, bytes, capacity, swept_at } = self;
        let urgent = bytes[Claim::Soon as usize] + bytes[Claim::Ahead as usize];
        if now.since(*swept_at) < CLAIM_TIMEOUT / 3 || urgent < *capacity / 16 {
            return;
        }
        *swept_at = now;
        slots.retain(|_, slot| {
            if slot.claim == Claim::Later || now.since(slot.since) < CLAIM_TIMEOUT {
                return true;
            }
            bytes[slot.claim as usize] -= u64::from(slot.size);
            slot.claim = Claim::Later;
            let fits = bytes[Claim::Later as usize] + u64::from(slot.size) <= Claim::Later.share(*capacity);
            let keep = slot.job.is_some() && fits;
            bytes[Claim::Later as usize] += if keep { u64::from(slot.size) } else { 0 };
            keep
        });
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{id, job};
    use super::*;

    const SIZE: u32 = 1000;

    /// How many of the jobs it keeps.
    fn offer(cache: &mut Cache, numbers: std::ops::Range<u128>, claim: Claim) -> usize {
        numbers.filter(|number| cache.offer(job(*number), SIZE, claim, Timestamp::ZERO)).count()
    }

    #[test]
    fn backlogs_get_a_quarter_and_nobody_more_than_all() {
        let mut cache = Cache::new(100 * u64::from(SIZE));
        assert_eq!(offer(&mut cache, 0..1000, Claim::Later), 25);
        assert_eq!(offer(&mut cache, 1000..2000, Claim::Soon), 75);
        assert!(!cache.reserve(id(2000), SIZE, Timestamp::ZERO));
        assert!(cache.take(&id(0)).is_some() && cache.reserve(id(2000), SIZE, Timestamp::ZERO));
    }

    #[test]
    fn jobs_that_do_not_start_after_all_give_up_their_space() {
        let mut cache = Cache::new(100 * u64::from(SIZE));
        offer(&mut cache, 0..100, Claim::Soon);
        cache.sweep(Timestamp::ZERO + CLAIM_TIMEOUT / 2);
        assert!(cache.is_pressed());
        cache.sweep(Timestamp::ZERO + CLAIM_TIMEOUT);
        assert!(!cache.is_pressed());
        assert_eq!(offer(&mut cache, 100..200, Claim::Soon), 75);
    }
}

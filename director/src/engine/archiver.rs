//! Chooses which of one JobDB's given-up jobs go into the next archive object. They wait in the JobDB, and are read when
//! their object is made.

use std::collections::VecDeque;
use std::time::Duration;

use centrifuge_schemas::limits::weight;
use centrifuge_schemas::{JobId, Timestamp};
use centrifuge_storage::jobdb::{JobRef, Page};

/// One object, before compression.
pub const OBJECT_JOBS: usize = 5000;
const OBJECT_BYTES: u64 = 8 << 20;
/// Ids that are remembered. Any more are found again by a scan, so an outage of the archive costs no memory.
const MAX_REMEMBERED: usize = 100_000;

#[derive(Debug, PartialEq, Eq)]
pub enum ArchiveWork {
    Upload(Vec<JobRef>),
    /// Find the jobs in the state `archiving`, after this one.
    Rescan(Option<JobId>),
}

#[derive(Default)]
pub struct Archiver {
    /// With their weights.
    jobs: VecDeque<(JobRef, u32)>,
    bytes: u64,
    since: Timestamp,
    /// Jobs in the state `archiving`, remembered or not.
    pub waiting: u64,
    /// Jobs whose final state has been committed.
    confirmed: u64,
    /// Some were not remembered.
    spilled: bool,
    /// Where the scan for those goes on, if one has begun.
    scan_after: Option<JobId>,
    busy: bool,
    /// Jobs of the last object whose final state is not committed yet. A scan would find them again.
    unconfirmed: usize,
}

impl Archiver {
    /// A job's `archiving` is committed.
    pub fn add(&mut self, job: JobRef, weight: u32, now: Timestamp) {
        self.waiting += 1;
        self.remember(job, weight, now);
    }

    /// What to start now, if the first job has waited for `delay` or an object is full.
    pub fn next(&mut self, delay: Duration, may_scan: bool, now: Timestamp) -> Option<ArchiveWork> {
        if self.is_busy() {
            return None;
        }
        let is_full = self.jobs.len() >= OBJECT_JOBS || self.bytes >= OBJECT_BYTES;
        let work = if !is_full && (self.spilled || self.scan_after.is_some()) && may_scan {
            self.spilled &= self.scan_after.is_some();
            ArchiveWork::Rescan(self.scan_after)
        } else if is_full || (!self.jobs.is_empty() && now.since(self.since) >= delay) {
            ArchiveWork::Upload(self.next_object())
        } else {
            return None;
        };
        self.busy = true;
        Some(work)
    }

    pub fn rescanned(&mut self, page: &Page) {
        (self.busy, self.scan_after) = (false, page.next);
        page.jobs
            .iter()
            .for_each(|job| self.remember(job.to_ref(), weight(job.size, job.last.attempt), Timestamp::ZERO));
    }

    pub fn uploaded(&mut self, jobs: usize) {
        (self.busy, self.unconfirmed) = (false, jobs);
    }

    /// One job's final state is committed.
    pub fn confirm(&mut self) {
        self.confirmed += 1;
        self.waiting = self.waiting.saturating_sub(1);
        self.unconfirmed = self.unconfirmed.saturating_sub(1);
    }

    /// How many jobs are archived, and how many it has been given.
    pub fn progress(&self) -> (u64, u64) {
        (self.confirmed, self.confirmed + self.waiting)
    }

    pub fn is_busy(&self) -> bool {
        self.busy || self.awaits_commit()
    }

    pub fn awaits_commit(&self) -> bool {
        self.unconfirmed > 0
    }

    fn remember(&mut self, job: JobRef, weight: u32, now: Timestamp) {
        if self.jobs.len() >= MAX_REMEMBERED {
            self.spilled = true;
            return;
        }
        if self.jobs.is_empty() {
            self.since = now;
        }
        self.bytes += u64::from(weight);
        self.jobs.push_back((job, weight));
    }

    fn next_object(&mut self) -> Vec<JobRef> {
        let (mut jobs, before) = (Vec::new(), self.bytes);
        while jobs.len() < OBJECT_JOBS
            && before - self.bytes < OBJECT_BYTES
            && let Some((job, weight)) = self.jobs.pop_front()
        {
            self.bytes -= u64::from(weight);
            jobs.push(job);
        }
        // A scan finds remembered jobs too.
        jobs.sort_unstable();
        jobs.dedup();
        jobs
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{NOW, entry, id};
    use super::*;

    const DELAY: Duration = Duration::from_secs(5);

    #[test]
    fn an_object_waits_for_more_jobs_and_for_the_last_one_to_be_confirmed() {
        let mut archiver = Archiver::default();
        archiver.add(entry(1).to_ref(), 100, NOW);
        assert_eq!(archiver.next(DELAY, true, NOW), None);
        assert_eq!(archiver.next(DELAY, true, NOW + DELAY), Some(ArchiveWork::Upload(vec![entry(1).to_ref()])));
        archiver.add(entry(2).to_ref(), 100, NOW);
        archiver.uploaded(1);
        assert_eq!(archiver.next(DELAY, true, NOW + DELAY), None);
        archiver.confirm();
        assert_eq!(archiver.next(DELAY, true, NOW + DELAY), Some(ArchiveWork::Upload(vec![entry(2).to_ref()])));
    }

    #[test]
    fn jobs_that_are_not_remembered_are_scanned_for_to_the_last_page() {
        let mut archiver = Archiver::default();
        (0..=MAX_REMEMBERED as u128).for_each(|number| archiver.add(entry(number).to_ref(), 100, NOW));
        for _ in 0..MAX_REMEMBERED / OBJECT_JOBS {
            assert!(matches!(archiver.next(DELAY, true, NOW), Some(ArchiveWork::Upload(_))));
            archiver.uploaded(0);
        }
        assert_eq!(archiver.next(DELAY, false, NOW), None);
        for (after, next) in [(None, Some(id(7))), (Some(id(7)), None)] {
            assert_eq!(archiver.next(DELAY, true, NOW), Some(ArchiveWork::Rescan(after)));
            archiver.rescanned(&Page { next, ..Page::default() });
        }
        assert_eq!(archiver.next(DELAY, true, NOW), None);
    }
}

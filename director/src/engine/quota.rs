//! How many bytes of jobs a Director has room for.
//!
//! A JobDB only grows, and space comes back when its live jobs have been copied to the next one. So a disk must hold
//! the waiting jobs, as much again of finished ones, the copy, and what arrives while it is made: waiting jobs get a
//! quarter. As it fills, long queues are refused first, then all new jobs, and a drain's copies last.
//!
//! Overflow to an archive on the same disk frees little. So it stops when that disk is short, and a disk that fills
//! brings it no nearer.

use std::time::Duration;

use centrifuge_schemas::Timestamp;
use centrifuge_storage::jobdb::Space;

/// What is kept free for transitions and SQLite's logs: two fifths of a small disk, or this.
const RESERVE: u64 = 64 << 20;
const WAITING_PART: u64 = 4;
/// SQLite writes a job to its log, and then to its file.
const WRITES: u64 = 2;
const MEASURE_EVERY: Duration = Duration::from_millis(500);
/// A shortage that a cycle can end is over in this time.
const CYCLE_TIME: Duration = Duration::from_secs(6);
/// An offer that was refused and is still wanted comes again in this time.
const REOFFER_TIME: Duration = Duration::from_secs(30);

/// Whose jobs ask for room, in the order of their claim to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Drainer,
    ShortQueues,
    LongQueue,
}

/// The bytes of a Director's jobs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub waiting: u64,
    /// With those that are being attempted, or wait for the archive.
    pub live: u64,
}

pub struct Quota {
    configured: u64,
    /// `None` on MySQL, which does not say.
    disk: Option<Disk>,
    /// `None` while a measurement is under way.
    measure_at: Option<Timestamp>,
    short_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Default)]
struct Disk {
    /// Less what has been let in since it was measured.
    free: u64,
    reserve: u64,
    /// Its part for waiting jobs; `None` if it has been full from the start.
    part: Option<u64>,
    largest_part: u64,
    has_archive: bool,
    /// The last offer that it had no room for, for as long as it has none and that may return.
    refused: u64,
    refused_at: Timestamp,
}

impl Disk {
    /// A cycle that frees less is not worth its while.
    fn least(self) -> u64 {
        self.reserve / 8
    }

    fn part(self) -> u64 {
        self.part.unwrap_or(self.least())
    }

    fn is_short(self, live: u64) -> bool {
        !self.fits(Priority::LongQueue, self.refused, live)
    }

    fn fits(self, priority: Priority, bytes: u64, live: u64) -> bool {
        let kept = match priority {
            Priority::Drainer => self.reserve / 4,
            Priority::ShortQueues => self.reserve / 2 + live.min(self.part()),
            Priority::LongQueue => self.reserve + live.max(self.part()),
        };
        self.free >= kept + bytes * WRITES
    }
}

impl Quota {
    pub fn new(configured: u64) -> Self {
        Self { configured, disk: None, measure_at: Some(Timestamp::ZERO), short_since: None }
    }

    pub fn max_bytes(&self) -> u64 {
        self.disk.and_then(|disk| disk.part).map_or(self.configured, |part| part.min(self.configured))
    }

    /// The waiting bytes beyond which held queues overflow. `live` is `None` while a recovery is still finding jobs.
    pub fn overflow_bytes(&self, live: Option<u64>) -> u64 {
        match self.disk.filter(|disk| disk.has_archive) {
            None => self.max_bytes(),
            Some(disk) if live.is_none_or(|live| disk.is_short(live)) => u64::MAX,
            Some(disk) => disk.largest_part.min(self.configured),
        }
    }

    /// Whether to measure the disk now. `measured` must follow.
    pub fn begin_measuring(&mut self, has_offers: bool, now: Timestamp) -> bool {
        self.measure_at.take_if(|at| has_offers || now >= *at).is_some()
    }

    pub fn measured(&mut self, space: Option<Space>, live: u64, now: Timestamp) {
        self.measure_at = Some(now + MEASURE_EVERY);
        // A file system without a size does not know what is free either.
        let Some(Space { size, free, jobdbs, has_archive, .. }) = space.filter(|space| space.size > 0) else { return };
        let mut disk = Disk { free, reserve: RESERVE.min(size / 5 * 2), has_archive, ..self.disk.unwrap_or_default() };
        // When something else has filled the disk, giving up jobs would free nothing.
        if free >= disk.reserve {
            disk.part = Some(((free + jobdbs - disk.reserve) / WAITING_PART).min(self.configured).max(disk.least()));
        }
        disk.largest_part = disk.largest_part.max(disk.part());
        if !disk.is_short(live) || now.since(disk.refused_at) > REOFFER_TIME {
            disk.refused = 0;
        }
        self.short_since = disk.is_short(live).then(|| self.short_since.unwrap_or(now));
        self.disk = Some(disk);
    }

    pub fn admits(&self, priority: Priority, bytes: u64, load: Load) -> bool {
        // Held queues overflow at the limit. Beyond it, the Director itself is behind.
        let times = if priority == Priority::LongQueue { 1 } else { 2 };
        load.waiting <= self.overflow_bytes(Some(load.live)).saturating_mul(times)
            && self.disk.is_none_or(|disk| disk.fits(priority, bytes, load.live))
    }

    pub fn admitted(&mut self, bytes: u64) {
        if let Some(disk) = &mut self.disk {
            disk.free = disk.free.saturating_sub(bytes * WRITES);
        }
    }

    /// Whether a drain has room to copy so much.
    pub fn can_copy(&self, live: u64) -> bool {
        self.disk.is_none_or(|disk| live == 0 || disk.free >= live + disk.reserve / 4)
    }

    /// Whether the disk needs back what a JobDB's finished jobs take, at the price of copying its live ones.
    pub fn needs_cycle(&self, live: u64, finished: u64, has_waiting_offer: bool) -> bool {
        self.disk.is_some_and(|disk| match self.is_short() || has_waiting_offer {
            true => finished >= disk.least().max(live / 4),
            false => finished >= live.max(disk.part() / 2) && disk.free < finished.saturating_mul(WAITING_PART * 2),
        })
    }

    pub fn is_short(&self) -> bool {
        self.short_since.is_some()
    }

    /// Whether there is less room than offers need, and has been for longer than a cycle takes.
    fn is_stuck(&self, now: Timestamp) -> bool {
        self.short_since.is_some_and(|since| now.since(since) > CYCLE_TIME)
    }

    /// How long an offer may wait for a cycle to make room. No other Director could take it.
    pub fn max_wait(&self, now: Timestamp) -> Option<Duration> {
        (self.disk.is_some() && !self.is_stuck(now)).then_some(CYCLE_TIME)
    }

    /// Why an offer is not admitted. If the disk is the cause, it counts as short until such an offer fits.
    pub fn refuse(&mut self, priority: Priority, bytes: u64, load: Load, now: Timestamp) -> String {
        match self.disk.as_mut().filter(|disk| !disk.fits(priority, bytes, load.live)) {
            Some(disk) => {
                (disk.refused, disk.refused_at) = (bytes, now);
                format!("the disk of data_dir is nearly full, with {} MiB free", disk.free >> 20)
            }
            None => format!("the Director has its {} bytes of waiting jobs (director.max_bytes)", self.max_bytes()),
        }
    }

    pub fn problem(&self, now: Timestamp) -> Option<String> {
        let free = self.disk.filter(|_| self.is_stuck(now))?.free >> 20;
        Some(format!(
            "the disk of data_dir is nearly full, with {free} MiB free: new jobs are refused, those of long queues \
             first, and Kafka is held back. Give it more room, or keep the archive elsewhere"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::Priority::{Drainer, LongQueue, ShortQueues};
    use super::*;

    const MIB: u64 = 1 << 20;
    const NOW: Timestamp = Timestamp::ZERO;

    fn measure(quota: &mut Quota, free: u64, jobdbs: u64, now: Timestamp) {
        quota.measured(Some(space(free, jobdbs)), 0, now);
    }

    fn space(free: u64, jobdbs: u64) -> Space {
        Space { size: 200 * MIB, free: free * MIB, jobdbs: jobdbs * MIB, ..Space::default() }
    }

    /// Returns the load of JobDBs in which every job waits.
    fn measure_shared(quota: &mut Quota, free: u64, jobdbs: u64) -> Load {
        quota.measured(Some(Space { has_archive: true, ..space(free, jobdbs) }), jobdbs * MIB, NOW);
        Load { waiting: jobdbs * MIB, live: jobdbs * MIB }
    }

    #[test]
    fn a_backlog_that_a_shared_disk_cannot_archive_stays_and_short_queues_go_on() {
        let mut quota = Quota::new(16 << 30);
        let load = measure_shared(&mut quota, 80, 120);
        assert!(quota.overflow_bytes(Some(load.live)) >= load.waiting && quota.overflow_bytes(None) >= load.waiting);
        assert!(quota.admits(ShortQueues, MIB, load) && !quota.admits(LongQueue, MIB, load));
        measure(&mut quota, 80, 120, NOW);
        assert_eq!(quota.overflow_bytes(Some(load.live)), 34 * MIB, "with the archive elsewhere");
    }

    #[test]
    fn a_shared_disk_that_fills_gradually_makes_no_job_overflow() {
        let mut quota = Quota::new(16 << 30);
        let load = measure_shared(&mut quota, 170, 30);
        assert_eq!(quota.overflow_bytes(Some(load.live)), 34 * MIB);
        for free in (0..170).rev() {
            measure_shared(&mut quota, free, 30);
            assert!(quota.overflow_bytes(Some(load.live)) >= load.waiting, "with {free} MiB free");
        }
    }

    #[test]
    fn a_batch_that_only_just_does_not_fit_is_a_problem_until_it_does() {
        let mut quota = Quota::new(16 << 30);
        let load = measure_shared(&mut quota, 96, 30);
        assert!(!quota.is_short() && !quota.admits(LongQueue, 4 * MIB, load));
        assert!(quota.refuse(LongQueue, 4 * MIB, load, NOW).contains("nearly full"));
        measure_shared(&mut quota, 96, 30);
        assert!(quota.problem(NOW + CYCLE_TIME * 2).is_some());
        measure_shared(&mut quota, 110, 30);
        assert!(quota.problem(NOW + CYCLE_TIME * 2).is_none());
    }

    #[test]
    fn as_the_disk_fills_long_queues_are_refused_first_and_a_drain_last() {
        let (mut quota, load) = (Quota::new(16 << 30), Load { waiting: 30 * MIB, live: 30 * MIB });
        for (free, admitted) in [(120, 3), (80, 2), (40, 1), (10, 0)] {
            measure(&mut quota, free, 200 - free, NOW);
            let admits = [Drainer, ShortQueues, LongQueue].map(|priority| quota.admits(priority, MIB, load));
            assert_eq!(admits, [0, 1, 2].map(|rank| rank < admitted), "with {free} MiB free");
            assert_eq!(quota.max_bytes(), 34 * MIB);
        }
    }

    #[test]
    fn a_disk_that_something_else_has_filled_makes_no_job_overflow_and_is_a_problem_until_it_is_freed() {
        let mut quota = Quota::new(16 << 30);
        measure(&mut quota, 0, 10, NOW);
        assert_eq!(quota.max_bytes(), 16 << 30);
        measure(&mut quota, 190, 10, NOW);
        measure(&mut quota, 0, 10, NOW);
        assert_eq!(quota.max_bytes(), 34 * MIB);
        let later = NOW + CYCLE_TIME * 2;
        assert!(quota.problem(NOW).is_none() && quota.problem(later).is_some() && quota.max_wait(later).is_none());
        measure(&mut quota, 190, 10, later);
        assert!(quota.problem(later).is_none());
    }
}

//! How many bytes of jobs a Director has room for.
//!
//! A JobDB only grows, and space comes back when its live jobs have been copied to the next one. So a disk must hold
//! the waiting jobs, as much again of finished ones, the copy, and what arrives while it is made: waiting jobs get a
//! quarter. As it fills, long queues are refused first, then all new jobs, and a drain's copies last.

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
const BRIEF: Duration = Duration::from_secs(6);

/// Whose jobs ask for room, in the order of their claim to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Applicant {
    Drainer,
    ShortQueues,
    LongQueue,
}

/// The bytes of a Director's jobs.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub waiting: u64,
    /// With those that are being attempted, or wait for the archive.
    pub live: u64,
}

pub struct Room {
    configured: u64,
    /// `None` on MySQL, which does not say.
    disk: Option<Disk>,
    /// `None` while a measurement is under way.
    measure_at: Option<Timestamp>,
    short_since: Option<Timestamp>,
}

#[derive(Clone, Copy)]
struct Disk {
    /// Less what has been let in since it was measured.
    free: u64,
    reserve: u64,
    /// Its part for waiting jobs; `None` if it has been full from the start.
    part: Option<u64>,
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
        self.free < self.reserve + self.part().max(live)
    }
}

impl Room {
    pub fn new(configured: u64) -> Self {
        Self { configured, disk: None, measure_at: Some(Timestamp::ZERO), short_since: None }
    }

    pub fn max_bytes(&self) -> u64 {
        self.disk.and_then(|disk| disk.part).map_or(self.configured, |part| part.min(self.configured))
    }

    /// Whether to measure the disk now. `measured` must follow.
    pub fn begin_measuring(&mut self, has_offers: bool, now: Timestamp) -> bool {
        self.measure_at.take_if(|at| has_offers || now >= *at).is_some()
    }

    pub fn measured(&mut self, space: Option<Space>, live: u64, now: Timestamp) {
        self.measure_at = Some(now + MEASURE_EVERY);
        // A file system without a size does not know what is free either.
        let Some(Space { size, free, jobdbs, .. }) = space.filter(|space| space.size > 0) else { return };
        let mut disk = Disk { free, reserve: RESERVE.min(size / 5 * 2), part: self.disk.and_then(|disk| disk.part) };
        // When something else has filled the disk, giving up jobs would free nothing.
        if free >= disk.reserve {
            disk.part = Some(((free + jobdbs - disk.reserve) / WAITING_PART).min(self.configured).max(disk.least()));
        }
        self.short_since = disk.is_short(live).then(|| self.short_since.unwrap_or(now));
        self.disk = Some(disk);
    }

    pub fn admits(&self, applicant: Applicant, bytes: u64, load: Load) -> bool {
        // Held queues overflow at the limit. Beyond it, the Director itself is behind.
        let limit = self.max_bytes().saturating_mul(if applicant == Applicant::LongQueue { 1 } else { 2 });
        let fits = |disk: Disk| {
            let kept = match applicant {
                Applicant::Drainer => disk.reserve / 4,
                Applicant::ShortQueues => disk.reserve / 2 + load.live.min(disk.part()),
                Applicant::LongQueue => disk.reserve + load.live.max(disk.part()),
            };
            disk.free >= kept + bytes * WRITES
        };
        load.waiting <= limit && self.disk.is_none_or(fits)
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
        self.short_since.is_some_and(|since| now.since(since) > BRIEF)
    }

    /// How long an offer may wait for a cycle to make room. No other Director could take it.
    pub fn patience(&self, now: Timestamp) -> Option<Duration> {
        (self.disk.is_some() && !self.is_stuck(now)).then_some(BRIEF)
    }

    pub fn refusal(&self, load: Load) -> String {
        match self.disk.filter(|_| load.waiting <= self.max_bytes()) {
            Some(disk) => format!("the disk of data_dir is nearly full, with {} MiB free", disk.free >> 20),
            None => format!("the Director has its {} bytes of waiting jobs (director.max_bytes)", self.max_bytes()),
        }
    }

    pub fn problem(&self, now: Timestamp) -> Option<String> {
        let free = self.disk.filter(|_| self.is_stuck(now))?.free >> 20;
        Some(format!(
            "the disk of data_dir is nearly full, with {free} MiB free: new jobs are refused, those of long queues \
             first, until there is room"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::Applicant::{Drainer, LongQueue, ShortQueues};
    use super::*;

    const MIB: u64 = 1 << 20;
    const NOW: Timestamp = Timestamp::ZERO;

    fn measure(room: &mut Room, free: u64, jobdbs: u64, now: Timestamp) {
        room.measured(Some(Space { size: 200 * MIB, free: free * MIB, jobdbs: jobdbs * MIB, named: 0 }), 0, now);
    }

    #[test]
    fn as_the_disk_fills_long_queues_are_refused_first_and_a_drain_last() {
        let (mut room, load) = (Room::new(16 << 30), Load { waiting: 30 * MIB, live: 30 * MIB });
        for (free, admitted) in [(120, 3), (80, 2), (40, 1), (10, 0)] {
            measure(&mut room, free, 200 - free, NOW);
            let admits = [Drainer, ShortQueues, LongQueue].map(|applicant| room.admits(applicant, MIB, load));
            assert_eq!(admits, [0, 1, 2].map(|rank| rank < admitted), "with {free} MiB free");
            assert_eq!(room.max_bytes(), 34 * MIB);
        }
    }

    #[test]
    fn a_disk_that_something_else_has_filled_makes_no_job_overflow_and_is_a_problem_until_it_is_freed() {
        let mut room = Room::new(16 << 30);
        measure(&mut room, 0, 10, NOW);
        assert_eq!(room.max_bytes(), 16 << 30);
        measure(&mut room, 190, 10, NOW);
        measure(&mut room, 0, 10, NOW);
        assert_eq!(room.max_bytes(), 34 * MIB);
        let later = NOW + BRIEF * 2;
        assert!(room.problem(NOW).is_none() && room.problem(later).is_some() && room.patience(later).is_none());
        measure(&mut room, 190, 10, later);
        assert!(room.problem(later).is_none());
    }
}

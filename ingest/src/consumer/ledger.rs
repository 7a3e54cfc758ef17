//! Which records are read but not yet safe, and so which offsets may be committed and whether more may be read.
//! It does no I/O.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use centrifuge_schemas::Name;

use super::places::Place;
use crate::kafka::TopicId;

/// With this many batches under way, records gather in the prefetch queue, so the next batch is large.
const PIPELINE: usize = 4;
/// A batch this old gives up its place in the pipeline, so one slow Director does not stop the others' jobs.
const OVERDUE: Duration = Duration::from_millis(100);
/// All batches under way, overdue ones included.
const FLIGHTS: usize = 512;
const FLIGHT_BYTES: usize = 32 << 20;
/// A batch that has been refused for this long is not waited for on a revoke or a stop.
const HOPELESS: Duration = Duration::from_secs(2);

pub type Partition = (Name, i32);
pub type FlightId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cargo {
    Jobs,
    Rejects,
}

/// Why no more may be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// The usual state under load: it ends with the next acknowledgement, or after this long.
    Pipeline(Duration),
    NoDirector,
    SlowDirector,
    RejectsTopic,
}

/// A batch on its way to the Directors or to the rejects topic.
struct Flight {
    cargo: Cargo,
    /// Its first offset in each partition that is still assigned.
    starts: Vec<(Partition, i64)>,
    bytes: usize,
    began: Instant,
    refused_at: Option<Instant>,
}

#[derive(Default)]
struct Position {
    /// Where reading goes on; `None` until it is known where the partition starts.
    next: Option<i64>,
    committed: Option<i64>,
    topic_id: Option<TopicId>,
    /// The client is elsewhere, and must be moved to `next`.
    astray: bool,
    /// The offset that a fetch did not find.
    missed: Option<i64>,
    /// The offsets that were last deleted unread.
    lost: Range<i64>,
}

impl Position {
    fn move_to(&mut self, next: i64) {
        self.next = Some(if self.lost.contains(&next) { self.lost.end } else { next });
    }
}

#[derive(Default)]
pub struct Ledger {
    partitions: BTreeMap<Partition, Position>,
    flights: BTreeMap<FlightId, Flight>,
    last_flight: FlightId,
}

impl Ledger {
    pub fn assign(&mut self, partitions: &[Partition]) {
        self.partitions.extend(partitions.iter().map(|partition| (partition.clone(), Position::default())));
    }

    /// The client starts the partition at the group's offset.
    pub fn resume_at(&mut self, partition: &Partition, committed: i64) {
        if let Some(position) = self.partitions.get_mut(partition) {
            (position.next, position.committed) = (Some(committed), Some(committed));
        }
    }

    /// The partitions whose start is not known yet.
    pub fn unplaced(&self) -> Vec<Partition> {
        let unplaced = self.partitions.iter().filter(|(_, position)| position.next.is_none());
        unplaced.map(|(partition, _)| partition.clone()).collect()
    }

    /// Gives one of [`Self::unplaced`] its start.
    pub fn start_at(&mut self, partition: &Partition, offset: i64) {
        if let Some(position) = self.partitions.get_mut(partition).filter(|position| position.next.is_none()) {
            (position.next, position.astray) = (Some(offset), true);
        }
    }

    /// What is still under way for these partitions no longer counts, even if they come back.
    pub fn revoke(&mut self, partitions: &[Partition]) {
        self.partitions.retain(|partition, _| !partitions.contains(partition));
        for flight in self.flights.values_mut() {
            flight.starts.retain(|(partition, _)| !partitions.contains(partition));
        }
    }

    pub fn assigned(&self) -> Vec<Partition> {
        self.partitions.keys().cloned().collect()
    }

    /// Returns whether the topic was made again since one of its partitions was assigned. Those then start at 0, and
    /// their flights go on: the old topic's records are nowhere else.
    pub fn note_topic_id(&mut self, topic: &str, id: TopicId) -> bool {
        let mut changed = false;
        for (_, position) in self.partitions.iter_mut().filter(|((name, _), _)| **name == *topic) {
            if position.topic_id.replace(id).is_some_and(|known| known != id) {
                *position = Position { next: Some(0), astray: true, topic_id: Some(id), ..Position::default() };
                changed = true;
            }
        }
        changed
    }

    /// The partitions that the client must be moved in, and to where.
    pub fn seeks(&self) -> Vec<(Partition, i64)> {
        let astray = self.partitions.iter().filter(|(_, position)| position.astray);
        astray.filter_map(|(partition, position)| Some((partition.clone(), position.next?))).collect()
    }

    pub fn note_seek(&mut self, partition: &Partition, offset: i64) {
        if let Some(position) = self.partitions.get_mut(partition).filter(|position| position.next == Some(offset)) {
            position.astray = false;
        }
    }

    /// Where the client reads on in the partition; `None` while it must not.
    pub fn next(&self, partition: &Partition) -> Option<i64> {
        self.partitions.get(partition).filter(|position| !position.astray)?.next
    }

    /// Notes that a fetch did not find this offset. Returns false for a fetch from before the partition's start.
    pub fn note_missed(&mut self, partition: &Partition, offset: i64) -> bool {
        let current = self.next(partition).is_some_and(|next| next <= offset);
        if let Some(position) = self.partitions.get_mut(partition).filter(|_| current) {
            position.missed.get_or_insert(offset);
        }
        current
    }

    /// The offsets that may have been deleted unread. While reading is `paused`, nothing is prefetched or fetched.
    pub fn in_doubt(&self, paused: bool) -> BTreeMap<Partition, i64> {
        let doubt = |(partition, position): (&Partition, &Position)| {
            Some((partition.clone(), self.next(partition).filter(|_| paused).or(position.missed)?))
        };
        self.partitions.iter().filter_map(doubt).collect()
    }

    /// Gives up offsets that Kafka no longer has. Returns how many of them were not given up before.
    pub fn write_off(&mut self, partition: &Partition, gone: Range<i64>) -> u64 {
        let Some(position) = self.partitions.get_mut(partition).filter(|position| !position.astray) else { return 0 };
        position.missed = None;
        if gone.is_empty() {
            return 0;
        }
        let known = (gone.end.min(position.lost.end) - gone.start.max(position.lost.start)).max(0);
        position.lost = gone.clone();
        if let Some(next) = position.next {
            position.move_to(next);
        }
        (gone.end - gone.start - known).unsigned_abs()
    }

    /// Holds the offsets in `read` back until [`Self::land`].
    pub fn launch(&mut self, cargo: Cargo, read: &[(Partition, Range<i64>)], bytes: usize, now: Instant) -> FlightId {
        let starts = read.iter().map(|(partition, offsets)| (partition.clone(), offsets.start)).collect();
        self.last_flight += 1;
        self.flights.insert(self.last_flight, Flight { cargo, starts, bytes, began: now, refused_at: None });
        self.last_flight
    }

    /// Every record before `next` is in a flight, or needs none.
    pub fn advance(&mut self, partition: &Partition, next: i64) {
        if let Some(position) = self.partitions.get_mut(partition).filter(|position| !position.astray) {
            position.move_to(next);
        }
    }

    pub fn land(&mut self, flight: FlightId) {
        self.flights.remove(&flight);
    }

    /// Notes that a flight must try again, and returns the partitions for which that is still wanted.
    pub fn refuse(&mut self, flight: FlightId, now: Instant) -> Vec<Partition> {
        let Some(flight) = self.flights.get_mut(&flight) else { return Vec::new() };
        flight.refused_at.get_or_insert(now);
        flight.starts.iter().map(|(partition, _)| partition.clone()).collect()
    }

    /// The offset before which every record of the partition is safe; `None` until its start is known.
    pub fn safe(&self, partition: &Partition) -> Option<i64> {
        let starts = self.flights.values().flat_map(|flight| &flight.starts);
        let open = starts.filter(|(other, _)| other == partition).map(|(_, start)| *start);
        Some(open.fold(self.partitions.get(partition)?.next?, i64::min))
    }

    /// The safe offsets, by topic.
    pub fn places(&self) -> BTreeMap<Name, Place> {
        let mut places = BTreeMap::<Name, Place>::new();
        for (partition @ (topic, id), position) in &self.partitions {
            let Some(safe) = self.safe(partition) else { continue };
            let place = places.entry(topic.clone()).or_default();
            place.topic_id = place.topic_id.or(position.topic_id);
            place.offsets.insert(*id, safe);
        }
        places
    }

    pub fn uncommitted(&self) -> Vec<(Partition, i64)> {
        let moved = |(partition, position): (&Partition, &Position)| {
            self.safe(partition).filter(|safe| Some(*safe) != position.committed).map(|safe| (partition.clone(), safe))
        };
        self.partitions.iter().filter_map(moved).collect()
    }

    pub fn note_committed(&mut self, offsets: &[(Partition, i64)]) {
        for (partition, offset) in offsets {
            if let Some(position) = self.partitions.get_mut(partition) {
                position.committed = Some(*offset);
            }
        }
    }

    /// Whether a flight that may yet land has records of one of these partitions.
    pub fn awaits(&self, partitions: &[Partition], now: Instant) -> bool {
        let hopeful = self.flights.values().filter(|flight| flight.refused_at.is_none_or(|at| now < at + HOPELESS));
        hopeful.flat_map(|flight| &flight.starts).any(|(partition, _)| partitions.contains(partition))
    }

    pub fn hold(&self, now: Instant) -> Option<Hold> {
        let of = |cargo| self.flights.values().filter(move |flight| flight.cargo == cargo);
        let bytes = |cargo| of(cargo).map(|flight| flight.bytes).sum::<usize>();
        if of(Cargo::Jobs).any(|flight| flight.refused_at.is_some()) {
            return Some(Hold::NoDirector);
        }
        if self.flights.len() >= FLIGHTS || bytes(Cargo::Jobs) + bytes(Cargo::Rejects) >= FLIGHT_BYTES {
            let rejects = of(Cargo::Rejects).count() > FLIGHTS / 2 || bytes(Cargo::Rejects) > FLIGHT_BYTES / 2;
            return Some(if rejects { Hold::RejectsTopic } else { Hold::SlowDirector });
        }
        let oldest_in_pipeline = self.flights.values().rev().nth(PIPELINE - 1)?;
        (oldest_in_pipeline.began + OVERDUE).checked_duration_since(now).map(Hold::Pipeline)
    }
}

#[cfg(test)]
mod tests;

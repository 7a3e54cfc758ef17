//! Which records are read but not yet safe, and so which offsets may be committed and whether more may be read.
//! It does no I/O.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use centrifuge_schemas::Name;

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
    /// After the last record read.
    next: Option<i64>,
    committed: Option<i64>,
    topic_id: Option<TopicId>,
    /// Its topic was made again, so `next` may lie beyond records that were never read.
    stale: bool,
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

    /// Returns whether the topic was made again since one of its partitions was assigned.
    pub fn note_topic_id(&mut self, topic: &str, id: TopicId) -> bool {
        let mut changed = false;
        for (_, position) in self.partitions.iter_mut().filter(|((name, _), _)| **name == *topic) {
            if position.topic_id.replace(id).is_some_and(|known| known != id) {
                (position.stale, changed) = (true, true);
            }
        }
        changed
    }

    /// The partitions that must be read from their beginning. Meanwhile their offset is 0, for whoever reads them next.
    pub fn stale(&self) -> Vec<Partition> {
        self.partitions.iter().filter(|(_, position)| position.stale).map(|(partition, _)| partition.clone()).collect()
    }

    /// The partition is now read from its beginning. Its flights go on: the old topic's records are nowhere else.
    pub fn start_over(&mut self, partition: &Partition) {
        if let Some(position) = self.partitions.get_mut(partition) {
            *position = Position { next: Some(0), stale: false, ..*position };
        }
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
        if let Some(position) = self.partitions.get_mut(partition) {
            position.next = Some(next);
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

    /// The offset before which every record of the partition is safe; `None` until one has been read.
    pub fn safe(&self, partition: &Partition) -> Option<i64> {
        let starts = self.flights.values().flat_map(|flight| &flight.starts);
        let open = starts.filter(|(other, _)| other == partition).map(|(_, start)| *start);
        let position = self.partitions.get(partition)?;
        Some(if position.stale { 0 } else { open.fold(position.next?, i64::min) })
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

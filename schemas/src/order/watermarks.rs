//! How far each stream's jobs have been stored, in each slot.
//!
//! A JobDB knows only its own jobs' ids. Without these, a stream that is read again would have a key's first jobs stored
//! anew and its last one dropped as a duplicate, and the key would end on an old value.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Position, Slot};
use crate::wire::proto;
use crate::{JobId, Timestamp};

/// A stream that has been silent for longer is forgotten. The JobDBs with its last jobs are long gone by then, so
/// whatever is read again is stored again whole.
const KEPT_FOR: Duration = Duration::from_hours(24);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Listed", into = "Listed")]
pub struct Watermarks {
    marks: BTreeMap<(Slot, u64), Watermark>,
    /// The highest that any job has.
    last_sequence: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Watermark {
    /// This and the next two are those of the job that was stored last.
    sequence: u64,
    offset: i64,
    digest: u64,
    /// The latest second in any job's id. A broker that has lost records gives their offsets to later ones.
    second: i64,
}

/// JSON has no map with such keys.
#[derive(Serialize, Deserialize)]
struct Listed(Vec<((Slot, u64), Watermark)>, u64);

impl From<Listed> for Watermarks {
    fn from(Listed(marks, last_sequence): Listed) -> Self {
        Self { marks: marks.into_iter().collect(), last_sequence }
    }
}

impl From<Watermarks> for Listed {
    fn from(watermarks: Watermarks) -> Self {
        Self(watermarks.marks.into_iter().collect(), watermarks.last_sequence)
    }
}

impl Watermarks {
    pub fn is_empty(&self) -> bool {
        self.marks.is_empty()
    }

    pub fn len(&self) -> usize {
        self.marks.len()
    }

    /// Whether the job at this position has been stored before.
    pub fn covers(&self, slot: Slot, position: Position, id: JobId) -> bool {
        let mark = self.marks.get(&(slot, position.stream));
        mark.is_some_and(|mark| {
            (position.offset, id.digest()) <= (mark.offset, mark.digest) && id.time().as_secs() <= mark.second
        })
    }

    /// The number for a job that is accepted at this time.
    pub fn next_sequence(&self, now: Timestamp) -> u64 {
        u64::try_from(now.as_micros()).unwrap_or(0).max(self.last_sequence.saturating_add(1))
    }

    /// Notes a job that is stored, in any order. One that has moved has no position.
    pub fn note(&mut self, slot: Slot, position: Option<Position>, id: JobId, sequence: u64) {
        self.last_sequence = self.last_sequence.max(sequence);
        if let Some(Position { stream, offset }) = position {
            self.raise(
                (slot, stream),
                Watermark { sequence, offset, digest: id.digest(), second: id.time().as_secs() },
            );
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.last_sequence = self.last_sequence.max(other.last_sequence);
        other.marks.iter().for_each(|(key, mark)| self.raise(*key, *mark));
    }

    fn raise(&mut self, key: (Slot, u64), mark: Watermark) {
        let known = self.marks.entry(key).or_insert(mark);
        *known = Watermark { second: known.second.max(mark.second), ..mark.max(*known) };
    }

    pub fn forget_silent_streams(&mut self, now: Timestamp) {
        let oldest = u64::try_from((now - KEPT_FOR).as_micros()).unwrap_or(0);
        self.marks.retain(|_, mark| mark.sequence >= oldest);
    }

    pub(super) fn encode(&self) -> proto::Watermarks {
        let mark = |(&(slot, stream), &Watermark { sequence, offset, digest, second }): (&(Slot, u64), _)| {
            proto::Watermark { slot: slot.0.into(), stream, sequence, offset, digest, second }
        };
        proto::Watermarks { marks: self.marks.iter().map(mark).collect(), last_sequence: self.last_sequence }
    }

    pub(super) fn decode(encoded: proto::Watermarks) -> Self {
        let mark = |proto::Watermark { slot, stream, sequence, offset, digest, second }| {
            ((Slot(slot as u8), stream), Watermark { sequence, offset, digest, second })
        };
        Self { marks: encoded.marks.into_iter().map(mark).collect(), last_sequence: encoded.last_sequence }
    }
}

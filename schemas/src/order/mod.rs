//! Order by key: what an ordered job carries, and what JobDBs pass on about such jobs.
//!
//! A queue's ordered jobs belong to one of 256 *slots*, and one JobDB at a time *holds* a slot. Only that JobDB takes
//! the slot's jobs, and it gives each a sequence number. `docs/architecture.md` has the whole mechanism.

mod handover;
mod watermarks;

use std::fmt::Write;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::handover::Handover;
pub use self::watermarks::Watermarks;
use crate::{Name, QueueKey, limits};

/// What a job with an `order_key` has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Order {
    pub key: Name,
    /// Its rank among its key's jobs: the microsecond of its acceptance, or more if its slot has been further. It is 0
    /// until then.
    pub sequence: u64,
    pub arrival: Arrival,
}

/// How a job comes to the JobDB that holds its slot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Arrival {
    #[default]
    Unknown,
    Stream(Position),
    /// From the drain of the JobDB of this name.
    Drain(Name),
}

/// A *stream* is one pass over a Kafka partition, or all that one process takes over HTTP. The jobs of one record share a position,
/// and are stored in the order of their ids' digests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub stream: u64,
    pub offset: i64,
}

impl Order {
    pub fn new(key: Name) -> Box<Self> {
        Box::new(Self { key, sequence: 0, arrival: Arrival::Unknown })
    }

    pub fn position(&self) -> Option<Position> {
        if let Arrival::Stream(position) = self.arrival { Some(position) } else { None }
    }

    pub fn rank(&self, queue: &QueueKey) -> Rank {
        Rank { key: KeyHash::of(queue, &self.key), sequence: self.sequence }
    }
}

/// The text that stands for a routed record's key, which may be any bytes.
pub fn key_text(bytes: &[u8]) -> String {
    let hex = |prefix: &str, bytes: &[u8]| {
        bytes.iter().fold(prefix.to_owned(), |mut text, byte| {
            _ = write!(text, "{byte:02x}");
            text
        })
    };
    match str::from_utf8(bytes) {
        Ok(text) if text.len() <= limits::NAME_BYTES && !text.contains(char::is_control) => text.to_owned(),
        _ if bytes.len() <= Sha256::output_size() => hex("hex:", bytes),
        _ => hex("sha256:", &Sha256::digest(bytes)),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Slot(pub u8);

impl Slot {
    /// It is stored, so every release must choose alike.
    pub fn of(queue: &QueueKey) -> Self {
        Self(queue.digest() as u8)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..=u8::MAX).map(Self)
    }
}

/// One key of one queue: its slot, and 56 bits of SHA-256, so that no tenant can make a key that stands for another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KeyHash(u64);

impl KeyHash {
    pub fn of(queue: &QueueKey, key: &str) -> Self {
        let mut hasher = Sha256::new_with_prefix([u8::from(queue.destination.is_named())]);
        for part in [&queue.source, &**queue.destination.name(), key] {
            hasher.update((part.len() as u16).to_be_bytes());
            hasher.update(part);
        }
        let mut bytes = [Slot::of(queue).0; 8];
        bytes[1..].copy_from_slice(&hasher.finalize()[..7]);
        Self(u64::from_be_bytes(bytes))
    }

    pub fn slot(self) -> Slot {
        Slot(self.0.to_be_bytes()[0])
    }
}

/// A job's place in its key's line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    pub key: KeyHash,
    pub sequence: u64,
}

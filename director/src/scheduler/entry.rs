//! A waiting job, without its payload.

use std::cmp::Ordering;

use centrifuge_schemas::order::Rank;
use centrifuge_schemas::{JobId, Timestamp, limits};
use centrifuge_storage::jobdb::{JobRef, Place};

/// Which of a Director's JobDBs has a job. While it cycles it holds more than one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Generation(pub u32);

/// All that a waiting job costs in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: JobId,
    pub place: Place,
    pub generation: Generation,
    pub attempts: u32,
    /// `Job::size`.
    pub size: u32,
    pub created_at: Timestamp,
    pub expire_at: Timestamp,
    /// When it was accepted, or its last attempt ended.
    pub waiting_since: Timestamp,
}

impl Entry {
    pub fn to_ref(self) -> JobRef {
        JobRef { id: self.id, place: self.place }
    }

    pub fn bytes(&self) -> u64 {
        limits::weight(self.size, self.attempts).into()
    }
}

/// When a job that has failed before may be tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryAt {
    pub due: Timestamp,
    /// Its `Retry-After`.
    pub not_before: Option<Timestamp>,
}

/// Where a job with an order key stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ordered {
    pub rank: Rank,
    /// It waits until `Keys::unblock`, as another JobDB may have an earlier job of its key.
    pub is_blocked: bool,
}

/// The greatest is the oldest, which a heap then yields first.
impl Ord for Entry {
    fn cmp(&self, other: &Self) -> Ordering {
        other.created_at.cmp(&self.created_at).then_with(|| other.id.cmp(&self.id))
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

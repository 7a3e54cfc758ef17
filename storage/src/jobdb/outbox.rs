//! A JobDB is the outbox of its outcomes. Final transitions are read in the order of their commits, and a mark says how
//! far each sink has come.

use centrifuge_schemas::JobId;
use centrifuge_schemas::limits::weight;

/// A place in the order of a JobDB's commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(pub i64);

impl Cursor {
    /// After every commit that there will be.
    pub const END: Self = Self(i64::MAX);
}

/// A name under which a JobDB keeps a cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    /// The outcomes before it are in the archive's store.
    History,
    /// The outcomes before it are on the topic.
    Topic,
    /// The jobs before it are outcomes alone, without payloads.
    Stripped,
}

impl Mark {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::History => "history",
            Self::Topic => "topic",
            Self::Stripped => "stripped",
        }
    }
}

/// A job whose final transition is committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FinishedJob {
    pub id: JobId,
    pub attempts: u32,
}

impl FinishedJob {
    /// About the most bytes that its outcome takes in memory.
    pub fn weight(&self) -> usize {
        weight(512, self.attempts.saturating_sub(1)) as usize
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FinishedPage {
    pub jobs: Vec<FinishedJob>,
    /// Where the next page starts. After the last, it is the end of the range.
    pub next: Cursor,
}

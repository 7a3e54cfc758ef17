//! Jobs that have left without a last attempt, until the engine has written that down.

use std::collections::{BTreeSet, VecDeque};

use centrifuge_schemas::Reason;

use super::entry::{Entry, Generation};
use super::tuning::Tuning;

/// Why a job has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Archive(Reason),
    /// Its JobDB is being let go, and the job with it.
    Forgotten,
    /// Its source is being erased. It stays in its JobDB until that is dropped.
    Erased,
}

#[derive(Debug, Default)]
pub struct Departures {
    /// With their queue, which may have been forgotten since unless they are ordered.
    leaving: VecDeque<(Exit, usize, Vec<Entry>)>,
    /// A job of one of these leaves as soon as it comes back from an attempt or a commit.
    forgotten: BTreeSet<Generation>,
}

impl Departures {
    pub fn push(&mut self, exit: Exit, queue: usize, entries: Vec<Entry>) {
        if !entries.is_empty() {
            self.leaving.push_back((exit, queue, entries));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.leaving.is_empty()
    }

    pub fn pop(&mut self) -> Option<(Exit, usize, Entry)> {
        let (exit, queue, entries) = self.leaving.front_mut()?;
        let left = (*exit, *queue, entries.pop()?);
        self.leaving.pop_front_if(|(.., entries)| entries.is_empty());
        Some(left)
    }

    pub fn forget(&mut self, generation: Generation) {
        self.forgotten.insert(generation);
        if self.forgotten.len() > Tuning::FORGOTTEN_GENERATIONS {
            self.forgotten.pop_first();
        }
    }

    pub fn is_forgotten(&self, generation: Generation) -> bool {
        self.forgotten.contains(&generation)
    }
}

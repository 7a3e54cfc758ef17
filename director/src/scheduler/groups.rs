//! Queues get turns and parts of the pool in groups, so that neither a destination nor a source gets more by having
//! more queues.
//!
//! A queue belongs to its destination's group. Jobs' endpoints and pairs' URLs let one source have many destinations,
//! so a queue to one of those belongs to its source's group if that is the side with more queues.

use centrifuge_schemas::{Name, QueueKey};
use foldhash::HashMap;
use slab::Slab;

/// An index. Destinations have the odd ones and sources the even ones, so both stay dense.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Group(u32);

impl Group {
    /// For the lines that belong to no destination.
    pub const DIRECTOR: Self = Self(0);

    pub fn of_destination(destination: usize) -> Self {
        Self(2 * destination as u32 + 1)
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The sources that have queues to hosts or to URLs of their own, and how many each.
#[derive(Debug, Default)]
pub struct Sources {
    index: HashMap<Name, usize>,
    queues: Slab<u32>,
}

impl Sources {
    /// The group of a new queue, which `destination_queues` counts.
    pub fn join(&mut self, key: &QueueKey, own: bool, destination: usize, destination_queues: u32) -> Group {
        if own || !key.destination.is_named() {
            let source = *self.index.entry(key.source.clone()).or_insert_with(|| self.queues.insert(0));
            self.queues[source] += 1;
            if self.queues[source] > destination_queues {
                return Group(2 * source as u32 + 2);
            }
        }
        Group::of_destination(destination)
    }

    pub fn leave(&mut self, key: &QueueKey, own: bool) {
        let Some(&source) = self.index.get(&key.source).filter(|_| own || !key.destination.is_named()) else { return };
        self.queues[source] -= 1;
        if self.queues[source] == 0 {
            self.queues.remove(source);
            self.index.remove(&key.source);
        }
    }
}

/// An item of a table that grows as it is used.
pub fn slot<T: Default>(table: &mut Vec<T>, index: usize) -> &mut T {
    if index >= table.len() {
        table.resize_with(index + 1, T::default);
    }
    &mut table[index]
}

//! Queues take turns in groups, so that neither a destination nor a source gets more by having more queues.
//!
//! A queue belongs to its destination's group. Jobs' own endpoints let one source have any number of destinations, so
//! a queue to a host belongs to its source's group if that is the side with more queues.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use centrifuge_schemas::{Name, QueueKey};
use foldhash::HashMap;
use slab::Slab;

use super::Turn;
use super::pool::Share;
use super::target::{Gate, Target};

#[derive(Debug, Default)]
pub struct Group {
    turns: VecDeque<Turn>,
    pub share: Share,
    /// Queues that wait because the group has all of the pool that it may have.
    pub gate: Gate,
}

#[derive(Debug)]
struct Source {
    group: usize,
    queues_to_hosts: u32,
}

#[derive(Debug, Default)]
pub struct Groups {
    groups: Slab<Group>,
    /// The groups that have a turn to take.
    rotation: VecDeque<usize>,
    /// Turns that come before the rotation.
    first: VecDeque<Turn>,
    sources: HashMap<Name, Source>,
}

impl Groups {
    pub fn add(&mut self) -> usize {
        self.groups.insert(Group::default())
    }

    /// It must have no turn left.
    pub fn remove(&mut self, group: usize) {
        self.groups.remove(group);
    }

    /// The group of a new queue.
    pub fn join(&mut self, key: &QueueKey, target: &Target) -> usize {
        if key.destination.is_named() {
            return target.group;
        }
        let new = || Source { group: self.groups.insert(Group::default()), queues_to_hosts: 0 };
        let source = self.sources.entry(key.source.clone()).or_insert_with(new);
        source.queues_to_hosts += 1;
        if source.queues_to_hosts > target.queues { source.group } else { target.group }
    }

    pub fn leave(&mut self, key: &QueueKey) {
        let Some(source) = self.sources.get_mut(&key.source).filter(|_| !key.destination.is_named()) else { return };
        source.queues_to_hosts -= 1;
        if source.queues_to_hosts == 0 {
            self.groups.remove(source.group);
            self.sources.remove(&key.source);
        }
    }

    pub fn has_turns(&self) -> bool {
        !(self.rotation.is_empty() && self.first.is_empty())
    }

    pub fn push(&mut self, group: usize, turn: Turn) {
        let turns = &mut self.groups[group].turns;
        if turns.is_empty() {
            self.rotation.push_back(group);
        }
        turns.push_back(turn);
    }

    pub fn push_first(&mut self, turn: Turn) {
        self.first.push_front(turn);
    }

    pub fn pop(&mut self) -> Option<Turn> {
        self.first.pop_front().or_else(|| {
            let group = self.rotation.pop_front()?;
            let turns = &mut self.groups[group].turns;
            if turns.len() > 1 {
                self.rotation.push_back(group);
            }
            turns.pop_front()
        })
    }
}

impl Index<usize> for Groups {
    type Output = Group;

    fn index(&self, group: usize) -> &Group {
        &self.groups[group]
    }
}

impl IndexMut<usize> for Groups {
    fn index_mut(&mut self, group: usize) -> &mut Group {
        &mut self.groups[group]
    }
}

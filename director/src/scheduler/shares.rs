//! This Director's part of the limits that span Directors. A part shrinks when the Manager proposes that, and grows
//! only when it confirms, so that the parts never add up to more than the whole.

use std::collections::{HashMap, VecDeque};

use centrifuge_cluster::home;
use centrifuge_schemas::control::{DestinationShare, Member, Shares};
use centrifuge_schemas::{Name, QueueKey};

use super::tuning::Tuning;

#[derive(Debug, Default, PartialEq)]
struct Part {
    epoch: u64,
    homes: Vec<String>,
    destinations: std::collections::BTreeMap<Name, DestinationShare>,
    queues: HashMap<QueueKey, f64>,
}

#[derive(Debug)]
pub struct LimitShares {
    me: String,
    in_force: Part,
    proposed: VecDeque<Part>,
    pub from_manager: bool,
}

impl LimitShares {
    /// Until it knows the other Directors, it has no part of any limit.
    pub fn new(me: String) -> Self {
        Self { me, in_force: Part::default(), proposed: VecDeque::new(), from_manager: false }
    }

    pub fn has_part(&self) -> bool {
        self.from_manager || self.in_force.homes.contains(&self.me)
    }

    /// Directors that no Manager has met yet split evenly, unless a Manager's split is in use. Returns whether
    /// anything changed.
    pub fn set_members(&mut self, members: &[Member]) -> bool {
        if self.from_manager {
            return false;
        }
        let mut homes = Vec::new();
        if !members.iter().any(|member| member.has_share) {
            homes.extend(members.iter().map(|member| member.id.clone()));
        }
        std::mem::replace(&mut self.in_force.homes, homes) != self.in_force.homes
    }

    /// Returns whether the limits per source may have changed.
    pub fn propose(&mut self, shares: Shares) -> bool {
        let Shares { epoch, homes, destinations, queues } = shares;
        let part = Part { epoch, homes, destinations, queues: queues.into_iter().collect() };
        let changed = self.moves_queues(&part);
        if self.proposed.len() == Tuning::PROPOSALS_MAX {
            self.proposed.pop_front();
        }
        self.proposed.push_back(part);
        changed
    }

    /// `None` unless that is the latest proposal; else whether the limits per source may have changed.
    pub fn confirm(&mut self, epoch: u64) -> Option<bool> {
        let changed = self.proposed.iter().any(|part| self.moves_queues(part));
        self.in_force = self.proposed.pop_back_if(|part| part.epoch == epoch)?;
        self.proposed.clear();
        self.from_manager = true;
        Some(changed)
    }

    fn moves_queues(&self, part: &Part) -> bool {
        part.homes != self.in_force.homes || part.queues != self.in_force.queues
    }

    fn parts(&self) -> impl Iterator<Item = &Part> {
        std::iter::once(&self.in_force).chain(&self.proposed)
    }

    pub fn of_destination(&self, name: &Name, max_concurrency: u32) -> DestinationShare {
        let share = |part: &Part| {
            part.destinations.get(name).copied().unwrap_or_else(|| {
                let Some(position) = part.homes.iter().position(|id| *id == self.me) else {
                    return DestinationShare::default();
                };
                let (position, count) = (position as u32, part.homes.len() as u32);
                let slots = max_concurrency / count + u32::from(position < max_concurrency % count);
                DestinationShare { rate: 1.0 / f64::from(count), slots }
            })
        };
        self.parts().map(share).fold(DestinationShare { rate: 1.0, slots: max_concurrency }, |smallest, share| {
            DestinationShare { rate: smallest.rate.min(share.rate), slots: smallest.slots.min(share.slots) }
        })
    }

    pub fn of_queue(&self, key: &QueueKey) -> f64 {
        let share = |part: &Part| part.queues.get(key).copied().unwrap_or(f64::from(self.is_home(part, key)));
        self.parts().map(share).fold(1.0, f64::min)
    }

    /// Whether the queue's limit is, or needs to be, split with another Director.
    pub fn is_shared(&self, key: &QueueKey) -> bool {
        self.parts().any(|part| part.queues.contains_key(key) || !self.is_home(part, key))
    }

    fn is_home(&self, part: &Part, key: &QueueKey) -> bool {
        home(key, &part.homes, String::as_str) == Some(&self.me)
    }
}

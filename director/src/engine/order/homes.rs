//! The order slots that this Director should hold. It is a wish: the JobDBs' handovers say who does.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use centrifuge_cluster::slot_weight;
use centrifuge_schemas::Timestamp;
use centrifuge_schemas::control::Member;
use centrifuge_schemas::order::Slot;

/// Senders try the others when a slot's home takes nothing. If that lasts longer than a killed Director's failover, the
/// home is gone though the registry lists it, or has another list.
const INSISTENCE: Duration = Duration::from_secs(10);
/// They have found another Director if they stay away for this long.
const SILENCE: Duration = Duration::from_secs(8);

pub struct Homes {
    director: String,
    /// The Directors that take jobs.
    among: Vec<String>,
    slots: BTreeSet<Slot>,
    /// When jobs of other slots were first and last offered.
    asked: BTreeMap<Slot, (Timestamp, Timestamp)>,
}

impl Homes {
    pub fn new(director: String) -> Self {
        Self { director, among: Vec::new(), slots: Slot::all().collect(), asked: BTreeMap::new() }
    }

    pub fn set_members(&mut self, members: &[Member]) {
        let among = Vec::from_iter(members.iter().filter(|member| member.accepting).map(|member| member.id.clone()));
        if among != self.among {
            let home = |slot: &Slot| among.iter().max_by_key(|id| slot_weight(*slot, id));
            self.slots = Slot::all().filter(|slot| home(slot).is_none_or(|id| *id == self.director)).collect();
            (self.among, self.asked) = (among, BTreeMap::new());
        }
    }

    fn contains(&self, slot: Slot) -> bool {
        self.slots.contains(&slot)
    }

    pub fn all(&self) -> &BTreeSet<Slot> {
        &self.slots
    }

    /// Jobs of this slot are offered. Returns whether it is among the homes, now or from now on.
    pub fn is_asked_for(&mut self, slot: Slot, now: Timestamp) -> bool {
        if !self.contains(slot) {
            let (first, last) = self.asked.entry(slot).or_insert((now, now));
            (*first, *last) = (if now.since(*last) > SILENCE { now } else { *first }, now);
            self.slots.extend((now.since(*first) >= INSISTENCE).then_some(slot));
        }
        self.contains(slot)
    }
}

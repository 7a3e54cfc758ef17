//! The attempts that are open, and the slots and bytes that they share.

use std::collections::VecDeque;

use centrifuge_schemas::{Name, Timestamp};
use foldhash::HashMap;
use slab::Slab;

use super::attempt::{Attempt, Ticket};
use super::groups::{Group, slot};
use super::tuning::{Capacity, Tuning};

#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    slots: usize,
    bytes: u64,
}

impl Usage {
    /// `sign` is 1 for an attempt that opens, and -1 for one that closes.
    fn count(&mut self, size: u32, sign: i8) {
        self.slots = self.slots.saturating_add_signed(sign.into());
        self.bytes = self.bytes.saturating_add_signed(i64::from(sign) * i64::from(size));
    }
}

/// What one group holds.
#[derive(Clone, Copy, Debug, Default)]
struct GroupUsage {
    /// This and `untried` leave out the bytes of large jobs.
    all: Usage,
    untried: Usage,
    large: Usage,
}

#[derive(Debug, Default)]
pub struct Pool {
    capacity: Capacity,
    /// With their serial numbers.
    attempts: Slab<(u64, Attempt)>,
    all: Usage,
    hanging: Usage,
    groups: Vec<GroupUsage>,
    /// Slots beyond `GROUP_COUNTED`.
    uncounted: usize,
    large_by_source: HashMap<Name, Usage>,
    /// In order of their start. Those that have ended are skipped when they come up.
    not_overdue: VecDeque<Ticket>,
}

impl Pool {
    pub fn new(capacity: Capacity) -> Self {
        Self { capacity, ..Self::default() }
    }

    fn is_below(&self, usage: Usage, part: usize) -> bool {
        usage.slots * Tuning::POOL_WHOLE < self.capacity.slots * part
            && usage.bytes * (Tuning::POOL_WHOLE as u64) < self.capacity.bytes * part as u64
    }

    fn held_by(&self, group: Group) -> GroupUsage {
        self.groups.get(group.index()).copied().unwrap_or_default()
    }

    pub fn has_room(&self) -> bool {
        self.is_below(self.all, Tuning::POOL_WHOLE)
    }

    pub fn has_room_for_hanging(&self) -> bool {
        self.is_below(self.hanging, Tuning::POOL_HANGING)
    }

    pub fn has_unreserved_room(&self) -> bool {
        self.is_below(self.all, Tuning::POOL_UNRESERVED)
    }

    /// For a queue that has no attempt open.
    pub fn has_room_for_first(&self, group: Group, untried: bool) -> bool {
        let held = self.held_by(group);
        self.is_below(held.all, Tuning::GROUP_MAX) && (!untried || self.is_below(held.untried, Tuning::GROUP_UNTRIED))
    }

    /// For a queue that has `in_flight` attempts open.
    pub fn has_room_for_another(&self, group: Group, in_flight: u32) -> bool {
        self.is_below(Usage { slots: in_flight as usize, bytes: 0 }, Tuning::POOL_QUEUE)
            && self.is_below(self.held_by(group).all, Tuning::GROUP_UNRESERVED)
            && self.is_below(Usage { slots: self.all.slots - self.uncounted, ..self.all }, Tuning::POOL_UNRESERVED)
    }

    /// Neither a source nor a group can take all the bytes that large jobs have, however many queues it has.
    pub fn has_room_for_size(&self, group: Group, source: &Name, size: u32) -> bool {
        let fits = |used: Usage, part: usize| {
            used.bytes == 0
                || (used.bytes + u64::from(size)) * Tuning::POOL_WHOLE as u64 <= self.capacity.bytes * part as u64
        };
        size <= Tuning::LARGE_JOB_BYTES
            || (fits(self.all, Tuning::POOL_UNRESERVED)
                && fits(self.held_by(group).large, Tuning::GROUP_LARGE)
                && fits(self.large_by_source.get(source).copied().unwrap_or_default(), Tuning::SOURCE_LARGE))
    }

    pub fn open(&mut self, serial: u64, attempt: Attempt, group: Group, source: &Name) -> Ticket {
        self.count(&attempt, group, source, 1);
        let ticket = Ticket { slot: self.attempts.insert((serial, attempt)), serial };
        self.not_overdue.push_back(ticket);
        ticket
    }

    /// The ticket must be open.
    pub fn close(&mut self, ticket: Ticket, group: Group, source: &Name) -> Attempt {
        let (_, attempt) = self.attempts.remove(ticket.slot);
        self.count(&attempt, group, source, -1);
        attempt
    }

    fn count(&mut self, attempt: &Attempt, group: Group, source: &Name, sign: i8) {
        let size = attempt.size;
        self.all.count(size, sign);
        if attempt.hanging {
            self.hanging.count(size, sign);
        }
        let held = slot(&mut self.groups, group.index());
        let counted = self.capacity.slots * Tuning::GROUP_COUNTED / Tuning::POOL_WHOLE;
        let small_size = if size > Tuning::LARGE_JOB_BYTES { 0 } else { size };
        self.uncounted -= held.all.slots.saturating_sub(counted);
        held.all.count(small_size, sign);
        self.uncounted += held.all.slots.saturating_sub(counted);
        if attempt.untried {
            held.untried.count(small_size, sign);
        }
        if size > Tuning::LARGE_JOB_BYTES {
            held.large.count(size, sign);
            let of_source = self.large_by_source.entry(source.clone()).or_default();
            of_source.count(size, sign);
            if of_source.slots == 0 {
                self.large_by_source.remove(source);
            }
        }
    }

    pub fn get(&self, ticket: Ticket) -> Option<&Attempt> {
        self.attempts.get(ticket.slot).filter(|(serial, _)| *serial == ticket.serial).map(|(_, attempt)| attempt)
    }

    pub fn get_mut(&mut self, ticket: Ticket) -> Option<&mut Attempt> {
        self.attempts.get_mut(ticket.slot).filter(|(serial, _)| *serial == ticket.serial).map(|(_, attempt)| attempt)
    }

    pub fn attempts(&self) -> impl ExactSizeIterator<Item = &Attempt> {
        self.attempts.iter().map(|(_, (_, attempt))| attempt)
    }

    pub fn cancel(&mut self, is_selected: impl Fn(usize) -> bool) {
        self.attempts.iter_mut().for_each(|(_, (_, attempt))| attempt.cancelled |= is_selected(attempt.queue));
    }

    /// The queue of one more attempt that has become overdue, and whether it only now counts as hanging.
    pub fn next_overdue(&mut self, now: Timestamp) -> Option<(usize, bool)> {
        while self.get(*self.not_overdue.front()?).is_none() {
            self.not_overdue.pop_front();
        }
        let is_overdue = |ticket: &mut Ticket| self.attempts[ticket.slot].1.started + Tuning::OVERDUE_AFTER <= now;
        let ticket = self.not_overdue.pop_front_if(is_overdue)?;
        let (_, attempt) = &mut self.attempts[ticket.slot];
        attempt.overdue = true;
        let newly = !std::mem::replace(&mut attempt.hanging, true);
        if newly {
            self.hanging.count(attempt.size, 1);
        }
        Some((attempt.queue, newly))
    }
}

//! The slots that one JobDB holds, and how far it has come in taking more.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use centrifuge_schemas::order::Slot;

#[derive(Default)]
pub struct Claims {
    held: BTreeSet<Slot>,
    /// The part of `held` that goes with the next handover.
    leaving: BTreeSet<Slot>,
    wanted: BTreeSet<Slot>,
    step: Step,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Step {
    #[default]
    Idle,
    /// A survey shows whether a claim is worth a commit.
    Considering,
    Claiming {
        is_committed: bool,
    },
    /// The survey after the claim.
    Confirming,
    /// From the JobDB before it.
    Inheriting {
        is_committed: bool,
    },
}

impl Claims {
    pub fn held(&self) -> &BTreeSet<Slot> {
        &self.held
    }

    pub fn step(&self) -> Step {
        self.step
    }

    /// What its handover must claim.
    pub fn claimed(&self) -> BTreeSet<Slot> {
        if self.step == Step::Considering { self.held.clone() } else { &self.held | &self.wanted }
    }

    pub fn awaits_commit(&self) -> bool {
        matches!(self.step, Step::Claiming { is_committed: false } | Step::Inheriting { is_committed: false })
    }

    pub fn consider(&mut self, slots: &BTreeSet<Slot>) {
        (self.wanted, self.step) = (slots - &self.held, Step::Considering);
    }

    pub fn confirm(&mut self) {
        self.step = Step::Confirming;
    }

    /// A survey has found these slots claimed by other JobDBs. Returns the name of one that has a wanted slot.
    pub fn surveyed(&mut self, claimed: &BTreeMap<Slot, String>) -> Option<String> {
        let rival = self.wanted.iter().find_map(|slot| claimed.get(slot)).cloned();
        self.wanted.retain(|slot| !claimed.contains_key(slot));
        match self.step {
            Step::Considering if !self.wanted.is_empty() => self.step = Step::Claiming { is_committed: false },
            _ => self.take_wanted(),
        }
        rival
    }

    pub fn inherit(&mut self, old: &mut Self) {
        old.leaving.clear();
        (self.wanted, self.step) = (old.held.clone(), Step::Inheriting { is_committed: false });
    }

    /// A handover with these claims is durable.
    pub fn committed(&mut self, claimed: &BTreeSet<Slot>) {
        if let Step::Claiming { is_committed } | Step::Inheriting { is_committed } = &mut self.step {
            *is_committed |= self.wanted.is_subset(claimed);
        }
    }

    pub fn take_wanted(&mut self) {
        self.held.append(&mut self.wanted);
        self.step = Step::Idle;
    }

    /// Stops taking slots. Returns whether it had claimed any.
    pub fn withdraw(&mut self) -> bool {
        self.wanted.clear();
        !matches!(take(&mut self.step), Step::Idle | Step::Considering)
    }

    pub fn has_surplus(&self, homes: &BTreeSet<Slot>) -> bool {
        self.held.difference(homes).any(|slot| !self.leaving.contains(slot))
    }

    /// Returns whether any slot is to go.
    pub fn keep_only(&mut self, homes: &BTreeSet<Slot>) -> bool {
        self.leaving = &self.held - homes;
        !self.leaving.is_empty()
    }

    /// Returns whether any slot has gone.
    pub fn let_go(&mut self) -> bool {
        self.held = &self.held - &self.leaving;
        !take(&mut self.leaving).is_empty()
    }
}

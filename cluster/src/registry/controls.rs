//! What operators have asked of the Directors, and its keys.

use std::collections::BTreeSet;

use centrifuge_schemas::Selector;
use centrifuge_schemas::control::Action;
use centrifuge_storage::catalog::Entries;
use centrifuge_storage::{Result, StorageError};

use super::key::{self, Facts, key_for, to_json, values};

/// Of pauses, and of actions. Every Director reads all of them in one reply.
const MOST: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Controls {
    /// Sorted.
    pub pauses: Vec<Selector>,
    /// Oldest first.
    pub actions: Vec<Action>,
}

impl Controls {
    /// A pause that cannot be read is an error, since passing over it would send its jobs.
    pub(super) fn parse(facts: &Facts) -> Result<Self> {
        let pauses = facts.iter().filter(|(key, _)| key.starts_with(key::PAUSES)).map(|(key, value)| {
            serde_json::from_str(value).map_err(|error| {
                StorageError::Invalid(format!("the registry's key {key:?} is not a pause ({error}); delete it"))
            })
        });
        let mut actions: Vec<Action> = values(facts, key::ACTIONS);
        actions.sort_by_key(|action| action.at);
        Ok(Self { pauses: pauses.collect::<Result<BTreeSet<_>>>()?.into_iter().collect(), actions })
    }

    pub(super) fn adding_pause(&self, selector: &Selector) -> Result<Entries> {
        if self.pauses.len() >= MOST && !self.pauses.contains(selector) {
            return Err(StorageError::Invalid(format!("there are {MOST} pauses already; resume some first")));
        }
        Ok([(pause_key(selector), Some(to_json(selector)))].into())
    }

    /// It replaces an earlier one of its kind.
    pub(super) fn adding_action(&self, action: &Action) -> Result<Entries> {
        let same = self.actions.iter().filter(|other| (other.verb, &other.selector) == (action.verb, &action.selector));
        let mut changes: Entries = same.map(|other| (action_key(other), None)).collect();
        if self.actions.len() >= MOST && changes.is_empty() {
            return Err(StorageError::Invalid(format!("{MOST} retries and cancels are waiting for jobs already")));
        }
        changes.insert(action_key(action), Some(to_json(action)));
        Ok(changes)
    }
}

pub(super) fn pause_key(selector: &Selector) -> String {
    key_for(key::PAUSES, &(&selector.source, &selector.destination))
}

pub(super) fn action_key(action: &Action) -> String {
    key_for(key::ACTIONS, action)
}

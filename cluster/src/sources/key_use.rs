//! Which key each pair is encrypted with, and the keys that a process works with because of that.

use std::collections::HashMap;

use centrifuge_storage::catalog::Snapshot;

use super::entries::{StoredPair, Subject, decode};
use super::keyring::{KeyId, Keyring};

#[derive(Default)]
pub(super) struct KeyUse {
    /// Those of the config.
    given: Keyring,
    /// Also those that the config has dropped too early.
    pub keys: Keyring,
    pairs: HashMap<KeyId, usize>,
}

impl KeyUse {
    pub fn give(&mut self, given: Keyring) {
        self.keys = self.keys.followed_by(&given, |id| self.pairs.get(&id).is_some_and(|pairs| *pairs > 0));
        self.given = given;
    }

    pub fn add(&mut self, key: Option<KeyId>) {
        key.into_iter().for_each(|id| *self.pairs.entry(id).or_default() += 1);
    }

    pub fn remove(&mut self, key: Option<KeyId>) {
        key.into_iter().for_each(|id| *self.pairs.entry(id).or_default() -= 1);
    }

    fn count(&self, is_counted: impl Fn(KeyId) -> bool) -> usize {
        self.pairs.iter().filter(|(id, _)| is_counted(**id)).map(|(_, pairs)| pairs).sum()
    }

    /// The pairs that are under any key but the config's first.
    pub fn under_others(&self) -> usize {
        self.count(|id| !self.given.has(id) || self.given.is_older(id))
    }

    pub fn problem(&self) -> Option<String> {
        let pairs = self.count(|id| !self.given.has(id));
        (pairs > 0).then(|| format!("catalog.keys lacks the key of {pairs} of the pairs; add it again, at the end"))
    }
}

/// Fails unless `keys` would do for every pair in the sources' log.
pub fn check_keys(log: &Snapshot, keys: Keyring) -> Result<(), String> {
    let mut used = KeyUse { given: keys, ..KeyUse::default() };
    for (key, value) in log.under("").filter(|(key, _)| matches!(Subject::of(key), Some(Subject::Pair(..)))) {
        let stored: StoredPair = decode(key, value.as_bytes()).map_err(|error| error.to_string())?;
        used.add(stored.settings.map(|sealed| sealed.key));
    }
    used.problem().map_or(Ok(()), Err)
}

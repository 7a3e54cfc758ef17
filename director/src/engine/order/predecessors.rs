//! The other JobDBs' handovers, as one JobDB knows them, and when it reads them again. One query runs at a time.

use std::collections::BTreeSet;
use std::time::Duration;

use centrifuge_schemas::Timestamp;
use centrifuge_schemas::order::{KeyHash, Slot};

use super::survey::{Other, Others, Query};

/// Between two readings of the handovers that keys wait for. Surveys are up to four times as far apart, at random, so
/// that two JobDBs do not keep each other out.
const PAUSE: Duration = Duration::from_millis(40);
/// After a survey that has failed, as while a server is down.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// After this long without a query, it no longer matters why the last one failed.
const RELEVANT_FOR: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Predecessors {
    pub known: Others,
    is_asking: bool,
    ask_at: Timestamp,
    survey_at: Timestamp,
    pub has_survey_failed: bool,
}

impl Predecessors {
    pub fn has_key(&self, key: KeyHash) -> bool {
        self.known.values().any(|other| other.handover.has_key(key))
    }

    pub fn has_key_in(&self, jobdb: &str, key: KeyHash) -> bool {
        self.known.get(jobdb).is_some_and(|other| other.handover.has_key(key))
    }

    pub fn has_asked_lately(&self, now: Timestamp) -> bool {
        self.is_asking || now.since(self.ask_at) < RELEVANT_FOR
    }

    pub fn may_survey(&self, now: Timestamp) -> bool {
        !self.is_asking && now >= self.survey_at
    }

    pub fn survey(&mut self) -> Query {
        self.is_asking = true;
        Query::Survey(self.known.clone())
    }

    /// Reads those that have keys in these slots. The rest are kept only to spare a survey that is to come their reading.
    pub fn follow(&mut self, held: &BTreeSet<Slot>, expects_survey: bool, now: Timestamp) -> Option<Query> {
        if self.is_asking || now < self.ask_at {
            return None;
        }
        let is_awaited = |other: &Other| held.iter().any(|slot| other.handover.has_keys_in(*slot));
        self.is_asking = self.known.values().any(is_awaited);
        self.known.retain(|_, other| is_awaited(other) || (expects_survey && !self.is_asking));
        self.is_asking.then(|| Query::Follow(self.known.clone()))
    }

    /// Returns whether a key may have come free.
    pub fn learn(&mut self, mut found: Others, held: &BTreeSet<Slot>, now: Timestamp) -> bool {
        (self.is_asking, self.ask_at) = (false, now + PAUSE);
        // One that still claims what this one holds is from before its server went down, and names none of those keys.
        for (name, other) in found.iter_mut().filter(|(_, other)| !other.handover.claimed.is_disjoint(held)) {
            self.known.get(name).inspect(|known| other.clone_from(known));
        }
        let before = std::mem::replace(&mut self.known, found);
        before.iter().any(|(name, old)| self.known.get(name).is_none_or(|new| new.version != old.version))
    }

    /// `jitter` is from `0..1`.
    pub fn survey_passed(&mut self, jitter: f64, now: Timestamp) {
        (self.survey_at, self.has_survey_failed) = (now + PAUSE.mul_f64(1.0 + 3.0 * jitter), false);
    }

    pub fn survey_failed(&mut self, now: Timestamp) {
        (self.is_asking, self.ask_at) = (false, now);
        (self.survey_at, self.has_survey_failed) = (now + PAUSE_AFTER_FAILURE, true);
    }
}

//! What one process knows of the sources' log.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::pair::{LoadedPair, Pair, SourceChange, SourceTable};
use centrifuge_schemas::{Name, Timestamp};
use centrifuge_storage::catalog::{Entries, Revision};
use centrifuge_storage::{Result, StorageError};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use super::entries::{Erasure, SourceToken, StoredPair, Subject, decode};
use super::key_use::KeyUse;
use super::keyring::{KeyId, Keyring};
use super::transaction::REMOVED_FOR;

/// The latest changes are kept for processes that have missed them. This is a quarter of what Consul takes in one key.
const TAIL_BYTES: usize = 128 << 10;

/// What a Director is told.
pub struct Update {
    pub changes: Vec<SourceChange>,
    /// Why nothing may be done that depends on a pair, while that lasts.
    pub hold: Option<String>,
    /// What an operator should know.
    pub problem: Option<String>,
}

/// The latest values of the keys that changed between two revisions.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Tail {
    pub since: Revision,
    pub until: Revision,
    pub changes: Entries,
}

struct Seen {
    digest: u64,
    sealed_by: Option<KeyId>,
}

pub struct Known {
    pub table: SourceTable,
    /// Those that have not ended.
    pub erasures: BTreeMap<Name, Erasure>,
    /// How many wait for the outcomes topic.
    pub events: usize,
    /// By their digests.
    tokens: HashMap<String, SourceToken>,
    seen: HashMap<String, Seen>,
    /// The keys whose values cannot be used, and why.
    unreadable: BTreeMap<String, String>,
    pub(super) key_use: KeyUse,
    /// What the subscribers were last told.
    problem: Option<String>,
    delivers: bool,
    /// `None` while the log has not been begun, or not been read.
    pub(super) revision: Option<Revision>,
    /// Each with the revision before it.
    recent: VecDeque<(Revision, Entries)>,
    /// Whether the registry tells of changes that are not here. It is taken to, until it or the catalog has answered.
    is_behind: bool,
    /// Why the last call of the catalog failed.
    pub(super) failure: Option<String>,
    /// When the call that is under way began.
    pub(super) asked_at: Option<Instant>,
    unsent: Vec<SourceChange>,
    subscribers: Vec<mpsc::UnboundedSender<Update>>,
}

impl Known {
    pub(super) fn new(keys: Keyring, delivers: bool) -> Self {
        let (table, erasures, events, tokens, seen, unreadable) = Default::default();
        let (revision, recent, failure, asked_at, unsent, subscribers) = Default::default();
        let (is_behind, problem, mut key_use) = (true, None, KeyUse::default());
        key_use.give(keys);
        Self {
            table,
            erasures,
            events,
            tokens,
            seen,
            unreadable,
            key_use,
            problem,
            delivers,
            revision,
            recent,
            is_behind,
            failure,
            asked_at,
            unsent,
            subscribers,
        }
    }

    /// Why nothing may be done that depends on a pair or a source's token, if so.
    pub fn hold(&self) -> Option<String> {
        let cause = self.failure.as_deref().unwrap_or("it has not answered yet");
        self.is_behind.then(|| format!("cannot read the latest pairs from the catalog: {cause}"))
    }

    /// Whether the catalog has not yet answered or failed.
    pub fn is_loading(&self) -> bool {
        self.is_behind && self.failure.is_none()
    }

    pub(super) fn is_cut_off(&self, timeout: Duration) -> bool {
        self.failure.is_some() || self.asked_at.is_some_and(|at| at.elapsed() >= timeout)
    }

    /// It may have expired.
    pub fn token(&self, text: &[u8]) -> Option<&SourceToken> {
        self.tokens.get(&SourceToken::digest(text))
    }

    /// How many pairs are encrypted with a key other than the first of `catalog.keys`.
    pub fn under_older_keys(&self) -> usize {
        self.key_use.under_others()
    }

    /// The catalog's keys of the pairs that can be decrypted, and would now be encrypted with another key.
    pub(super) fn to_rekey(&self) -> impl Iterator<Item = &String> {
        let seen = self.seen.iter().take(if self.under_older_keys() > 0 { usize::MAX } else { 0 });
        seen.filter(|(_, seen)| seen.sealed_by.is_some_and(|id| self.key_use.keys.is_older(id))).map(|(key, _)| key)
    }

    /// Some of the sources that have something to sweep.
    pub(super) fn stale(&self, now: Timestamp) -> BTreeSet<Name> {
        const AT_ONCE: usize = 10_000;
        let is_stale = |loaded: &Arc<LoadedPair>| loaded.pair.removed_at.is_some_and(|at| at + REMOVED_FOR <= now);
        let pairs = self.table.sources().filter(|(_, pairs)| pairs.iter().any(is_stale)).map(|(source, _)| source);
        let tokens = self.tokens.values().filter(|token| token.expires_at <= now).map(|token| &token.source);
        pairs.chain(tokens).take(AT_ONCE).cloned().collect()
    }

    pub(super) fn subscribe(&mut self) -> mpsc::UnboundedReceiver<Update> {
        let (subscriber, updates) = mpsc::unbounded_channel();
        if subscriber.send(self.update(self.table.changes())).is_ok() {
            self.subscribers.push(subscriber);
        }
        updates
    }

    fn update(&self, changes: Vec<SourceChange>) -> Update {
        let held = self.hold().map(|cause| format!("jobs that name a destination wait: {cause}"));
        Update { changes, hold: self.hold(), problem: held.or_else(|| self.problem.clone()) }
    }

    /// Returns whether it has changed.
    fn find_problem(&mut self) -> bool {
        let unreadable = self.unreadable.first_key_value().map(|(key, cause)| {
            format!(
                "cannot use {} of the catalog's entries, so their jobs wait; {key:?}: {cause}",
                self.unreadable.len()
            )
        });
        let found = unreadable.or_else(|| self.key_use.problem().filter(|_| self.delivers));
        if let (None, Some(problem)) = (&self.problem, &found) {
            tracing::error!("{problem}");
        }
        std::mem::replace(&mut self.problem, found) != self.problem
    }

    /// Ends a series of `set`s, and tells the subscribers.
    pub(super) fn publish(&mut self, is_behind: bool) {
        let has_news = self.find_problem() || !self.unsent.is_empty();
        if std::mem::replace(&mut self.is_behind, is_behind) || is_behind || has_news {
            let changes = std::mem::take(&mut self.unsent);
            let mut subscribers = std::mem::take(&mut self.subscribers);
            subscribers.retain(|subscriber| subscriber.send(self.update(changes.clone())).is_ok());
            self.subscribers = subscribers;
        }
    }

    /// Takes the changes that lead from its revision to `until`.
    pub(super) fn advance(&mut self, changes: Entries, until: Revision) {
        changes.iter().for_each(|(key, value)| self.set(key, value.as_deref()));
        if let Some(since) = self.revision.replace(until).filter(|_| !changes.is_empty()) {
            self.recent.push_front((since, changes));
            let mut bytes = 0;
            self.recent.retain(|(_, changes)| {
                bytes +=
                    changes.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, String::len)).sum::<usize>();
                bytes <= TAIL_BYTES
            });
        }
        self.publish(false);
    }

    /// Ends a reading of the whole log, whose values have been `set`.
    pub(super) fn reloaded(&mut self, entries: &Entries, revision: Option<Revision>) {
        let gone: Vec<String> = self.seen.keys().filter(|key| !entries.contains_key(*key)).cloned().collect();
        gone.iter().for_each(|key| self.set(key, None));
        (self.revision, self.recent) = (revision, VecDeque::new());
        self.publish(false);
    }

    pub(super) fn tail(&self) -> Option<Tail> {
        let changes = self.recent.iter().rev().flat_map(|(_, changes)| changes.clone()).collect();
        Some(Tail { since: self.recent.back()?.0, until: self.revision?, changes })
    }

    /// A value that it already has costs only its digest.
    pub(super) fn set(&mut self, key: &str, value: Option<&str>) {
        let digest = value.map(|value| xxh3_64(value.as_bytes()));
        let before = self.seen.get(key).map(|seen| seen.digest);
        if before == digest && self.unreadable.remove(key).is_none() {
            return;
        }
        self.unreadable.remove(key);
        let replaced = match digest {
            Some(digest) => self.seen.insert(key.to_owned(), Seen { digest, sealed_by: None }),
            None => self.seen.remove(key),
        };
        self.key_use.remove(replaced.and_then(|seen| seen.sealed_by));
        let taken = match (Subject::of(key), value.map(str::as_bytes)) {
            (Some(Subject::Pair(source, name)), Some(value)) => self.set_pair(key, value, source, name),
            (Some(Subject::Token(digest)), Some(value)) => {
                decode(key, value).map(|token| _ = self.tokens.insert(digest.to_owned(), token))
            }
            (Some(Subject::Erasure(_)), Some(value)) => decode(key, value).map(|erasure| self.set_erasure(erasure)),
            (Some(Subject::Event), Some(_)) if before.is_none() => return self.events += 1,
            (Some(subject), None) => return self.forget(subject),
            _ => return,
        };
        if let Err(error) = taken {
            self.unreadable.insert(key.to_owned(), error.to_string());
        }
    }

    fn forget(&mut self, subject: Subject) {
        match subject {
            Subject::Pair(source, name) => self.change(SourceChange::NoPair(source, name)),
            Subject::Token(digest) => _ = self.tokens.remove(digest),
            Subject::Erasure(source) => {
                self.erasures.remove(&source);
                self.change(SourceChange::Erased(source, Timestamp::ZERO));
            }
            Subject::Event => self.events -= 1,
        }
    }

    /// One that cannot be read is there without settings, so that its jobs wait.
    fn set_pair(&mut self, key: &str, value: &[u8], source: Name, name: Name) -> Result<()> {
        let stored = decode::<StoredPair>(key, value);
        if let Some((seen, stored)) = self.seen.get_mut(key).zip(stored.as_ref().ok()) {
            seen.sealed_by = stored.settings.as_ref().map(|sealed| sealed.key);
            self.key_use.add(seen.sealed_by);
        }
        let open = |stored: &StoredPair| {
            let text = if self.delivers { stored.open(key, &self.key_use.keys)? } else { None };
            let settings = text.map(|text| text.validate()).transpose();
            settings.map_err(|error| StorageError::Invalid(format!("this release cannot use its {}", error.key)))
        };
        let settings = stored.as_ref().map_err(Clone::clone).and_then(open);
        let pair = stored.map_or_else(|_| Pair { source, name, ..Pair::default() }, |stored| stored.pair);
        let outcome = settings.as_ref().map(drop).map_err(Clone::clone);
        self.change(SourceChange::Pair(Arc::new(LoadedPair { pair, settings: settings.unwrap_or_default() })));
        outcome
    }

    fn set_erasure(&mut self, erasure: Erasure) {
        self.change(SourceChange::Erased(erasure.source.clone(), erasure.cutoff()));
        match erasure.ended_at {
            Some(_) => self.erasures.remove(&erasure.source),
            None => self.erasures.insert(erasure.source.clone(), erasure),
        };
    }

    fn change(&mut self, change: SourceChange) {
        self.unsent.extend((!self.subscribers.is_empty()).then(|| change.clone()));
        self.table.apply(change);
    }
}

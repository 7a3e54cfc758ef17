//! One edit's view of the sources' log.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use centrifuge_schemas::limits::SOURCE_PAIRS;
use centrifuge_schemas::pair::{Draft, Pair, PairEvent};
use centrifuge_schemas::{JobId, Name, Timestamp};
use centrifuge_storage::Result;
use centrifuge_storage::catalog::{Entries, Snapshot};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::entries::{
    EVENTS, Erasure, SourceRole, SourceToken, StoredPair, decode, encode, erasure_key, pair_key, source_prefix,
    token_key,
};
use super::keyring::Keyring;

/// Longer than Kafka keeps a record by default.
pub(super) const REMOVED_FOR: Duration = Duration::from_hours(30 * 24);
const TOKEN_ID_DIGITS: usize = 20;

pub struct Transaction<'a> {
    pub(super) saved: &'a Snapshot,
    /// Those of the edits before it in the same commit.
    pub(super) earlier: &'a Entries,
    pub(super) changes: Entries,
    pub(super) keys: &'a Keyring,
}

impl Transaction<'_> {
    fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let changed = self.changes.get(key).or_else(|| self.earlier.get(key));
        let value = changed.map_or_else(|| self.saved.get(key), Option::as_deref);
        value.map(|value| decode(key, value.as_bytes())).transpose()
    }

    fn keys_under(&self, prefix: &str) -> Vec<String> {
        let mut present = BTreeMap::new();
        for entries in [&*self.saved.entries, self.earlier, &self.changes] {
            let under = entries.range(prefix.to_owned()..).take_while(|(key, _)| key.starts_with(prefix));
            present.extend(under.map(|(key, value)| (key, value.is_some())));
        }
        present.into_iter().filter(|(_, is_present)| *is_present).map(|(key, _)| key.clone()).collect()
    }

    fn under<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<(String, T)>> {
        let read = |key: String| self.get(&key).map(|value| Some((key, value?))).transpose();
        self.keys_under(prefix).into_iter().filter_map(read).collect()
    }

    fn put(&mut self, key: String, value: &impl Serialize) {
        self.changes.insert(key, Some(encode(value)));
    }

    fn delete(&mut self, keys: impl IntoIterator<Item = String>) {
        self.changes.extend(keys.into_iter().map(|key| (key, None)));
    }

    /// By name, without the removed ones.
    pub fn pairs(&self, source: &str) -> Result<Vec<Pair>> {
        let stored = self.under::<StoredPair>(&pair_key(source, ""))?;
        let mut pairs: Vec<_> =
            stored.into_iter().map(|(_, stored)| stored.pair).filter(|pair| !pair.is_removed()).collect();
        pairs.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(pairs)
    }

    /// `None` if it is removed.
    pub fn pair(&self, source: &str, name: &str) -> Result<Option<Draft>> {
        let key = pair_key(source, name);
        let Some(stored) = self.get::<StoredPair>(&key)? else { return Ok(None) };
        Ok(stored.open(&key, self.keys)?.map(|text| Draft { pair: stored.pair, text }))
    }

    pub fn put_pair(&mut self, Draft { pair, text }: &Draft) -> Result<()> {
        let key = pair_key(&pair.source, &pair.name);
        let settings = Some(self.keys.seal(&key, encode(text).into_bytes())?);
        self.put(key, &StoredPair { pair: pair.clone(), settings });
        Ok(())
    }

    /// Changes what is in plain text, which takes no key. `None` if there is no such pair.
    pub fn update_pair<T>(
        &mut self,
        source: &str,
        name: &str,
        update: impl FnOnce(&mut Pair) -> T,
    ) -> Result<Option<T>> {
        let key = pair_key(source, name);
        let Some(mut stored) = self.get::<StoredPair>(&key)?.filter(|stored| !stored.pair.is_removed()) else {
            return Ok(None);
        };
        let outcome = update(&mut stored.pair);
        self.put(key, &stored);
        Ok(Some(outcome))
    }

    /// It takes no key, so a pair whose key is lost can be removed.
    pub fn remove_pair(&mut self, Pair { source, name, own, .. }: Pair, now: Timestamp) -> Result<()> {
        let key = pair_key(&source, &name);
        let pair =
            Pair { source: source.clone(), name, own, updated_at: now, removed_at: Some(now), ..Pair::default() };
        self.put(key, &StoredPair { pair, settings: None });
        self.sweep(&source, now)
    }

    pub(super) fn rekey(&mut self, key: &str) -> Result<()> {
        let Some(stored) = self.get::<StoredPair>(key)? else { return Ok(()) };
        stored.open(key, self.keys)?.map_or(Ok(()), |text| self.put_pair(&Draft { pair: stored.pair, text }))
    }

    /// A source can remove pairs without end, so only its latest are remembered.
    pub(super) fn sweep(&mut self, source: &str, now: Timestamp) -> Result<()> {
        let pairs = self.under::<StoredPair>(&pair_key(source, ""))?.into_iter();
        let mut removed: Vec<_> = pairs.filter_map(|(key, stored)| Some((stored.pair.removed_at?, key))).collect();
        removed.sort_unstable_by(|one, other| other.cmp(one));
        let stale =
            removed.into_iter().enumerate().filter(|(rank, (at, _))| *rank >= SOURCE_PAIRS || *at + REMOVED_FOR <= now);
        self.delete(stale.map(|(_, (_, key))| key));
        let tokens = self.under::<SourceToken>(&token_key(source, ""))?.into_iter();
        self.delete(tokens.filter(|(_, token)| token.expires_at <= now).map(|(key, _)| key));
        Ok(())
    }

    /// Those that have not expired, the first to expire first.
    pub fn tokens(&self, source: &str, now: Timestamp) -> Result<Vec<SourceToken>> {
        let tokens = self.under::<SourceToken>(&token_key(source, ""))?.into_iter().map(|(_, token)| token);
        let mut tokens: Vec<_> = tokens.filter(|token| token.expires_at > now).collect();
        tokens.sort_by_key(|token| token.expires_at);
        Ok(tokens)
    }

    /// Returns it with its secret text.
    pub fn add_token(&mut self, source: &Name, role: SourceRole, expires_at: Timestamp) -> (SourceToken, String) {
        let text = format!("{}{}", SourceToken::PREFIX, URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()));
        let digest = SourceToken::digest(text.as_bytes());
        let token = SourceToken { id: digest[..TOKEN_ID_DIGITS].to_owned(), source: source.clone(), role, expires_at };
        self.put(token_key(source, &digest), &token);
        (token, text)
    }

    pub fn remove_token(&mut self, source: &str, id: &str) -> Result<Option<SourceToken>> {
        let found = self.under::<SourceToken>(&token_key(source, ""))?.into_iter().find(|(_, token)| token.id == id);
        let (key, token) = found.unzip();
        self.delete(key);
        Ok(token)
    }

    pub fn erasure(&self, source: &str) -> Result<Option<Erasure>> {
        self.get(&erasure_key(source))
    }

    /// Deletes the source's pairs, tokens and events, and leaves the tombstone. One that is running goes on.
    pub fn begin_erasure(&mut self, source: &Name, now: Timestamp) -> Result<Erasure> {
        let running = self.erasure(source)?.filter(|erasure| erasure.ended_at.is_none());
        let keys = self.keys_under(&source_prefix(source));
        let erasure =
            running.unwrap_or_else(|| Erasure { found: !keys.is_empty(), ..Erasure::new(source.clone(), now) });
        self.delete(keys);
        let events = self.under::<PairEvent>(EVENTS)?.into_iter();
        self.delete(events.filter(|(_, event)| event.source == *source).map(|(key, _)| key));
        self.put(erasure_key(source), &erasure);
        Ok(erasure)
    }

    /// A Manager that no longer leads does not undo what its successor has finished.
    pub fn advance_erasure(&mut self, erasure: &Erasure) -> Result<()> {
        let is_open = |saved: Erasure| saved.started_at == erasure.started_at && saved.ended_at.is_none();
        if self.erasure(&erasure.source)?.is_some_and(is_open) {
            self.put(erasure_key(&erasure.source), erasure);
        }
        Ok(())
    }

    pub fn add_event(&mut self, event: &PairEvent) {
        self.put(format!("{EVENTS}{}", event.id), event);
    }

    /// The oldest.
    pub fn events(&self, limit: usize) -> Result<Vec<PairEvent>> {
        self.keys_under(EVENTS).iter().take(limit).filter_map(|key| self.get(key).transpose()).collect()
    }

    pub fn remove_events(&mut self, ids: &[JobId]) {
        self.delete(ids.iter().map(|id| format!("{EVENTS}{id}")));
    }
}

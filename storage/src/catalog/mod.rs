//! The catalog: the few facts that must outlive every JobDB, the registry and Kafka's offsets.
//!
//! It is a map of text, stored as a numbered log of changes, so it needs no right that a JobDB does not. A writer takes
//! the next number, which fails if another came first. A log that has grown long, or is on the wrong server, is ended
//! by a change that names a new, empty log; whoever reads that change writes the live entries there.

mod log;
mod memory;
mod sql;
mod store;
mod stores;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::Mutex;

use self::log::Log;
pub use self::log::{Entries, Revision};
pub use self::memory::MemoryCatalog;
pub use self::sql::SqlCatalog;
pub use self::store::{CatalogStore, Change};
use self::stores::Stores;
use crate::Result;

/// Clones share what has been read, so a call costs one small query.
#[derive(Clone)]
pub struct Catalog {
    stores: Stores,
    /// Whether it belongs on the first store, wherever it is found.
    pinned: bool,
    current: Arc<Mutex<Option<Log>>>,
}

/// The catalog at one moment.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub entries: Arc<Entries>,
    /// `None` before the first write.
    pub revision: Option<Revision>,
}

impl Snapshot {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.entries.get(key)?.as_deref()
    }

    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let entries = self.entries.range(prefix.to_owned()..).take_while(move |(key, _)| key.starts_with(prefix));
        entries.filter_map(|(key, value)| Some((key.as_str(), value.as_deref()?)))
    }
}

impl Catalog {
    /// On whichever of `stores` has it. Does no I/O.
    pub fn among(stores: Vec<Arc<dyn CatalogStore>>) -> Self {
        Self { stores: Stores(stores.into()), pinned: false, current: Arc::default() }
    }

    /// On `home`, to which [`Self::reconcile`] moves it from any of `others`.
    pub fn on(home: Arc<dyn CatalogStore>, mut others: Vec<Arc<dyn CatalogStore>>) -> Self {
        others.retain(|other| other.name() != home.name());
        others.insert(0, home);
        Self { pinned: true, ..Self::among(others) }
    }

    /// One that keeps nothing on disk.
    pub fn in_memory() -> Self {
        Self::among(vec![Arc::new(MemoryCatalog::default())])
    }

    /// The entries whose keys start with `prefix`, under their whole keys.
    pub async fn read(&self, prefix: &str) -> Result<BTreeMap<String, String>> {
        Ok(self.load().await?.under(prefix).map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
    }

    /// Makes all of the changes or none; `None` deletes. It may be cancelled, and repeated after an error.
    pub async fn write(&self, changes: Entries) -> Result<()> {
        self.update(|_| changes.clone()).await
    }

    /// Like `write`, for changes that depend on the catalog. They are worked out again if another has written first.
    pub async fn update(&self, changes: impl Fn(&Snapshot) -> Entries) -> Result<()> {
        loop {
            let seen = self.load().await?;
            let changes = changes(&seen);
            if changes.is_empty() || self.commit(&seen, changes).await? {
                return Ok(());
            }
        }
    }

    /// Creates nothing: a catalog that no store has yet is empty.
    pub async fn load(&self) -> Result<Snapshot> {
        let mut current = self.current.lock().await;
        self.refresh(&mut current).await?;
        Ok(snapshot(current.as_ref()))
    }

    /// Like `write`, but false, with nothing written, if the catalog has changed since `seen`.
    pub async fn commit(&self, seen: &Snapshot, mut changes: Entries) -> Result<bool> {
        changes.retain(|key, value| seen.entries.get(key) != Some(value));
        let is_current = self.load().await?.revision == seen.revision;
        Ok(is_current && (changes.is_empty() || self.append(seen.revision, changes).await?.is_some()))
    }

    /// The same, right after a read, for changes that each change something. Returns the revision that they have made.
    pub async fn append(&self, seen: Option<Revision>, changes: Entries) -> Result<Option<Revision>> {
        let mut current = self.current.lock().await;
        // Otherwise the store itself refuses a position that has been taken since.
        if current.as_ref().is_none_or(|log| !log.takes_changes()) {
            self.refresh(&mut current).await?;
        }
        match &*current {
            log if log.as_ref().map(Log::revision) != seen => Ok(None),
            Some(log) => log.append(changes).await,
            None => self.stores.begin(changes).await,
        }
    }

    /// Like `load`, with the keys that have changed since its last call, or `None` if any may have. It leaves
    /// compacting to those who write.
    pub async fn follow(&self) -> Result<(Snapshot, Option<Vec<String>>)> {
        let mut current = self.current.lock().await;
        self.catch_up(&mut current).await?;
        let changed = current.as_mut().and_then(|log| log.changed.replace(Vec::new()));
        Ok((snapshot(current.as_ref()), changed))
    }

    /// Writes the live entries to a new log, and drops every older one.
    pub async fn compact(&self) -> Result<()> {
        let mut current = self.current.lock().await;
        self.refresh(&mut current).await?;
        if let Some(log) = current.take() {
            log.end_in_place().await?;
        }
        drop(current);
        self.reconcile(&BTreeSet::new()).await
    }

    /// Begins an empty catalog though some stores do not answer, for a cluster that is known to be new.
    pub async fn begin(&self) -> Result<()> {
        let stores = self.stores.answering().await;
        while stores.list().await.find().await?.is_none() {
            stores.begin(Entries::new()).await?;
        }
        Ok(())
    }

    /// Moves the catalog to where it belongs, which is not on a `retiring` server, and merges any other that the
    /// stores have: one is made when a config has lost sight of the first, and its entries then win.
    pub async fn reconcile(&self, retiring: &BTreeSet<String>) -> Result<()> {
        let mut current = self.current.lock().await;
        self.refresh(&mut current).await?;
        let Some(log) = &*current else { return Ok(()) };
        let (name, origin, number) = (log.store.name().to_owned(), log.origin.clone(), log.number);
        let home = match self.pinned {
            true => self.stores.0.first(),
            false if retiring.contains(&name) => self.stores.0.iter().find(|store| !retiring.contains(store.name())),
            false => None,
        };
        if let Some(home) = home.filter(|home| home.name() != name)
            && let Some(log) = current.take()
        {
            log.end(&**home).await?;
            tracing::info!(from = name, to = home.name(), "moving the catalog");
            return self.refresh(&mut current).await;
        }
        drop(current);
        // A store that does not answer is reported as a JobDB server.
        let found = self.stores.list().await.logs;
        for (other, store) in found.into_iter().filter(|(other, store)| (*other, store.name()) != (number, &name)) {
            match Log::open(store.clone(), other).await?.map(|log| (log.origin.cmp(&origin), log)) {
                Some((Ordering::Greater, newer)) => {
                    *self.current.lock().await = Some(newer);
                    break;
                }
                Some((Ordering::Less, older)) => self.add_missing(&older.entries).await?,
                // It may be this very log, on a server that has two names; or the next, which is just being begun.
                _ if other >= number => continue,
                Some((Ordering::Equal, _)) => {}
                None => {
                    log::discard(&*store, other).await?;
                    continue;
                }
            }
            store.remove(other).await?;
        }
        Ok(())
    }

    /// Takes over the entries that only `store` has, and empties it.
    pub async fn merge_from(&self, store: &Arc<dyn CatalogStore>) -> Result<()> {
        let mut logs = store.logs().await?;
        logs.sort_unstable();
        let latest = Self::among(vec![store.clone()]).load().await?;
        self.add_missing(&latest.entries).await?;
        for number in logs.into_iter().chain(latest.revision.map(|revision| revision.0)) {
            store.remove(number).await?;
        }
        Ok(())
    }

    async fn add_missing(&self, entries: &Entries) -> Result<()> {
        self.update(|seen| {
            let mut unknown = entries.clone();
            unknown.retain(|key, _| !seen.entries.contains_key(key));
            unknown
        })
        .await
    }

    /// Leaves the newest log in `current`, read to its end. It may have been ended, with no next one begun yet.
    async fn catch_up(&self, current: &mut Option<Log>) -> Result<()> {
        if let Some(log) = current
            && !log.catch_up().await?
        {
            *current = None;
        }
        if current.as_ref().is_none_or(|log| log.successor.is_some()) {
            let mut listing = self.stores.list().await;
            match (listing.find().await?, listing.failure) {
                (Some(log), Some(error)) if log.successor.is_some() => return Err(error),
                // The one in hand knows which keys have changed.
                (Some(log), _) if current.as_ref().map(Log::revision) == Some(log.revision()) => {}
                (found, _) => *current = found,
            }
        }
        Ok(())
    }

    /// The same, but the log that it leaves can be written to.
    async fn refresh(&self, current: &mut Option<Log>) -> Result<()> {
        if let Some(log) = current
            && log.catch_up().await?
        {
            if log.takes_changes() {
                return Ok(());
            }
            if let Some(long) = current.take_if(|log| log.successor.is_none()) {
                long.end_in_place().await?;
            }
        }
        *current = None;
        let (mut listing, mut tried) = (self.stores.list().await, None);
        while let Some(log) = listing.find().await? {
            match log.successor.clone() {
                _ if log.takes_changes() => {
                    *current = Some(log);
                    break;
                }
                None => log.end_in_place().await?,
                // Neither this process nor another has begun it, so it was discarded or lost.
                Some(next) if tried == Some(next.number) => {
                    listing.failure.clone().map_or(Ok(()), Err)?;
                    log.end(self.stores.named(&next.store)?).await?;
                }
                Some(next) => {
                    log.compact_into(self.stores.named(&next.store)?, next.number).await?;
                    tried = Some(next.number);
                }
            }
            listing = listing.again().await;
        }
        Ok(())
    }
}

fn snapshot(log: Option<&Log>) -> Snapshot {
    log.map(|log| Snapshot { entries: log.entries.clone(), revision: Some(log.revision()) }).unwrap_or_default()
}

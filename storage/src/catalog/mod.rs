//! The catalog: the few facts that must outlive every JobDB, the registry and Kafka's offsets.
//!
//! It is a map of text, stored as a numbered log of changes, so it needs no right that a JobDB does not. A writer takes
//! the next number, which fails if another came first. A log that has grown long, or is on the wrong server, is ended
//! by a change that names a store; whoever reads that change writes the live entries to the next log there.

mod log;
mod memory;
mod sql;
mod store;

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Mutex;

pub use self::log::{Entries, Revision};
use self::log::{HEAD_CHANGES, Log};
pub use self::memory::MemoryCatalog;
pub use self::sql::SqlCatalog;
pub use self::store::{CatalogStore, Change};
use crate::retry::within;
use crate::{Result, StorageError};

/// For a store to say which logs it has, so that a server that hangs does not hide the catalog on another.
const LIST_TIMEOUT: Duration = Duration::from_secs(3);

/// Clones share what has been read, so a call costs one small query.
#[derive(Clone)]
pub struct Catalog {
    /// A new catalog is made on the first.
    stores: Arc<[Arc<dyn CatalogStore>]>,
    /// Whether it belongs on the first, wherever it is found.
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
        Self { stores: stores.into(), pinned: false, current: Arc::default() }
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
        if current.as_ref().is_none_or(|log| log.continued_on.is_some() || log.is_long()) {
            self.refresh(&mut current).await?;
        }
        let Revision(number, length) = seen.unwrap_or(Revision(1, HEAD_CHANGES));
        let next = Revision(number, length + changes.len() as u64);
        let appended = match (&*current, self.stores.first()) {
            (log, _) if log.as_ref().map(Log::revision) != seen => false,
            (Some(log), _) => log.append(changes).await?,
            (None, Some(first)) => Log::begin(&**first, changes).await?,
            (None, None) => return Err(StorageError::Invalid("there is no place for the catalog".into())),
        };
        Ok(appended.then_some(next))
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
        while let Some(log) = current.as_mut().filter(|log| log.continued_on.is_none()) {
            log.end(log.store.clone().name()).await?;
        }
        self.refresh(&mut current).await?;
        drop(current);
        self.reconcile(&BTreeSet::new()).await
    }

    /// Begins an empty catalog though some stores do not answer, for a cluster that is known to be new.
    pub async fn begin(&self) -> Result<()> {
        let (found, _) = self.list_logs().await;
        match self.stores.first().filter(|_| found.is_empty()) {
            Some(first) => Log::begin(&**first, Entries::new()).await.map(drop),
            None => Ok(()),
        }
    }

    /// Moves the catalog to where it belongs, which is not on a `retiring` server, and merges any other that the
    /// stores have: one is made when a config has lost sight of the first, and its entries then win.
    pub async fn reconcile(&self, retiring: &BTreeSet<String>) -> Result<()> {
        let mut current = self.current.lock().await;
        self.refresh(&mut current).await?;
        let Some(log) = &mut *current else { return Ok(()) };
        let (name, origin, number) = (log.store.name().to_owned(), log.origin.clone(), log.number);
        let home = match self.pinned {
            true => self.stores.first(),
            false if retiring.contains(&name) => self.stores.iter().find(|store| !retiring.contains(store.name())),
            false => None,
        };
        if let Some(home) = home.filter(|home| home.name() != name) {
            // Once the log is ended there is no way back, so the new home must first show that it takes one.
            home.create(number + 1).await?;
            tracing::info!(from = name, to = home.name(), "moving the catalog");
            log.end(home.name()).await?;
            return self.refresh(&mut current).await;
        }
        drop(current);
        // A store that does not answer is reported as a JobDB server.
        let (found, _) = self.list_logs().await;
        for (other, store) in found.into_iter().filter(|(other, store)| (*other, store.name()) != (number, &name)) {
            match Log::open(store.clone(), other).await?.map(|log| (log.origin.cmp(&origin), log)) {
                Some((Ordering::Greater, newer)) => {
                    *self.current.lock().await = Some(newer);
                    break;
                }
                Some((Ordering::Less, older)) => self.add_missing(&older.entries).await?,
                // It may be this very log, on a server that has two names; or the next, which is just being begun.
                _ if other >= number => continue,
                _ => {}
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
        for number in logs.into_iter().chain(latest.revision.map(|Revision(number, _)| number)) {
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
        if let Some(ended) = current.as_ref().filter(|log| log.continued_on.is_some()) {
            let (found, failure) = self.list_logs().await;
            let next = match found.first().filter(|(number, _)| *number > ended.number) {
                Some((number, store)) => Log::open(Arc::clone(store), *number).await?,
                None => failure.map_or(Ok(None), Err)?,
            };
            *current = next.or(current.take());
        } else if current.is_none() {
            *current = self.find().await?;
        }
        Ok(())
    }

    /// The same, but the log that it leaves can be written to.
    async fn refresh(&self, current: &mut Option<Log>) -> Result<()> {
        if let Some(log) = current
            && !log.catch_up().await?
        {
            *current = None;
        }
        loop {
            if current.as_ref().is_none_or(|log| log.continued_on.is_some()) {
                *current = self.find().await?;
            }
            let Some(log) = current else { return Ok(()) };
            match log.continued_on.clone() {
                Some(name) => log.compact_into(self.store(&name)?).await?,
                None if log.is_long() => log.end(log.store.clone().name()).await?,
                None => return Ok(()),
            }
        }
    }

    fn store(&self, name: &str) -> Result<&dyn CatalogStore> {
        let store = self.stores.iter().find(|store| store.name() == name);
        store.map(|store| &**store).ok_or_else(|| {
            StorageError::Invalid(format!("the catalog is moving to {name}; name it in catalog.url or jobdb.servers"))
        })
    }

    /// Highest number first, and why a store did not answer.
    async fn list_logs(&self) -> (Vec<(u64, &Arc<dyn CatalogStore>)>, Option<StorageError>) {
        let (mut found, mut failure) = (Vec::new(), None);
        let answers = join_all(self.stores.iter().map(|store| within(LIST_TIMEOUT, store.name(), store.logs())));
        for (store, logs) in self.stores.iter().zip(answers.await) {
            match logs {
                Ok(logs) => found.extend(logs.into_iter().map(|number| (number, store))),
                Err(error) => failure = Some(error),
            }
        }
        found.sort_by_key(|(number, _)| Reverse(*number));
        (found, failure)
    }

    /// The newest catalog's last log. `None` only if every store says that it has none.
    async fn find(&self) -> Result<Option<Log>> {
        let mut last_seen = None;
        loop {
            let ((found, failure), mut newest) = (self.list_logs().await, None::<Log>);
            for (number, store) in &found {
                let log = Log::open(Arc::clone(store), *number).await?;
                newest = log.filter(|log| newest.as_ref().is_none_or(|newest| log.origin > newest.origin)).or(newest);
            }
            if newest.is_some() {
                return Ok(newest);
            }
            if let Some(error) = failure {
                return Err(error);
            }
            // A log may have been compacted between two of these questions.
            let seen = Some(found.iter().map(|(number, _)| *number).collect::<Vec<_>>());
            if std::mem::replace(&mut last_seen, seen.clone()) == seen {
                return Ok(None);
            }
        }
    }
}

fn snapshot(log: Option<&Log>) -> Snapshot {
    log.map(|log| Snapshot { entries: log.entries.clone(), revision: Some(log.revision()) }).unwrap_or_default()
}

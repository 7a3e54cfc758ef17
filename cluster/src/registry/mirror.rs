//! Facts that are kept twice: in the catalog, which has the last word, and in the registry, where they are read. So
//! they outlive the registry's data, and can be read and changed while the catalog is down.
//!
//! A change is first a note in the registry, which readers lay over its keys. A sync writes the notes to the catalog,
//! makes the registry's keys like the catalog's, and deletes the notes. Any process may sync, at any time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::Selector;
use centrifuge_storage::catalog::{Catalog, Entries, Snapshot};
use centrifuge_storage::jobdb::JobDbServer;
use centrifuge_storage::retry::within;
use centrifuge_storage::{Result, StorageError};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

use super::identity::{Admission, FILLED, Standing, is_filled};
use super::key::{self, Facts, to_json, values};
use super::{Entry, Registry, view};

const PREFIXES: [&str; 4] = [key::PAUSES, key::ACTIONS, key::PLACEMENTS, key::HAS_SOURCES];
/// Longer than the search for the catalog waits for a server that hangs.
const CATALOG_TIMEOUT: Duration = Duration::from_secs(4);
/// How long a change waits to be in the catalog too. It holds either way.
const SAVE_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Mirror {
    pub registry: Arc<dyn Registry>,
    pub catalog: Catalog,
    pub servers: Vec<Arc<dyn JobDbServer>>,
    /// Why this process must stop, once the cluster has turned out to be another's.
    pub refusal: watch::Sender<Option<String>>,
    /// What the registry had when it was last read.
    known: Mutex<Option<Arc<Replica>>>,
}

/// The registry's facts, notes and identities.
struct Replica(BTreeMap<String, Entry>);

fn is_mirrored(key: &str) -> bool {
    PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

fn apply(facts: &mut Facts, changes: Entries) {
    for (key, value) in changes {
        match value {
            Some(value) => facts.insert(key, value),
            None => facts.remove(&key),
        };
    }
}

impl Replica {
    async fn list(registry: &dyn Registry) -> Result<Self> {
        let mut entries = registry.list("", None).await?.entries;
        view::check_format(&entries)?;
        entries.retain(|key, _| is_mirrored(key) || key.starts_with(key::NOTES) || key.starts_with(key::IDENTITIES));
        Ok(Self(entries))
    }

    fn stored(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter().filter(|(key, _)| is_mirrored(key)).map(|(key, entry)| (key, &entry.value))
    }

    /// Oldest first.
    fn notes(&self) -> impl Iterator<Item = (&String, &Entry)> {
        self.0.iter().filter(|(key, _)| key.starts_with(key::NOTES))
    }

    /// What the notes add up to. A value that someone else wrote among them is passed over.
    fn noted(&self) -> Entries {
        let notes = self.notes().filter_map(|(_, entry)| serde_json::from_str::<Entries>(&entry.value).ok());
        notes.flatten().filter(|(key, _)| is_mirrored(key)).collect()
    }

    fn facts(&self) -> Facts {
        let mut facts = self.stored().map(|(key, value)| (key.clone(), value.clone())).collect();
        apply(&mut facts, self.noted());
        facts
    }

    /// What the catalog lacks: the notes, and keys that it has never had, such as those of a registry that is older.
    fn unsaved(&self, saved: &Snapshot) -> Entries {
        let sound =
            |key: &str, value: &str| !key.starts_with(key::PAUSES) || serde_json::from_str::<Selector>(value).is_ok();
        let unknown = self.stored().filter(|(key, value)| !saved.entries.contains_key(*key) && sound(key, value));
        unknown.map(|(key, value)| (key.clone(), Some(value.clone()))).chain(self.noted()).collect()
    }

    /// The facts once `saved` has what it lacks.
    fn merged(&self, saved: &Snapshot) -> Facts {
        let entries = PREFIXES.iter().flat_map(|prefix| saved.under(prefix));
        let mut facts = entries.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        apply(&mut facts, self.unsaved(saved));
        facts
    }
}

async fn ask_catalog<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    within(CATALOG_TIMEOUT, "the catalog", call).await
}

impl Mirror {
    pub fn new(registry: Arc<dyn Registry>, catalog: Catalog, servers: Vec<Arc<dyn JobDbServer>>) -> Self {
        Self { registry, catalog, servers, refusal: watch::Sender::default(), known: Mutex::default() }
    }

    pub fn admission(&self) -> Admission<'_> {
        Admission { registry: &*self.registry, catalog: &self.catalog, servers: &self.servers }
    }

    /// Asks only the registry, unless there is cause to doubt it.
    pub async fn read(&self) -> Result<Facts> {
        let known = self.known.lock().clone();
        let replica = self.list().await?;
        let (facts, filled) = (replica.facts(), is_filled(&replica.0));
        let intact = |known: &Arc<Replica>| {
            let noted = replica.noted();
            known.facts().keys().all(|key| facts.contains_key(key) || noted.contains_key(key))
        };
        if !(filled && known.as_ref().is_some_and(intact)) {
            match self.sync().await {
                Ok(facts) => return Ok(facts),
                Err(error) if known.is_some() => tracing::debug!(%error, "going on with the registry's copy"),
                Err(StorageError::Unavailable(_))
                    if filled && self.admission().knows_the_servers(&values(&facts, key::PLACEMENTS)).await? => {}
                Err(error) => return Err(error),
            }
        }
        *self.known.lock() = Some(Arc::new(replica));
        Ok(facts)
    }

    /// Whether a fact exists, by the registry alone. `None` if that has lost its data, and cannot say.
    pub async fn has(&self, key: &str) -> Result<Option<bool>> {
        let replica = Replica::list(&*self.registry).await?;
        Ok(Some(replica.facts().contains_key(key)).filter(|exists| *exists || is_filled(&replica.0)))
    }

    /// For when the registry is out of reach. `None` if the catalog is too, or has not been read before.
    pub async fn read_catalog(&self) -> Option<Facts> {
        let known = self.known.lock().clone()?;
        Some(known.merged(&ask_catalog(self.catalog.load()).await.ok()?))
    }

    /// `None` deletes. Returns once every reader of the registry will see the changes.
    pub async fn change(self: &Arc<Self>, changes: Entries) -> Result<()> {
        let replica = self.list().await?;
        let numbers = replica.notes().filter_map(|(key, _)| key[key::NOTES.len()..].split('-').next()?.parse().ok());
        let number = numbers.max().map_or(0, |last: u64| last.saturating_add(1));
        let key = format!("{}{number:020}-{:08x}", key::NOTES, rand::random::<u32>());
        self.registry.put(&key, &to_json(&changes)).await?;
        let mirror = self.clone();
        // The leading Manager syncs what is left, and reports a catalog that stays down.
        if !matches!(timeout(SAVE_WAIT, tokio::spawn(async move { mirror.sync().await })).await, Ok(Ok(Ok(_)))) {
            tracing::warn!("a change is only in the registry until the catalog answers");
        }
        Ok(())
    }

    /// Takes over the facts of a registry that the cluster had before. The catalog's own stand.
    pub async fn inherit(&self, former: &dyn Registry) -> Result<()> {
        for (key, value) in Replica::list(former).await?.facts() {
            self.registry.put(&key, &value).await?;
        }
        self.sync().await.map(drop)
    }

    pub async fn sync(&self) -> Result<Facts> {
        loop {
            // In this order: a note that another sync has saved and deleted meanwhile then fails the commit.
            let saved = ask_catalog(self.catalog.load()).await?;
            let replica = self.list().await?;
            let Standing::Member(identity) = self.admission().standing(&saved, &replica.0)? else {
                let refusal = self.admission().enter(false).await?;
                refusal
                    .inspect_err(|cause| drop(self.refusal.send_replace(Some(cause.clone()))))
                    .map_err(StorageError::Invalid)?;
                continue;
            };
            if !ask_catalog(self.catalog.commit(&saved, replica.unsaved(&saved))).await? {
                continue;
            }
            // Another sync may be writing from an older catalog. Whoever writes looks again, so the last one is right.
            let writes = repairs(&replica, &saved, identity);
            if writes.is_empty() {
                let facts = replica.facts();
                *self.known.lock() = Some(Arc::new(replica));
                return Ok(facts);
            }
            for (key, value) in writes {
                match value {
                    Some(value) => self.registry.put(&key, &value).await?,
                    None => self.registry.delete(&key).await?,
                }
            }
        }
    }

    /// First gives a registry that has lost its data what it had last, since the catalog may be down too.
    async fn list(&self) -> Result<Replica> {
        let mut replica = Replica::list(&*self.registry).await?;
        let known = self.known.lock().clone().filter(|_| !is_filled(&replica.0));
        for (key, entry) in known.iter().flat_map(|known| &known.0) {
            if !replica.0.contains_key(key) {
                // Others may know more, so only a sync says that it is filled.
                let value = if key.starts_with(key::IDENTITIES) { "" } else { &entry.value };
                self.registry.put(key, value).await?;
                replica.0.insert(key.clone(), Entry { value: value.to_owned(), session: None });
            }
        }
        Ok(replica)
    }
}

/// What makes the registry like the catalog, in an order that leaves its readers right at every step.
fn repairs(replica: &Replica, saved: &Snapshot, identity: String) -> Vec<(String, Option<String>)> {
    let (wanted, noted) = (replica.merged(saved), replica.noted());
    let has = |key: &String, value: &str| replica.0.get(key).is_some_and(|entry| entry.value == value);
    let deleted =
        |key: &&String| !wanted.contains_key(*key) && (saved.entries.contains_key(*key) || noted.contains_key(*key));
    let puts =
        wanted.iter().filter(|(key, value)| !has(key, value)).map(|(key, value)| (key.clone(), Some(value.clone())));
    let deletes = replica.stored().map(|(key, _)| key).filter(deleted).chain(replica.notes().map(|(key, _)| key));
    let filled = (!has(&identity, FILLED)).then(|| (identity, Some(FILLED.to_owned())));
    puts.chain(deletes.map(|key| (key.clone(), None))).chain(filled).collect()
}

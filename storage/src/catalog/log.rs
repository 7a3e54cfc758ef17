//! One log of changes, and the entries that it adds up to.

use std::collections::BTreeMap;
use std::sync::Arc;

use centrifuge_schemas::Timestamp;
use serde::{Deserialize, Serialize};

use super::store::{CatalogStore, Change};
use crate::{Result, StorageError};

/// `None` is a key that was deleted. That is remembered until the log is compacted.
pub type Entries = BTreeMap<String, Option<String>>;

const FORMAT: u32 = 1;
/// The first change of every log.
const FORMAT_KEY: &str = "/format";
/// The second: when the catalog was first made, and a random number. It tells two catalogs apart, and which is newer.
const ORIGIN_KEY: &str = "/origin";
/// The last change of a log, with the name of the store that has the next.
const CONTINUED_KEY: &str = "/continued";
/// Changes beyond twice its entries at which a log is compacted. Reading this many takes a few milliseconds.
const COMPACTION_THRESHOLD: u64 = 2_000;

/// A log's number and its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Revision(pub(super) u64, pub(super) u64);

/// The changes that every log begins with.
pub(super) const HEAD_CHANGES: u64 = 2;

pub(super) struct Log {
    pub store: Arc<dyn CatalogStore>,
    pub origin: String,
    pub number: u64,
    pub length: u64,
    pub entries: Arc<Entries>,
    pub continued_on: Option<String>,
    /// The keys that have changed since a follower last took these; `None` until one has.
    pub changed: Option<Vec<String>>,
    /// The entries that have a value.
    live: u64,
    last: Option<Change>,
}

impl Log {
    /// Begins a catalog. False if another has begun one there first.
    pub async fn begin(store: &dyn CatalogStore, entries: Entries) -> Result<bool> {
        let origin = format!("{:020}-{:016x}", Timestamp::now().as_micros(), rand::random::<u64>());
        begin(store, origin, 1, entries).await
    }

    /// `None` if it is gone, or was never begun.
    pub async fn open(store: Arc<dyn CatalogStore>, number: u64) -> Result<Option<Self>> {
        let (origin, length, entries, continued_on, changed, live, last) = Default::default();
        let mut log = Self { store, origin, number, length, entries, continued_on, changed, live, last };
        Ok((log.catch_up().await? && log.length > 0).then_some(log))
    }

    /// False if the store no longer has what was read before, as after a restore from a backup.
    pub async fn catch_up(&mut self) -> Result<bool> {
        let mut changes = match self.store.read(self.number, self.length.saturating_sub(1)).await {
            Err(StorageError::Missing(_)) => return Ok(false),
            changes => changes?.into_iter(),
        };
        if self.last.is_some() && changes.next() != self.last {
            return Ok(false);
        }
        changes.try_for_each(|change| self.apply(change)).map(|()| true)
    }

    fn apply(&mut self, change: Change) -> Result<()> {
        match change.key.as_str() {
            _ if self.length == 0 => self.check_format(&change)?,
            ORIGIN_KEY => self.origin = change.value.clone().unwrap_or_default(),
            CONTINUED_KEY => self.continued_on.clone_from(&change.value),
            key => {
                let before = Arc::make_mut(&mut self.entries).insert(key.to_owned(), change.value.clone()).flatten();
                self.live = self.live + u64::from(change.value.is_some()) - u64::from(before.is_some());
                self.changed.iter_mut().for_each(|changed| changed.push(key.to_owned()));
            }
        }
        (self.length, self.last) = (self.length + 1, Some(change));
        Ok(())
    }

    fn check_format(&self, first: &Change) -> Result<()> {
        let format = first.value.as_deref().filter(|_| first.key == FORMAT_KEY).and_then(|text| text.parse().ok());
        let cause = match format {
            Some(..=FORMAT) => return Ok(()),
            Some(format) => {
                format!("has format {format}, and this release knows only up to {FORMAT}; upgrade Centrifuge")
            }
            None => "does not begin with its format".to_owned(),
        };
        Err(StorageError::Invalid(format!("the catalog on {} {cause}", self.store.name())))
    }

    /// False if another has written first.
    pub async fn append(&self, changes: Entries) -> Result<bool> {
        append(&*self.store, self.number, self.length, changes).await
    }

    pub fn revision(&self) -> Revision {
        Revision(self.number, self.length)
    }

    pub fn is_long(&self) -> bool {
        self.length > COMPACTION_THRESHOLD + 2 * self.live
    }

    /// Ends it, unless another has written first.
    pub async fn end(&mut self, next_store: &str) -> Result<()> {
        self.append([(CONTINUED_KEY.to_owned(), Some(next_store.to_owned()))].into()).await?;
        if !self.catch_up().await? {
            // Another has compacted it already.
            self.continued_on = Some(next_store.to_owned());
        }
        Ok(())
    }

    /// Begins the next log with the live entries. Everyone who does so writes the same, so any may be first.
    pub async fn compact_into(&self, next: &dyn CatalogStore) -> Result<()> {
        let mut live = Entries::clone(&self.entries);
        live.retain(|_, value| value.is_some());
        begin(next, self.origin.clone(), self.number + 1, live).await?;
        self.store.remove(self.number).await
    }
}

async fn begin(store: &dyn CatalogStore, origin: String, number: u64, entries: Entries) -> Result<bool> {
    store.create(number).await?;
    let head = [(FORMAT_KEY.to_owned(), Some(FORMAT.to_string())), (ORIGIN_KEY.to_owned(), Some(origin))];
    append(store, number, 0, head.into_iter().chain(entries)).await
}

async fn append(
    store: &dyn CatalogStore,
    number: u64,
    position: u64,
    changes: impl IntoIterator<Item = (String, Option<String>)>,
) -> Result<bool> {
    let changes: Vec<_> = changes.into_iter().map(|(key, value)| Change { key, value }).collect();
    match store.append(number, position, &changes).await {
        Err(StorageError::Missing(_)) => Ok(false),
        appended => appended,
    }
}

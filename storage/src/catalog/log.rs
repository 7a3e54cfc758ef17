//! One log of changes, and the entries that it adds up to.
//!
//! A process may stall at any point and then go on with a log that has long been dropped. If that log could be made
//! again, the process would write where nobody reads. So only the one who picks a log's number makes it, once.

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
/// The last change of a log, with the next one as `NUMBER@STORE`.
const CONTINUED_KEY: &str = "/continued";
/// The only change of a log that was made in vain. It keeps anyone from beginning the log before it is dropped.
const DISCARDED_KEY: &str = "/discarded";
/// A log's number is its generation times this, plus a random part.
const GENERATION: u64 = 1_000_000_000;
/// Changes beyond twice its entries at which a log is compacted. Reading this many takes a few milliseconds.
const COMPACTION_THRESHOLD: u64 = 2_000;

/// A log's number and its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Revision(pub(super) u64, u64);

/// Where a log that has ended goes on.
#[derive(Clone, PartialEq)]
pub(super) struct Successor {
    pub store: String,
    pub number: u64,
}

impl Successor {
    fn parse(text: &str) -> Option<Self> {
        let (number, store) = text.split_once('@')?;
        Some(Self { store: store.to_owned(), number: number.parse().ok()? })
    }
}

pub(super) struct Log {
    pub store: Arc<dyn CatalogStore>,
    pub origin: String,
    pub number: u64,
    pub length: u64,
    pub entries: Arc<Entries>,
    pub successor: Option<Successor>,
    /// The keys that have changed since a follower last took these; `None` until one has.
    pub changed: Option<Vec<String>>,
    /// The entries that have a value.
    live: u64,
    last: Option<Change>,
}

impl Log {
    /// Begins a catalog in an empty log. `None` if another has begun or discarded that log first.
    pub async fn begin(store: &dyn CatalogStore, number: u64, entries: Entries) -> Result<Option<Revision>> {
        let origin = format!("{:020}-{:016x}", Timestamp::now().as_micros(), rand::random::<u64>());
        begin(store, number, origin, entries).await
    }

    /// `None` if it is gone, or was never begun.
    pub async fn open(store: Arc<dyn CatalogStore>, number: u64) -> Result<Option<Self>> {
        let (origin, length, entries, successor, changed, live, last) = Default::default();
        let mut log = Self { store, origin, number, length, entries, successor, changed, live, last };
        Ok((log.catch_up().await? && log.length > 0).then_some(log))
    }

    /// False if the store no longer has what was read before, as after a restore from a backup.
    pub async fn catch_up(&mut self) -> Result<bool> {
        let mut changes = match self.store.read(self.number, self.length.saturating_sub(1)).await {
            Err(StorageError::Missing(_)) => return Ok(false),
            changes => changes?.into_iter(),
        };
        if is_discarded(changes.as_slice()) || (self.last.is_some() && changes.next() != self.last) {
            return Ok(false);
        }
        changes.try_for_each(|change| self.apply(change)).map(|()| true)
    }

    fn apply(&mut self, change: Change) -> Result<()> {
        match change.key.as_str() {
            _ if self.length == 0 => self.check_format(&change)?,
            ORIGIN_KEY => self.origin = change.value.clone().unwrap_or_default(),
            CONTINUED_KEY => {
                let damaged = || StorageError::Damaged(format!("the catalog on {} ends nowhere", self.store.name()));
                self.successor = Some(change.value.as_deref().and_then(Successor::parse).ok_or_else(damaged)?);
            }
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

    /// `None` if another has written first.
    pub async fn append(&self, changes: Entries) -> Result<Option<Revision>> {
        append(&*self.store, self.number, self.length, changes).await
    }

    pub fn revision(&self) -> Revision {
        Revision(self.number, self.length)
    }

    /// Whether it has neither ended nor grown long.
    pub fn takes_changes(&self) -> bool {
        self.successor.is_none() && self.length <= COMPACTION_THRESHOLD + 2 * self.live
    }

    pub async fn end_in_place(self) -> Result<()> {
        let store = self.store.clone();
        self.end(&*store).await
    }

    /// Ends it with an empty successor on `store`, unless another names one first.
    pub async fn end(mut self, store: &dyn CatalogStore) -> Result<()> {
        let (before, number) = (self.successor.clone(), empty_after(store, self.number).await?);
        let end = Entries::from([(CONTINUED_KEY.to_owned(), Some(format!("{number}@{}", store.name())))]);
        while self.catch_up().await? && self.successor == before {
            if self.append(end.clone()).await?.is_some() {
                return Ok(());
            }
        }
        if self.successor.is_none_or(|named| named.number != number) {
            discard(store, number).await?;
        }
        Ok(())
    }

    /// Begins its successor with the live entries. Everyone who does so writes the same, so any may be first.
    pub async fn compact_into(self, store: &dyn CatalogStore, number: u64) -> Result<()> {
        let mut live = Arc::unwrap_or_clone(self.entries);
        live.retain(|_, value| value.is_some());
        match begin(store, number, self.origin, live).await? {
            Some(_) => self.store.remove(self.number).await,
            None => Ok(()),
        }
    }
}

/// The number of an empty log of a later generation than `previous`: one that an earlier try has left, or a new one.
pub(super) async fn empty_after(store: &dyn CatalogStore, previous: u64) -> Result<u64> {
    let least = (previous / GENERATION + 1) * GENERATION;
    for number in store.logs().await?.into_iter().filter(|number| *number >= least) {
        if read(store, number).await?.is_some_and(|changes| changes.is_empty()) {
            return Ok(number);
        }
    }
    let number = least + rand::random_range(..GENERATION);
    store.create(number).await.map(|()| number)
}

/// Drops a log that nobody has begun. False if somebody has, or may have: it is gone.
pub(super) async fn discard(store: &dyn CatalogStore, number: u64) -> Result<bool> {
    append(store, number, 0, [(DISCARDED_KEY.to_owned(), None)]).await?;
    match read(store, number).await? {
        Some(changes) if is_discarded(&changes) => store.remove(number).await.map(|()| true),
        _ => Ok(false),
    }
}

/// `None` if it is gone.
async fn read(store: &dyn CatalogStore, number: u64) -> Result<Option<Vec<Change>>> {
    match store.read(number, 0).await {
        Err(StorageError::Missing(_)) => Ok(None),
        changes => changes.map(Some),
    }
}

fn is_discarded(changes: &[Change]) -> bool {
    matches!(changes, [only] if only.key == DISCARDED_KEY)
}

async fn begin(store: &dyn CatalogStore, number: u64, origin: String, entries: Entries) -> Result<Option<Revision>> {
    let head = [(FORMAT_KEY.to_owned(), Some(FORMAT.to_string())), (ORIGIN_KEY.to_owned(), Some(origin))];
    append(store, number, 0, head.into_iter().chain(entries)).await
}

async fn append(
    store: &dyn CatalogStore,
    number: u64,
    position: u64,
    changes: impl IntoIterator<Item = (String, Option<String>)>,
) -> Result<Option<Revision>> {
    let changes: Vec<_> = changes.into_iter().map(|(key, value)| Change { key, value }).collect();
    match store.append(number, position, &changes).await {
        Err(StorageError::Missing(_)) => Ok(None),
        appended => Ok(appended?.then_some(Revision(number, position + changes.len() as u64))),
    }
}

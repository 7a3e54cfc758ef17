//! The stores that may have the catalog: finding it among them, and beginning it when none has.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::log::{self, Entries, Log, Revision};
use super::store::CatalogStore;
use crate::retry::within;
use crate::{Result, StorageError};

/// For a store to say which logs it has, so that a server that hangs does not hide the catalog on another.
const LIST_TIMEOUT: Duration = Duration::from_secs(3);

/// A new catalog is made on the first.
#[derive(Clone)]
pub(super) struct Stores(pub Arc<[Arc<dyn CatalogStore>]>);

pub(super) struct Listing<'a> {
    /// Highest number first.
    pub logs: Vec<(u64, &'a Arc<dyn CatalogStore>)>,
    /// Why a store did not answer.
    pub failure: Option<StorageError>,
}

impl Listing<'_> {
    fn has_same_logs(&self, other: &Self) -> bool {
        self.logs.iter().map(|(number, _)| number).eq(other.logs.iter().map(|(number, _)| number))
    }
}

/// The newest catalog's last log, and why a store that may have a later one did not answer.
pub(super) struct Found {
    pub log: Log,
    pub failure: Option<StorageError>,
}

impl Stores {
    pub fn named(&self, name: &str) -> Result<&dyn CatalogStore> {
        let store = self.0.iter().find(|store| store.name() == name);
        store.map(|store| &**store).ok_or_else(|| {
            StorageError::Invalid(format!("the catalog is moving to {name}; name it in catalog.url or jobdb.servers"))
        })
    }

    /// The first, and those of the others that answer.
    pub async fn answering(&self) -> Self {
        let answers = self.ask().await.enumerate();
        Self(answers.filter(|(at, (_, logs))| *at == 0 || logs.is_ok()).map(|(_, (store, _))| store.clone()).collect())
    }

    async fn ask(&self) -> impl Iterator<Item = (&Arc<dyn CatalogStore>, Result<Vec<u64>>)> {
        let answers = join_all(self.0.iter().map(|store| within(LIST_TIMEOUT, store.name(), store.logs())));
        self.0.iter().zip(answers.await)
    }

    pub async fn list(&self) -> Listing<'_> {
        let (mut logs, mut failure) = (Vec::new(), None);
        for (store, numbers) in self.ask().await {
            match numbers {
                Ok(numbers) => logs.extend(numbers.into_iter().map(|number| (number, store))),
                Err(error) => failure = Some(error),
            }
        }
        logs.sort_by_key(|(number, _)| Reverse(*number));
        Listing { logs, failure }
    }

    /// `None` only if every store says that it has no catalog.
    pub async fn find(&self) -> Result<Option<Found>> {
        let mut listing = self.list().await;
        loop {
            let mut newest = None::<Log>;
            for (number, store) in &listing.logs {
                let log = Log::open(Arc::clone(store), *number).await?;
                newest = log.filter(|log| newest.as_ref().is_none_or(|newest| log.origin > newest.origin)).or(newest);
            }
            let failure = listing.failure.take();
            match (newest, failure) {
                (Some(log), failure) if log.successor.is_none() => return Ok(Some(Found { log, failure })),
                (None, Some(error)) => return Err(error),
                (newest, failure) => {
                    // A log may have been compacted between two of these questions.
                    let again = self.list().await;
                    if again.has_same_logs(&listing) && (newest.is_some() || again.failure.is_none()) {
                        return Ok(newest.map(|log| Found { log, failure: failure.or(again.failure) }));
                    }
                    listing = again;
                }
            }
        }
    }

    /// Begins a catalog. `None` if another has begun one, or may be about to.
    pub async fn begin(&self, entries: Entries) -> Result<Option<Revision>> {
        let first = self.0.first().ok_or_else(|| StorageError::Invalid("there is no place for the catalog".into()))?;
        let own = log::create(&**first, first.logs().await?.into_iter().max().unwrap_or(0)).await?;
        let begun = self.begin_highest(entries).await?;
        if begun.is_none() {
            log::discard(&**first, own).await?;
        }
        Ok(begun)
    }

    /// Of several who try at once one succeeds, since each first discards every log but the one that it writes to.
    async fn begin_highest(&self, entries: Entries) -> Result<Option<Revision>> {
        // Stores answer at different moments, so one listing can miss a catalog that is moving.
        let (earlier, listing) = (self.list().await, self.list().await);
        let is_settled = listing.has_same_logs(&earlier);
        earlier.failure.or(listing.failure).map_or(Ok(()), Err)?;
        let Some(((highest, home), others)) = listing.logs.split_first().filter(|_| is_settled) else {
            return Ok(None);
        };
        // A server that has two names lists the highest twice.
        for (number, store) in others.iter().rev().filter(|(number, _)| number != highest) {
            if !log::discard(&***store, *number).await? {
                return Ok(None);
            }
        }
        Log::begin(&***home, *highest, entries).await
    }
}

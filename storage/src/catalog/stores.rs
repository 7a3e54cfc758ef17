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

pub(super) struct Listing {
    /// Highest number first.
    pub logs: Vec<(u64, Arc<dyn CatalogStore>)>,
    answered: Stores,
    /// Why a store did not answer.
    pub failure: Option<StorageError>,
}

impl Listing {
    fn has_same_logs(&self, other: &Self) -> bool {
        self.logs.iter().map(|(number, _)| number).eq(other.logs.iter().map(|(number, _)| number))
    }

    /// Does not wait a second time for a store that has failed.
    pub async fn again(&self) -> Self {
        let again = self.answered.list().await;
        Self { failure: self.failure.clone().or(again.failure), ..again }
    }

    /// The newest catalog's last log. `None` only if every store says that it has no catalog.
    pub async fn find(&mut self) -> Result<Option<Log>> {
        loop {
            let (mut newest, mut has_read_all) = (None::<Log>, true);
            for (number, store) in &self.logs {
                let log = Log::open(store.clone(), *number).await?;
                has_read_all &= log.is_some();
                newest = log.filter(|log| newest.as_ref().is_none_or(|newest| log.origin > newest.origin)).or(newest);
            }
            if has_read_all && newest.as_ref().is_some_and(|log| log.successor.is_none()) {
                return Ok(newest);
            }
            // A log may have been compacted between two of these questions.
            let again = self.again().await;
            if std::mem::replace(self, again).has_same_logs(self) {
                return self.failure.clone().filter(|_| newest.is_none()).map_or(Ok(newest), Err);
            }
        }
    }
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
        let (answered, first) = (self.list().await.answered.0, self.0.first());
        let others = answered.iter().filter(|store| first.is_some_and(|first| first.name() != store.name()));
        Self(first.into_iter().chain(others).cloned().collect())
    }

    pub async fn list(&self) -> Listing {
        let (mut logs, mut answered, mut failure) = (Vec::new(), Vec::new(), None);
        let answers = join_all(self.0.iter().map(|store| within(LIST_TIMEOUT, store.name(), store.logs())));
        for (store, numbers) in self.0.iter().zip(answers.await) {
            match numbers {
                Ok(numbers) => {
                    logs.extend(numbers.into_iter().map(|number| (number, store.clone())));
                    answered.push(store.clone());
                }
                Err(error) => failure = Some(error),
            }
        }
        logs.sort_by_key(|(number, _)| Reverse(*number));
        Listing { logs, answered: Self(answered.into()), failure }
    }

    /// Begins a catalog. `None` if another has begun one, or may be about to.
    pub async fn begin(&self, entries: Entries) -> Result<Option<Revision>> {
        let first = self.0.first().ok_or_else(|| StorageError::Invalid("there is no place for the catalog".into()))?;
        let own = log::empty_after(&**first, 0).await?;
        let begun = self.begin_highest(entries).await?;
        if begun.is_none() {
            log::discard(&**first, own).await?;
        }
        Ok(begun)
    }

    /// Of several who try at once one succeeds, since each first discards every log but the one that it writes to.
    async fn begin_highest(&self, entries: Entries) -> Result<Option<Revision>> {
        // Stores answer at different moments, so one listing can miss a catalog that is moving.
        let earlier = self.list().await;
        let listing = earlier.again().await;
        listing.failure.clone().map_or(Ok(()), Err)?;
        let Some(((highest, home), others)) = listing.logs.split_first().filter(|_| listing.has_same_logs(&earlier))
        else {
            return Ok(None);
        };
        // A server that has two names lists the highest twice.
        for (number, store) in others.iter().rev().filter(|(number, _)| number != highest) {
            if !log::discard(&**store, *number).await? {
                return Ok(None);
            }
        }
        let begun = Log::begin(&**home, *highest, entries).await?;
        if begun.is_none() {
            // Whoever discarded it may have died before it was dropped.
            log::discard(&**home, *highest).await?;
        }
        Ok(begun)
    }
}

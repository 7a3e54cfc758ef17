use async_trait::async_trait;

use crate::Result;

/// A MySQL server or an SQLite file that can hold one cluster's catalog, as numbered logs.
#[async_trait]
pub trait CatalogStore: Send + Sync {
    /// `host:port` or the file; without credentials.
    fn name(&self) -> &str;

    async fn logs(&self) -> Result<Vec<u64>>;

    /// Makes an empty log. Of all the calls, only this one may not be repeated.
    async fn create(&self, log: u64) -> Result<()>;

    /// The changes from `position` on, in order. `Missing` if there is no such log.
    async fn read(&self, log: u64, position: u64) -> Result<Vec<Change>>;

    /// Writes all of the changes or none, durably. False if `position` is taken.
    async fn append(&self, log: u64, position: u64, changes: &[Change]) -> Result<bool>;

    /// Succeeds if it is already gone.
    async fn remove(&self, log: u64) -> Result<()>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub key: String,
    /// `None` deletes the key.
    pub value: Option<String>,
}

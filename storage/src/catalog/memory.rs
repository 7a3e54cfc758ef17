use std::collections::BTreeMap;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::store::{CatalogStore, Change};
use crate::{Result, StorageError};

/// A store that lasts as long as the process, for simulations.
#[derive(Default)]
pub struct MemoryCatalog(Mutex<BTreeMap<u64, Vec<Change>>>);

impl MemoryCatalog {
    fn with<T>(&self, log: u64, work: impl FnOnce(&mut Vec<Change>) -> T) -> Result<T> {
        self.0.lock().get_mut(&log).map(work).ok_or_else(|| StorageError::Missing(format!("the catalog's log {log}")))
    }
}

#[async_trait]
impl CatalogStore for MemoryCatalog {
    fn name(&self) -> &str {
        "memory"
    }

    async fn logs(&self) -> Result<Vec<u64>> {
        Ok(self.0.lock().keys().copied().collect())
    }

    async fn create(&self, log: u64) -> Result<()> {
        self.0.lock().entry(log).or_default();
        Ok(())
    }

    async fn read(&self, log: u64, position: u64) -> Result<Vec<Change>> {
        self.with(log, |changes| changes.get(position as usize..).unwrap_or_default().to_vec())
    }

    async fn append(&self, log: u64, position: u64, new: &[Change]) -> Result<bool> {
        self.with(log, |changes| (changes.len() as u64 == position).then(|| changes.extend_from_slice(new)).is_some())
    }

    async fn remove(&self, log: u64) -> Result<()> {
        self.0.lock().remove(&log);
        Ok(())
    }
}

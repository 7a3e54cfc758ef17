//! The catalog's server, which can be down by itself.

use std::sync::Arc;

use async_trait::async_trait;
use centrifuge_storage::catalog::{CatalogStore, Change, MemoryCatalog};
use centrifuge_storage::{Result, StorageError};

use crate::world::{Outage, Process};

#[derive(Default)]
pub struct Server {
    /// The cluster's own log, and the sources'.
    stores: [MemoryCatalog; 2],
    pub outage: Outage,
    /// Of the sources' log alone, as while that takes long to read.
    pub sources_outage: Outage,
}

pub struct Client {
    server: Arc<Server>,
    process: Arc<Process>,
    store: usize,
}

impl Client {
    pub fn new(server: &Arc<Server>, process: &Arc<Process>) -> Self {
        Self { server: server.clone(), process: process.clone(), store: 0 }
    }

    pub fn of_sources(server: &Arc<Server>, process: &Arc<Process>) -> Self {
        Self { store: 1, ..Self::new(server, process) }
    }

    async fn call<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let is_down = || self.server.outage.is_on() || (self.store == 1 && self.server.sources_outage.is_on());
        let down = || Err(StorageError::Unavailable("the catalog is down".into()));
        self.process.io().await;
        let reply = if is_down() { down() } else { call.await };
        self.process.io().await;
        if is_down() { down() } else { reply }
    }
}

#[async_trait]
impl CatalogStore for Client {
    fn name(&self) -> &str {
        self.server.stores[self.store].name()
    }

    async fn logs(&self) -> Result<Vec<u64>> {
        self.call(self.server.stores[self.store].logs()).await
    }

    async fn create(&self, log: u64) -> Result<()> {
        self.call(self.server.stores[self.store].create(log)).await
    }

    async fn read(&self, log: u64, position: u64) -> Result<Vec<Change>> {
        self.call(self.server.stores[self.store].read(log, position)).await
    }

    async fn append(&self, log: u64, position: u64, changes: &[Change]) -> Result<bool> {
        self.call(self.server.stores[self.store].append(log, position, changes)).await
    }

    async fn remove(&self, log: u64) -> Result<()> {
        self.call(self.server.stores[self.store].remove(log)).await
    }
}

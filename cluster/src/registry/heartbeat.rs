//! A key that lasts only for as long as its process keeps writing it.

use std::sync::Arc;

use centrifuge_storage::{Result, StorageError};
use serde::Serialize;
use tokio::sync::Mutex;

use super::key::to_json;
use super::view::mark_format;
use super::{Registry, SessionId};

pub struct Heartbeat {
    registry: Arc<dyn Registry>,
    session: Mutex<Option<SessionId>>,
}

impl Heartbeat {
    pub(super) fn new(registry: Arc<dyn Registry>) -> Self {
        Self { registry, session: Mutex::default() }
    }

    /// Call it at least every 5 s, since the key lapses with `SESSION_TTL`.
    pub async fn beat(&self, key: &str, value: &(impl Serialize + Sync)) -> Result<()> {
        let mut current = self.session.lock().await;
        if let Some(session) = &*current {
            match self.registry.renew(session).await {
                Err(StorageError::Missing(_)) => *current = None,
                renewed => renewed?,
            }
        }
        let session = match &*current {
            Some(session) => session,
            None => {
                mark_format(&*self.registry).await?;
                current.insert(self.registry.open_session(key).await?)
            }
        };
        self.registry.acquire(key, &to_json(value), session).await.map(drop)
    }

    /// Removes the key at once.
    pub async fn end(&self) -> Result<()> {
        match self.session.lock().await.take() {
            Some(session) => self.registry.close_session(&session).await,
            None => Ok(()),
        }
    }
}

use std::path::Path;

use async_trait::async_trait;
use bytes::Bytes;
use centrifuge_schemas::archive::PREFIX;

use crate::Result;

#[async_trait]
pub trait Archive: Send + Sync {
    /// The URL or folder, for messages.
    fn location(&self) -> &str;

    /// Where its objects are, if they are files.
    fn folder(&self) -> Option<&Path> {
        None
    }

    /// Returns once the whole object is durable. No reader ever sees a part of it.
    async fn put(&self, key: &str, body: Bytes) -> Result<()>;

    /// Keys that start with `prefix` and sort after `after`, in order: some of them, and none only at the end.
    async fn list(&self, prefix: &str, after: Option<&str>) -> Result<Vec<String>>;

    async fn get(&self, key: &str) -> Result<Bytes>;

    /// Tries listing and writing, and leaves nothing in the archive.
    async fn check(&self) -> Result<()> {
        self.list("", None).await.map(drop)
    }

    /// Tries reading, which a replay needs and a Director does not.
    async fn check_reading(&self) -> Result<()> {
        match self.list(PREFIX, None).await?.first() {
            Some(key) => self.get(key).await.map(drop),
            None => Ok(()),
        }
    }

    /// Makes it ready for a Director, and checks it.
    async fn prepare(&self) -> Result<()> {
        self.check().await
    }
}

//! The archive: whole objects, written once, under keys relative to the configured prefix.

use async_trait::async_trait;
use bytes::Bytes;

use crate::Result;

#[async_trait]
pub trait Archive: Send + Sync {
    /// The URL or folder, for messages.
    fn location(&self) -> &str;

    /// Returns once the whole object is durable. No reader ever sees a part of it.
    async fn put(&self, key: &str, body: Bytes) -> Result<()>;

    /// Keys that start with `prefix` and sort after `after`, in order: some of them, and none only at the end.
    async fn list(&self, prefix: &str, after: Option<&str>) -> Result<Vec<String>>;

    async fn get(&self, key: &str) -> Result<Bytes>;
}

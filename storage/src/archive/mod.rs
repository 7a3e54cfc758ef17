//! The archive: whole objects, written once, under keys relative to the configured prefix.

mod folder;
mod s3;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use centrifuge_schemas::archive::PREFIX;

use self::folder::FolderArchive;
use self::s3::S3Archive;
use crate::{Result, StorageError};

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

/// Opens `s3://bucket/prefix`, `file:///folder` or a folder, without touching it. `endpoint` is the URL of an
/// S3-compatible store.
pub async fn open(url: &str, endpoint: Option<&str>) -> Result<Arc<dyn Archive>> {
    let invalid = |cause: &str| {
        StorageError::Invalid(format!("archive.url {cause}; use s3://bucket/prefix, file:///folder or a folder's path"))
    };
    let url = url.trim();
    match url.split_once("://") {
        None if url.is_empty() => Err(invalid("is empty")),
        None => Ok(Arc::new(FolderArchive::new(Path::new(url))?)),
        Some((scheme, place)) if scheme.eq_ignore_ascii_case("s3") => Ok(Arc::new(S3Archive::new(place, endpoint)?)),
        Some((scheme, _)) if scheme.eq_ignore_ascii_case("file") => {
            let path = url::Url::parse(url).ok().and_then(|url| url.to_file_path().ok());
            Ok(Arc::new(FolderArchive::new(&path.ok_or_else(|| invalid("is not an absolute file URL"))?)?))
        }
        Some((scheme, _)) => Err(invalid(&format!("has the unknown scheme {scheme:?}"))),
    }
}

/// Whether objects can be listed and written.
pub async fn check(archive: &dyn Archive) -> Result<()> {
    archive.check().await
}

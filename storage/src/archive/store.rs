use std::ops::Range;
use std::path::Path;

use async_trait::async_trait;
use bytes::Bytes;
use centrifuge_schemas::archive::PREFIX;

use crate::{Result, StorageError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub key: String,
    pub size: u64,
}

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

    /// Objects whose keys start with `prefix` and sort after `after`, in order: some of them, and none only at the end.
    async fn objects(&self, prefix: &str, after: Option<&str>) -> Result<Vec<Listed>>;

    /// The keys of `objects`.
    async fn list(&self, prefix: &str, after: Option<&str>) -> Result<Vec<String>> {
        Ok(self.objects(prefix, after).await?.into_iter().map(|object| object.key).collect())
    }

    async fn get(&self, key: &str) -> Result<Bytes>;

    /// The range must be within the object.
    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes>;

    /// Succeeds if it is already gone. Only the history's objects are ever deleted.
    async fn delete(&self, key: &str) -> Result<()>;

    /// Deletes what crashes have left of objects that were being written. A `put` that is under way may fail for it.
    async fn delete_drafts(&self) -> Result<()> {
        Ok(())
    }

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

/// The objects under a `prefix` such as `history/v1/`, from `start` on, for as long as `wants` takes them. That is given
/// how many came before. A later version's objects beside them are an error.
pub(crate) async fn list_format(
    archive: &dyn Archive,
    prefix: &str,
    start: &str,
    wants: impl Fn(usize, &Listed) -> bool,
) -> Result<Vec<Listed>> {
    let versions = prefix.trim_end_matches(|c: char| c == '/' || c.is_ascii_digit());
    let (mut found, mut after) = (Vec::new(), format!("{prefix}{start}"));
    loop {
        let page = archive.objects(versions, Some(&after)).await?;
        let Some(last) = page.last() else { return Ok(found) };
        if last.key <= after {
            return Err(StorageError::Unavailable(format!("{} lists the same keys again", archive.location())));
        }
        after.clone_from(&last.key);
        for object in page {
            let version =
                object.key[versions.len()..].split_once('/').and_then(|(digits, _)| digits.parse::<u32>().ok());
            match version {
                _ if object.key.starts_with(prefix) && !wants(found.len(), &object) => return Ok(found),
                _ if object.key.starts_with(prefix) => found.push(object),
                Some(version) => {
                    return Err(StorageError::Invalid(format!(
                        "{}/{versions}{version} has a format that this release does not know; run a newer release of \
                         Centrifuge",
                        archive.location()
                    )));
                }
                None => {}
            }
        }
    }
}

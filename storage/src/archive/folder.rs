//! The archive as files under a folder.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use async_trait::async_trait;
use bytes::Bytes;
use centrifuge_schemas::archive::PREFIX;

use super::store::{Archive, Listed};
use crate::{Result, StorageError, disk, permissions};

/// Keys in one listing, as on S3.
const PAGE: usize = 1000;
/// The folder that all objects are in: their prefix without its slash.
const OBJECTS: &str = PREFIX.split_at(PREFIX.len() - 1).0;

struct FolderArchive {
    root: PathBuf,
    location: String,
}

pub(super) fn open(root: &Path, endpoint: Option<&str>) -> Result<Arc<dyn Archive>> {
    if endpoint.is_some() {
        return Err(StorageError::Invalid("a folder takes no archive.endpoint; that is for s3://".into()));
    }
    let root = disk::absolute(root)?;
    Ok(Arc::new(FolderArchive { location: root.display().to_string(), root }))
}

pub(super) fn open_url(place: &str, endpoint: Option<&str>) -> Result<Arc<dyn Archive>> {
    let path = url::Url::parse(&format!("file://{place}")).ok().and_then(|url| url.to_file_path().ok());
    let relative = || StorageError::Invalid("the URL is not absolute; archive.url is file:///folder".into());
    open(&path.ok_or_else(relative)?, endpoint)
}

impl FolderArchive {
    /// Names that begin with a dot are temporary files, or lead out of the folder.
    fn path(&self, key: &str) -> Result<PathBuf> {
        match key.split('/').any(|part| part.is_empty() || part.starts_with('.')) {
            true => Err(StorageError::Invalid(format!("{key:?} is not the key of an archived object"))),
            false => Ok(self.root.join(key)),
        }
    }
}

#[async_trait]
impl Archive for FolderArchive {
    fn location(&self) -> &str {
        &self.location
    }

    fn folder(&self) -> Option<&Path> {
        Some(&self.root)
    }

    async fn put(&self, key: &str, body: Bytes) -> Result<()> {
        disk::write(&self.path(key)?, body).await
    }

    async fn objects(&self, prefix: &str, after: Option<&str>) -> Result<Vec<Listed>> {
        let mut listing = Listing { prefix: prefix.into(), after: after.unwrap_or_default().into(), keys: Vec::new() };
        disk::run(self.root.clone(), move |root| listing.walk(root, "").map(|()| listing.keys)).await
    }

    async fn get(&self, key: &str) -> Result<Bytes> {
        disk::run(self.path(key)?, |path| fs::read(path).map(Bytes::from)).await
    }

    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes> {
        disk::run(self.path(key)?, move |path| {
            let file = fs::File::open(path)?;
            let mut bytes = vec![0; range.end.min(file.metadata()?.len()).saturating_sub(range.start) as usize];
            file.read_exact_at(&mut bytes, range.start).map(|()| bytes.into())
        })
        .await
    }

    async fn delete(&self, key: &str) -> Result<()> {
        let depth = key.matches('/').count();
        disk::run(self.path(key)?, move |path| {
            let removed = disk::unless_missing(fs::remove_file(path).map(|()| true))?;
            // Folders go with their last file, but for the topmost. One that is not empty refuses.
            let mut folders = path.ancestors().take(if removed { depth } else { 0 }).skip(1);
            folders.find(|folder| fs::remove_dir(folder).is_err());
            Ok(())
        })
        .await
    }

    async fn delete_drafts(&self) -> Result<()> {
        for objects in [OBJECTS, "history"] {
            disk::run(self.root.join(objects), disk::remove_drafts).await?;
        }
        Ok(())
    }

    /// Makes no folder, which would be of no use to a Director that runs as another user.
    async fn check(&self) -> Result<()> {
        disk::run(self.root.join(OBJECTS), |objects| {
            let nearest = objects.ancestors().find(|path| path.exists()).unwrap_or(objects);
            fs::remove_file(disk::write_temporary(nearest, b"check")?)
        })
        .await
    }

    async fn prepare(&self) -> Result<()> {
        self.check().await?;
        disk::run(self.root.clone(), |root| {
            permissions::restrict(root, |name| [OBJECTS, "history", "replays"].contains(&name));
            disk::create_folder(root)
        })
        .await
    }
}

struct Listing {
    prefix: String,
    after: String,
    keys: Vec<Listed>,
}

impl Listing {
    /// Enters only the folders that can hold a wanted key. `base` is what the keys in `folder` begin with.
    fn walk(&mut self, folder: &Path, base: &str) -> io::Result<()> {
        for (key, path) in children(folder, base)? {
            if self.keys.len() == PAGE {
                break;
            }
            let (within, later) = (key.starts_with(&self.prefix), key > self.after);
            if !key.ends_with('/') {
                // One that has been deleted meanwhile stays, so that whoever reads it finds that out.
                let size = || disk::unless_missing(fs::metadata(&path).map(|file| file.len()));
                self.keys.extend((within && later).then(|| size().map(|size| Listed { key, size })).transpose()?);
            } else if (within || self.prefix.starts_with(&key)) && (later || self.after.starts_with(&key)) {
                self.walk(&path, &key)?;
            }
        }
        Ok(())
    }
}

/// In key order. A folder's key ends in `/`, which sorts it where its files belong.
fn children(folder: &Path, base: &str) -> io::Result<Vec<(String, PathBuf)>> {
    let mut children = Vec::new();
    for entry in disk::entries(folder)? {
        if let Some(name) = entry.file_name().to_str().filter(|name| !name.starts_with('.')) {
            let kind = entry.file_type()?;
            let is_folder = kind.is_dir() || (kind.is_symlink() && entry.path().is_dir());
            children.push((format!("{base}{name}{}", if is_folder { "/" } else { "" }), entry.path()));
        }
    }
    children.sort_unstable();
    Ok(children)
}

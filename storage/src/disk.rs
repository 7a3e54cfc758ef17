//! File operations that survive a power failure.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use crate::{Result, StorageError};

const DRAFT_SUFFIX: &str = ".draft";

/// Runs `work` on `path` off the async threads. An error names the path.
pub(crate) async fn run<T, F>(path: PathBuf, work: F) -> Result<T>
where
    T: Send + 'static,
    F: FnOnce(&Path) -> io::Result<T> + Send + 'static,
{
    let task = tokio::task::spawn_blocking(move || work(&path).map_err(|error| classify(&path, &error)));
    task.await.map_err(|error| StorageError::Unavailable(format!("a file operation was interrupted: {error}")))?
}

fn classify(path: &Path, error: &io::Error) -> StorageError {
    let message = format!("{}: {error}", path.display());
    match error.kind() {
        ErrorKind::NotFound => StorageError::Missing(path.display().to_string()),
        ErrorKind::PermissionDenied | ErrorKind::NotADirectory | ErrorKind::ReadOnlyFilesystem => {
            StorageError::Invalid(message)
        }
        _ => StorageError::Unavailable(message),
    }
}

/// Makes an absolute `folder`, and its parents.
pub(crate) fn create_folder(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.exists()) else { return Ok(()) };
    create_folder(parent)?;
    match fs::create_dir(folder) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => File::open(parent)?.sync_all(),
    }
}

/// Makes or replaces a file. No reader ever sees a part of it.
pub async fn write(path: &Path, body: impl AsRef<[u8]> + Send + 'static) -> Result<()> {
    run(absolute(path)?, move |path| publish(&write_temporary(path.parent().unwrap_or(path), body.as_ref())?, path))
        .await
}

pub(crate) fn write_temporary(folder: &Path, body: &[u8]) -> io::Result<PathBuf> {
    create_folder(folder)?;
    let path = folder.join(format!(".{:032x}{DRAFT_SUFFIX}", rand::random::<u128>()));
    let mut file = File::create_new(&path)?;
    match file.write_all(body).and_then(|()| file.sync_all()) {
        Ok(()) => Ok(path),
        // On a full disk, each try would otherwise leave a part behind.
        Err(error) => fs::remove_file(&path).and(Err(error)),
    }
}

/// Removes every temporary file in and below `folder`.
pub(crate) fn remove_drafts(folder: &Path) -> io::Result<()> {
    entries(folder)?.iter().try_for_each(|entry| match entry.file_name().to_str() {
        Some(name) if name.starts_with('.') && name.ends_with(DRAFT_SUFFIX) => {
            unless_missing(fs::remove_file(entry.path()))
        }
        _ if entry.file_type()?.is_dir() => remove_drafts(&entry.path()),
        _ => Ok(()),
    })
}

/// Gives a file that is already synced its final name in the same folder.
pub(crate) fn publish(temporary: &Path, path: &Path) -> io::Result<()> {
    fs::rename(temporary, path)?;
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

/// The bytes of the file system that `folder` is on.
pub(crate) async fn size(folder: &Path) -> Result<u64> {
    let system = run(folder.to_owned(), |folder| Ok(rustix::fs::statvfs(folder)?)).await?;
    Ok(system.f_blocks.saturating_mul(system.f_frsize))
}

/// What is in `folder`; nothing if it has not been made yet.
pub(crate) fn entries(folder: &Path) -> io::Result<Vec<fs::DirEntry>> {
    unless_missing(fs::read_dir(folder).and_then(Iterator::collect))
}

/// Takes a path that does not exist for an empty result.
pub(crate) fn unless_missing<T: Default>(result: io::Result<T>) -> io::Result<T> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}

pub(crate) fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).map_err(|error| StorageError::Invalid(format!("{path:?} is not a folder: {error}")))
}

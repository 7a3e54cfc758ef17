//! How much room SQLite's JobDBs have.

use std::fs::DirEntry;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::{Result, disk};

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Space {
    /// The whole file system.
    pub size: u64,
    pub free: u64,
    /// What all the JobDBs in the folder take.
    pub jobdbs: u64,
    /// What the one that was named takes, without its log.
    pub named: u64,
    /// The archive is on the same file system.
    pub has_archive: bool,
}

impl Space {
    pub async fn measure(folder: PathBuf, jobdb: &str, archive: Option<PathBuf>) -> Result<Self> {
        let jobdb = jobdb.to_owned();
        disk::run(folder, move |folder| {
            let (system, files) = (rustix::fs::statvfs(folder)?, disk::entries(folder)?);
            // One that has been removed meanwhile takes nothing.
            let length = |file: &DirEntry| file.metadata().map_or(0, |metadata| metadata.len());
            let is_named = |file: &&DirEntry| file.path().file_stem().is_some_and(|stem| *stem == *jobdb);
            let is_log = |file: &&DirEntry| file.path().extension().is_none_or(|ending| ending != "sqlite");
            // The archive makes its folder anew if that has been removed.
            let archive = archive.and_then(|archive| archive.ancestors().find_map(|folder| folder.metadata().ok()));
            let device = folder.metadata()?.dev();
            Ok(Self {
                has_archive: archive.is_some_and(|archive| archive.dev() == device),
                size: system.f_blocks.saturating_mul(system.f_frsize),
                free: system.f_bavail.saturating_mul(system.f_frsize),
                jobdbs: files.iter().map(length).sum(),
                named: files.iter().filter(|file| is_named(file) && !is_log(file)).map(length).sum(),
            })
        })
        .await
    }
}

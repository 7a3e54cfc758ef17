//! The files that a config was read from, so that a change to any of them is noticed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Room for a limit on each of 100,000 sources; more is a wrong path.
const MAX_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Files(BTreeMap<PathBuf, Option<Stamp>>);

/// Changes when a file is written, replaced, or its symbolic link is turned elsewhere, as Kubernetes does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

fn stamp(path: &Path) -> Option<Stamp> {
    let file = path.metadata().ok().filter(std::fs::Metadata::is_file)?;
    Some(Stamp { inode: file.ino(), size: file.size(), changed: (file.ctime(), file.ctime_nsec()) })
}

impl Files {
    pub fn watch(&mut self, path: &Path) {
        self.0.entry(path.to_owned()).or_insert_with(|| stamp(path));
    }

    pub fn read(&mut self, path: &Path) -> Result<Vec<u8>, String> {
        self.watch(path);
        let mut bytes = Vec::new();
        match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
            Ok(size) if size as u64 > MAX_BYTES => Err(format!("{} is over {} MiB", path.display(), MAX_BYTES >> 20)),
            Ok(_) => Ok(bytes),
            Err(error) => Err(format!("cannot read {}: {error}", path.display())),
        }
    }

    /// The same files as they are now.
    pub fn now(&self) -> Self {
        Self(self.0.keys().map(|path| (path.clone(), stamp(path))).collect())
    }
}

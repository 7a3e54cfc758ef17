//! Takes group's and others' access off what is on disk already. New files get none, by the process's umask.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::disk;

const OTHERS: u32 = 0o077;

/// The JobDBs, the registry's and the catalog's files, and the archive if it is in its default place.
pub fn restrict_data_dir(data_dir: &Path, cluster: &str) {
    let is_archive = |name: &str| name == "archive" && data_dir.join(name).join(cluster).is_dir();
    restrict(data_dir, |name| name == "jobdbs" || is_archive(name) || is_state_file(name, cluster));
}

/// Whether a name in `data_dir` is the cluster's lock, or one of its registry's or its catalog's files.
pub fn is_state_file(name: &str, cluster: &str) -> bool {
    let kinds = [".lock", ".registry.", ".catalog."];
    name.strip_prefix(cluster).is_some_and(|rest| kinds.iter().any(|kind| rest.starts_with(kind)))
}

/// The folder itself may be anyone's, such as a home folder, so it changes only if it holds nothing else.
///
/// A failure stops nothing: some file systems have no modes, and a volume's root may be another user's.
pub(crate) fn restrict(folder: &Path, is_ours: impl Fn(&str) -> bool) {
    let outcome = disk::entries(folder).and_then(|entries| {
        let ours: Vec<_> = entries.iter().filter(|entry| entry.file_name().to_str().is_some_and(&is_ours)).collect();
        let mut outcome = Ok(());
        for entry in &ours {
            outcome = outcome.and(restrict_tree(&entry.path()));
        }
        outcome.and(if !ours.is_empty() && ours.len() == entries.len() { restrict_one(folder) } else { Ok(()) })
    });
    if let Err(error) = outcome {
        tracing::warn!(folder = %folder.display(), %error, "cannot keep other users from reading the files");
    }
}

/// A folder comes after its contents, so one that is private need not be gone through again.
fn restrict_tree(path: &Path) -> io::Result<()> {
    let mut outcome = Ok(());
    if fs::metadata(path).is_ok_and(|found| found.is_dir() && found.permissions().mode() & OTHERS != 0) {
        for entry in disk::entries(path)?.iter().filter(|entry| !entry.path().is_symlink()) {
            outcome = outcome.and(restrict_tree(&entry.path()));
        }
    }
    outcome.and(restrict_one(path))
}

fn restrict_one(path: &Path) -> io::Result<()> {
    let changed = fs::metadata(path).and_then(|found| match found.permissions().mode() {
        mode if mode & OTHERS == 0 => Ok(()),
        mode => fs::set_permissions(path, Permissions::from_mode(mode & !OTHERS)),
    });
    // Another process's temporary file may be gone by now.
    disk::unless_missing(changed)
}

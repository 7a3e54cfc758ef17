//! A replay's checkpoint: one line of JSON that says which replay it is, then the first id of each published job.
//! It is only appended to, so a kill can damage no more than its last line.

use std::collections::HashSet;
use std::fs::{File, Permissions, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use centrifuge_schemas::{JobId, Timestamp};
use serde::{Deserialize, Serialize};

use super::Filter;
use crate::Error;

/// No line is longer, not even a header with thousands of `--id`.
const LINE_BYTES: u64 = 16 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Header {
    /// The archive, or the rejects topic.
    pub replay_from: String,
    pub filter: Filter,
    /// Ages count back from the first run's start, so a resumed run picks the same jobs.
    pub started_at: Timestamp,
}

pub struct Checkpoint {
    path: PathBuf,
    file: File,
}

fn failed(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error(format!("the checkpoint {}: {cause}", path.display()))
}

/// What earlier runs have published, and the length of the file's whole lines. Takes over the first run's start.
fn load(file: &File, header: &mut Header) -> io::Result<(HashSet<JobId>, u64)> {
    let (mut reader, mut line, mut published) = (BufReader::new(file), Vec::new(), HashSet::new());
    let mut length = reader.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line)? as u64;
    if length == 0 {
        return Ok((published, 0));
    }
    let Some(earlier) = serde_json::from_slice::<Header>(&line).ok().filter(|_| line.ends_with(b"\n")) else {
        return Err(io::Error::other("this file is not a replay's checkpoint; name a new one"));
    };
    if (&earlier.replay_from, &earlier.filter) != (&header.replay_from, &header.filter) {
        return Err(io::Error::other("it belongs to a replay with other filters or another archive; name a new file"));
    }
    header.started_at = earlier.started_at;
    loop {
        line.clear();
        reader.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            return Ok((published, length));
        }
        let id = String::from_utf8_lossy(&line).trim_end().parse::<JobId>();
        published.insert(id.map_err(|error| io::Error::other(format!("it is damaged at byte {length}: {error}")))?);
        length += line.len() as u64;
    }
}

impl Checkpoint {
    /// Creates the file, or goes on with it. Returns what earlier runs have published.
    pub fn open(path: &Path, header: &mut Header) -> Result<(Self, HashSet<JobId>), Error> {
        let mut open = || {
            let mut file = File::options().read(true).append(true).create(true).open(path)?;
            file.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => io::Error::other("another replay is using it"),
                TryLockError::Error(error) => error,
            })?;
            let (published, length) = load(&file, header)?;
            file.set_len(length)?;
            // Its filters name tenants. Not every file system has modes.
            if let Err(error) = file.set_permissions(Permissions::from_mode(0o600)) {
                tracing::warn!(%error, "cannot keep other users from reading the checkpoint");
            }
            if length == 0 {
                file.write_all(format!("{}\n", serde_json::to_string(header)?).as_bytes())?;
            }
            Ok((Self { path: path.to_owned(), file }, published))
        };
        open().map_err(|error: io::Error| failed(path, error))
    }

    /// For a dry run, which neither creates nor changes the file.
    pub fn peek(path: &Path, header: &mut Header) -> Result<HashSet<JobId>, Error> {
        match File::open(path).and_then(|file| load(&file, header)) {
            Ok((published, _)) => Ok(published),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(HashSet::new()),
            Err(error) => Err(failed(path, error)),
        }
    }

    pub fn record(&mut self, published: &[JobId]) -> Result<(), Error> {
        let lines: String = published.iter().map(|id| format!("{id}\n")).collect();
        let written = self.file.write_all(lines.as_bytes()).and_then(|()| self.file.sync_data());
        written.map_err(|error| failed(&self.path, error))
    }
}

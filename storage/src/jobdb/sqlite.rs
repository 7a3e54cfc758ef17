//! JobDBs as SQLite files in one folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;

use super::database::Database;
use super::names::Names;
use super::traits::{JobDb, JobDbServer};
use crate::sql::sqlite::SqliteFile;
use crate::{Result, disk};

const COMPLETE: &str = ".sqlite";
/// A file has this ending until it is a whole JobDB.
const INCOMPLETE: &str = ".draft";
/// What SQLite adds to a file's name for its logs. The file itself is first: without its log it would be a JobDB that
/// has lost commits.
const LOG_SUFFIXES: [&str; 4] = ["", "-wal", "-shm", "-journal"];

pub struct SqliteFolder {
    path: PathBuf,
    name: String,
    names: Names,
}

impl SqliteFolder {
    /// The folder is made with the first JobDB.
    pub fn new(path: impl AsRef<Path>, cluster: &str) -> Result<Self> {
        let path = disk::absolute(path.as_ref())?;
        Ok(Self { name: path.display().to_string(), path, names: Names::new(cluster)? })
    }

    fn file(&self, name: &str, ending: &str) -> SqliteFile {
        SqliteFile { path: self.path.join(format!("{name}{ending}")) }
    }
}

#[async_trait]
impl JobDbServer for SqliteFolder {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_shared(&self) -> bool {
        false
    }

    async fn create(&self) -> Result<String> {
        let name = self.names.fresh();
        let incomplete = self.file(&name, INCOMPLETE);
        disk::run(self.path.clone(), disk::create_folder).await?;
        incomplete.create(centrifuge_schemas::sql::SQLITE).await.map_err(|error| incomplete.classify(error))?;
        disk::run(self.file(&name, COMPLETE).path, move |path| disk::publish(&incomplete.path, path)).await?;
        Ok(name)
    }

    async fn list(&self) -> Result<Vec<String>> {
        let entries = disk::run(self.path.clone(), disk::entries).await?;
        let files = entries.iter().filter_map(|entry| entry.file_name().into_string().ok());
        // Logs count too, so that an interrupted removal is finished.
        let stems = files.filter_map(|file| {
            [COMPLETE, INCOMPLETE]
                .iter()
                .find_map(|ending| file.split_once(ending))
                .and_then(|(stem, log)| (LOG_SUFFIXES.contains(&log) && self.names.owns(stem)).then(|| stem.to_owned()))
        });
        Ok(stems.collect::<BTreeSet<_>>().into_iter().collect())
    }

    async fn open(&self, name: &str) -> Result<Arc<dyn JobDb>> {
        self.names.require(name)?;
        Database::open(name, "", &self.file(name, COMPLETE).pool()).await
    }

    async fn remove(&self, name: &str) -> Result<()> {
        self.names.require(name)?;
        for ending in [COMPLETE, INCOMPLETE].iter().flat_map(|ending| LOG_SUFFIXES.map(|log| format!("{ending}{log}")))
        {
            disk::run(self.file(name, &ending).path, |path| disk::unless_missing(std::fs::remove_file(path))).await?;
        }
        Ok(())
    }
}

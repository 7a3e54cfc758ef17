//! An open JobDB, on either database.

use std::sync::Arc;

use async_trait::async_trait;
use centrifuge_schemas::sql::FORMAT_VERSION;
use centrifuge_schemas::{Job, JobId, StoredJob, Timestamp};

use super::damage::{self, Damage};
use super::history;
use super::rows::{METADATA_COLUMNS, Tables, decode_job};
use super::scan::Scan;
use super::traits::{Claim, Description, Filter, JobDb, JobDbWriter, Page};
use super::writer::{Commit, Writer};
use crate::sql::pool::Pool;
use crate::sql::session::{IDS_PER_QUERY, among, damaged};
use crate::{Result, StorageError};

pub(super) struct Database {
    name: String,
    tables: Tables,
}

impl Database {
    /// `qualifier` goes before each table's name.
    pub async fn open(name: &str, qualifier: &str, readers: &Pool) -> Result<Arc<dyn JobDb>> {
        let tables = Tables {
            pool: readers.with_own_check(),
            jobs: format!("{qualifier}jobs"),
            transitions: format!("{qualifier}job_state_transitions"),
            commits: format!("{qualifier}commits"),
        };
        let database = Self { name: name.to_owned(), tables };
        database.named(database.check_format(qualifier).await)?;
        Ok(Arc::new(database))
    }

    async fn check_format(&self, qualifier: &str) -> Result<()> {
        let sql = format!("SELECT version FROM {qualifier}format_version");
        match self.tables.pool.select(&sql, |row| row.int(0)).await?.into_iter().max() {
            None => Err(StorageError::Missing(self.name.clone())),
            Some(version) if version > FORMAT_VERSION => Err(StorageError::Invalid(format!(
                "it has format {version}, and this release knows formats up to {FORMAT_VERSION}; \
                 run a newer release of Centrifuge"
            ))),
            Some(_) => Ok(()),
        }
    }

    /// Connections can be shared among JobDBs, so they cannot say which one an error is about.
    fn named<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| match error {
            StorageError::Missing(_) => StorageError::Missing(format!("JobDB {}", self.name)),
            StorageError::Invalid(cause) => StorageError::Invalid(format!("JobDB {}: {cause}", self.name)),
            StorageError::Damaged(cause) => StorageError::Damaged(format!("JobDB {}: {cause}", self.name)),
            other => other,
        })
    }

    async fn select_jobs(&self, ids: &[JobId]) -> Result<Vec<(Job, Timestamp, Timestamp)>> {
        let sql =
            format!("SELECT {METADATA_COLUMNS}, spec, payload FROM {} WHERE {}", self.tables.jobs, among("id", ids));
        self.named(self.tables.pool.select(&sql, decode_job).await)
    }
}

#[async_trait]
impl JobDb for Database {
    fn name(&self) -> &str {
        &self.name
    }

    async fn describe(&self) -> Result<Description> {
        let last = self.named(Commit::last(&self.tables).await)?;
        Ok(Description { used: last.number > 0, sealed: last.sealed })
    }

    async fn last_commit(&self) -> Result<i64> {
        Ok(self.named(Commit::last(&self.tables).await)?.number)
    }

    async fn claim(&self, claim: Claim) -> Result<Box<dyn JobDbWriter>> {
        Ok(Box::new(self.named(Writer::claim(&self.tables, claim).await)?))
    }

    async fn scan(&self, filter: &Filter, after: Option<JobId>, limit: usize) -> Result<Page> {
        self.named(Scan::new(&self.tables, filter).page(after, limit).await)
    }

    async fn jobs(&self, ids: &[JobId]) -> Result<Vec<Job>> {
        let mut jobs = Vec::with_capacity(ids.len());
        for ids in distinct(ids).chunks(IDS_PER_QUERY) {
            jobs.extend(self.select_jobs(ids).await?.into_iter().map(|(job, ..)| job));
        }
        Ok(jobs)
    }

    async fn histories(&self, ids: &[JobId]) -> Result<Vec<StoredJob>> {
        let mut stored = Vec::with_capacity(ids.len());
        for ids in distinct(ids).chunks(IDS_PER_QUERY) {
            // Jobs first: one that is there was committed with its history.
            let jobs = self.select_jobs(ids).await?;
            let mut histories = self.named(history::select(&self.tables, ids).await)?;
            for (job, created_at, expire_at) in jobs {
                let history = histories.remove(&job.id);
                let history = history.ok_or_else(|| damaged(format_args!("job {} has no transition", job.id)))?;
                stored.push(StoredJob { job: Arc::new(job), created_at, expire_at, history });
            }
        }
        Ok(stored)
    }

    async fn without_transitions(&self) -> Result<Vec<Damage>> {
        self.named(damage::without_transitions(&self.tables).await)
    }

    async fn raw_rows(&self, damage: &Damage) -> Result<String> {
        self.named(damage::raw_rows(&self.tables, &self.name, damage).await)
    }
}

fn distinct(ids: &[JobId]) -> Vec<JobId> {
    let mut ids = ids.to_vec();
    ids.sort_unstable();
    ids.dedup();
    ids
}

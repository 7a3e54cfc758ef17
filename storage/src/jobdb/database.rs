//! An open JobDB, on either database.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use centrifuge_schemas::sql::FORMAT_VERSION;
use centrifuge_schemas::{Job, JobId, JobOutcome, StoredJob};
use serde_json::{Value, json};

use super::damage::Damage;
use super::format::{Format, Metadata, Tables};
use super::format_1::Format1;
use super::format_2::Format2;
use super::handovers;
use super::outbox::{Cursor, FinishedPage, Mark};
use super::place::JobRef;
use super::scan::Scan;
use super::traits::{Claim, Description, Filter, JobDb, JobDbWriter, Page, Published};
use super::writer::{Commit, Writer};
use crate::sql::pool::Pool;
use crate::sql::session::{KEYS_PER_QUERY, Row, among, damaged, hex};
use crate::{Result, StorageError};

/// The jobs whose payloads are in memory at once, while their outcomes are read.
const READ_BYTES: u32 = 4 << 20;

pub(super) struct Database {
    name: String,
    tables: Tables,
    format: &'static dyn Format,
    /// It has an older format, so it is drained and never adopted.
    is_outdated: bool,
}

impl Database {
    /// `qualifier` goes before each table's name.
    pub async fn open(name: &str, qualifier: &str, readers: &Pool) -> Result<Arc<dyn JobDb>> {
        let pool = readers.with_own_check();
        let is_outdated = named(name, version(&pool, qualifier).await)? < FORMAT_VERSION;
        let tables = Tables {
            pool,
            jobs: format!("{qualifier}jobs"),
            packs: format!("{qualifier}job_packs"),
            transitions: format!("{qualifier}job_state_transitions"),
            commits: format!("{qualifier}commits"),
            marks: (!is_outdated).then(|| format!("{qualifier}marks")),
        };
        let format: &dyn Format = if is_outdated { &Format1 } else { &Format2 };
        Ok(Arc::new(Self { name: name.to_owned(), tables, format, is_outdated }))
    }

    /// Rows come first: a job that has one was committed with its body and its history.
    async fn read_rows(&self, ids: &[JobId]) -> Result<Vec<Metadata>> {
        let Self { tables, format, .. } = self;
        let (columns, wanted) = (format.metadata_columns().join(", "), among("id", ids.iter().copied()));
        let sql = format!("SELECT {columns} FROM {} WHERE {wanted}", tables.jobs);
        tables.pool.select(&sql, |row| format.metadata(row)).await
    }

    async fn read_outcomes(&self, ids: &[JobId]) -> Result<Vec<JobOutcome>> {
        let (mut rows, mut outcomes) = (self.read_rows(ids).await?, Vec::new());
        rows.sort_by_key(|row| row.job.place);
        while !rows.is_empty() {
            let mut bytes = 0;
            let fits = |row: &&Metadata| {
                let had_room = bytes < READ_BYTES;
                bytes += row.size;
                had_room
            };
            let some = rows.drain(..rows.iter().take_while(fits).count()).collect();
            outcomes.extend(self.complete(some).await?.into_iter().filter_map(JobOutcome::of));
        }
        Ok(outcomes)
    }

    async fn read_mark(&self, mark: Mark) -> Result<Cursor> {
        let Some(table) = &self.tables.marks else { return Ok(Cursor::default()) };
        let name = hex(mark.name().as_bytes());
        let sql = format!("SELECT content FROM {table} WHERE name = {name} ORDER BY commit_number DESC LIMIT 1");
        // One that is damaged counts as never set, which only repeats outcomes.
        let cursor = |row: &dyn Row| Ok(row.text(0).ok().and_then(|digits| digits.parse().ok()).map(Cursor));
        Ok(self.tables.pool.select(&sql, cursor).await?.pop().flatten().unwrap_or_default())
    }

    async fn read_histories(&self, ids: &[JobId]) -> Result<Vec<StoredJob>> {
        self.complete(self.read_rows(ids).await?).await
    }

    async fn complete(&self, rows: Vec<Metadata>) -> Result<Vec<StoredJob>> {
        let Self { tables, format, .. } = self;
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let refs: Vec<JobRef> = rows.iter().map(|row| row.job).collect();
        let mut jobs: HashMap<_, _> = format.jobs(tables, &refs).await?.into_iter().map(|job| (job.id, job)).collect();
        let mut histories = format.transitions(tables, &refs).await?;
        let stored = rows.into_iter().map(|row| {
            let job = jobs.remove(&row.job.id).ok_or_else(|| damaged("its body is missing"))?;
            let steps = histories.remove(&job.id).ok_or_else(|| damaged("it has no transition"))?;
            row.into_stored(job, steps)
        });
        stored.collect()
    }
}

async fn version(pool: &Pool, qualifier: &str) -> Result<i64> {
    let sql = format!("SELECT version FROM {qualifier}format_version");
    match pool.select(&sql, |row| row.int(0)).await?.into_iter().max() {
        None => Err(StorageError::Missing("its format".into())),
        Some(version) if version > FORMAT_VERSION => Err(StorageError::Invalid(format!(
            "it has format {version}, and this release knows formats up to {FORMAT_VERSION}; \
             run a newer release of Centrifuge"
        ))),
        Some(version) => Ok(version),
    }
}

/// Connections can be shared among JobDBs, so they cannot say which one an error is about.
fn named<T>(name: &str, result: Result<T>) -> Result<T> {
    result.map_err(|error| match error {
        StorageError::Missing(_) => StorageError::Missing(format!("JobDB {name}")),
        StorageError::Invalid(cause) => StorageError::Invalid(format!("JobDB {name}: {cause}")),
        StorageError::Damaged(cause) => StorageError::Damaged(format!("JobDB {name}: {cause}")),
        other => other,
    })
}

#[async_trait]
impl JobDb for Database {
    fn name(&self) -> &str {
        &self.name
    }

    async fn describe(&self) -> Result<Description> {
        let last = named(&self.name, Commit::last(&self.tables).await)?;
        Ok(Description { used: last.number > 0, sealed: last.sealed || self.is_outdated })
    }

    async fn last_commit(&self) -> Result<i64> {
        Ok(named(&self.name, Commit::last(&self.tables).await)?.number)
    }

    async fn claim(&self, claim: Claim) -> Result<Box<dyn JobDbWriter>> {
        if self.is_outdated && claim == Claim::Own {
            return Err(StorageError::Fenced);
        }
        Ok(Box::new(named(&self.name, Writer::claim(&self.tables, self.format, claim).await)?))
    }

    async fn scan(&self, filter: &Filter, after: Option<JobId>, limit: usize) -> Result<Page> {
        named(&self.name, Scan { tables: &self.tables, format: self.format, filter }.page(after, limit).await)
    }

    async fn jobs(&self, jobs: &[JobRef]) -> Result<Vec<Job>> {
        let mut found = Vec::with_capacity(jobs.len());
        for jobs in distinct(jobs).chunks(KEYS_PER_QUERY) {
            found.extend(named(&self.name, self.format.jobs(&self.tables, jobs).await)?);
        }
        Ok(found)
    }

    async fn histories(&self, ids: &[JobId]) -> Result<Vec<StoredJob>> {
        let mut found = Vec::with_capacity(ids.len());
        for ids in distinct(ids).chunks(KEYS_PER_QUERY) {
            found.extend(named(&self.name, self.read_histories(ids).await)?);
        }
        Ok(found)
    }

    async fn finished(&self, range: Range<Cursor>) -> Result<FinishedPage> {
        named(&self.name, self.format.finished(&self.tables, range).await)
    }

    async fn outcomes(&self, ids: &[JobId]) -> Result<Vec<JobOutcome>> {
        let mut found = Vec::with_capacity(ids.len());
        for ids in distinct(ids).chunks(KEYS_PER_QUERY) {
            found.extend(named(&self.name, self.read_outcomes(ids).await)?);
        }
        Ok(found)
    }

    async fn mark(&self, mark: Mark) -> Result<Cursor> {
        named(&self.name, self.read_mark(mark).await)
    }

    async fn handover(&self, after: Option<i64>) -> Result<Option<Published>> {
        named(&self.name, handovers::read(&self.tables, after).await)
    }

    async fn orphans(&self) -> Result<Vec<Damage>> {
        named(&self.name, self.format.orphans(&self.tables).await)
    }

    async fn raw_rows(&self, damage @ Damage { key, cause, .. }: &Damage) -> Result<String> {
        let mut rows = named(&self.name, self.format.raw_rows(&self.tables, damage).await)?;
        if rows.values().all(|rows| *rows == json!([])) {
            return Err(StorageError::Unavailable(format!("the rows of job {key} are not where they were seen")));
        }
        rows.extend([("jobdb".into(), json!(self.name)), ("cause".into(), json!(cause))]);
        Ok(format!("{:#}\n", Value::Object(rows)))
    }
}

fn distinct<T: Copy + Ord>(items: &[T]) -> Vec<T> {
    let mut items = items.to_vec();
    items.sort_unstable();
    items.dedup();
    items
}

//! Rows that cannot be decoded. They cost no other job anything, and are kept as they are.

use std::collections::BTreeSet;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use centrifuge_schemas::JobId;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::history::first_and_latest;
use super::rows::{JOB_ROW, TRANSITION_ROW, Tables};
use crate::sql::session::{Row, hex};
use crate::{Result, StorageError};

/// A job that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("job {key} cannot be read: {cause}")]
pub struct Damage {
    pub key: RowKey,
    pub cause: String,
}

/// What a row has where a job's id belongs, which may itself be damaged.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowKey(Vec<u8>);

impl RowKey {
    pub(super) fn of(row: &dyn Row) -> Result<Self> {
        Ok(Self(row.bytes(0)?.to_vec()))
    }

    /// SQLite lets a column hold text or numbers too. Those equal no bytes, and sort before all of them.
    fn condition(&self, column: &str) -> String {
        let key = hex(&self.0);
        format!("({column} = {key} OR ({column} < x'' AND HEX({column}) = HEX({key})))")
    }
}

impl From<JobId> for RowKey {
    fn from(id: JobId) -> Self {
        Self(id.as_bytes().to_vec())
    }
}

/// The job's id, or else a digest. Either can name a file.
impl fmt::Display for RowKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match JobId::try_from(self.0.as_slice()) {
            Ok(id) => id.fmt(f),
            Err(_) => write!(f, "unknown-{:032x}", xxhash_rust::xxh3::xxh3_128(&self.0)),
        }
    }
}

impl Damage {
    pub fn new(key: impl Into<RowKey>, cause: impl fmt::Display) -> Self {
        Self { key: key.into(), cause: cause.to_string() }
    }
}

/// Every row comes back, and not only those that are wanted, so that the server is never silent for long.
pub(super) async fn without_transitions(tables: &Tables) -> Result<Vec<Damage>> {
    let Tables { jobs, transitions, .. } = tables;
    let sql = format!("SELECT id, EXISTS (SELECT 1 FROM {transitions} WHERE job_id = id) FROM {jobs}");
    let keys = Mutex::new(BTreeSet::new());
    let note = |row: &dyn Row| {
        if row.int(1)? == 0 {
            keys.lock().insert(RowKey::of(row)?);
        }
        Ok(())
    };
    tables.pool.select(&sql, note).await?;
    Ok(keys.into_inner().into_iter().map(|key| Damage::new(key, "it has no transition")).collect())
}

pub(super) async fn raw_rows(tables: &Tables, jobdb: &str, damage: &Damage) -> Result<String> {
    let sql = format!("SELECT {} FROM {} WHERE {}", JOB_ROW.join(", "), tables.jobs, damage.key.condition("id"));
    let jobs = tables.pool.select(&sql, |row| raw(row, &JOB_ROW)).await?;
    let (columns, wanted) = (TRANSITION_ROW.join(", "), damage.key.condition("job_id"));
    let transitions = first_and_latest(tables, &columns, &wanted, |row| raw(row, &TRANSITION_ROW)).await?;
    if jobs.is_empty() && transitions.is_empty() {
        return Err(StorageError::Unavailable(format!("the rows of job {} are not where they were seen", damage.key)));
    }
    let rows = json!({"jobdb": jobdb, "cause": damage.cause, "jobs": jobs, "job_state_transitions": transitions});
    Ok(format!("{rows:#}\n"))
}

/// Both databases give a number's digits when asked for its bytes.
fn raw(row: &dyn Row, columns: &[&str]) -> Result<Map<String, Value>> {
    let value = |bytes: &[u8]| match str::from_utf8(bytes) {
        Ok(text) => json!(text),
        Err(_) => json!({"base64": BASE64_STANDARD.encode(bytes)}),
    };
    let field =
        |(index, name): (usize, &&str)| Ok(((*name).to_owned(), row.optional_bytes(index)?.map_or(Value::Null, value)));
    columns.iter().enumerate().map(field).collect()
}

//! Rows that cannot be decoded. They cost no other job anything, and are kept as they are.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use centrifuge_schemas::JobId;
use serde_json::{Value, json};

use super::place::{JobRef, Place};
use crate::Result;
use crate::sql::session::{Row, hex};

/// A job that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("job {key} cannot be read: {cause}")]
pub struct Damage {
    pub key: RowKey,
    pub cause: String,
    /// Where the job really is, if no row says so.
    pub(super) place: Option<Place>,
}

/// What a row has where a job's id belongs, which may itself be damaged.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowKey(Vec<u8>);

impl RowKey {
    pub(super) fn of(row: &dyn Row) -> Result<Self> {
        Ok(Self(row.bytes(0)?.to_vec()))
    }

    pub(super) fn id(&self) -> Option<JobId> {
        self.0.as_slice().try_into().ok()
    }

    /// SQLite lets a column hold text or numbers too. Those equal no bytes, and sort before all of them.
    pub(super) fn condition(&self, column: &str) -> String {
        let key = hex(&self.0);
        format!("({column} = {key} OR ({column} < x'' AND HEX({column}) = HEX({key})))")
    }
}

impl From<JobId> for RowKey {
    fn from(id: JobId) -> Self {
        Self(id.as_bytes().to_vec())
    }
}

impl From<JobRef> for RowKey {
    fn from(job: JobRef) -> Self {
        job.id.into()
    }
}

/// The job's id, or else a digest. Either can name a file.
impl fmt::Display for RowKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.id() {
            Some(id) => id.fmt(f),
            None => write!(f, "unknown-{:032x}", xxhash_rust::xxh3::xxh3_128(&self.0)),
        }
    }
}

impl Damage {
    pub fn new(key: impl Into<RowKey>, cause: impl fmt::Display) -> Self {
        Self { key: key.into(), cause: cause.to_string(), place: None }
    }
}

/// Both databases give a number's digits when asked for its bytes.
pub(super) fn raw_row(row: &dyn Row, columns: &[&str]) -> Result<Value> {
    let field = |(index, name): (usize, &&str)| Ok((name.to_string(), row.optional_bytes(index)?.map(raw_value)));
    columns.iter().enumerate().map(field).collect()
}

pub(super) fn raw_value(bytes: &[u8]) -> Value {
    match str::from_utf8(bytes) {
        Ok(text) => json!(text),
        Err(_) => json!({"base64": BASE64_STANDARD.encode(bytes)}),
    }
}

//! All that a JobDB asks of a database. Everything above this is shared by MySQL and SQLite.

use std::borrow::Cow;
use std::fmt;

use async_trait::async_trait;
use centrifuge_schemas::JobId;
use tokio::sync::watch;

use crate::{Result, StorageError};

#[async_trait]
pub(crate) trait Connector: Send + Sync {
    async fn connect(&self) -> Outcome<Box<dyn Session>>;

    /// Whether two transactions can write at the same time.
    fn writes_in_parallel(&self) -> bool;
}

/// One connection. It is in no transaction between calls.
#[async_trait]
pub(crate) trait Session: Send {
    /// Runs statements, and shows each row of their results to `visit`.
    async fn query(&mut self, sql: &str, visit: Visit<'_>) -> Outcome<()>;

    /// Inserts everything in one transaction, in order. With a gate, the last insert waits until that opens.
    async fn insert(&mut self, inserts: &[Insert<'_>], gate: Option<Gate>) -> Outcome<()>;

    /// Whether it is too old for another call.
    fn has_expired(&self) -> bool {
        false
    }
}

/// Opens when `true` is sent, and never if the sender is dropped first.
#[derive(Clone)]
pub(crate) struct Gate(pub watch::Receiver<bool>);

impl Gate {
    pub async fn pass(mut self) -> Outcome<()> {
        let opened = self.0.wait_for(|open| *open).await.map(drop);
        opened.map_err(|_| StorageError::Unavailable("the commit before this one failed".into()).into())
    }
}

pub(crate) type Visit<'a> = &'a mut (dyn FnMut(&dyn Row) -> Result<()> + Send);

pub(crate) type Outcome<T> = std::result::Result<T, Fault>;

#[derive(Debug)]
pub(crate) enum Fault {
    /// A primary key is taken. Nothing was written.
    Duplicate,
    /// Another transaction was in the way. Nothing was written.
    Contended(String),
    /// The connection is gone or leads to the wrong server, perhaps since before the call.
    Disconnected(String),
    Other(StorageError),
}

impl From<StorageError> for Fault {
    fn from(error: StorageError) -> Self {
        Self::Other(error)
    }
}

impl From<Fault> for StorageError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Duplicate => Self::Unavailable("another writer took the same key in the JobDB".into()),
            Fault::Contended(message) | Fault::Disconnected(message) => Self::Unavailable(message),
            Fault::Other(error) => error,
        }
    }
}

/// Rows for one table, each with a value for every column, in the table's order.
pub(crate) struct Insert<'a> {
    pub table: &'a str,
    pub columns: &'a [&'a str],
    pub values: Vec<Value<'a>>,
}

#[derive(PartialEq)]
pub(crate) enum Value<'a> {
    Null,
    Int(i64),
    Bytes(Cow<'a, [u8]>),
}

impl<'a> Value<'a> {
    pub fn bytes(bytes: &'a [u8]) -> Self {
        Self::Bytes(Cow::Borrowed(bytes))
    }

    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(number) = self { Some(*number) } else { None }
    }

    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }
}

/// `(?,?),(?,?)` for two rows of two columns.
pub(crate) fn placeholders(rows: usize, columns: usize) -> String {
    vec![format!("({})", vec!["?"; columns].join(",")); rows].join(",")
}

pub(crate) trait Row {
    fn optional_int(&self, column: usize) -> Result<Option<i64>>;

    fn optional_bytes(&self, column: usize) -> Result<Option<&[u8]>>;

    fn int(&self, column: usize) -> Result<i64> {
        self.optional_int(column)?.ok_or_else(|| damaged("a number is missing"))
    }

    fn bytes(&self, column: usize) -> Result<&[u8]> {
        self.optional_bytes(column)?.ok_or_else(|| damaged("a value is missing"))
    }

    fn text(&self, column: usize) -> Result<&str> {
        str::from_utf8(self.bytes(column)?).map_err(damaged)
    }

    fn id(&self, column: usize) -> Result<JobId> {
        self.bytes(column)?.try_into().map_err(damaged)
    }
}

impl<R: sqlx::Row> Row for R
where
    usize: sqlx::ColumnIndex<R>,
    for<'r> i64: sqlx::Decode<'r, R::Database>,
    for<'r> &'r [u8]: sqlx::Decode<'r, R::Database>,
{
    fn optional_int(&self, column: usize) -> Result<Option<i64>> {
        self.try_get_unchecked(column).map_err(damaged)
    }

    fn optional_bytes(&self, column: usize) -> Result<Option<&[u8]>> {
        self.try_get_unchecked(column).map_err(damaged)
    }
}

/// In the text of every error that stored data causes, and of no other.
pub(crate) const IS_DAMAGED: &str = " is damaged: ";

pub(crate) fn damaged(cause: impl fmt::Display) -> StorageError {
    StorageError::Invalid(format!("a row{IS_DAMAGED}{cause}"))
}

/// Appends a literal that both databases read as these bytes, in any mode and character set.
pub(crate) fn push_hex(sql: &mut String, bytes: &[u8]) {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)] & 0x7f);
    sql.reserve(bytes.len() * 2 + 3);
    sql.push_str("x'");
    for byte in bytes {
        sql.push(digit(byte >> 4));
        sql.push(digit(byte & 15));
    }
    sql.push('\'');
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    let mut literal = String::new();
    push_hex(&mut literal, bytes);
    literal
}

/// The most ids in one `IN` list. With many more, MySQL's planner gives up and reads the whole table.
pub(crate) const IDS_PER_QUERY: usize = 4096;

/// The condition that `column` is one of `ids`, of which there must be some.
pub(crate) fn among(column: &str, ids: &[JobId]) -> String {
    let literals: Vec<_> = ids.iter().map(|id| hex(id.as_bytes())).collect();
    format!("{column} IN ({})", literals.join(","))
}

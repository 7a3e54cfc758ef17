//! All that is asked of a database, and the literals that both read alike.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use centrifuge_schemas::JobId;
use futures_util::future::{BoxFuture, Shared};
use futures_util::{FutureExt, TryFutureExt};

use crate::{Result, StorageError};

#[async_trait]
pub trait Connector: Send + Sync {
    async fn connect(&self) -> SqlResult<Box<dyn Session>>;
}

/// One connection. It is in no transaction between calls.
#[async_trait]
pub trait Session: Send {
    /// Runs statements, and shows each row of their results to `visit`.
    async fn query(&mut self, sql: &str, visit: Visit<'_>) -> SqlResult<()>;

    /// Inserts everything in one transaction, in order.
    async fn insert(&mut self, inserts: &[Insert<'_>], later: Later<'_>) -> SqlResult<()>;

    /// Whether it is too old for another call.
    fn has_expired(&self) -> bool {
        false
    }
}

pub type Visit<'a> = &'a mut (dyn FnMut(&dyn Row) -> Result<()> + Send);

pub type SqlResult<T> = std::result::Result<T, SqlError>;

#[derive(Debug, derive_more::From)]
pub enum SqlError {
    /// A primary key is taken. Nothing was written.
    Duplicate,
    /// Another transaction was in the way. Nothing was written.
    Contended(String),
    /// The connection is gone or leads to the wrong server, perhaps since before the call.
    Disconnected(String),
    #[from]
    Other(StorageError),
}

impl SqlError {
    /// Whether the reply was read to its end, so that the connection can take another call.
    pub fn keeps_connection(&self) -> bool {
        matches!(self, Self::Duplicate | Self::Other(StorageError::Missing(_)))
    }
}

impl From<SqlError> for StorageError {
    fn from(error: SqlError) -> Self {
        match error {
            SqlError::Duplicate => Self::Unavailable("another writer took the same key in the JobDB".into()),
            SqlError::Contended(message) | SqlError::Disconnected(message) => Self::Unavailable(message),
            SqlError::Other(error) => error,
        }
    }
}

/// Rows for one table, each with a value for each of `columns`.
pub struct Insert<'a> {
    pub table: &'a str,
    pub columns: &'a [&'a str],
    pub values: Vec<Value<'a>>,
}

/// Rows that take a while to make. That may happen while the database stores those before them.
#[derive(Clone, Default)]
pub struct Later<'a>(Option<Shared<BoxFuture<'a, Made<'a>>>>);

type Made<'a> = Result<Arc<Vec<Insert<'a>>>>;

impl<'a> Later<'a> {
    /// `making` runs in the caller's task, so it must yield often.
    pub fn new(making: impl Future<Output = Result<Vec<Insert<'a>>>> + Send + 'a) -> Self {
        Self(Some(making.map_ok(Arc::new).boxed().shared()))
    }

    pub fn is_made(&self) -> bool {
        self.0.as_ref().is_none_or(|making| making.peek().is_some())
    }

    pub async fn made(self) -> Made<'a> {
        match self.0 {
            Some(making) => making.await,
            None => Ok(Arc::default()),
        }
    }
}

impl Insert<'_> {
    /// The statement from after its verb up to its values.
    pub fn target(&self) -> String {
        format!("INTO {} ({}) VALUES ", self.table, self.columns.join(","))
    }

    /// `(?,?),(?,?)` for two rows of two columns.
    pub fn placeholders(&self, rows: usize) -> String {
        vec![format!("({})", vec!["?"; self.columns.len()].join(",")); rows].join(",")
    }
}

pub enum Value<'a> {
    Null,
    Int(i64),
    Bytes(Cow<'a, [u8]>),
}

impl<'a> Value<'a> {
    pub fn bytes(bytes: &'a [u8]) -> Self {
        Self::Bytes(Cow::Borrowed(bytes))
    }

    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }
}

pub trait Row {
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

pub fn damaged(cause: impl fmt::Display) -> StorageError {
    StorageError::Damaged(format!("a row is damaged: {cause}"))
}

/// Appends a literal that both databases read as these bytes, in any mode and character set.
pub fn push_hex(sql: &mut String, bytes: &[u8]) {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)] & 0x7f);
    sql.reserve(bytes.len() * 2 + 3);
    sql.push_str("x'");
    for byte in bytes {
        sql.push(digit(byte >> 4));
        sql.push(digit(byte & 15));
    }
    sql.push('\'');
}

pub fn hex(bytes: &[u8]) -> String {
    let mut literal = String::new();
    push_hex(&mut literal, bytes);
    literal
}

/// The most keys in one `IN` list. With many more, MySQL's planner gives up and reads the whole table.
pub const KEYS_PER_QUERY: usize = 4096;

/// The condition that `column` is one of `ids`, of which there must be some.
pub fn among(column: &str, ids: impl IntoIterator<Item = JobId>) -> String {
    is_one_of(column, ids.into_iter().map(|id| hex(id.as_bytes())))
}

pub fn among_numbers<'a>(column: &str, numbers: impl IntoIterator<Item = &'a i64>) -> String {
    is_one_of(column, numbers.into_iter().map(i64::to_string))
}

fn is_one_of(column: &str, literals: impl Iterator<Item = String>) -> String {
    format!("{column} IN ({})", literals.collect::<Vec<_>>().join(","))
}

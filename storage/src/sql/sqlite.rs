//! Connections to one SQLite file.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use futures_util::future::join;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, SqliteConnection};

use super::pool::Pool;
use super::session::{Connector, Insert, Later, Session, SqlError, SqlResult, Value, Visit};
use crate::{Result, StorageError};

/// Each connection is a thread and a page cache. With two, an operator's search does not hold up payloads.
const READERS: usize = 2;
/// Rows in one statement. Each statement is a hop to the connection's thread, and each size is compiled once.
const ROWS_PER_INSERT: [usize; 5] = [256, 64, 16, 4, 1];
/// How long a write waits for another one.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
/// Large pages mean fewer system calls for each job.
const PAGE_BYTES: u32 = 16 << 10;
/// The log is copied into the file at this size, and cut back to twice it after a burst.
const LOG_BYTES: u32 = 16 << 20;

#[derive(Clone)]
pub struct SqliteFile {
    pub path: PathBuf,
}

impl SqliteFile {
    /// Connections to the file, which must exist by the time that one is made.
    pub fn pool(self) -> Pool {
        Pool::new(Arc::new(self), READERS)
    }

    fn options(&self) -> SqliteConnectOptions {
        SqliteConnectOptions::new()
            .filename(&self.path)
            .synchronous(SqliteSynchronous::Full)
            .pragma("fullfsync", "ON")
            .pragma("temp_store", "MEMORY")
            .pragma("cache_size", "-8192")
            .pragma("wal_autocheckpoint", (LOG_BYTES / PAGE_BYTES).to_string())
            .pragma("journal_size_limit", (LOG_BYTES * 2).to_string())
            .busy_timeout(BUSY_TIMEOUT)
            .row_buffer_size(1024)
            .disable_statement_logging()
    }

    pub async fn create(&self, schema: &str) -> sqlx::Result<()> {
        let options = self.options().create_if_missing(true).page_size(PAGE_BYTES);
        let mut connection = options.journal_mode(SqliteJournalMode::Wal).connect().await?;
        // The log does not follow the file to its final name, so it must be empty by then.
        let sql = format!("BEGIN; {schema} COMMIT; PRAGMA wal_checkpoint(TRUNCATE);");
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await?;
        connection.close().await
    }

    /// An open connection goes on reading and writing a file that has been removed.
    fn require(&self) -> Result<()> {
        match self.path.try_exists() {
            Ok(true) => Ok(()),
            Ok(false) => Err(StorageError::Missing(self.path.display().to_string())),
            Err(error) => Err(StorageError::Unavailable(format!("{}: {error}", self.path.display()))),
        }
    }

    pub fn classify(&self, error: sqlx::Error) -> SqlError {
        const CONSTRAINT_PRIMARY_KEY: i32 = 1555;
        let message = format!("SQLite file {}: {error}", self.path.display());
        let code = error.as_database_error().and_then(|error| error.code()?.parse::<i32>().ok()).unwrap_or(0);
        match code & 0xff {
            _ if code == CONSTRAINT_PRIMARY_KEY => SqlError::Duplicate,
            // BUSY and LOCKED.
            5 | 6 => SqlError::Contended(message),
            // CORRUPT.
            11 => StorageError::Damaged(format!("SQLite file {} is damaged: {error}", self.path.display())).into(),
            // ERROR, PERM, READONLY, TOOBIG, CONSTRAINT and NOTADB.
            1 | 3 | 8 | 18 | 19 | 26 => StorageError::Invalid(message).into(),
            _ => StorageError::Unavailable(message).into(),
        }
    }

    /// That the file is gone explains any other outcome.
    fn outcome<T>(&self, result: sqlx::Result<T>) -> SqlResult<T> {
        self.require()?;
        result.map_err(|error| self.classify(error))
    }
}

#[async_trait]
impl Connector for SqliteFile {
    async fn connect(&self) -> SqlResult<Box<dyn Session>> {
        // If it were made between a failed try and the look that follows, that failure would go unexplained.
        self.require()?;
        let connection = self.outcome(self.options().connect().await)?;
        Ok(Box::new(SqliteSession { file: self.clone(), connection }))
    }
}

struct SqliteSession {
    file: SqliteFile,
    connection: SqliteConnection,
}

impl SqliteSession {
    async fn execute(&mut self, sql: &'static str) -> sqlx::Result<()> {
        sqlx::query(sql).execute(&mut self.connection).await.map(drop)
    }

    async fn insert_all(&mut self, inserts: &[Insert<'_>]) -> sqlx::Result<()> {
        for insert in inserts {
            let mut values = insert.values.as_slice();
            for rows in ROWS_PER_INSERT {
                while let Some(chunk) = values.split_off(..rows * insert.columns.len()) {
                    self.insert_rows(insert, rows, chunk).await?;
                }
            }
        }
        Ok(())
    }

    /// `OR ROLLBACK` ends the transaction on a duplicate, which also spares SQLite a journal for each statement.
    async fn insert_rows(&mut self, insert: &Insert<'_>, rows: usize, values: &[Value<'_>]) -> sqlx::Result<()> {
        let sql = format!("INSERT OR ROLLBACK {}{}", insert.target(), insert.placeholders(rows));
        let query = values.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, value| match value {
            Value::Null => query.bind(None::<i64>),
            Value::Int(number) => query.bind(*number),
            Value::Bytes(bytes) => query.bind(bytes.as_ref()),
        });
        query.execute(&mut self.connection).await.map(drop)
    }
}

#[async_trait]
impl Session for SqliteSession {
    async fn query(&mut self, sql: &str, visit: Visit<'_>) -> SqlResult<()> {
        let mut rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch(&mut self.connection);
        loop {
            match rows.try_next().await {
                Ok(Some(row)) => visit(&row)?,
                end => return self.file.outcome(end.map(drop)),
            }
        }
    }

    async fn insert(&mut self, inserts: &[Insert<'_>], later: Later<'_>) -> SqlResult<()> {
        let first = async {
            self.execute("BEGIN IMMEDIATE").await?;
            self.insert_all(inserts).await
        };
        let (first, later) = join(first, later.made()).await;
        let later = later?;
        let all = async {
            first?;
            self.insert_all(&later).await?;
            self.execute("COMMIT").await
        };
        let result = all.await;
        self.file.outcome(result)
    }
}

//! The catalog's logs as tables, on the JobDBs' own connections to MySQL or SQLite.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use async_trait::async_trait;

use super::store::{CatalogStore, Change};
use crate::jobdb::{JobDbServer, MysqlServer};
use crate::sql::pool::Pool;
use crate::sql::session::{Insert, Later, Row, SqlError, Value, damaged};
use crate::sql::sqlite::SqliteFile;
use crate::{Result, StorageError, disk};

pub struct SqlCatalog {
    name: String,
    place: Place,
    table_prefix: &'static str,
    pool: Pool,
}

enum Place {
    Mysql { database: String },
    Sqlite { file: PathBuf },
}

impl SqlCatalog {
    pub fn mysql(server: &MysqlServer) -> Self {
        let (database, pool) = server.catalog_database();
        Self { name: server.name().to_owned(), place: Place::Mysql { database }, table_prefix: "changes_", pool }
    }

    /// The file is made with the first write.
    pub fn sqlite(data_dir: &Path, cluster: &str) -> Result<Self> {
        let file = disk::absolute(&data_dir.join(format!("{cluster}.catalog.sqlite")))?;
        let pool = SqliteFile { path: file.clone() }.pool();
        Ok(Self { name: file.display().to_string(), pool, place: Place::Sqlite { file }, table_prefix: "changes_" })
    }

    /// The sources' logs, which are in the same database. They are far larger and busier than the cluster's own.
    pub fn of_sources(self) -> Self {
        Self { table_prefix: "sources_", ..self }
    }

    fn table(&self, log: u64) -> String {
        let prefix = self.table_prefix;
        match &self.place {
            Place::Mysql { database } => format!("`{database}`.{prefix}{log}"),
            Place::Sqlite { .. } => format!("{prefix}{log}"),
        }
    }

    /// SQLite has no code of its own for a table that is gone.
    async fn on_log<T>(&self, log: u64, result: Result<T>) -> Result<T> {
        match result {
            Err(StorageError::Invalid(_) | StorageError::Damaged(_)) if !self.logs().await?.contains(&log) => {
                Err(StorageError::Missing(format!("the catalog's log {log}")))
            }
            result => result,
        }
    }
}

fn or_none<T: Default>(result: Result<T>) -> Result<T> {
    result.or_else(|error| if matches!(error, StorageError::Missing(_)) { Ok(T::default()) } else { Err(error) })
}

fn create_file(file: &Path) -> std::io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    disk::create_folder(folder)?;
    // Closing any descriptor of a file drops the locks that SQLite has on it, so an existing one is not opened.
    match File::options().write(true).create_new(true).mode(0o600).open(file) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => Err(error),
        _ => File::open(folder)?.sync_all(),
    }
}

fn decode(row: &dyn Row) -> Result<Change> {
    let value = row.optional_bytes(1)?.map(str::from_utf8).transpose().map_err(damaged)?;
    Ok(Change { key: row.text(0)?.to_owned(), value: value.map(str::to_owned) })
}

#[async_trait]
impl CatalogStore for SqlCatalog {
    fn name(&self) -> &str {
        &self.name
    }

    async fn logs(&self) -> Result<Vec<u64>> {
        let sql = match &self.place {
            Place::Mysql { database } => format!("SHOW TABLES FROM `{database}`"),
            Place::Sqlite { .. } => "SELECT name FROM sqlite_schema WHERE type = 'table'".to_owned(),
        };
        let number = |row: &dyn Row| Ok(row.text(0)?.strip_prefix(self.table_prefix).and_then(|log| log.parse().ok()));
        Ok(or_none(self.pool.select(&sql, number).await)?.into_iter().flatten().collect())
    }

    async fn create(&self, log: u64) -> Result<()> {
        let table = format!(
            "CREATE TABLE IF NOT EXISTS {} (number BIGINT NOT NULL PRIMARY KEY, name BLOB NOT NULL, content MEDIUMBLOB)",
            self.table(log)
        );
        let sql = match &self.place {
            Place::Mysql { database } => format!("CREATE DATABASE IF NOT EXISTS `{database}`; {table} ENGINE = InnoDB"),
            Place::Sqlite { file } => disk::run(file.clone(), create_file).await.map(|()| table)?,
        };
        // Only on a new connection is a call not repeated, which could make a log again that was dropped meanwhile.
        Ok(self.pool.dedicated().execute(&sql).await?)
    }

    async fn read(&self, log: u64, position: u64) -> Result<Vec<Change>> {
        let sql = format!("SELECT name, content FROM {} WHERE number >= {position} ORDER BY number", self.table(log));
        self.on_log(log, self.pool.select(&sql, decode).await).await
    }

    async fn append(&self, log: u64, position: u64, changes: &[Change]) -> Result<bool> {
        let values = changes.iter().zip(position.cast_signed()..).flat_map(|(Change { key, value }, number)| {
            let value = value.as_ref().map_or(Value::Null, |value| Value::bytes(value.as_bytes()));
            [Value::Int(number), Value::bytes(key.as_bytes()), value]
        });
        let table = self.table(log);
        let insert = Insert { table: &table, columns: &["number", "name", "content"], values: values.collect() };
        match self.pool.insert(&[insert], Later::default()).await {
            Err(SqlError::Duplicate) => Ok(false),
            inserted => self.on_log(log, inserted.map(|()| true).map_err(Into::into)).await,
        }
    }

    async fn remove(&self, log: u64) -> Result<()> {
        let drop = format!("DROP TABLE IF EXISTS {}", self.table(log));
        let sql = match self.place {
            Place::Mysql { .. } => drop,
            // What was erased must not stay in the file's free pages or its log.
            Place::Sqlite { .. } => format!("PRAGMA secure_delete = ON; {drop}; PRAGMA wal_checkpoint(TRUNCATE)"),
        };
        or_none(self.pool.execute(&sql).await.map_err(Into::into))
    }
}

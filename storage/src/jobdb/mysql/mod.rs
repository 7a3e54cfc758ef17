//! JobDBs as databases on a MySQL server.

mod location;
mod lock;
mod script;
mod session;
mod statement;

use std::sync::Arc;

use async_trait::async_trait;

pub use self::lock::ClusterLock;
use self::session::Address;
use super::database::Database;
use super::names::Names;
use super::pool::Pool;
use super::{JobDb, JobDbServer};
use crate::{Result, StorageError};

/// Connections that all of a process's JobDBs on one server share for reading. Each writer has up to two more.
const READERS: usize = 6;
/// The least `max_allowed_packet` that takes the largest job in one piece.
const SMALLEST_PACKET: usize = centrifuge_schemas::limits::PAYLOAD_BYTES + (1 << 20);

pub struct MysqlServer {
    address: Arc<Address>,
    names: Names,
    pool: Pool,
}

impl MysqlServer {
    /// Takes `mysql://user:password@host:port`, and connects only when it is used.
    pub fn new(url: &str, cluster: &str) -> Result<Self> {
        let address = Arc::new(Address::parse(url)?);
        Ok(Self { pool: Pool::new(address.clone(), READERS), address, names: Names::new(cluster)? })
    }

    /// Whether the server answers, keeps what it has acknowledged, and lets this user do all that a JobDB needs.
    pub async fn check(&self) -> Result<()> {
        self.check_settings().await?;
        let scratch = self.names.scratch();
        let trial = format!(
            "CREATE DATABASE IF NOT EXISTS `{scratch}`; \
             CREATE TABLE IF NOT EXISTS `{scratch}`.trial (id INT PRIMARY KEY) ENGINE = InnoDB; \
             INSERT INTO `{scratch}`.trial SELECT id FROM `{scratch}`.trial"
        );
        let tried = self.pool.execute(&trial).await.map_err(StorageError::from);
        match tried.and(self.drop_database(&scratch).await) {
            Err(error @ StorageError::Invalid(_)) => Err(self.with_advice(error).await),
            outcome => outcome,
        }
    }

    /// Whether this user may keep the catalog here. It makes nothing: MySQL looks at rights before it looks for a table.
    pub async fn check_catalog(&self) -> Result<()> {
        let trial = format!("`{}catalog`.trial", self.names.prefix());
        for sql in [
            format!("CREATE TABLE {trial} LIKE {trial}_model"),
            format!("INSERT INTO {trial} SELECT * FROM {trial}"),
            format!("DROP TABLE IF EXISTS {trial}"),
        ] {
            match self.pool.execute(&sql).await.map_err(StorageError::from) {
                Ok(()) | Err(StorageError::Missing(_)) => {}
                Err(error @ StorageError::Invalid(_)) => return Err(self.with_advice(error).await),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn with_advice(&self, error: StorageError) -> StorageError {
        match self.advice_on_grants().await {
            Ok(advice) => StorageError::Invalid(format!("{error}; {advice}")),
            // The login itself is refused.
            Err(_) => error,
        }
    }

    async fn advice_on_grants(&self) -> Result<String> {
        let literal = self.pool.select("SHOW VARIABLES LIKE 'partial_revokes'", |row| Ok(row.text(1)? == "ON")).await?;
        let scope = match literal.contains(&true) {
            true => "*.*, since with partial_revokes=ON a grant on a pattern grants nothing".to_owned(),
            false => format!("`{}%`.*", self.names.prefix()),
        };
        Ok(format!("the user needs CREATE, DROP, INSERT and SELECT on {scope}"))
    }

    /// Keeps out the cluster's other processes where there is no Consul to share the work among them.
    pub async fn lock_cluster(&self) -> Result<ClusterLock> {
        ClusterLock::take(self.address.clone(), self.names.prefix()).await
    }

    /// What the cluster's databases' names begin with, and connections for one that is no JobDB.
    pub(crate) fn share(&self) -> (&str, Pool) {
        (self.names.prefix(), self.pool.dedicated())
    }

    async fn check_settings(&self) -> Result<()> {
        let sql =
            "SELECT @@innodb_flush_log_at_trx_commit = 1, NOT @@log_bin OR @@sync_binlog = 1, @@max_allowed_packet";
        let rows = self.pool.select(sql, |row| Ok([row.int(0)?, row.int(1)?, row.int(2)?])).await?;
        let problems: Vec<_> = rows.into_iter().flat_map(problems).collect();
        match problems.is_empty() {
            true => Ok(()),
            false => Err(StorageError::Invalid(format!("MySQL at {}: {}", self.name(), problems.join("; ")))),
        }
    }

    async fn drop_database(&self, name: &str) -> Result<()> {
        Ok(self.pool.execute(&format!("DROP DATABASE IF EXISTS `{name}`")).await?)
    }
}

fn problems([flushes, syncs, packet]: [i64; 3]) -> impl Iterator<Item = String> {
    let loses = |setting| format!("a crash can lose acknowledged jobs until {setting} is set to 1");
    let small = usize::try_from(packet).is_ok_and(|packet| packet < SMALLEST_PACKET);
    [
        (flushes == 0).then(|| loses("innodb_flush_log_at_trx_commit")),
        (syncs == 0).then(|| loses("sync_binlog")),
        small.then(|| format!("max_allowed_packet is {packet}, and the largest job needs {SMALLEST_PACKET}")),
    ]
    .into_iter()
    .flatten()
}

#[async_trait]
impl JobDbServer for MysqlServer {
    fn name(&self) -> &str {
        self.address.name()
    }

    async fn create(&self) -> Result<String> {
        let name = self.names.fresh();
        let sql = format!("CREATE DATABASE `{name}`; USE `{name}`; {}", centrifuge_schemas::sql::MYSQL);
        // A new connection: `USE` must not outlast the call, and a call on a new connection is never repeated.
        self.pool.dedicated().execute(sql.trim_end()).await?;
        Ok(name)
    }

    async fn list(&self) -> Result<Vec<String>> {
        let sql = format!("SHOW DATABASES LIKE '{}%'", self.names.prefix());
        let mut names = self.pool.select(&sql, |row| row.text(0).map(str::to_owned)).await?;
        names.retain(|name| self.names.owns(name));
        names.sort_unstable();
        Ok(names)
    }

    async fn open(&self, name: &str) -> Result<Arc<dyn JobDb>> {
        self.names.require(name)?;
        Database::open(name, &format!("`{name}`."), &self.pool).await
    }

    async fn remove(&self, name: &str) -> Result<()> {
        self.names.require(name)?;
        self.drop_database(name).await
    }
}

#[cfg(test)]
mod tests;

//! JobDBs as databases on a MySQL server.

use std::sync::Arc;

use async_trait::async_trait;

use super::cluster_lock::ClusterLock;
use super::database::Database;
use super::names::Names;
use super::traits::{JobDb, JobDbServer};
use crate::sql::mysql::MysqlConnector;
use crate::sql::pool::Pool;
use crate::{Result, StorageError};

/// Connections that all of a process's JobDBs on one server share for reading. Each writer has one more.
const READERS: usize = 6;
/// The least `max_allowed_packet` that takes the largest job in one piece.
const SMALLEST_PACKET: usize = centrifuge_schemas::limits::PAYLOAD_BYTES + (1 << 20);

pub struct MysqlServer {
    connector: Arc<MysqlConnector>,
    names: Names,
    pool: Pool,
}

impl MysqlServer {
    /// Takes `mysql://user:password@host:port`, and connects only when it is used.
    pub fn new(url: &str, cluster: &str) -> Result<Self> {
        let connector = Arc::new(MysqlConnector::parse(url)?);
        Ok(Self { pool: Pool::new(connector.clone(), READERS), connector, names: Names::new(cluster)? })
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
        self.with_advice(tried.and(self.drop_database(&scratch).await)).await
    }

    /// Whether this user may keep the catalog here. It makes nothing: MySQL looks at rights before it looks for a table.
    pub async fn check_catalog(&self) -> Result<()> {
        let trial = format!("`{}`.trial", self.catalog_database().0);
        for sql in [
            format!("CREATE TABLE {trial} LIKE {trial}_model"),
            format!("INSERT INTO {trial} SELECT * FROM {trial}"),
            format!("DROP TABLE IF EXISTS {trial}"),
        ] {
            match self.pool.execute(&sql).await.map_err(StorageError::from) {
                Ok(()) | Err(StorageError::Missing(_)) => {}
                failure => return self.with_advice(failure).await,
            }
        }
        Ok(())
    }

    /// Adds to a refusal the grant that the user needs.
    async fn with_advice(&self, result: Result<()>) -> Result<()> {
        let Err(StorageError::Invalid(cause)) = &result else { return result };
        let revokes = self.pool.select("SHOW VARIABLES LIKE 'partial_revokes'", |row| Ok(row.text(1)? == "ON"));
        let scope = match revokes.await.map(|on| on.contains(&true)) {
            Ok(true) => "*.*, since with partial_revokes=ON a grant on a pattern grants nothing".to_owned(),
            Ok(false) => format!("`{}%`.*", self.names.prefix()),
            // The login itself is refused.
            Err(_) => return result,
        };
        Err(StorageError::Invalid(format!("{cause}; the user needs CREATE, DROP, INSERT and SELECT on {scope}")))
    }

    /// Keeps out the cluster's other processes where there is no Consul to share the work among them.
    pub async fn lock_cluster(&self) -> Result<ClusterLock> {
        ClusterLock::take(self.connector.clone(), self.names.prefix()).await
    }

    /// The name of the catalog's database, and connections for it. It is named like the cluster's JobDBs, so that
    /// their grant covers it.
    pub(crate) fn catalog_database(&self) -> (String, Pool) {
        (format!("{}catalog", self.names.prefix()), self.pool.dedicated())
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
        self.connector.name()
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
mod tests {
    use super::*;

    #[test]
    fn each_harmful_setting_is_named() {
        assert_eq!(problems([1, 1, 64 << 20]).count(), 0);
        let cases = [
            ([0, 1, 64 << 20], "innodb_flush_log_at_trx_commit"),
            ([1, 0, 64 << 20], "sync_binlog"),
            ([1, 1, 4 << 20], "max_allowed_packet"),
        ];
        for (settings, name) in cases {
            let found: Vec<_> = problems(settings).collect();
            assert!(matches!(&found[..], [only] if only.contains(name)), "{found:?}");
        }
    }

    #[test]
    fn a_url_gives_its_host_and_never_its_password() {
        let name = |url| MysqlServer::new(url, "a").map(|server| server.name().to_owned());
        assert_eq!(name("mysql://app:s3cret@db-1").unwrap(), "db-1:3306");
        assert_eq!(name(" MySQL://app:s3/c#r@e?t@db-1:3307/app?ssl-mode=required\n").unwrap(), "db-1:3307");
        for url in ["postgres://app:s3cret@db", "app:s3cret@db", "mysql://app:s3cret@", "mysql://app:s3cret"] {
            let error = name(url).unwrap_err().to_string();
            assert!(error.contains("mysql://user:password@host:port") && !error.contains("s3cret"), "{error}");
        }
    }
}

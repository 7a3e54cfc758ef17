//! A cluster of its own for one test, on either database.

use std::sync::Arc;

use centrifuge_storage::jobdb::{Claim, JobDb, JobDbServer, JobDbWriter, MysqlServer, SqliteFolder};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, MySqlConnection};
use tempfile::TempDir;

use crate::services::{random_name, variable};

pub struct Backend {
    pub cluster: String,
    pub server: Box<dyn JobDbServer>,
    /// Only SQLite has one.
    pub folder: Option<TempDir>,
}

pub async fn mysql() -> MySqlConnection {
    MySqlConnection::connect(&variable("MYSQL_URL")).await.unwrap()
}

pub async fn run(connection: &mut MySqlConnection, sql: String) {
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(connection).await.unwrap();
}

impl Backend {
    pub fn mysql() -> Self {
        Self::new(None)
    }

    pub fn sqlite() -> Self {
        Self::new(Some(tempfile::tempdir().unwrap()))
    }

    fn new(folder: Option<TempDir>) -> Self {
        let cluster = random_name();
        Self { server: server(folder.as_ref(), &cluster), cluster, folder }
    }

    /// The same place, as the cluster whose name is this one's and `suffix` sees it.
    pub fn neighbour(&self, suffix: &str) -> Box<dyn JobDbServer> {
        server(self.folder.as_ref(), &format!("{}{suffix}", self.cluster))
    }

    pub async fn spare(&self) -> Arc<dyn JobDb> {
        self.server.open(&self.server.create().await.unwrap()).await.unwrap()
    }

    pub async fn owned(&self) -> (Arc<dyn JobDb>, Box<dyn JobDbWriter>) {
        let db = self.spare().await;
        let writer = db.claim(Claim::Own).await.unwrap();
        (db, writer)
    }

    /// Runs `sql` in the database or file called `name`, which is made if need be.
    pub async fn tamper(&self, name: &str, sql: &str) {
        let Some(folder) = &self.folder else {
            return run(&mut mysql().await, format!("CREATE DATABASE IF NOT EXISTS `{name}`; USE `{name}`; {sql}"))
                .await;
        };
        let options = SqliteConnectOptions::new().filename(folder.path().join(format!("{name}.sqlite")));
        let mut file = options.create_if_missing(true).journal_mode(SqliteJournalMode::Wal).connect().await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut file).await.unwrap();
        file.close().await.unwrap();
    }
}

fn server(folder: Option<&TempDir>, cluster: &str) -> Box<dyn JobDbServer> {
    match folder {
        Some(folder) => Box::new(SqliteFolder::new(folder.path(), cluster).unwrap()),
        None => Box::new(MysqlServer::new(&variable("MYSQL_URL"), cluster).unwrap()),
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        let remove_all = async {
            let server = server(self.folder.as_ref(), &self.cluster);
            for name in server.list().await.unwrap() {
                server.remove(&name).await.unwrap();
            }
        };
        // A runtime cannot be started on a thread that is in one.
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let removed = std::thread::scope(|scope| scope.spawn(|| runtime().block_on(remove_all)).join());
        assert!(removed.is_ok() || std::thread::panicking(), "could not remove the test's JobDBs");
    }
}

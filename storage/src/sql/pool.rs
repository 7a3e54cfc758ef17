//! A few connections, made when needed.
//!
//! sqlx's own pool pings on each use, which costs round trips, and takes back a connection whose call was cancelled
//! half-way through a packet. Here a connection returns only after a complete reply.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::session::{Connector, Gate, Insert, Row, Session, SqlError, SqlResult};
use crate::{Result, StorageError};

/// How long a call waits for a connection, so that callers do not accumulate behind a stalled database.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Pool {
    connector: Arc<dyn Connector>,
    idle: Arc<Mutex<Vec<Box<dyn Session>>>>,
    permits: Arc<Semaphore>,
    check: FreshnessCheck,
}

/// A query that counts a row which was committed. A server that lacks the row is behind, and is not read from.
#[derive(Clone, Default)]
pub struct FreshnessCheck(Arc<Mutex<Option<String>>>);

impl FreshnessCheck {
    pub fn set(&self, sql: String) {
        *self.0.lock() = Some(sql);
    }
}

#[async_trait::async_trait]
trait Call: Send {
    async fn on(&mut self, session: &mut dyn Session) -> SqlResult<()>;
}

struct Query<'a, T, F> {
    sql: &'a str,
    check: Option<String>,
    decode: F,
    rows: Vec<T>,
}

#[async_trait::async_trait]
impl<T: Send, F: FnMut(&dyn Row) -> Result<T> + Send> Call for Query<'_, T, F> {
    async fn on(&mut self, session: &mut dyn Session) -> SqlResult<()> {
        self.rows.clear();
        let mut keep = |row: &dyn Row| (self.decode)(row).map(|value| self.rows.push(value));
        let Some(check) = &self.check else { return session.query(self.sql, &mut keep).await };
        // In one packet, so that both reach the same server whatever stands in between.
        let (sql, mut fresh) = (format!("{check}; {}", self.sql), None);
        let mut visit = |row: &dyn Row| match fresh {
            None => row.int(0).map(|count| fresh = Some(count > 0)),
            Some(true) => keep(row),
            Some(false) => Ok(()),
        };
        session.query(&sql, &mut visit).await?;
        let behind = "the JobDB's server lacks a commit that it has acknowledged; its name must lead to the primary";
        if fresh == Some(true) { Ok(()) } else { Err(SqlError::Disconnected(behind.into())) }
    }
}

#[async_trait::async_trait]
impl Call for (&[Insert<'_>], Option<Gate>) {
    async fn on(&mut self, session: &mut dyn Session) -> SqlResult<()> {
        session.insert(self.0, self.1.clone()).await
    }
}

impl Pool {
    pub fn new(connector: Arc<dyn Connector>, size: usize) -> Self {
        Self {
            connector,
            idle: Arc::default(),
            permits: Arc::new(Semaphore::new(size)),
            check: FreshnessCheck::default(),
        }
    }

    /// The same connections, on which each `select` must first pass `check`.
    pub fn checked_by(&self, check: FreshnessCheck) -> Self {
        Self { connector: self.connector.clone(), idle: self.idle.clone(), permits: self.permits.clone(), check }
    }

    /// Up to two connections to the same database, which wait for none of this pool's callers.
    pub fn dedicated(&self) -> Self {
        Self::new(self.connector.clone(), 2)
    }

    pub fn writes_in_parallel(&self) -> bool {
        self.connector.writes_in_parallel()
    }

    pub async fn select<T: Send>(&self, sql: &str, decode: impl FnMut(&dyn Row) -> Result<T> + Send) -> Result<Vec<T>> {
        let check = self.check.0.lock().clone();
        let mut query = Query { sql, check, decode, rows: Vec::new() };
        self.run(&mut query).await?;
        Ok(query.rows)
    }

    pub async fn execute(&self, sql: &str) -> SqlResult<()> {
        self.run(&mut Query { sql, check: None, decode: |_: &dyn Row| Ok(()), rows: Vec::new() }).await
    }

    pub async fn insert(&self, inserts: &[Insert<'_>], gate: Option<Gate>) -> SqlResult<()> {
        self.run(&mut (inserts, gate)).await
    }

    /// An idle connection may be closed, or its server no longer the primary. A call that finds so runs once more on
    /// a new one, so every call must be safe to repeat.
    async fn run(&self, call: &mut dyn Call) -> SqlResult<()> {
        let busy =
            || StorageError::Unavailable(format!("every connection to the JobDB was busy for {ACQUIRE_TIMEOUT:?}"));
        let _permit = tokio::time::timeout(ACQUIRE_TIMEOUT, self.permits.acquire()).await.map_err(|_| busy())?;
        let idle = {
            let mut idle = self.idle.lock();
            idle.retain(|session| !session.has_expired());
            idle.pop()
        };
        if let Some(session) = idle {
            match self.run_on(session, call).await {
                Err(SqlError::Disconnected(cause)) => {
                    tracing::debug!(cause, "connecting to the JobDB again");
                    self.idle.lock().clear();
                }
                outcome => return outcome,
            }
        }
        self.run_on(self.connector.connect().await?, call).await
    }

    async fn run_on(&self, mut session: Box<dyn Session>, call: &mut dyn Call) -> SqlResult<()> {
        let outcome = call.on(session.as_mut()).await;
        if outcome.as_ref().err().is_none_or(SqlError::keeps_connection) {
            self.idle.lock().push(session);
        }
        outcome
    }
}

//! A few connections, made when needed.
//!
//! sqlx's own pool pings on each use, which costs round trips, and takes back a connection whose call was cancelled
//! half-way through a packet. Here a connection returns only after a complete reply.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::session::{Connector, Insert, Later, Row, Session, SqlError, SqlResult};
use crate::{Result, StorageError};

/// How long a call waits for a connection, so that callers do not accumulate behind a stalled database.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(15);

/// A query that counts a row which was committed. A server that lacks the row is behind, and is not read from.
pub type FreshnessCheck = Arc<Mutex<Option<String>>>;

/// Clones share the connections.
#[derive(Clone)]
pub struct Pool {
    connector: Arc<dyn Connector>,
    idle: Arc<Mutex<Vec<Box<dyn Session>>>>,
    permits: Arc<Semaphore>,
    pub freshness_check: FreshnessCheck,
}

impl Pool {
    pub fn new(connector: Arc<dyn Connector>, size: usize) -> Self {
        let permits = Arc::new(Semaphore::new(size));
        Self { connector, idle: Arc::default(), permits, freshness_check: Arc::default() }
    }

    /// The same connections, with a freshness check that only the new pool and its clones share.
    pub fn with_own_check(&self) -> Self {
        Self { freshness_check: Arc::default(), ..self.clone() }
    }

    /// Up to two connections to the same database, which wait for none of this pool's callers.
    pub fn dedicated(&self) -> Self {
        Self::new(self.connector.clone(), 2)
    }

    pub async fn select<T: Send>(
        &self,
        sql: &str,
        decode: impl Fn(&dyn Row) -> Result<T> + Send + Sync,
    ) -> Result<Vec<T>> {
        let check = self.freshness_check.lock().clone();
        let call = |mut session: Box<dyn Session>| async {
            self.release(read(&mut *session, check.as_deref(), sql, &decode).await, session)
        };
        Ok(self.run(call).await?)
    }

    pub async fn execute(&self, sql: &str) -> SqlResult<()> {
        self.run(|mut session| async { self.release(session.query(sql, &mut |_| Ok(())).await, session) }).await
    }

    pub async fn insert(&self, inserts: &[Insert<'_>], later: Later<'_>) -> SqlResult<()> {
        self.run(|mut session| async { self.release(session.insert(inserts, later.clone()).await, session) }).await
    }

    /// An idle connection may be closed, or its server no longer the primary. A call that finds so runs once more on
    /// a new one, so every call must be safe to repeat.
    async fn run<T, F: Future<Output = SqlResult<T>>>(&self, call: impl Fn(Box<dyn Session>) -> F) -> SqlResult<T> {
        let Ok(_permit) = tokio::time::timeout(ACQUIRE_TIMEOUT, self.permits.acquire()).await else {
            let busy = format!("every connection to the JobDB was busy for {ACQUIRE_TIMEOUT:?}");
            return Err(StorageError::Unavailable(busy).into());
        };
        let idle = {
            let mut idle = self.idle.lock();
            idle.retain(|session| !session.has_expired());
            idle.pop()
        };
        if let Some(session) = idle {
            match call(session).await {
                Err(SqlError::Disconnected(cause)) => {
                    tracing::debug!(cause, "connecting to the JobDB again");
                    self.idle.lock().clear();
                }
                outcome => return outcome,
            }
        }
        let session = self.connector.connect().await?;
        call(session).await
    }

    fn release<T>(&self, outcome: SqlResult<T>, session: Box<dyn Session>) -> SqlResult<T> {
        if outcome.as_ref().err().is_none_or(SqlError::keeps_connection) {
            self.idle.lock().push(session);
        }
        outcome
    }
}

async fn read<T: Send>(
    session: &mut dyn Session,
    check: Option<&str>,
    sql: &str,
    decode: &(impl Fn(&dyn Row) -> Result<T> + Sync),
) -> SqlResult<Vec<T>> {
    // In one packet, so that both reach the same server whatever stands in between.
    let checked = check.map(|check| format!("{check}; {sql}"));
    let (mut rows, mut fresh) = (Vec::new(), check.is_none().then_some(true));
    let mut visit = |row: &dyn Row| match fresh {
        None => row.int(0).map(|count| fresh = Some(count > 0)),
        Some(true) => decode(row).map(|value| rows.push(value)),
        Some(false) => Ok(()),
    };
    session.query(checked.as_deref().unwrap_or(sql), &mut visit).await?;
    let behind = "the JobDB's server lacks a commit that it has acknowledged; its name must lead to the primary";
    if fresh == Some(true) { Ok(rows) } else { Err(SqlError::Disconnected(behind.into())) }
}

//! A few connections, made when needed.
//!
//! sqlx's own pool pings on each use, which costs round trips, and takes back a connection whose call was cancelled
//! half-way through a packet. Here a connection returns only after a complete reply.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::sql::{Connector, Fault, Gate, Insert, Outcome, Row, Session};
use crate::{Result, StorageError};

/// How long a call waits for its turn, so that callers do not pile up behind a stalled database.
const TURN: Duration = Duration::from_secs(15);

pub(crate) struct Pool {
    connector: Arc<dyn Connector>,
    idle: Mutex<Vec<Box<dyn Session>>>,
    turns: Semaphore,
}

#[async_trait::async_trait]
trait Call: Send {
    async fn on(&mut self, session: &mut dyn Session) -> Outcome<()>;
}

struct Query<'a, T, F> {
    sql: &'a str,
    decode: F,
    rows: Vec<T>,
}

#[async_trait::async_trait]
impl<T: Send, F: FnMut(&dyn Row) -> Result<T> + Send> Call for Query<'_, T, F> {
    async fn on(&mut self, session: &mut dyn Session) -> Outcome<()> {
        self.rows.clear();
        session.query(self.sql, &mut |row| (self.decode)(row).map(|value| self.rows.push(value))).await
    }
}

#[async_trait::async_trait]
impl Call for (&[Insert<'_>], Option<Gate>) {
    async fn on(&mut self, session: &mut dyn Session) -> Outcome<()> {
        session.insert(self.0, self.1.clone()).await
    }
}

impl Pool {
    pub fn new(connector: Arc<dyn Connector>, size: usize) -> Self {
        Self { connector, idle: Mutex::default(), turns: Semaphore::new(size) }
    }

    /// Up to two connections to the same database, which wait for none of this pool's callers.
    pub fn dedicated(&self) -> Self {
        Self::new(self.connector.clone(), 2)
    }

    pub fn writes_in_parallel(&self) -> bool {
        self.connector.writes_in_parallel()
    }

    pub async fn select<T: Send>(&self, sql: &str, decode: impl FnMut(&dyn Row) -> Result<T> + Send) -> Result<Vec<T>> {
        let mut query = Query { sql, decode, rows: Vec::new() };
        self.run(&mut query).await?;
        Ok(query.rows)
    }

    pub async fn execute(&self, sql: &str) -> Outcome<()> {
        self.run(&mut Query { sql, decode: |_: &dyn Row| Ok(()), rows: Vec::new() }).await
    }

    pub async fn insert(&self, inserts: &[Insert<'_>], gate: Option<Gate>) -> Outcome<()> {
        self.run(&mut (inserts, gate)).await
    }

    /// The server may have closed an idle connection, so a call that finds its own gone runs once more on a new one.
    /// Every call must therefore be safe to repeat.
    async fn run(&self, call: &mut dyn Call) -> Outcome<()> {
        let busy = || StorageError::Unavailable(format!("every connection to the JobDB was busy for {TURN:?}"));
        let _turn = tokio::time::timeout(TURN, self.turns.acquire()).await.map_err(|_| busy())?;
        let idle = self.idle.lock().pop();
        if let Some(session) = idle {
            match self.run_on(session, call).await {
                Err(Fault::Disconnected(cause)) => {
                    tracing::debug!(cause, "connecting to the JobDB again");
                    self.idle.lock().clear();
                }
                outcome => return outcome,
            }
        }
        self.run_on(self.connector.connect().await?, call).await
    }

    async fn run_on(&self, mut session: Box<dyn Session>, call: &mut dyn Call) -> Outcome<()> {
        let outcome = call.on(session.as_mut()).await;
        if matches!(outcome, Ok(()) | Err(Fault::Duplicate | Fault::Other(StorageError::Missing(_)))) {
            self.idle.lock().push(session);
        }
        outcome
    }
}

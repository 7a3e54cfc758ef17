//! One process for a cluster, by a named lock that MySQL frees when its holder's connection ends.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::sql::mysql::{CONNECTION_LIFETIME, MysqlConnector, MysqlSession};
use crate::sql::session::Session;
use crate::{Result, StorageError};

/// How long the lock outlasts a holder that is frozen or cut off.
const SILENCE_SECONDS: u32 = 15;
/// Often enough that a few late ones do not lose the lock.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// Time for the server to notice that the previous holder has just ended.
const WAIT_SECONDS: u32 = 2;

/// Held until it is dropped, and taken again after the connection is lost.
#[derive(Debug)]
pub struct ClusterLock {
    _heartbeat: AbortOnDropHandle<()>,
}

impl ClusterLock {
    pub(super) async fn take(connector: Arc<MysqlConnector>, name: &str) -> Result<Self> {
        let session = acquire(&connector, name).await?;
        Ok(Self {
            _heartbeat: AbortOnDropHandle::new(tokio::spawn(send_heartbeats(connector, name.to_owned(), session))),
        })
    }
}

async fn acquire(connector: &MysqlConnector, name: &str) -> Result<MysqlSession> {
    try_acquire(connector, name, WAIT_SECONDS).await?.ok_or_else(|| {
        StorageError::Invalid(format!(
            "another process of this cluster is already using MySQL at {}; stop it, give this one another `cluster`, \
             or set consul.url to run several",
            connector.name()
        ))
    })
}

/// A new connection that holds the lock, unless another one does.
async fn try_acquire(connector: &MysqlConnector, name: &str, wait_seconds: u32) -> Result<Option<MysqlSession>> {
    let mut session = connector.open().await?;
    let sql = format!("SET wait_timeout = {SILENCE_SECONDS}; SELECT GET_LOCK('{name}', {wait_seconds})");
    let mut granted = None;
    session.query(&sql, &mut |row| row.optional_int(0).map(|answer| granted = answer)).await?;
    Ok((granted == Some(1)).then_some(session))
}

/// While the lock is lost, fencing still keeps each JobDB to one writer.
async fn send_heartbeats(connector: Arc<MysqlConnector>, name: String, mut session: MysqlSession) {
    let mut asked = Instant::now();
    loop {
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
        if let Err(error) = session.query("DO 0", &mut |_| Ok(())).await {
            tracing::warn!(error = %StorageError::from(error), "lost the cluster's lock");
            session = reacquire(&connector, &name).await;
            tracing::info!("took the cluster's lock again");
        } else if asked.elapsed() >= CONNECTION_LIFETIME {
            // Closing this connection would free the lock. A second one gets it only if the name has moved.
            asked = Instant::now();
            match try_acquire(&connector, &name, 0).await {
                Ok(moved) => session = moved.unwrap_or(session),
                Err(error) => tracing::debug!(%error, "cannot tell whether MySQL's name has moved"),
            }
        }
    }
}

async fn reacquire(connector: &MysqlConnector, name: &str) -> MysqlSession {
    let mut reported = None;
    loop {
        match acquire(connector, name).await {
            Ok(session) => return session,
            Err(error) if reported.as_ref() == Some(&error) => {}
            Err(error) => tracing::warn!(error = %reported.insert(error), "cannot take the cluster's lock yet"),
        }
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
    }
}

//! What the registry says of the sources' log. A writer leaves the log's revision there before it acknowledges a
//! change. So a process that cannot read the catalog can tell whether it has missed one.
//!
//! The catalog often dies with a change that only its writer knows. Whoever knows the latest changes therefore leaves
//! them in the registry while the catalog is down, encrypted as they are there, and the others take them from there.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_storage::Result;
use centrifuge_storage::catalog::Revision;
use centrifuge_storage::retry::within;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use super::known::{Known, Tail};
use crate::registry::{Fleet, Records};

const REVISION_KEY: &str = "sources/revision";
const TAIL_KEY: &str = "sources/tail";
/// Batches of events wait for the registry's answer while the catalog is down.
const TIMEOUT: Duration = Duration::from_secs(1);
/// After a call that timed out, it is left alone for this long.
const REST: Duration = Duration::from_secs(3);

pub(super) struct Notices {
    pub fleet: Fleet,
    pub records: Records,
    known: Arc<RwLock<Known>>,
    silent_at: Mutex<Option<Instant>>,
}

impl Notices {
    pub fn new(fleet: Fleet, known: Arc<RwLock<Known>>) -> Self {
        Self { records: fleet.records(), fleet, known, silent_at: Mutex::default() }
    }

    /// A registry that is away stops no change and no delivery.
    async fn try_briefly(&self, call: impl Future<Output = Result<()>>) {
        let began = Instant::now();
        if self.silent_at.lock().is_none_or(|at| began - at >= REST)
            && let Err(error) = within(TIMEOUT, "the registry", call).await
        {
            tracing::debug!(%error, "cannot tell or ask the registry about the pairs");
            *self.silent_at.lock() = (began.elapsed() >= TIMEOUT).then(Instant::now);
        }
    }

    pub async fn announce(&self, revision: Revision) {
        if self.records.is_shared() {
            self.try_briefly(self.records.write(REVISION_KEY, &revision)).await;
        }
    }

    pub async fn announced(&self) -> Result<Option<Revision>> {
        self.records.read(REVISION_KEY).await
    }

    /// Returns once the log has been begun.
    pub async fn first(&self) -> Result<()> {
        self.records.await_key(REVISION_KEY).await
    }

    /// For when the catalog does not answer.
    pub async fn consult(&self) {
        self.try_briefly(self.catch_up()).await;
    }

    async fn catch_up(&self) -> Result<()> {
        let announced = self.announced().await?;
        let (own, has_failed) = {
            let known = self.known.read();
            (known.revision, known.failure.is_some())
        };
        let has_log = if own.is_none() { self.fleet.has_sources().await? } else { Some(true) };
        let left: Option<Tail> = if own.is_some() { self.records.read(TAIL_KEY).await? } else { None };
        let (own, tail) = {
            let mut known = self.known.write();
            let follows = |tail: &&Tail| (Some(tail.since)..Some(tail.until)).contains(&known.revision);
            if let Some(tail) = left.as_ref().filter(follows) {
                known.advance(tail.changes.clone(), tail.until);
            }
            let lacks_log = known.revision.is_none() && has_log.unwrap_or(known.hold().is_some());
            let is_behind = lacks_log || known.revision < announced;
            known.publish(is_behind);
            (known.revision, known.tail().filter(|_| has_failed && !is_behind))
        };
        let tells_more =
            |tail: &Tail| left.as_ref().is_none_or(|left| (left.until, tail.since) < (tail.until, left.since));
        if let Some(tail) = tail.filter(|tail| self.records.is_shared() && tells_more(tail)) {
            self.records.write(TAIL_KEY, &tail).await?;
        }
        if let (None, Some(own)) = (announced, own) {
            self.announce(own).await;
        }
        Ok(())
    }

    /// For when the catalog has been read after `announced` was. Either of the two may have lost data.
    pub async fn mend(&self, announced: Option<Revision>) -> Result<()> {
        let own = self.known.read().revision;
        match own {
            _ if own == announced => {}
            Some(own) => self.announce(own).await,
            None => self.records.delete(REVISION_KEY).await?,
        }
        if self.records.read::<Option<Tail>>(TAIL_KEY).await?.is_some() {
            self.records.delete(TAIL_KEY).await?;
        }
        Ok(())
    }
}

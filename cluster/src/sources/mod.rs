//! Sources' pairs, tokens and erasures. They have a log of their own in the catalog, which every process follows.
//!
//! `follower` is the one task that reads and writes that log. `known` is what the process has read, and goes on with
//! while the catalog is down. `notices` tells it, through the registry, whether that is still the latest.

mod entries;
mod follower;
mod key_use;
mod keyring;
mod known;
mod notices;
mod transaction;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::Timestamp;
use centrifuge_storage::catalog::Catalog;
use centrifuge_storage::{Result, StorageError};
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

pub use self::entries::{Erasure, ErasureStep, SourceRole, SourceToken};
use self::follower::{Follower, POLL_INTERVAL, Request};
pub use self::key_use::check_keys;
pub use self::keyring::{Key, Keyring};
pub use self::known::{Known, Update};
use self::notices::Notices;
pub use self::transaction::Transaction;
use crate::registry::Fleet;

/// A catalog that takes longer to say what is new counts as down.
const READ_TIMEOUT: Duration = Duration::from_secs(1);
/// Long enough for the log to be compacted meanwhile.
const EDIT_TIMEOUT: Duration = Duration::from_secs(20);

pub struct SourcesParts {
    pub catalog: Catalog,
    pub fleet: Fleet,
    pub keys: watch::Receiver<Keyring>,
    /// Whether this process delivers, and so keeps every pair's settings decrypted.
    pub delivers: bool,
}

#[derive(Clone)]
pub struct Sources {
    catalog: Catalog,
    known: Arc<RwLock<Known>>,
    notices: Arc<Notices>,
    requests: mpsc::UnboundedSender<Request>,
}

impl Sources {
    /// The future follows the catalog, and may be dropped at any point.
    pub fn new(parts: SourcesParts) -> (Self, impl Future<Output = Infallible> + Send + use<>) {
        let SourcesParts { catalog, fleet, mut keys, delivers } = parts;
        let known = Arc::new(RwLock::new(Known::new(keys.borrow_and_update().clone(), delivers)));
        let (notices, (requests, inbox)) = (Arc::new(Notices::new(fleet, known.clone())), mpsc::unbounded_channel());
        let follower = Follower { catalog: catalog.clone(), known: known.clone(), notices: notices.clone(), keys };
        let sources = Self { catalog, known, notices, requests };
        let own = sources.clone();
        let follow = async move {
            tokio::select! {
                biased;
                never = follower.run(inbox) => never,
                never = own.ride_out_outages() => never,
            }
        };
        (sources, follow)
    }

    async fn ride_out_outages(&self) -> Infallible {
        loop {
            sleep(POLL_INTERVAL).await;
            if self.known().is_cut_off(READ_TIMEOUT) {
                self.notices.consult().await;
            }
        }
    }

    /// What this process knows. It must not be held across an `await`.
    pub fn known(&self) -> RwLockReadGuard<'_, Known> {
        self.known.read()
    }

    /// The first update has all that is known.
    pub fn subscribe(&self) -> mpsc::UnboundedReceiver<Update> {
        self.known.write().subscribe()
    }

    /// Returns once this process knows every change that has been acknowledged, or with why it does not.
    pub async fn refresh(&self) -> Result<(), String> {
        let (done, read) = oneshot::channel();
        let is_asked = !self.known().is_cut_off(READ_TIMEOUT) && self.requests.send(Request::Read(done)).is_ok();
        if !is_asked || timeout(READ_TIMEOUT, read).await != Ok(Ok(true)) {
            self.notices.consult().await;
        }
        self.known().hold().map_or(Ok(()), Err)
    }

    /// Makes all of the changes or none. `change` is called again if another process has written first.
    pub async fn edit<T: Send + 'static, E: From<StorageError> + Send + 'static>(
        &self,
        change: impl FnMut(&mut Transaction) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        let (request, answer) = Request::edit(change);
        // Without the follower, the answer's sender is dropped too.
        drop(self.requests.send(request));
        let silent = || Err(StorageError::Unavailable("the catalog did not answer in time".into()).into());
        timeout(EDIT_TIMEOUT, answer).await.ok().and_then(Result::ok).unwrap_or_else(silent)
    }

    /// The leading Manager's round: it moves or compacts the log if that is due, and mends the registry's notice.
    pub async fn reconcile(&self, retiring: &BTreeSet<String>) -> Result<()> {
        self.catalog.reconcile(retiring).await?;
        let announced = self.notices.announced().await?;
        self.edit(|_| Ok::<_, StorageError>(())).await?;
        self.notices.mend(announced).await
    }

    /// Writes the log anew, so that it has nothing that was replaced or deleted.
    pub async fn compact(&self) -> Result<()> {
        self.catalog.compact().await
    }

    /// Encrypts some of the pairs that are under an older key with the first, and returns how many. One that is damaged
    /// is passed over: the Directors report it.
    pub async fn rekey(&self) -> Result<usize> {
        const AT_ONCE: usize = 1_000;
        let keys: Vec<String> = self.known().to_rekey().take(AT_ONCE).cloned().collect();
        if keys.is_empty() {
            return Ok(0);
        }
        self.edit(move |transaction| Ok(keys.iter().filter(|key| transaction.rekey(key).is_ok()).count())).await
    }

    /// Deletes expired tokens, and pairs that were removed so long ago that no job for them is on its way.
    pub async fn sweep(&self, now: Timestamp) -> Result<()> {
        let stale = self.known().stale(now);
        if stale.is_empty() {
            return Ok(());
        }
        self.edit(move |transaction| stale.iter().try_for_each(|source| transaction.sweep(source, now))).await
    }
}

//! The one task of a process that reads and writes the sources' log. Each round serves all the requests that have come,
//! with one read and at most one commit.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_storage::catalog::{Catalog, Entries, Snapshot};
use centrifuge_storage::{Result, StorageError};
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use super::keyring::Keyring;
use super::known::Known;
use super::notices::Notices;
use super::transaction::Transaction;

/// How often the catalog is read, and while it is down the registry. A change holds everywhere within twice this.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(400);
const REQUESTS_AT_ONCE: usize = 1_000;
/// More changes than this are taken a part at a time, so that they hold up no other task.
const CHANGES_AT_ONCE: usize = 2_000;
/// While there is no log, the registry tells of its beginning, and the catalog is read only this often.
const UNUSED_INTERVAL: Duration = Duration::from_secs(30);

pub(super) enum Request {
    /// The answer is whether the catalog was read.
    Read(oneshot::Sender<bool>),
    Edit(Box<dyn Edit>),
}

pub(super) trait Edit: Send {
    /// Whether its changes are to be made.
    fn run(&mut self, transaction: &mut Transaction) -> bool;
    fn finish(self: Box<Self>, committed: Result<()>);
}

struct Waiting<F, T, E> {
    change: F,
    outcome: Option<Result<T, E>>,
    answer: oneshot::Sender<Result<T, E>>,
}

impl<T: Send, E: From<StorageError> + Send, F: FnMut(&mut Transaction) -> Result<T, E> + Send> Edit
    for Waiting<F, T, E>
{
    fn run(&mut self, transaction: &mut Transaction) -> bool {
        !self.answer.is_closed() && self.outcome.insert((self.change)(transaction)).is_ok()
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        let Self { outcome, answer, .. } = *self;
        if let Some(outcome) = committed.map_or_else(|error| Some(Err(error.into())), |()| outcome) {
            // Its caller may have stopped waiting.
            drop(answer.send(outcome));
        }
    }
}

impl Request {
    pub fn edit<T: Send + 'static, E: From<StorageError> + Send + 'static>(
        change: impl FnMut(&mut Transaction) -> Result<T, E> + Send + 'static,
    ) -> (Self, oneshot::Receiver<Result<T, E>>) {
        let (answer, answered) = oneshot::channel();
        (Self::Edit(Box::new(Waiting { change, outcome: None, answer })), answered)
    }
}

pub(super) struct Follower {
    pub catalog: Catalog,
    pub known: Arc<RwLock<Known>>,
    pub notices: Arc<Notices>,
    pub keys: watch::Receiver<Keyring>,
}

impl Follower {
    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Request>) -> Infallible {
        let (mut requests, mut reload) = (Vec::new(), false);
        loop {
            self.round(std::mem::take(&mut requests), reload).await;
            let (is_unused, has_failed) = {
                let known = self.known.read();
                (known.revision.is_none(), known.failure.is_some())
            };
            // What came from the registry meanwhile, or was committed without an answer, is checked against the log.
            reload = has_failed;
            let notices = &self.notices;
            let due = async {
                sleep(POLL_INTERVAL).await;
                match (has_failed, notices.records.is_shared()) {
                    // No other process writes to it.
                    (false, false) => std::future::pending().await,
                    (false, true) if is_unused => drop(timeout(UNUSED_INTERVAL, notices.first()).await),
                    _ => {}
                }
            };
            tokio::select! {
                biased;
                Ok(()) = self.keys.changed() => {
                    self.known.write().key_use.give(self.keys.borrow_and_update().clone());
                    reload = true;
                }
                1.. = inbox.recv_many(&mut requests, REQUESTS_AT_ONCE) => {}
                () = due => {}
            }
        }
    }

    async fn round(&self, requests: Vec<Request>, reload: bool) {
        self.known.write().asked_at = Some(Instant::now());
        let (read, mut edits) = (self.read(reload).await, Vec::new());
        for request in requests {
            match request {
                // Its caller may have stopped waiting.
                Request::Read(answer) => _ = answer.send(read.is_ok()),
                Request::Edit(edit) => edits.push(edit),
            }
        }
        let outcome = async { self.commit(read?, &mut edits).await }.await;
        self.note(&outcome);
        edits.into_iter().for_each(|edit| edit.finish(outcome.clone()));
    }

    fn note(&self, outcome: &Result<()>) {
        let mut known = self.known.write();
        match (&known.failure, outcome) {
            (None, Err(error)) if known.revision.is_some() => {
                tracing::warn!(%error, "cannot read or change the pairs; those known last stand");
            }
            (Some(_), Ok(())) if known.revision.is_some() => tracing::info!("the pairs can be read again"),
            _ => {}
        }
        (known.failure, known.asked_at) = (outcome.as_ref().err().map(ToString::to_string), None);
    }

    async fn read(&self, reload: bool) -> Result<Snapshot> {
        let (saved, changed) = self.catalog.follow().await?;
        match changed.filter(|keys| !reload && keys.len() <= CHANGES_AT_ONCE).zip(saved.revision) {
            Some((keys, revision)) => {
                let changes = keys.into_iter().map(|key| (saved.get(&key).map(str::to_owned), key));
                self.known.write().advance(changes.map(|(value, key)| (key, value)).collect(), revision);
            }
            None => {
                for part in Vec::from_iter(saved.entries.iter()).chunks(CHANGES_AT_ONCE) {
                    self.take(part);
                    tokio::task::yield_now().await;
                }
                self.known.write().reloaded(&saved.entries, saved.revision);
            }
        }
        Ok(saved)
    }

    fn take(&self, entries: &[(&String, &Option<String>)]) {
        let mut known = self.known.write();
        entries.iter().for_each(|(key, value)| known.set(key, value.as_deref()));
    }

    async fn commit(&self, mut saved: Snapshot, edits: &mut [Box<dyn Edit>]) -> Result<()> {
        loop {
            let (keys, mut changes) = (self.known.read().key_use.keys.clone(), Entries::new());
            for edit in &mut *edits {
                let mut transaction =
                    Transaction { saved: &saved, earlier: &changes, changes: Entries::new(), keys: &keys };
                if edit.run(&mut transaction) {
                    let own = transaction.changes;
                    changes.extend(own);
                }
            }
            changes.retain(|key, value| saved.get(key) != value.as_deref());
            if changes.is_empty() {
                return Ok(());
            }
            // While a snapshot is held, the next change copies all the entries.
            let seen = std::mem::take(&mut saved).revision;
            if seen.is_none() {
                self.notices.fleet.mark_sources().await?;
            }
            if let Some(revision) = self.catalog.append(seen, changes.clone()).await? {
                self.known.write().advance(changes, revision);
                self.notices.announce(revision).await;
                return Ok(());
            }
            saved = self.read(false).await?;
        }
    }
}

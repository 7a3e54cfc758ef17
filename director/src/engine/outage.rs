//! Trying again what storage could not do for the moment, and saying so meanwhile.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_storage::retry::{backoff, retry};
use centrifuge_storage::{Result, StorageError};
use futures_util::FutureExt;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// One kind of work, and what keeps it from being done, if anything does. It is logged once, not for each try.
#[derive(Clone)]
pub struct Outage {
    what: Arc<str>,
    cause: Arc<Mutex<Option<String>>>,
    errors: Counter,
}

impl Outage {
    /// `what` completes "cannot".
    pub fn new(what: &str, errors: Counter) -> Self {
        Self { what: what.into(), cause: Arc::default(), errors }
    }

    pub fn describe(&self) -> Option<String> {
        self.cause.lock().as_ref().map(|cause| format!("cannot {}: {cause}", self.what))
    }

    pub fn is_present(&self) -> bool {
        self.cause.lock().is_some()
    }

    pub fn report(&self, error: &StorageError) {
        self.errors.inc();
        if self.cause.lock().replace(error.to_string()).is_none() {
            tracing::warn!(%error, "cannot {}; trying again", self.what);
        }
    }

    pub fn clear(&self) {
        if self.cause.lock().take().is_some() {
            tracing::info!("can {} again", self.what);
        }
    }

    /// Calls until the answer is something else than `Unavailable`.
    pub async fn retry<T, F: Future<Output = Result<T>>>(&self, mut call: impl FnMut() -> F) -> Result<T> {
        let note = |answer: &Result<T>| match answer {
            Ok(_) => self.clear(),
            Err(error @ StorageError::Unavailable(_)) => self.report(error),
            Err(_) => {}
        };
        retry(backoff(FIRST_PAUSE, LONGEST_PAUSE), || call().inspect(note)).await
    }
}

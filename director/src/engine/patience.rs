//! Trying again what storage could not do for the moment.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_storage::{Result, StorageError};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// One kind of work on one JobDB, and what keeps it from being done. An outage is logged once, not for each try.
#[derive(Clone)]
pub struct Trouble {
    what: Arc<str>,
    cause: Arc<Mutex<Option<String>>>,
    errors: Counter,
}

impl Trouble {
    /// `what` completes "cannot".
    pub fn new(what: String, errors: Counter) -> Self {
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

    pub fn patience(&self) -> Patience<'_> {
        Patience { trouble: self, pause: FIRST_PAUSE }
    }

    /// Calls until the answer is something else than `Unavailable`.
    pub async fn persist<T, F: Future<Output = Result<T>>>(&self, mut call: impl FnMut() -> F) -> Result<T> {
        let mut patience = self.patience();
        loop {
            if let Some(answer) = patience.judge(call().await).await {
                return answer;
            }
        }
    }
}

pub struct Patience<'a> {
    trouble: &'a Trouble,
    pause: Duration,
}

impl Patience<'_> {
    /// `None`, after a pause, if the call is to be made again.
    pub async fn judge<T>(&mut self, answer: Result<T>) -> Option<Result<T>> {
        match answer {
            Err(error @ StorageError::Unavailable(_)) => {
                self.trouble.report(&error);
                tokio::time::sleep(self.pause).await;
                self.pause = (self.pause * 2).min(LONGEST_PAUSE);
                None
            }
            answer => {
                if answer.is_ok() {
                    self.trouble.clear();
                }
                Some(answer)
            }
        }
    }
}

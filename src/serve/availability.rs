//! Waiting for a service at the start.

use std::time::Duration;

use anyhow::Result;
use centrifuge_storage::StorageError;
use centrifuge_storage::retry::{retry, within};
use parking_lot::Mutex;
use tracing::{info, warn};

/// How long the start waits to hear from a service that it can go on without.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_EVERY: Duration = Duration::from_secs(1);

/// Whether the service answered. An answer that a person must act on is an error.
pub async fn probe(service: &str, check: impl Future<Output = centrifuge_storage::Result<()>>) -> Result<bool> {
    match within(PROBE_TIMEOUT, service, check).await {
        Err(StorageError::Unavailable(cause)) => {
            warn!(service, cause, "a service is not available yet; starting without it");
            Ok(false)
        }
        answer => Ok(answer.map(|()| true)?),
    }
}

/// Each new cause of the wait is logged and reported once.
pub async fn until_available<T, F: Future<Output = centrifuge_storage::Result<T>>>(
    service: &str,
    attempt: impl Fn() -> F,
    report: impl Fn(String),
) -> Result<T> {
    let reported = Mutex::new(None);
    let value = retry(std::iter::repeat(RETRY_EVERY), || async {
        let answer = attempt().await;
        if let Err(StorageError::Unavailable(cause)) = &answer
            && reported.lock().replace(cause.clone()).as_ref() != Some(cause)
        {
            warn!(cause, "waiting for {service}");
            report(format!("waiting for {service}: {cause}"));
        }
        answer
    })
    .await?;
    if reported.into_inner().is_some() {
        info!("{service} is available");
    }
    Ok(value)
}

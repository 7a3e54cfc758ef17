//! Trying a call again, and giving up on one that hangs.

use std::fmt::Display;
use std::time::Duration;

use crate::{Result, StorageError};

/// Pauses that double from `first` up to `longest`, without end.
pub fn backoff(first: Duration, longest: Duration) -> impl Iterator<Item = Duration> + Clone {
    std::iter::successors(Some(first), move |pause| Some(longest.min(*pause * 2)))
}

/// Calls again after each of the `pauses`, for as long as the answer is `Unavailable`.
pub async fn retry<T, F: Future<Output = Result<T>>>(
    pauses: impl IntoIterator<Item = Duration>,
    mut call: impl FnMut() -> F,
) -> Result<T> {
    for pause in pauses {
        match call().await {
            Err(StorageError::Unavailable(_)) => {}
            answer => return answer,
        }
        tokio::time::sleep(pause).await;
    }
    call().await
}

/// The answer to `call`, or `Unavailable` if `who` gives none in time.
pub async fn within<T>(limit: Duration, who: impl Display, call: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| StorageError::Unavailable(format!("{who} did not answer within {limit:?}"));
    tokio::time::timeout(limit, call).await.map_err(silent)?
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn pauses_double_up_to_the_longest_and_only_an_outage_is_tried_again() {
        let (began, mut calls) = (Instant::now(), Vec::new());
        let answer: Result<()> = retry(backoff(SECOND, 3 * SECOND), || {
            calls.push(began.elapsed().as_secs());
            std::future::ready(Err(if calls.len() < 5 {
                StorageError::Unavailable("down".into())
            } else {
                StorageError::Fenced
            }))
        })
        .await;
        assert_eq!((answer, calls), (Err(StorageError::Fenced), vec![0, 1, 3, 6, 9]));
    }

    #[tokio::test(start_paused = true)]
    async fn the_last_failure_is_returned_when_the_pauses_run_out() {
        let answer: Result<()> = retry([SECOND], || within(SECOND, "S3", std::future::pending())).await;
        assert_eq!(answer, Err(StorageError::Unavailable("S3 did not answer within 1s".into())));
    }
}

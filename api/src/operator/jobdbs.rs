//! Reading every JobDB at once.

use std::sync::Arc;

use centrifuge_cluster::registry::Readers;
use centrifuge_schemas::{State, Timestamp, outcome};
use centrifuge_storage::StorageError;
use centrifuge_storage::jobdb::JobDb;
use futures_util::future::join_all;

use super::broadcast::{CALL_TIMEOUT, Unanswered, within};
use super::state::Operator;

/// Of a job's copies, the one that ranks highest is shown: its first success, or else where it went on.
pub(super) fn rank(state: State, at: Timestamp) -> impl Ord + use<> {
    ((state == State::Succeeded).then(|| outcome::rank(state, at)), state != State::Moved, at)
}

/// What `read` finds in each used JobDB, with its name. One that was dropped meanwhile has nothing that is not elsewhere.
pub(super) async fn read_each<T, F: Future<Output = Result<T, StorageError>>>(
    api: &Operator,
    read: impl Fn(Arc<dyn JobDb>) -> F,
) -> (Vec<(String, T)>, Vec<Unanswered>) {
    let Readers { jobdbs, unreachable } = api.fleet.open_jobdbs().await;
    let mut unanswered: Vec<_> = unreachable.into_iter().map(Unanswered::from).collect();
    let reads = jobdbs.iter().map(|db| {
        within(CALL_TIMEOUT, async {
            match read(db.clone()).await {
                Err(StorageError::Missing(_)) => Ok(None),
                outcome => outcome.map(Some),
            }
        })
    });
    let mut found = Vec::new();
    for (db, outcome) in jobdbs.iter().zip(join_all(reads).await) {
        match outcome {
            Ok(value) => found.extend(value.map(|value| (db.name().to_owned(), value))),
            Err(error) => unanswered.push(Unanswered::jobdb(db.name(), error)),
        }
    }
    (found, unanswered)
}

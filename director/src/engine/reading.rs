//! Reading jobs from a JobDB, so that one damaged row costs no other job anything.

use centrifuge_schemas::JobId;
use centrifuge_storage::jobdb::JobDb;
use centrifuge_storage::{Result, StorageError};

use super::patience::Trouble;

/// Leaves out, and logs, the jobs that cannot be read; they stay live in the JobDB. Fails only if the JobDB is gone.
pub async fn read<'a, T, F: Future<Output = Result<Vec<T>>>>(
    db: &dyn JobDb,
    trouble: &Trouble,
    ids: &'a [JobId],
    call: impl Fn(&'a [JobId]) -> F,
) -> Result<Vec<T>> {
    let (mut found, mut parts) = (Vec::new(), vec![ids]);
    while let Some(part) = parts.pop() {
        let answer = trouble.persist(|| async {
            match call(part).await {
                // If nothing else can be read either, as after a change of password, the rows are not to blame.
                Err(StorageError::Invalid(cause)) if db.describe().await.is_err() => {
                    Err(StorageError::Unavailable(cause))
                }
                answer => answer,
            }
        });
        match (answer.await, part) {
            (Ok(rows), _) => found.extend(rows),
            (Err(StorageError::Invalid(cause)), [job]) => {
                tracing::error!(%job, jobdb = db.name(), cause, "cannot read a job; it stays in the JobDB");
            }
            (Err(StorageError::Invalid(_)), _) => parts.extend(part.chunks(part.len().div_ceil(2))),
            (Err(error), _) => return Err(error),
        }
    }
    Ok(found)
}

//! Has the Directors write out what they would otherwise gather for some seconds more.

use axum::Json;
use axum::extract::State;
use centrifuge_schemas::control::Request;
use centrifuge_storage::jobdb::{Cursor, JobDb, Mark};
use centrifuge_storage::{Result, StorageError};
use futures_util::TryFutureExt;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::broadcast::{CALL_TIMEOUT, Unanswered, ask_all, within};
use super::snapshot::{FleetSnapshot, Scope};
use super::state::{Api, Operator};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Flushed {
    /// These may have jobs that have ended, and are not in the archive or the history yet.
    pub unanswered: Vec<Unanswered>,
}

/// Bring the archive and the history up to date
///
/// Answers once the jobs that have ended so far are in them.
#[utoipa::path(post, path = "/v1/flush", responses((status = 200, body = Flushed)))]
pub async fn flush_now(State(api): Api) -> Json<Flushed> {
    Json(Flushed { unanswered: flush(&api).await })
}

pub(super) async fn flush(api: &Operator) -> Vec<Unanswered> {
    let (_, mut unanswered) = ask_all(&api.router, &[], Request::Flush, Some).await;
    let found = FleetSnapshot::take(api, Scope::Totals).await;
    let between = found.between.iter().filter_map(|(name, count)| {
        let jobdb = found.inventory.jobdbs.iter().find(|jobdb| jobdb.name == *name)?;
        Some(
            within(CALL_TIMEOUT, async move {
                let is_behind =
                    async { Ok(count.archiving > 0 || is_behind(&*api.fleet.open_jobdb(jobdb).await?).await?) };
                match is_behind.await {
                    Ok(false) | Err(StorageError::Missing(_)) => Ok(()),
                    Ok(true) => {
                        Err("it is between owners, with jobs that have ended and are not written out yet".to_owned())
                    }
                    Err(error) => Err(error.to_string()),
                }
            })
            .map_err(|error| Unanswered::jobdb(name, error)),
        )
    });
    unanswered.extend(join_all(between).await.into_iter().filter_map(std::result::Result::err));
    unanswered.extend(found.unanswered);
    unanswered
}

async fn is_behind(db: &dyn JobDb) -> Result<bool> {
    let (mut from, end) = (db.mark(Mark::History).await?, Cursor::END);
    while from < end {
        let page = db.finished(from..end).await?;
        if !page.jobs.is_empty() {
            return Ok(true);
        }
        from = page.next;
    }
    Ok(false)
}

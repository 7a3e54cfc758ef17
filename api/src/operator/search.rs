//! Searching all JobDBs for jobs, newest first.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Query, State};
use centrifuge_schemas::{JobId, Name, Reason, Selector, State as JobState, Timestamp, limits};
use centrifuge_storage::StorageError;
use centrifuge_storage::jobdb::{Filter, JobDb, JobSummary, Page, read_around_damage};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

use super::broadcast::Unanswered;
use super::job::{rank, read_each};
use super::state::Api;
use crate::problem::Problem;
use crate::query::{optional, page_size};

/// A JobDB has no index but the id, so that writing stays fast. One request reads for this long, then hands back.
const SCAN_TIME: Duration = Duration::from_secs(1);
/// A history comes with its payload, so one page reads no more than this of them from a JobDB.
const HISTORY_BYTES: u32 = 16 << 20;

#[derive(Debug, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct JobQuery {
    #[serde(deserialize_with = "optional")]
    source: Option<String>,
    #[serde(deserialize_with = "optional")]
    destination: Option<String>,
    #[serde(deserialize_with = "optional")]
    #[param(inline)]
    state: Option<JobState>,
    /// For a job that brought none, its id.
    #[serde(deserialize_with = "optional")]
    idempotency_key: Option<String>,
    /// The `next` of the page before.
    #[serde(deserialize_with = "optional")]
    after: Option<JobId>,
    /// From 1 to 1,000; 50 by default.
    #[serde(deserialize_with = "optional")]
    limit: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Jobs {
    /// Newest first, by the time in their ids.
    pub jobs: Vec<JobRow>,
    /// Pass it as `after` to go on. A page may be short or empty though more follow; the search is over when this is null.
    pub next: Option<JobId>,
    /// Jobs that are left out because they cannot be read, in words.
    #[serde(default)]
    pub damaged: Vec<String>,
    pub unanswered: Vec<Unanswered>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JobRow {
    pub id: JobId,
    pub source: Name,
    pub destination: Name,
    pub state: JobState,
    pub reason: Option<Reason>,
    pub attempts: u32,
    pub idempotency_key: String,
    pub created_at: Timestamp,
    /// When it entered its state.
    pub updated_at: Timestamp,
    /// This and `error` say how its latest attempt ended.
    pub status: Option<u16>,
    pub error: Option<String>,
    pub retry_at: Option<Timestamp>,
}

impl From<JobSummary> for JobRow {
    fn from(JobSummary { id, queue, idempotency_key, created_at, last, .. }: JobSummary) -> Self {
        Self {
            id,
            destination: queue.destination.name().clone(),
            source: queue.source,
            state: last.state,
            reason: last.reason,
            attempts: last.attempt,
            idempotency_key: idempotency_key.unwrap_or_else(|| id.to_string()),
            created_at,
            updated_at: last.at,
            status: last.status,
            error: last.error,
            retry_at: last.retry_at,
        }
    }
}

/// Search jobs
#[utoipa::path(get, path = "/v1/jobs", params(JobQuery), responses((status = 200, body = Jobs)))]
pub async fn search_jobs(State(api): Api, Query(query): Query<JobQuery>) -> Result<Json<Jobs>, Problem> {
    let JobQuery { source, destination, state, idempotency_key, after, limit } = query;
    let limit = page_size(limit)?;
    let selector = Selector { source: source.map(Name::from), destination: destination.map(Name::from) };
    let filter = Filter { selector, state, idempotency_key, newest_first: true, ..Filter::default() };
    let (pages, unanswered) = read_each(&api, |db| fill_page(db, &filter, after, limit)).await;
    let damaged = pages.iter().flat_map(|(_, page)| &page.damaged).take(limit).map(ToString::to_string).collect();
    let (jobs, next) = merge_pages(pages.into_iter().map(|(_, page)| page).collect(), limit);
    Ok(Json(Jobs { jobs: jobs.into_iter().map(JobRow::from).collect(), next, damaged, unanswered }))
}

async fn fill_page(
    db: Arc<dyn JobDb>,
    filter: &Filter,
    after: Option<JobId>,
    limit: usize,
) -> Result<Page, StorageError> {
    let deadline = Instant::now() + SCAN_TIME;
    let mut page = db.scan(filter, after, limit).await?;
    while page.next.is_some() && page.jobs.len() < limit && Instant::now() < deadline {
        let more = db.scan(filter, page.next, limit - page.jobs.len()).await?;
        page.jobs.extend(more.jobs);
        page.damaged.extend(more.damaged);
        page.next = more.next;
    }
    add_outcomes(&*db, &mut page.jobs).await?;
    Ok(page)
}

/// The last transition of a job that was given up does not say how its last attempt ended; its history does.
async fn add_outcomes(db: &dyn JobDb, jobs: &mut [JobSummary]) -> Result<(), StorageError> {
    let mut room = HISTORY_BYTES;
    let fits = |job: &&JobSummary| {
        room.checked_sub(limits::weight(job.size, job.last.attempt)).map(|left| room = left).is_some()
    };
    let given_up = jobs.iter().filter(|job| job.last.reason.is_some() && job.last.error.is_none());
    let ids: Vec<_> = given_up.filter(fits).map(|job| job.id).collect();
    // A job whose history is damaged is listed without its outcome.
    let (sound, _) = read_around_damage(db, &ids, |ids| db.histories(ids)).await?;
    for stored in sound {
        if let Some((job, outcome)) = jobs.iter_mut().find(|job| job.id == stored.job.id).zip(stored.last_outcome()) {
            (job.last.status, job.last.error) = (outcome.status, outcome.error.clone());
        }
    }
    Ok(())
}

/// The merged page ends where the JobDB that got least far stopped; the next page would otherwise skip its jobs.
pub(super) fn merge_pages(pages: Vec<Page>, limit: usize) -> (Vec<JobSummary>, Option<JobId>) {
    let horizon = pages.iter().filter_map(|page| page.next).max();
    let mut jobs: Vec<_> = pages.into_iter().flat_map(|page| page.jobs).filter(|job| Some(job.id) >= horizon).collect();
    jobs.sort_by_key(|job| Reverse((job.id, rank(&job.last))));
    jobs.dedup_by_key(|job| job.id);
    if jobs.len() <= limit {
        return (jobs, horizon);
    }
    jobs.truncate(limit);
    let next = jobs.last().map(|job| job.id);
    (jobs, next)
}

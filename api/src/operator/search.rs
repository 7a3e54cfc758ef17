//! Searching the JobDBs and the history as one, newest first.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Query, State};
use centrifuge_schemas::{
    JobId, JobOutcome, Moment, Name, Reason, Secrets, Selector, State as JobState, Timestamp, limits,
};
use centrifuge_storage::StorageError;
use centrifuge_storage::history::{Found, SearchQuery};
use centrifuge_storage::jobdb::{Damage, Filter, JobDb, JobSummary, read_around_damage};
use centrifuge_storage::markers::Replays;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

use super::broadcast::{CALL_TIMEOUT, Unanswered, within};
use super::finished::{self, Reach};
use super::jobdbs::{rank, read_each};
use super::state::{Api, Operator};
use crate::caller::Caller;
use crate::problem::Problem;
use crate::query::{name, optional, page_size, window};

/// A JobDB has no index but the id, so that writing stays fast. One request reads for this long, then hands back.
const SCAN_TIME: Duration = Duration::from_secs(1);
/// A history comes with its payload, so one page reads no more than this of them from a JobDB.
const HISTORY_BYTES: u32 = 16 << 20;

#[derive(Debug, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct JobQuery {
    #[serde(deserialize_with = "name")]
    source: Option<String>,
    #[serde(deserialize_with = "name")]
    destination: Option<String>,
    #[serde(deserialize_with = "optional")]
    #[param(inline)]
    state: Option<JobState>,
    /// For a job that brought none, its id.
    #[serde(deserialize_with = "optional")]
    idempotency_key: Option<String>,
    #[serde(deserialize_with = "name")]
    order_key: Option<String>,
    /// Jobs that finished at or after this or, if they have not, were accepted then: a date, a timestamp, or an age such
    /// as `2h`.
    #[serde(deserialize_with = "optional")]
    #[param(value_type = Option<String>)]
    since: Option<Moment>,
    /// The same, before this.
    #[serde(deserialize_with = "optional")]
    #[param(value_type = Option<String>)]
    until: Option<Moment>,
    /// The `next` of the page before.
    #[serde(deserialize_with = "optional")]
    after: Option<JobId>,
    /// From 1 to 1,000; 50 by default.
    #[serde(deserialize_with = "optional")]
    limit: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Jobs {
    /// Newest first, by the time in their ids. A page of one order key's jobs is sorted by when they were accepted.
    pub jobs: Vec<JobRow>,
    /// Pass it as `after` to go on. A page may be short or empty though more follow; the search is over when this is null.
    pub next: Option<JobId>,
    /// Jobs that are left out because they cannot be read, in words.
    #[serde(default)]
    pub damaged: Vec<String>,
    /// It is empty in a search for a state of waiting jobs, which does not ask the history.
    #[serde(flatten)]
    pub reach: Reach,
    /// These may have more. If no job is found and there are any, the reply is 503.
    pub unanswered: Vec<Unanswered>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobRow {
    pub id: JobId,
    pub source: Name,
    pub destination: Name,
    #[serde(rename = "type", default)]
    pub event_type: Option<Name>,
    pub state: JobState,
    pub reason: Option<Reason>,
    pub attempts: u32,
    pub idempotency_key: String,
    #[serde(default)]
    pub order_key: Option<Name>,
    pub created_at: Timestamp,
    /// When it entered its state.
    pub updated_at: Timestamp,
    /// This and `error` say how its latest attempt ended.
    pub status: Option<u16>,
    pub error: Option<String>,
    /// The start of a finished job's last reply.
    pub reply: Option<String>,
    pub retry_at: Option<Timestamp>,
    /// Of a job that was given up: `succeeded` if a replay has delivered it, or else the state of its latest replay.
    pub replayed: Option<JobState>,
}

impl From<JobSummary> for JobRow {
    fn from(JobSummary { id, queue, idempotency_key, order, created_at, last, .. }: JobSummary) -> Self {
        Self {
            id,
            destination: queue.destination.name().clone(),
            source: queue.source,
            event_type: None,
            state: last.state,
            reason: last.reason,
            attempts: last.attempt,
            idempotency_key: idempotency_key.unwrap_or_else(|| id.to_string()),
            order_key: order.map(|order| order.key),
            created_at,
            updated_at: last.at,
            status: last.status,
            error: last.error,
            reply: last.excerpt.filter(|_| last.state.is_finished()),
            retry_at: last.retry_at,
            replayed: None,
        }
    }
}

impl From<JobOutcome> for JobRow {
    fn from(job: JobOutcome) -> Self {
        let last = job.last_attempt();
        Self {
            id: job.id,
            state: job.end.state,
            reason: job.end.reason,
            attempts: job.end.attempt,
            idempotency_key: job.key(),
            created_at: job.created_at,
            updated_at: job.end.at,
            status: last.and_then(|step| step.status),
            error: last.and_then(|step| step.error.clone()),
            reply: last.and_then(|step| step.excerpt.clone()),
            retry_at: None,
            replayed: None,
            event_type: job.event_type,
            order_key: job.order_key,
            source: job.source,
            destination: job.destination,
        }
    }
}

/// What one JobDB, or the history, has found.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Page {
    pub jobs: Vec<JobRow>,
    pub next: Option<JobId>,
}

/// Search jobs
#[utoipa::path(get, path = "/v1/jobs", params(JobQuery), responses((status = 200, body = Jobs)))]
pub async fn search_jobs(
    State(api): Api,
    caller: Caller,
    Query(query): Query<JobQuery>,
) -> Result<Json<Jobs>, Problem> {
    let JobQuery { source, destination, state, idempotency_key, order_key, since, until, after, limit } = query;
    let (limit, window) = (page_size(limit)?, window(since, until)?);
    let selector =
        Selector { source: caller.narrow(source.map(Name::from))?, destination: destination.map(Name::from) };
    let mut query = SearchQuery { id: None, idempotency_key, order_key, selector, state, window, after, limit };
    loop {
        let mut found = search(&api, &query).await?;
        if caller.source().is_some() {
            query.after = found.next;
            found.next = found.next.map(|next| own_cursor(next, &found.jobs));
            if found.next.zip(after).is_some_and(|(next, after)| next >= after) {
                continue;
            }
            found.damaged.clear();
        }
        if query.order_key.is_some() {
            found.jobs.sort_by_key(|job| Reverse(job.created_at));
        }
        let (reach, unanswered) = (found.reach.for_caller(&caller), Unanswered::for_caller(found.unanswered, &caller));
        return Ok(Json(Jobs { reach, unanswered, ..found }));
    }
}

/// A scan may stop at another source's job. Any id from there up to the page's last job goes on just as well, and the
/// start of the next second is nobody's.
pub(super) fn own_cursor(next: JobId, jobs: &[JobRow]) -> JobId {
    let next_second = JobId::new(next.time() + Duration::from_secs(1), [0; 16]);
    jobs.last().map_or(next_second, |last| last.id.min(next_second))
}

async fn search(api: &Operator, query: &SearchQuery) -> Result<Jobs, Problem> {
    let SearchQuery { state, limit, .. } = *query;
    let (replies, mut unanswered) = read_each(api, |db| fill_page(db, query)).await;
    let damaged = replies.iter().flat_map(|(_, (_, damaged))| damaged).take(limit).map(ToString::to_string).collect();
    let mut pages: Vec<Page> = replies.into_iter().map(|(_, (page, _))| page).collect();
    let mut reach = Reach::default();
    if state.is_none_or(JobState::is_finished) {
        let ask = async {
            reach = finished::reach(api).await?;
            finished::search(api, query).await
        };
        match ask.await {
            Ok(Found { outcomes, next }) => {
                pages.push(Page { jobs: outcomes.into_iter().map(JobRow::from).collect(), next })
            }
            Err(silent) => unanswered.push(silent),
        }
    }
    let Page { mut jobs, next } = merge_pages(pages, limit);
    if unanswered.is_empty() {
        unanswered.extend(add_replays(api, &mut jobs).await.err());
    }
    match unanswered.first() {
        Some(silent) if jobs.is_empty() => Err(Problem::unavailable(format!("no job was found, but {silent}"))),
        _ => Ok(Jobs { jobs, next, damaged, reach, unanswered }),
    }
}

async fn add_replays(api: &Operator, jobs: &mut [JobRow]) -> Result<(), Unanswered> {
    let given_up = || jobs.iter().filter(|job| job.reason.is_some());
    let Some(since) = given_up().map(|job| job.created_at).min() else { return Ok(()) };
    let events = given_up().map(|job| job.id).collect();
    let replays = within(CALL_TIMEOUT, Replays::read(&*api.history.store, since, Some(&events))).await;
    let replays = replays.map_err(Unanswered::archive)?;
    for job in jobs {
        let best = replays.of(&job.id).iter().max_by_key(|(id, state)| (*state == JobState::Succeeded, *id));
        job.replayed = best.map(|(_, state)| *state);
    }
    Ok(())
}

async fn fill_page(db: Arc<dyn JobDb>, query: &SearchQuery) -> Result<(Page, Vec<Damage>), StorageError> {
    let SearchQuery { idempotency_key, order_key, selector, state, window, after, limit, .. } = query.clone();
    let filter = Filter {
        selector,
        state,
        idempotency_key,
        order_key,
        window: Some(window),
        newest_first: true,
        live_only: false,
    };
    let deadline = Instant::now() + SCAN_TIME;
    let mut page = db.scan(&filter, after, limit).await?;
    while page.next.is_some() && page.jobs.len() < limit && Instant::now() < deadline {
        let more = db.scan(&filter, page.next, limit - page.jobs.len()).await?;
        page.jobs.extend(more.jobs);
        page.damaged.extend(more.damaged);
        page.next = more.next;
    }
    Ok((Page { jobs: rows(&*db, page.jobs).await?, next: page.next }, page.damaged))
}

/// A scan does not tell a job's type, nor how the last attempt ended of one that was given up.
async fn rows(db: &dyn JobDb, jobs: Vec<JobSummary>) -> Result<Vec<JobRow>, StorageError> {
    let mut room = HISTORY_BYTES;
    let fits = |job: &&JobSummary| {
        room.checked_sub(limits::weight(job.size, job.last.attempt)).map(|left| room = left).is_some()
    };
    let (given_up, others): (Vec<_>, Vec<_>) = jobs.iter().partition(|job| job.last.reason.is_some());
    let ids: Vec<_> = given_up.into_iter().chain(others).filter(fits).map(|job| job.id).collect();
    // A job that is damaged is listed without those.
    let (sound, _) = read_around_damage(db, &ids, |ids| db.histories(ids)).await?;
    let row = |mut job: JobSummary| {
        let Some(stored) = sound.iter().find(|stored| stored.job.id == job.id) else { return job.into() };
        if let Some(attempt) = stored.last_outcome().filter(|_| job.last.reason.is_some() && job.last.error.is_none()) {
            (job.last.status, job.last.error) = (attempt.status, attempt.error.clone());
            job.last.excerpt = attempt.excerpt.as_ref().map(|text| Secrets::of(&stored.job).cut_from(text));
        }
        JobRow { event_type: stored.job.event_type.clone(), ..job.into() }
    };
    Ok(jobs.into_iter().map(row).collect())
}

/// The merged page ends where the one that got least far stopped; the next page would otherwise skip its jobs.
pub(super) fn merge_pages(pages: Vec<Page>, limit: usize) -> Page {
    let horizon = pages.iter().filter_map(|page| page.next).max();
    let mut jobs: Vec<_> = pages.into_iter().flat_map(|page| page.jobs).filter(|job| Some(job.id) >= horizon).collect();
    jobs.sort_by_key(|job| Reverse((job.id, rank(job.state, job.updated_at))));
    jobs.dedup_by_key(|job| job.id);
    if jobs.len() <= limit {
        return Page { jobs, next: horizon };
    }
    jobs.truncate(limit);
    Page { next: jobs.last().map(|job| job.id), jobs }
}

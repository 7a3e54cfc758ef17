//! One job and its attempts, from the JobDBs or else the history.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use centrifuge_schemas::control::{Reply, Request, Wait};
use centrifuge_schemas::{JobId, Name, Selector, State as JobState, StoredJob, Timestamp};
use centrifuge_storage::history::SearchQuery;
use centrifuge_storage::jobdb::{Damage, JobDb, read_around_damage};
use centrifuge_storage::markers::{Replays, WAITING};

use super::broadcast::{CALL_TIMEOUT, Unanswered, add_unanswered, ask_all, within};
use super::finished;
use super::job_view::{JobView, ReplayOfJob};
use super::jobdbs::{rank, read_each};
use super::state::{Api, Operator};
use crate::caller::Caller;
use crate::problem::Problem;

/// Most jobs finish this soon after the time in their ids, so those objects are asked first.
const LIKELY_END: Duration = Duration::from_hours(5);

/// Show a job and its attempts
#[utoipa::path(get, path = "/v1/jobs/{id}", params(("id" = String, Path)), responses((status = 200, body = JobView)))]
pub async fn show_job(State(api): Api, caller: Caller, Path(id): Path<String>) -> Result<Json<JobView>, Problem> {
    let id: JobId = id.trim().parse().map_err(|error| {
        Problem::bad_request(format!("{error}; to find a job by its idempotency key, search the jobs for that key"))
    })?;
    // It may move between the read of its new JobDB and that of its old one.
    let mut job = match find(&api, id, caller.source()).await? {
        job if job.state == JobState::Moved => find(&api, id, caller.source()).await?,
        job => job,
    };
    if job.reason.is_some() || job.replay_of.is_some() {
        add_replays(&api, &mut job).await;
    }
    add_earlier_job(&api, &mut job).await;
    job.unanswered = Unanswered::for_caller(job.unanswered, &caller);
    Ok(Json(match caller.source() {
        Some(_) => JobView { jobdb: None, origin: None, trace_id: None, ..job },
        None => job.with_trace_url(api.jaeger_url.as_deref()),
    }))
}

/// What the JobDBs have of some jobs.
struct Copies {
    /// With the JobDB's name.
    found: Vec<(String, StoredJob)>,
    damage: Option<Damage>,
    unanswered: Vec<Unanswered>,
}

impl Copies {
    async fn read(api: &Operator, ids: &[JobId]) -> Self {
        let read = |db: Arc<dyn JobDb>| async move { read_around_damage(&*db, ids, |ids| db.histories(ids)).await };
        let (replies, unanswered) = read_each(api, read).await;
        let damage = replies.iter().find_map(|(_, (_, damaged))| damaged.first().cloned());
        let found =
            replies.into_iter().flat_map(|(jobdb, (jobs, _))| jobs.into_iter().map(move |job| (jobdb.clone(), job)));
        Self { found: found.collect(), damage, unanswered }
    }

    fn best(&self, id: JobId) -> Option<JobView> {
        let copies = self.found.iter().filter(|(_, stored)| stored.job.id == id);
        let (jobdb, stored) = copies.max_by_key(|(_, stored)| stored.last().map(|last| rank(last.state, last.at)))?;
        JobView::of_stored(stored.clone(), jobdb)
    }
}

/// With a `source`, another's job is missed in just the way that one is which never was.
pub(super) async fn find(api: &Operator, id: JobId, source: Option<&Name>) -> Result<JobView, Problem> {
    let mut copies = Copies::read(api, &[id]).await;
    if let Some(source) = source {
        copies.found.retain(|(_, stored)| stored.job.queue.source == *source);
        copies.damage = None;
    }
    let (stored, Copies { damage, mut unanswered, .. }) = (copies.best(id), copies);
    let (mut found, mut reach) = (stored, None);
    // A copy that was given up may be the duplicate of one that was delivered.
    if found.as_ref().is_none_or(|job| !job.state.is_live() && job.state != JobState::Succeeded) {
        let ask = async {
            reach = Some(finished::reach(api).await?);
            find_finished(api, id, source).await
        };
        let finished = ask.await.map_err(|silent| unanswered.push(silent)).ok().flatten();
        let is_kept = found.as_ref().is_some_and(|job| job.state.is_finished());
        found = finished.filter(|job| !is_kept || job.state == JobState::Succeeded).or(found);
    }
    match (found, damage, unanswered.first(), reach) {
        (Some(job), ..) => Ok(JobView { unanswered, ..job }),
        (None, Some(damage), ..) => Err(Problem::internal(damage)),
        (None, None, Some(silent), _) => Err(Problem::unavailable(format!("job {id} was not found, but {silent}"))),
        (None, None, None, _) if source.is_some() => {
            Err(Problem::new(StatusCode::NOT_FOUND, "the source has no such job"))
        }
        (None, None, None, reach) => {
            let detail = format!(
                "job {id} is in no JobDB, and not in the history. If it is an event's id, `centrifuge jobs --key {id}` finds \
                 its jobs. {}. A job that is not accepted yet may be in Kafka (see the lag in `centrifuge status`) or in the \
                 rejects topic; one that was given up stays in the archive, for `centrifuge replay --id`",
                reach.unwrap_or_default().describe()
            );
            Err(Problem::new(StatusCode::NOT_FOUND, detail))
        }
    }
}

async fn find_finished(api: &Operator, id: JobId, source: Option<&Name>) -> Result<Option<JobView>, Unanswered> {
    for window in [id.time()..id.time() + LIKELY_END, Timestamp::ZERO..Timestamp::NEVER] {
        let (selector, idempotency_key, state, after) =
            (Selector { source: source.cloned(), destination: None }, None, None, None);
        let query =
            SearchQuery { id: Some(id), idempotency_key, order_key: None, selector, state, window, after, limit: 1 };
        if let Some(outcome) = finished::search(api, &query).await?.outcomes.pop() {
            return Ok(Some(JobView::of_outcome(outcome)));
        }
    }
    Ok(None)
}

/// Only the Directors know the lines of the keys.
async fn add_earlier_job(api: &Operator, job: &mut JobView) {
    let waits = matches!(job.state, JobState::AwaitingScheduling | JobState::AwaitingRetry | JobState::Executing);
    let Some((queue, rank)) = job.rank.take().filter(|_| waits) else { return };
    let expect = |reply| if let Reply::EarlierJob(earlier) = reply { Some(earlier) } else { None };
    let (replies, unanswered) = ask_all(&api.router, &[], Request::EarlierJob(queue, rank), expect).await;
    add_unanswered(&mut job.unanswered, unanswered);
    job.waiting_for = replies.iter().filter_map(|earlier| earlier.first).min().map(|(_, id)| id);
    job.waiting =
        (job.waiting_for.is_some() || replies.iter().any(|earlier| earlier.is_blocked)).then_some(Wait::EarlierJob);
}

/// The markers name them. A JobDB knows of a replay's end some seconds before the markers do.
async fn add_replays(api: &Operator, job: &mut JobView) {
    let event = job.replay_of.unwrap_or(job.id);
    let replays =
        match within(CALL_TIMEOUT, Replays::read(&*api.history.store, job.created_at, Some(&[event].into()))).await {
            Ok(replays) => replays,
            Err(error) => return job.unanswered.push(Unanswered::archive(error)),
        };
    let others = replays.of(&event).iter().filter(|(id, _)| *id != job.id);
    job.replays = others.map(|&(id, state)| ReplayOfJob { id, state }).collect();
    job.replays.sort_by_key(|replay| replay.id);
    let waiting: Vec<JobId> =
        job.replays.iter().filter(|replay| replay.state == WAITING).map(|replay| replay.id).collect();
    if !waiting.is_empty() {
        let copies = Copies::read(api, &waiting).await;
        job.replays
            .iter_mut()
            .for_each(|replay| replay.state = copies.best(replay.id).map_or(replay.state, |job| job.state));
    }
}

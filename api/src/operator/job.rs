//! One job and its history, read straight from the JobDBs.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use centrifuge_cluster::registry::Readers;
use centrifuge_schemas::{JobId, Name, Reason, Secrets, State as JobState, StoredJob, Timestamp, Transition, mask};
use centrifuge_storage::StorageError;
use centrifuge_storage::jobdb::{JobDb, read_around_damage};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::broadcast::{CALL_TIMEOUT, Unanswered, within};
use super::state::{Api, Operator};
use crate::problem::Problem;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JobView {
    pub id: JobId,
    pub source: Name,
    pub destination: Name,
    pub state: JobState,
    /// Why it was given up.
    pub reason: Option<Reason>,
    pub attempts: u32,
    pub idempotency_key: String,
    pub created_at: Timestamp,
    pub expire_at: Timestamp,
    /// The job's own, with what may be a credential masked.
    pub endpoint: Option<String>,
    pub method: Option<String>,
    /// The job's own. Values are masked, except those of a few headers that are known to be harmless.
    pub headers: Vec<HeaderView>,
    pub payload_bytes: usize,
    /// The Kafka record, as `topic/partition/offset`.
    pub origin: Option<String>,
    pub replay_of: Option<JobId>,
    pub trace_id: Option<String>,
    /// The trace in Jaeger, if the job has spans and Jaeger's address is configured.
    pub trace_url: Option<String>,
    /// Where this copy was read.
    pub jobdb: String,
    /// Oldest first.
    pub transitions: Vec<Transition>,
    /// These may have a later copy.
    pub unanswered: Vec<Unanswered>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HeaderView {
    pub name: String,
    pub value: String,
}

/// Show a job and its history
#[utoipa::path(get, path = "/v1/jobs/{id}", params(("id" = String, Path)), responses((status = 200, body = JobView)))]
pub async fn show_job(State(api): Api, Path(id): Path<String>) -> Result<Json<JobView>, Problem> {
    let id: JobId = id.trim().parse().map_err(|error| {
        Problem::bad_request(format!("{error}; to find a job by its idempotency key, search the jobs for that key"))
    })?;
    let job = find(&api, id).await?;
    // It may have moved between the read of its new JobDB and that of its old one.
    Ok(Json(if job.state == JobState::Moved { find(&api, id).await? } else { job }))
}

async fn find(api: &Operator, id: JobId) -> Result<JobView, Problem> {
    let read = |db: Arc<dyn JobDb>| async move { read_around_damage(&*db, &[id], |ids| db.histories(ids)).await };
    let (found, unanswered) = read_each(api, read).await;
    let damage = found.iter().find_map(|(_, (_, damaged))| damaged.first().cloned());
    let copies = found.into_iter().flat_map(|(jobdb, (jobs, _))| jobs.into_iter().map(move |job| (jobdb.clone(), job)));
    let live =
        copies.filter_map(|(jobdb, job)| Some((job.last()?.clone(), jobdb, job))).max_by_key(|copy| rank(&copy.0));
    let (last, jobdb, stored) = live.ok_or_else(|| match damage {
        Some(damage) => Problem::internal(damage),
        None => not_found(id, &unanswered),
    })?;
    Ok(JobView { unanswered, ..view(stored, &last, jobdb, api.jaeger_url.as_deref()) })
}

/// Of a job's copies, the one that ranks highest is where the job went on.
pub(super) fn rank(last: &Transition) -> impl Ord + use<> {
    (last.state != JobState::Moved, last.at)
}

/// What `read` finds in each used JobDB, with its name. One that was dropped meanwhile had no live job.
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

fn not_found(id: JobId, unanswered: &[Unanswered]) -> Problem {
    if let Some(silent) = unanswered.first() {
        return Problem::unavailable(format!("job {id} is in none of the JobDBs that answered, but {silent}"));
    }
    let detail = format!(
        "no JobDB has job {id}. A finished job is kept only until its JobDB is cycled (jobdb.cycle_after): if it was \
         given up, `centrifuge replay --id {id} --dry-run` finds it in the archive; if it was traced, Jaeger has it \
         under its id; if its rows were damaged, `centrifuge status` says where they are. Or it has not been accepted: \
         it may still be in Kafka (see the lag in `centrifuge status`), or in the rejects topic"
    );
    Problem::new(StatusCode::NOT_FOUND, detail)
}

fn view(stored: StoredJob, last: &Transition, jobdb: String, jaeger_url: Option<&str>) -> JobView {
    let job = &stored.job;
    let has_spans = job.trace.is_some_and(|trace| trace.sampled) || stored.history.iter().any(|step| step.traced);
    let trace_id = format!("{:032x}", job.trace_id());
    // An excerpt may have been stored under a rule that cut less.
    let secrets = Secrets::of(job, None);
    let cut = |step: Transition| Transition { excerpt: step.excerpt.map(|text| secrets.cut_from(&text)), ..step };
    let header = |(name, value): &(_, _)| HeaderView { value: mask::header(name, value), name: name.to_string() };
    JobView {
        id: job.id,
        source: job.queue.source.clone(),
        destination: job.queue.destination.name().clone(),
        state: last.state,
        reason: last.reason,
        attempts: last.attempt,
        idempotency_key: job.key(),
        created_at: stored.created_at,
        expire_at: stored.expire_at,
        endpoint: job.endpoint.as_deref().map(mask::url),
        method: job.method.as_ref().map(ToString::to_string),
        headers: job.headers.iter().map(header).collect(),
        payload_bytes: job.payload.len(),
        origin: job.origin.as_ref().map(ToString::to_string),
        replay_of: job.replay_of,
        trace_url: jaeger_url
            .filter(|_| has_spans)
            .map(|url| format!("{}/trace/{trace_id}", url.trim_end_matches('/'))),
        trace_id: (has_spans || job.trace.is_some()).then_some(trace_id),
        jobdb,
        transitions: stored.history.into_iter().map(cut).collect(),
        unanswered: Vec::new(),
    }
}

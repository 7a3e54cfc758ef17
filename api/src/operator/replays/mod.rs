//! Replays that a Manager runs by itself. Their progress is in the registry, so any Manager can show or stop one.

mod ledger;
mod publisher;
mod request;
mod runner;
mod view;

use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use centrifuge_ingest::replay::{Event, Options, from_archive};
use centrifuge_schemas::{JobId, Timestamp};
use tokio::time::{Instant, sleep, timeout};

use self::ledger::Ledger;
use self::request::ReplayRequest;
use self::view::{DryRun, ReplayCounts};
pub use self::view::{Replay, ReplayState, Replays};
use super::broadcast::Unanswered;
use super::flush::flush;
use super::state::{Api, Operator};
use crate::caller::Caller;
use crate::problem::Problem;

/// Less than the dashboard and the commands wait.
const DRY_RUN_TIMEOUT: Duration = Duration::from_secs(45);
/// Each holds the ids of all its jobs in memory.
const MAX_RUNNING: usize = 4;
/// How long a stop is waited for. It takes effect later all the same.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// Replay archived jobs
#[utoipa::path(
    post,
    path = "/v1/replays",
    request_body = ReplayRequest,
    responses(
        (status = 200, description = "The counts of a dry run", body = DryRun),
        (status = 202, description = "The replay has begun", body = Replay),
    ),
)]
pub async fn start_replay(State(api): Api, caller: Caller, body: Bytes) -> Result<Response, Problem> {
    let (request, options) = ReplayRequest::read(&body, &caller)?;
    if request.dry_run {
        return Ok(Json(dry_run(&api, &caller, &options).await?).into_response());
    }
    let _only_one = api.starting_replay.lock().await;
    let ledger = Ledger(api.fleet.records());
    let running = ledger.list().await?.into_iter().filter(|replay| replay.state == ReplayState::Running);
    // Sources have places of their own, and learn nothing of the others' replays.
    let running: Vec<Replay> =
        running.filter(|replay| replay.started_by.is_some() == caller.source().is_some()).collect();
    match (caller.source(), running.iter().find(|replay| replay.request == request)) {
        (_, Some(same)) => return Err(Problem::conflict(format!("the replay {} is doing just that", same.id))),
        (Some(own), _)
            if running.len() >= MAX_RUNNING || running.iter().any(|it| it.started_by.as_ref() == Some(own)) =>
        {
            return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, "it cannot start now; try again in a moment"));
        }
        _ if running.len() >= MAX_RUNNING => {
            return Err(Problem::conflict(format!("{MAX_RUNNING} replays are running; wait, or stop one")));
        }
        _ => {}
    }
    let replay = Replay::new(JobId::new(Timestamp::now(), rand::random()), request, caller.source().cloned());
    runner::start(api.clone(), replay.clone(), options).await?;
    Ok((StatusCode::ACCEPTED, Json(replay)).into_response())
}

async fn dry_run(api: &Operator, caller: &Caller, options: &Options) -> Result<DryRun, Problem> {
    let place = api.sources_turn.join(caller)?;
    let (unanswered, store, mut counts) = (flush(api).await, api.history.store.clone(), ReplayCounts::default());
    let _turn = api.sources_turn.take(place.as_ref()).await;
    let run = timeout(DRY_RUN_TIMEOUT, from_archive(store, None, options, |event: Event| counts.follow(event))).await;
    let slow =
        || Problem::unavailable("counting takes too long; narrow it with since and until, or use `centrifuge replay`");
    let report = run.map_err(|_| slow())?.map_err(Problem::bad_request)?;
    if let Some(failure) = report.failure {
        return Err(Problem::unavailable(failure));
    }
    let [by_destination, by_reason, by_status] = report.breakdown().map(|(_, counts)| counts);
    let archive = caller.source().is_none().then(|| api.history.store.location().to_owned());
    let (counts, unanswered) = (counts.for_caller(caller), Unanswered::for_caller(unanswered, caller));
    Ok(DryRun { counts, by_destination, by_reason, by_status, archive, unanswered })
}

/// List the latest replays
#[utoipa::path(get, path = "/v1/replays", responses((status = 200, body = Replays)))]
pub async fn list_replays(State(api): Api, caller: Caller) -> Result<Json<Replays>, Problem> {
    let all = Ledger(api.fleet.records()).list().await?;
    Ok(Json(Replays { replays: all.into_iter().filter_map(|replay| replay.for_caller(&caller)).collect() }))
}

/// Show a replay's progress
#[utoipa::path(get, path = "/v1/replays/{id}", params(("id" = String, Path)), responses((status = 200, body = Replay)))]
pub async fn show_replay(State(api): Api, caller: Caller, Path(id): Path<String>) -> Result<Json<Replay>, Problem> {
    Ledger(api.fleet.records()).find(&id, &caller).await.map(Json)
}

/// Stop a replay
///
/// What it has published is still delivered.
#[utoipa::path(delete, path = "/v1/replays/{id}", params(("id" = String, Path)), responses((status = 200, body = Replay)))]
pub async fn stop_replay(State(api): Api, caller: Caller, Path(id): Path<String>) -> Result<Json<Replay>, Problem> {
    let (ledger, deadline) = (Ledger(api.fleet.records()), Instant::now() + STOP_TIMEOUT);
    let mut replay = ledger.find(&id, &caller).await?;
    if replay.ended_at.is_none() {
        ledger.ask_to_stop(replay.id).await?;
    }
    while replay.state == ReplayState::Running && Instant::now() < deadline {
        sleep(Duration::from_millis(100)).await;
        replay = ledger.find(&id, &caller).await?;
    }
    Ok(Json(replay))
}

//! The registry's keys of replays. Each has one that stays; one that lapses with its Manager, which has its progress;
//! and perhaps one that asks it to stop.

use std::cmp::Reverse;
use std::time::Duration;

use axum::http::StatusCode;
use centrifuge_cluster::registry::{REPLAYS_KEY, Records};
use centrifuge_schemas::{JobId, Timestamp};
use centrifuge_storage::Result as Stored;

use super::view::{Replay, ReplayState};
use crate::caller::Caller;
use crate::operator::broadcast::{CALL_TIMEOUT, Unanswered, within};
use crate::problem::Problem;

const KEPT: usize = 50;
/// Whoever started a replay has this long to see its end, however many have come since.
const KEPT_AT_LEAST: Duration = Duration::from_mins(1);

pub struct Ledger(pub Records);

fn key(kind: &str, id: JobId) -> String {
    format!("{REPLAYS_KEY}{kind}/{id}")
}

pub fn progress_key(id: JobId) -> String {
    key("progress", id)
}

pub async fn ask<T>(call: impl Future<Output = Stored<T>>) -> Result<T, Problem> {
    within(CALL_TIMEOUT, call).await.map_err(|error| Problem::unavailable(Unanswered::registry(error)))
}

impl Ledger {
    /// Newest first.
    pub async fn list(&self) -> Result<Vec<Replay>, Problem> {
        let keys = ask(self.0.list::<Replay>(REPLAYS_KEY)).await?;
        let current = |kept: &Replay| match (kept.state, keys.get(&format!("progress/{}", kept.id))) {
            (ReplayState::Running, Some(progress)) => progress.clone(),
            (ReplayState::Running, None) => {
                let error =
                    "its Manager ended or lost the registry; start it again, which may repeat its last 2 s of jobs";
                Replay { state: ReplayState::Failed, error: Some(error.to_owned()), ..kept.clone() }
            }
            _ => kept.clone(),
        };
        let kept = keys.iter().filter(|(key, _)| key.starts_with("kept/"));
        let mut replays: Vec<Replay> = kept.map(|(_, replay)| current(replay)).collect();
        replays.sort_by_key(|replay| Reverse(replay.started_at));
        Ok(replays)
    }

    pub async fn find(&self, id: &str, caller: &Caller) -> Result<Replay, Problem> {
        let id: JobId = id.trim().parse().map_err(Problem::bad_request)?;
        let found =
            self.list().await?.into_iter().find(|replay| replay.id == id).and_then(|replay| replay.for_caller(caller));
        found.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, format!("{id} is none of the last {KEPT} replays")))
    }

    pub async fn keep(&self, replay: &Replay) -> Result<(), Problem> {
        ask(self.0.write(&key("kept", replay.id), replay)).await
    }

    pub async fn ask_to_stop(&self, id: JobId) -> Result<(), Problem> {
        ask(self.0.write(&key("stop", id), &true)).await
    }

    pub async fn is_to_stop(&self, id: JobId) -> Result<bool, Problem> {
        ask(self.0.read(&key("stop", id))).await
    }

    /// Those that sources have started push out none of the operators'.
    pub async fn forget_oldest(&self) -> Result<(), Problem> {
        let (sources, operators): (Vec<_>, Vec<_>) =
            self.list().await?.into_iter().partition(|it| it.started_by.is_some());
        let is_stale = |replay: &&Replay| {
            replay.state != ReplayState::Running
                && replay.ended_at.is_none_or(|at| at + KEPT_AT_LEAST <= Timestamp::now())
        };
        for replay in sources.iter().skip(KEPT).chain(operators.iter().skip(KEPT)).filter(is_stale) {
            ask(self.0.delete(&key("stop", replay.id))).await?;
            ask(self.0.delete(&key("kept", replay.id))).await?;
        }
        Ok(())
    }
}

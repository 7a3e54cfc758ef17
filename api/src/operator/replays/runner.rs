//! Runs one replay, and tells the registry how far it is.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::FanOut;
use centrifuge_cluster::registry::Heartbeat;
use centrifuge_ingest::replay::{Options, Report, from_archive};
use centrifuge_schemas::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::ledger::{Ledger, ask, progress_key};
use super::publisher::ToDirectors;
use super::view::{Replay, ReplayState};
use crate::operator::flush::flush;
use crate::operator::state::Operator;
use crate::problem::Problem;

const BEAT_INTERVAL: Duration = Duration::from_millis(500);
/// The progress that outlasts a crash is written less often, since that can be a write to disk.
const KEEP_INTERVAL: Duration = Duration::from_secs(2);
/// Tries at writing down how it ended, a beat apart. Without that it is shown as failed.
const ENDING_TRIES: usize = 20;

struct Runner {
    api: Arc<Operator>,
    ledger: Ledger,
    heartbeat: Heartbeat,
    replay: Mutex<Replay>,
}

/// Returns once every Manager shows it as running.
pub async fn start(api: Arc<Operator>, replay: Replay, options: Options) -> Result<(), Problem> {
    let records = api.fleet.records();
    let (heartbeat, ledger) = (records.heartbeat(), Ledger(records));
    ask(heartbeat.beat(&progress_key(replay.id), &replay)).await?;
    ledger.keep(&replay).await?;
    let options = Options { stop: api.stop.child_token(), ..options };
    api.replays.clone().spawn(Runner { api, ledger, heartbeat, replay: Mutex::new(replay) }.run(options));
    Ok(())
}

impl Runner {
    async fn run(self, options: Options) {
        let Operator { router, sources, tracer, history, .. } = &*self.api;
        let fan_out = FanOut { router: router.clone(), sources: sources.clone() };
        let publisher = ToDirectors { fan_out, tracer, stop: &options.stop };
        let replay = async {
            let behind =
                flush(&self.api).await.into_iter().map(|part| format!("its latest jobs may be missing: {part}"));
            self.replay.lock().counts.problems.extend(behind);
            from_archive(history.store.clone(), Some(&publisher), &options, |event| {
                self.replay.lock().counts.follow(event)
            })
            .await
        };
        let report = tokio::select! {
            report = replay => report.unwrap_or_else(|error| Report { failure: Some(error.to_string()), ..Report::default() }),
            never = self.follow(&options.stop) => match never {},
        };
        let (state, error) = match report.failure {
            Some(_) if self.api.stop.is_cancelled() => (
                ReplayState::Failed,
                Some("its Manager stopped; start it again, and what it has published is left out".into()),
            ),
            Some(_) if options.stop.is_cancelled() => (ReplayState::Cancelled, None),
            Some(failure) => (ReplayState::Failed, Some(failure)),
            None if report.problems > 0 => {
                (ReplayState::Failed, Some("some jobs were passed over; the rest is done".into()))
            }
            None => (ReplayState::Done, None),
        };
        let ended = Replay { state, error, ended_at: Some(Timestamp::now()), ..self.replay.lock().clone() };
        tracing::info!(replay = %ended.id, ?state, published = report.published, error = ended.error, "a replay has ended");
        if let Err(problem) = self.end(&ended).await {
            tracing::warn!(replay = %ended.id, error = problem.detail, "cannot write down how a replay ended");
        }
    }

    /// An outage of the registry stops no replay.
    async fn follow(&self, stop: &CancellationToken) -> Infallible {
        let mut kept_at = Instant::now();
        loop {
            sleep(BEAT_INTERVAL).await;
            let replay = self.replay.lock().clone();
            let tell = async {
                ask(self.heartbeat.beat(&progress_key(replay.id), &replay)).await?;
                if kept_at.elapsed() >= KEEP_INTERVAL {
                    kept_at = Instant::now();
                    self.ledger.keep(&replay).await?;
                }
                self.ledger.is_to_stop(replay.id).await
            };
            match tell.await {
                Ok(true) => stop.cancel(),
                Ok(false) => {}
                Err(problem) => tracing::debug!(error = problem.detail, "cannot tell how far a replay is"),
            }
        }
    }

    async fn end(&self, ended: &Replay) -> Result<(), Problem> {
        let mut tries = 1;
        while let Err(problem) = self.ledger.keep(ended).await {
            if tries == ENDING_TRIES || self.api.stop.is_cancelled() {
                return Err(problem);
            }
            tries += 1;
            sleep(BEAT_INTERVAL).await;
        }
        ask(self.heartbeat.end()).await?;
        self.ledger.forget_oldest().await
    }
}

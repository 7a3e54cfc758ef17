//! How the rest of a process talks to its Director.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use centrifuge_cluster::registry::Fleet;
use centrifuge_cluster::sources::Sources;
use centrifuge_cluster::{Link, LinkError};
use centrifuge_schemas::control::{Listing, QueueQuery, Reply, Request};
use centrifuge_schemas::{Selector, Submission};
use prometheus_client::registry::Registry;
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::engine::{Answer, Command, DirectorError, Engine, Flush, Progress};
use crate::metrics::Metrics;
use crate::options::{DirectorOptions, DirectorParts};
use crate::pair_health::PairHealth;
use crate::quarantine::Quarantine;
use crate::scheduler::Survey;

/// Commands that wait for the engine's next turn, which is never far off.
const MAX_COMMANDS: usize = 256;
/// A commit that takes longer has an unknown outcome for the caller, who may then try another Director.
const SUBMIT_TIMEOUT: Duration = Duration::from_secs(10);
/// Pauses are announced by a call, but that can be missed.
const PAUSES_EVERY: Duration = Duration::from_secs(3);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(30);
/// Less than the API waits for an answer.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(4);
const RECHECK: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Director {
    id: String,
    commands: mpsc::Sender<Command>,
    readiness: watch::Receiver<Result<(), String>>,
    /// Locked from reading the pauses until they hold, so that an older list never replaces a newer one.
    fleet: Arc<Mutex<Fleet>>,
    sources: Sources,
    quarantine: Arc<Quarantine>,
}

fn stopped<T>(_: T) -> LinkError {
    LinkError::Refused("the Director has stopped".to_owned())
}

impl Director {
    /// The future runs the Director until `stop`, and then stops it cleanly. Dropping it is a crash.
    pub fn new(
        options: DirectorOptions,
        parts: DirectorParts,
        stop: CancellationToken,
        metrics: &mut Registry,
    ) -> (Self, impl Future<Output = Result<(), DirectorError>> + Send + use<>) {
        let (commands, inbox) = mpsc::channel(MAX_COMMANDS);
        let (announce, readiness) = watch::channel(Err("the Director is starting".to_owned()));
        let fleet = Arc::new(Mutex::new(parts.fleet.clone()));
        let metrics = Metrics::register(metrics);
        let quarantine = Arc::new(Quarantine::new(parts.archive.clone(), metrics.quarantined.clone()));
        let director =
            Self { id: options.id.clone(), commands, readiness, fleet, sources: parts.sources.clone(), quarantine };
        let handle = director.clone();
        metrics.max_jobs.set(i64::try_from(options.limits.max_jobs).unwrap_or(i64::MAX));
        let run = async move {
            let health = Arc::new(PairHealth::new(options.wall_clock.clone()));
            let engine = Engine::new(options, parts, health.clone(), metrics, announce);
            tokio::select! {
                biased;
                ended = engine.run(inbox, stop) => ended,
                never = handle.follow_pauses() => match never {},
                never = health.report(&handle.sources) => match never {},
                never = handle.quarantine.follow() => match never {},
            }
        };
        (director, run)
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Whether it takes jobs, or why not.
    pub fn ready(&self) -> Result<(), String> {
        self.readiness.borrow().clone()
    }

    async fn ask<T>(&self, command: impl FnOnce(Answer<T>) -> Command) -> Result<T, LinkError> {
        let (to, answer) = oneshot::channel();
        self.commands.send(command(to)).await.map_err(stopped)?;
        answer.await.map_err(stopped)
    }

    /// For a command that is answered by a commit.
    async fn write(&self, command: impl FnOnce(Answer<Result<(), LinkError>>) -> Command) -> Result<(), LinkError> {
        let (reply, answer) = oneshot::channel();
        self.commands.send(command(reply)).await.map_err(stopped)?;
        match tokio::time::timeout(SUBMIT_TIMEOUT, answer).await {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => Err(LinkError::Failed("the Director has stopped".to_owned())),
            Err(_) => Err(LinkError::Failed("the JobDB has not confirmed the write".to_owned())),
        }
    }

    async fn follow_pauses(&self) -> std::convert::Infallible {
        let mut reported = None;
        loop {
            let read = self.reload_pauses().await;
            if let Err(error) = &read
                && reported.is_none()
            {
                tracing::warn!(%error, "cannot read the pauses; those known last stand");
            }
            reported = read.clone().err();
            tokio::time::sleep(if read.is_ok() { PAUSES_EVERY } else { PAUSES_EVERY / 6 }).await;
        }
    }

    async fn reload_pauses(&self) -> Result<(), LinkError> {
        let fleet = self.fleet.lock().await;
        let controls = fleet.latest_controls().await.map_err(|error| LinkError::Refused(error.to_string()))?;
        self.ask(|to| Command::SetControls(controls, to)).await
    }

    /// Answers once the cancellations are durable.
    async fn cancel(&self, selector: Selector) -> Result<u64, LinkError> {
        let jobs = self.ask(|to| Command::Cancel(selector, to)).await?;
        let deadline = tokio::time::Instant::now() + CANCEL_TIMEOUT;
        while self.ask(Command::HasLeaving).await? {
            if tokio::time::Instant::now() >= deadline {
                return Err(LinkError::Failed(format!("{jobs} jobs are cancelled, but not all are written down yet")));
            }
            tokio::time::sleep(RECHECK).await;
        }
        if jobs > 0 {
            self.submit(Vec::new()).await.map_err(|error| {
                LinkError::Failed(format!("{jobs} jobs are cancelled, but that is not written down yet: {error}"))
            })?;
        }
        Ok(jobs as u64)
    }

    async fn flush(&self) -> Result<(), LinkError> {
        let (mut flush, deadline) = (Flush::default(), tokio::time::Instant::now() + FLUSH_TIMEOUT);
        while let Some(rest) = self.ask(|to| Command::Flush(flush, to)).await? {
            if tokio::time::Instant::now() >= deadline {
                let cause = self.ask(Command::Report).await?.problems.pop().unwrap_or_else(|| "it is behind".into());
                return Err(LinkError::Failed(format!("not all that has ended is written out yet: {cause}")));
            }
            tokio::time::sleep(RECHECK).await;
            flush = rest;
        }
        Ok(())
    }

    async fn list<Item, S: Default>(
        &self,
        query: QueueQuery,
        command: fn(Survey<S>, Answer<Progress<Item, S>>) -> Command,
    ) -> Result<Listing<Item>, LinkError> {
        let mut survey = Survey::new(query);
        loop {
            match self.ask(|to| command(survey, to)).await? {
                ControlFlow::Break(listing) => return Ok(listing),
                ControlFlow::Continue(rest) => survey = rest,
            }
            // Leaves the thread to deliveries, however often someone lists the queues.
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}

#[async_trait]
impl Link for Director {
    async fn submit(&self, jobs: Vec<Submission>) -> Result<(), LinkError> {
        // The erasure may have ended a moment ago, and its sender know that.
        let is_being_erased = |job: &Submission| self.sources.known().erasures.contains_key(&job.job().queue.source);
        if !self.sources.known().erasures.is_empty() && jobs.iter().any(is_being_erased) {
            self.sources.refresh().await.map_err(LinkError::Refused)?;
        }
        self.write(|to| Command::Submit(jobs, to)).await
    }

    async fn control(&self, request: Request) -> Result<Reply, LinkError> {
        Ok(match request {
            Request::Report => {
                let mut report = self.ask(Command::Report).await?;
                report.problems.extend(self.quarantine.problem());
                Reply::Report(report)
            }
            Request::Demand => Reply::Demand(self.ask(Command::Demand).await?),
            Request::Queues(query) => Reply::Queues(self.list(query, Command::ListQueues).await?),
            Request::Destinations(query) => Reply::Destinations(self.list(query, Command::ListDestinations).await?),
            Request::Retry(selector) => Reply::Jobs(self.ask(|to| Command::Retry(selector, to)).await? as u64),
            Request::Cancel(selector) => Reply::Jobs(self.cancel(selector).await?),
            Request::Applied(action) => Reply::Jobs(self.ask(|to| Command::Applied(action, to)).await?),
            Request::EarlierJob(queue, rank) => {
                Reply::EarlierJob(self.ask(|to| Command::EarlierJob(queue, rank, to)).await?)
            }
            Request::KeepWatermarks(watermarks) => {
                self.write(|to| Command::KeepWatermarks(watermarks, to)).await.map(|()| Reply::Done)?
            }
            Request::Flush => self.flush().await.map(|()| Reply::Done)?,
            Request::ReloadPauses => self.reload_pauses().await.map(|()| Reply::Done)?,
            Request::ReloadSources => {
                self.sources.refresh().await.map_err(LinkError::Refused)?;
                self.ask(Command::TakePairs).await.map(|()| Reply::Done)?
            }
            Request::Cycle(jobdb) => self.ask(|to| Command::Cycle(jobdb, to)).await.map(|()| Reply::Done)?,
            Request::ProposeShares(shares) => {
                self.ask(|to| Command::ProposeShares(shares, to)).await.map(|()| Reply::Done)?
            }
            Request::ConfirmShares(epoch) => {
                let known = self.ask(|to| Command::ConfirmShares(epoch, to)).await?;
                known.then_some(Reply::Done).ok_or_else(|| LinkError::Refused("those shares are outdated".into()))?
            }
            Request::SetAside { jobdb, job, rows } => {
                let put = self.quarantine.put(&jobdb, &job, rows).await;
                put.map(|()| Reply::Done).map_err(|error| LinkError::Failed(error.to_string()))?
            }
        })
    }
}

//! The engine's I/O. Whatever waits (a request, a commit, a read, an upload) is a task that ends in one `Event`.

use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;

use centrifuge_cluster::registry::{Fleet, Owned, Ownership, Want};
use centrifuge_cluster::{AttemptSpan, Tracer};
use centrifuge_schemas::order::Handover;
use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::{JobId, State};
use centrifuge_storage::archive::Archive;
use centrifuge_storage::jobdb::{Cursor, Filter, JobRef, Page, Place, Space, read_around_damage};
use centrifuge_storage::{Result as Stored, StorageError};
use futures_util::FutureExt;
use prometheus_client::metrics::counter::Counter;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::archiver::OBJECT_JOBS;
use super::attempts::{Attempted, Fetched, Launch, Sent};
use super::export::Export;
use super::exporter::ExportWork;
use super::journal::Commit;
use super::order::survey::{Findings, Query};
use super::owned_jobdb::OwnedJobDb;
use super::upload::{Upload, Uploaded};
use crate::clock::Clock;
use crate::delivery::{Attempt, Failure, Outcome, Transport, batch};
use crate::pair_health::PairHealth;
use crate::scheduler::Generation;

const RECOVERY_PAGE_JOBS: usize = 8192;

pub enum Event {
    Attempted(Box<Attempted>),
    /// With the places of the jobs that the JobDB did not have already.
    Committed(Generation, (Box<Commit>, Stored<Vec<Option<Place>>>)),
    Fetched(Generation, Stored<Fetched>),
    Uploaded(Generation, Stored<Uploaded>),
    /// With the exporter's position.
    Exported(Generation, (usize, Stored<Cursor>)),
    Rescanned(Generation, Stored<Page>),
    /// The handover that an adopted JobDB has.
    Adopted(Generation, Stored<Option<Arc<Handover>>>),
    Recovered(Generation, Stored<Page>),
    Answered(Generation, Stored<Findings>),
    /// Whether its lock has been this Director's since its last commit.
    Kept(Generation, Stored<bool>),
    Took(Stored<Option<Owned>>),
    Measured(Generation, Stored<Space>),
    Released,
}

pub struct Tasks {
    pub running: JoinSet<Event>,
    pub fleet: Fleet,
    pub ownership: Arc<Ownership>,
    pub archive: Arc<dyn Archive>,
    pub transport: Arc<dyn Transport>,
    pub health: Arc<PairHealth>,
    pub tracer: Tracer,
}

impl Tasks {
    pub fn deliver(&mut self, mut launch: Launch, settings: Arc<Settings>) {
        let (transport, tracer) = (self.transport.clone(), self.tracer.clone());
        let health = launch.pair.as_ref().map(|_| self.health.clone());
        let spawned = Instant::now();
        self.running.spawn(async move {
            let (queued, Launch { at, first, companions, batch, pair, lease, .. }) = (spawned.elapsed(), &mut launch);
            let job = match batch {
                Some(batch) => batch::merge(&first.job, companions.iter().map(|sent| &*sent.job), batch).into(),
                None => first.job.clone(),
            };
            let (number, trace) = (first.entry.attempts, tracer.attempt_context(&job));
            let attempt = Attempt { job, number, settings, pair: pair.take(), trace, lease: lease.take() };
            // The job is durable, so a panic that it causes would come back at every restart.
            let delivered = AssertUnwindSafe(transport.deliver(attempt.clone())).catch_unwind().await;
            let outcome =
                delivered.unwrap_or_else(|_| Outcome::from_failure(Failure::Config, "the attempt panicked".into()));
            health
                .filter(|_| !matches!(outcome.failure, Some(Failure::Lease | Failure::Proxy)))
                .inspect(|health| health.attempted(&attempt, &outcome));
            let method = attempt.method();
            let others = companions.iter_mut().map(|sent| (tracer.attempt_context(&sent.job), sent));
            for (trace, Sent { entry, job, has_spans }) in [(trace, first)].into_iter().chain(others) {
                *has_spans |= tracer.attempted(&AttemptSpan {
                    job,
                    trace,
                    method: method.as_str(),
                    url: attempt.url(),
                    number: entry.attempts,
                    waited: at.since(entry.waiting_since),
                    latency: outcome.latency,
                    status: outcome.status,
                    error: outcome.error.as_deref(),
                    failure: outcome.failure.map(Failure::as_str),
                    has_spans: *has_spans,
                });
            }
            Event::Attempted(Box::new(Attempted { launch, attempt, outcome: Outcome { queued, ..outcome } }))
        });
    }

    pub fn commit(&mut self, jobdb: &OwnedJobDb, mut commit: Box<Commit>) {
        let outage = jobdb.journal.outage.clone();
        self.spawn_on(jobdb, Event::Committed, async move {
            let result = commit.write(&outage).await;
            (commit, result)
        });
    }

    pub fn fetch(&mut self, jobdb: &OwnedJobDb, asked: Vec<JobRef>) {
        let (db, outage) = (jobdb.db.clone(), jobdb.read_outage.clone());
        self.spawn_on(jobdb, Event::Fetched, async move {
            let (jobs, damaged) = outage.retry(|| read_around_damage(&*db, &asked, |jobs| db.jobs(jobs))).await?;
            Ok(Fetched { asked, jobs, damaged })
        });
    }

    pub fn upload(&mut self, jobdb: &OwnedJobDb, jobs: Vec<JobRef>, clock: Clock, unique: [u8; 16]) {
        let (db, reading, writing) = (jobdb.db.clone(), jobdb.read_outage.clone(), jobdb.archive_outage.clone());
        let (archive, tracer) = (self.archive.clone(), self.tracer.clone());
        let upload = Upload { db, archive, reading, writing, tracer, clock, unique };
        self.spawn_on(jobdb, Event::Uploaded, upload.run(jobs));
    }

    pub fn export(&mut self, jobdb: &OwnedJobDb, position: usize, work: ExportWork, fetched: Counter) {
        let (db, reading, exporter) = (jobdb.db.clone(), jobdb.read_outage.clone(), &jobdb.exporters[position]);
        let export = Export { db, sink: exporter.sink.clone(), reading, writing: exporter.outage.clone(), fetched };
        self.spawn_on(jobdb, Event::Exported, export.run(work).map(move |cursor| (position, cursor)));
    }

    pub fn rescan(&mut self, jobdb: &OwnedJobDb, after: Option<JobId>) {
        let filter = Filter { state: Some(State::Archiving), ..Filter::default() };
        self.spawn_on(jobdb, Event::Rescanned, scan(jobdb, filter, after, OBJECT_JOBS));
    }

    pub fn adopt(&mut self, jobdb: &OwnedJobDb) {
        let (db, outage) = (jobdb.db.clone(), jobdb.read_outage.clone());
        self.spawn_on(jobdb, Event::Adopted, async move {
            match outage.retry(|| db.handover(None)).await {
                // The recovery makes it anew, but for the watermarks that came from other JobDBs.
                Err(error @ StorageError::Damaged(_)) => {
                    tracing::error!(%error, "cannot read the JobDB's handover");
                    Ok(Some(Arc::default()))
                }
                read => Ok(read?.map(|published| published.handover)),
            }
        });
    }

    pub fn ask(&mut self, jobdb: &OwnedJobDb, query: Query) {
        let (fleet, own) = (self.fleet.clone(), jobdb.db.name().to_owned());
        self.spawn_on(jobdb, Event::Answered, async move { query.run(&fleet, &own).await });
    }

    pub fn check_lock(&mut self, jobdb: &OwnedJobDb, since: Instant) {
        let (ownership, name) = (self.ownership.clone(), jobdb.db.name().to_owned());
        self.spawn_on(jobdb, Event::Kept, async move { ownership.has_kept(&name, since).await });
    }

    pub fn recover(&mut self, jobdb: &OwnedJobDb, after: Option<JobId>) {
        let filter = Filter { live_only: true, ..Filter::default() };
        self.spawn_on(jobdb, Event::Recovered, scan(jobdb, filter, after, RECOVERY_PAGE_JOBS));
    }

    pub fn measure(&mut self, jobdb: &OwnedJobDb, folder: &Path) {
        let (generation, name, folder) = (jobdb.generation, jobdb.db.name().to_owned(), folder.to_owned());
        let archive = self.archive.folder().map(Path::to_owned);
        self.running.spawn(async move { Event::Measured(generation, Space::measure(folder, &name, archive).await) });
    }

    pub fn take(&mut self, want: Want) {
        let ownership = self.ownership.clone();
        self.running.spawn(async move { Event::Took(ownership.take(want).await) });
    }

    pub fn release(&mut self, jobdb: OwnedJobDb) {
        let (name, ownership) = (jobdb.db.name().to_owned(), self.ownership.clone());
        tracing::info!(jobdb = name, unfinished = jobdb.live_jobs, "released the JobDB");
        self.running.spawn(async move {
            ownership.release(&name).await;
            Event::Released
        });
    }

    /// The task ends when the JobDB is let go.
    fn spawn_on<T: 'static, F>(&mut self, jobdb: &OwnedJobDb, event: fn(Generation, T) -> Event, task: F)
    where
        F: Future<Output = T> + Send + 'static,
    {
        let (generation, task) = (jobdb.generation, jobdb.released.token().clone().run_until_cancelled_owned(task));
        self.running.spawn(async move { task.await.map_or(Event::Released, |ended| event(generation, ended)) });
    }
}

fn scan(
    jobdb: &OwnedJobDb,
    filter: Filter,
    after: Option<JobId>,
    limit: usize,
) -> impl Future<Output = Stored<Page>> + use<> {
    let (db, outage) = (jobdb.db.clone(), jobdb.read_outage.clone());
    async move { outage.retry(|| db.scan(&filter, after, limit)).await }
}

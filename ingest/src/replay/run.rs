//! What replays from the archive and from the rejects topic share: each job once, in paced batches, checkpointed.

use std::collections::HashSet;
use std::mem;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use centrifuge_schemas::settings::Rate;
use centrifuge_schemas::{Job, JobId, Timestamp};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::checkpoint::{Checkpoint, Header};
use super::marking::Marking;
use super::{Event, Filter, Report};
use crate::publisher::Outcome;
use crate::{Error, Publisher, batch};

/// Under `--rate`, a batch holds the jobs of this long: little, so that the pace is even, but more than publishing a
/// batch takes, or the rate would not be reached.
const BATCH_SPAN: Range<Duration> = Duration::from_millis(50)..Duration::from_secs(1);
/// Keeps the wait for an absurdly low rate within what a clock can add.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 86_400);

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub filter: Filter,
    pub rate: Option<Rate>,
    /// Remembers what is published, so that the same command goes on where a killed one stopped.
    pub checkpoint: Option<PathBuf>,
    /// Also the jobs that an earlier replay has delivered, or still has waiting.
    pub again: bool,
    /// Not even a filter that asks for cancelled jobs gets them.
    pub honours_cancels: bool,
    /// Ends the run early, as a failure.
    pub stop: CancellationToken,
}

pub struct Run<'a, F> {
    pub report: Report,
    pub filter: &'a Filter,
    pub window: Range<Timestamp>,
    /// The first ids of the jobs that this run has picked, so that none goes out twice.
    pub seen: HashSet<JobId>,
    pub marking: Option<Marking>,
    stop: &'a CancellationToken,
    /// `None` in a dry run.
    publisher: Option<&'a dyn Publisher>,
    observe: F,
    checkpoint: Option<Checkpoint>,
    /// Published by an earlier run, and not seen yet in this one.
    earlier: HashSet<JobId>,
    /// Each job's `id` is the one that it first had.
    batch: Vec<Job>,
    batch_bytes: usize,
    rate: Option<Rate>,
    batch_span: Duration,
    next_batch: Instant,
}

impl<'a, F: FnMut(Event)> Run<'a, F> {
    pub fn new(
        from: String,
        publisher: Option<&'a dyn Publisher>,
        options: &'a Options,
        observe: F,
    ) -> Result<Self, Error> {
        let mut header = Header { replay_from: from, filter: options.filter.clone(), started_at: Timestamp::now() };
        // A wrong call must not leave a checkpoint behind.
        options.filter.window(header.started_at)?;
        let (checkpoint, earlier) = match (&options.checkpoint, publisher) {
            (None, _) => (None, HashSet::new()),
            (Some(path), None) => (None, Checkpoint::peek(path, &mut header)?),
            (Some(path), Some(_)) => Checkpoint::open(path, &mut header).map(|(file, ids)| (Some(file), ids))?,
        };
        Ok(Self {
            report: Report::default(),
            filter: &options.filter,
            window: options.filter.window(header.started_at)?,
            marking: None,
            stop: &options.stop,
            publisher,
            observe,
            checkpoint,
            earlier,
            seen: HashSet::new(),
            batch: Vec::new(),
            batch_bytes: 0,
            rate: options.rate,
            batch_span: BATCH_SPAN.start,
            next_batch: Instant::now(),
        })
    }

    pub fn problem(&mut self, problem: &str) {
        self.report.problems += 1;
        (self.observe)(Event::Problem(problem));
    }

    pub fn progress(&mut self) {
        (self.observe)(Event::Progress(&self.report));
    }

    pub fn check_stop(&self) -> Result<(), Error> {
        if self.stop.is_cancelled() { Err(Error("it was stopped".into())) } else { Ok(()) }
    }

    /// Whether the checkpoint has the job from an earlier run.
    pub fn was_published(&self, first_id: &JobId) -> bool {
        self.earlier.contains(first_id)
    }

    /// Otherwise `offer` only counts it.
    pub fn would_publish(&self, job: &Job) -> bool {
        self.publisher.is_some() && !self.was_published(&job.id)
    }

    /// Takes a job that the filter picks, and that this run had not seen.
    pub async fn offer(&mut self, mut job: Job) -> Result<(), Error> {
        self.report.matched += 1;
        self.report.ordered += u64::from(job.order.is_some());
        *self.report.by_destination.entry(job.queue.destination.name().clone()).or_default() += 1;
        if self.earlier.remove(&job.id) {
            self.report.already_published += 1;
            return Ok(());
        }
        if self.publisher.is_none() {
            return Ok(());
        }
        job.idempotency_key = Some(job.key());
        self.batch_bytes += job.size() as usize;
        self.batch.push(job);
        let most = self
            .rate
            .map_or(batch::JOBS, |Rate(rate)| ((rate * self.batch_span.as_secs_f64()) as usize).min(batch::JOBS));
        if self.batch.len() >= most || self.batch_bytes >= batch::BYTES {
            self.flush().await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Error> {
        let (mut jobs, _) = (mem::take(&mut self.batch), mem::take(&mut self.batch_bytes));
        let Some(publisher) = self.publisher.filter(|_| !jobs.is_empty()) else { return Ok(()) };
        self.stop.run_until_cancelled(self.pace(jobs.len())).await;
        self.check_stop()?;
        let began = Instant::now();
        while !jobs.is_empty() {
            let outcomes = publisher.publish(&jobs).await;
            jobs = self.settle(jobs, outcomes)?;
        }
        self.batch_span = (2 * began.elapsed()).clamp(BATCH_SPAN.start, BATCH_SPAN.end);
        self.mark(false).await;
        self.progress();
        Ok(())
    }

    async fn mark(&mut self, end: bool) {
        if let Some(marking) = &mut self.marking
            && let Some(warning) = marking.write(end).await
        {
            (self.observe)(Event::Warning(&warning));
        }
    }

    /// Time that was lost is not made up for with a burst.
    async fn pace(&mut self, jobs: usize) {
        let Some(Rate(rate)) = self.rate else { return };
        let due = self.next_batch.max(Instant::now());
        sleep_until(due).await;
        self.next_batch =
            due + Duration::try_from_secs_f64(jobs as f64 / rate).map_or(LONGEST_WAIT, |wait| wait.min(LONGEST_WAIT));
    }

    /// Returns the jobs to publish again.
    fn settle(&mut self, jobs: Vec<Job>, outcomes: Vec<Outcome>) -> Result<Vec<Job>, Error> {
        let (mut published, mut again, mut failure) = (Vec::new(), Vec::new(), None);
        for (job, outcome) in jobs.into_iter().zip(outcomes) {
            match outcome {
                Outcome::Published(id) => {
                    self.marking.iter_mut().for_each(|marking| marking.add(&job, id));
                    published.push(job.id);
                }
                Outcome::Withheld => again.push(job),
                Outcome::Refused(cause) => {
                    let name =
                        job.origin.map_or_else(|| format!("job {}", job.id), |origin| format!("record {origin}"));
                    self.problem(&format!("{name} was not published: {cause}"));
                }
                Outcome::Failed(cause) => failure = Some(Error(cause)),
            }
        }
        self.report.published += published.len() as u64;
        if let Some(checkpoint) = &mut self.checkpoint {
            checkpoint.record(&published)?;
        }
        failure.map_or(Ok(again), Err)
    }

    /// Publishes what is collected, even if reading has failed.
    pub async fn finish(mut self, reading: Result<(), Error>) -> Report {
        let flushed = self.flush().await;
        self.mark(true).await;
        self.report.failure = reading.and(flushed).err().map(|error| error.0);
        self.progress();
        self.report
    }
}

//! Hands new jobs to the Directors. An event, which has only a type, first becomes one job for each pair that wants it.

use std::iter::Peekable;
use std::sync::Arc;

use centrifuge_schemas::Submission;

use crate::sources::Sources;
use crate::{Pending, Router, Untaken};

/// A batch of events can be a hundred times as many jobs, so these go in parts that fit one call.
const PART_JOBS: usize = 4_000;
const PART_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct FanOut {
    pub router: Router,
    pub sources: Sources,
}

impl FanOut {
    /// An event that no pair wants goes as it is, and its Director archives it.
    pub async fn submit(&self, mut jobs: Vec<Submission>) -> Result<(), Untaken> {
        if !jobs.iter().any(|job| job.job().is_event()) {
            return self.router.submit(jobs).await;
        }
        // An ordered job must not pass an event, which may become a job of its queue.
        let events: Vec<Submission> = jobs.extract_if(.., |job| job.job().is_event() || job.slot().is_some()).collect();
        // The records were produced before now, so every change that was acknowledged before them is then known.
        if let Err(cause) = self.sources.refresh().await {
            let mut untaken = self.router.submit(jobs).await.err().map(|untaken| untaken.jobs).unwrap_or_default();
            untaken.extend(events);
            return Err(Untaken { jobs: untaken, cause });
        }
        let mut events = events.into_iter().peekable();
        loop {
            self.expand(&mut events, &mut jobs);
            let mut bytes = 0;
            let fits = |job: &&Submission| {
                bytes += job.job().size() as usize;
                bytes <= PART_BYTES
            };
            let rest = jobs.split_off(jobs.iter().take_while(fits).count().max(1).min(jobs.len()));
            if let Err(mut untaken) = self.router.submit(std::mem::replace(&mut jobs, rest)).await {
                untaken.jobs.extend(jobs.into_iter().chain(events));
                return Err(untaken);
            }
            if jobs.is_empty() && events.peek().is_none() {
                return Ok(());
            }
        }
    }

    /// Puts ordered jobs that have their positions behind those of earlier calls, and sends them until they are durable.
    /// After an error none is sent, and the same jobs must come before any later one.
    pub async fn line_up(&self, jobs: &[Submission]) -> Result<Pending, String> {
        if jobs.iter().any(|job| job.job().is_event()) {
            self.sources.refresh().await?;
        }
        let (mut jobs, mut pending) = (jobs.iter().cloned().peekable(), Pending::default());
        while jobs.peek().is_some() {
            self.router.lanes.room().await;
            let mut part = Vec::new();
            self.expand(&mut jobs, &mut part);
            pending.extend(self.router.lanes.push(part));
        }
        Ok(pending)
    }

    /// Adds the jobs of as many events as make a part. A job that is no event stands for itself.
    fn expand(&self, events: &mut Peekable<impl Iterator<Item = Submission>>, jobs: &mut Vec<Submission>) {
        let known = self.sources.known();
        // The jobs of one record stay together.
        let position = |job: &Submission| job.job().order.as_ref().and_then(|order| order.position());
        while let Some(event) = events.next_if(|event| {
            jobs.len() < PART_JOBS || position(event).is_some_and(|at| jobs.last().and_then(position) == Some(at))
        }) {
            let before = jobs.len();
            if event.job().is_event() {
                jobs.extend(known.table.fan_out(event.job()).map(|job| Submission::New(Arc::new(job))));
            }
            if jobs.len() == before {
                jobs.push(event);
            }
        }
    }
}

//! Hands new jobs to the Directors. An event, which has only a type, first becomes one job for each pair that wants it.

use std::sync::Arc;

use centrifuge_schemas::Submission;

use crate::sources::Sources;
use crate::{Router, Untaken};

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
        let events: Vec<Submission> = jobs.extract_if(.., |job| job.job().is_event()).collect();
        if events.is_empty() {
            return self.router.submit(jobs).await;
        }
        // The records were produced before now, so every change that was acknowledged before them is then known.
        if let Err(cause) = self.sources.refresh().await {
            let mut untaken = self.router.submit(jobs).await.err().map(|untaken| untaken.jobs).unwrap_or_default();
            untaken.extend(events);
            return Err(Untaken { jobs: untaken, cause });
        }
        let mut events = events.into_iter();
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
            if jobs.is_empty() && events.as_slice().is_empty() {
                return Ok(());
            }
        }
    }

    /// Adds the jobs of as many events as make a part.
    fn expand(&self, events: &mut impl Iterator<Item = Submission>, jobs: &mut Vec<Submission>) {
        let known = self.sources.known();
        while jobs.len() < PART_JOBS
            && let Some(event) = events.next()
        {
            let before = jobs.len();
            jobs.extend(known.table.fan_out(event.job()).map(|job| Submission::New(Arc::new(job))));
            if jobs.len() == before {
                jobs.push(event);
            }
        }
    }
}

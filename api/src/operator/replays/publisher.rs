//! A Manager hands replayed jobs straight to the Directors, as the intake does, so it needs no right to Kafka.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use centrifuge_cluster::{FanOut, Tracer};
use centrifuge_ingest::{Outcome, Publisher};
use centrifuge_schemas::{Job, JobId, Submission, Timestamp};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

/// Longer than a failover, or a restart of the only Director.
const SUBMIT_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_DELAY: Duration = Duration::from_millis(200);

pub struct ToDirectors<'a> {
    pub fan_out: FanOut,
    pub tracer: &'a Tracer,
    pub stop: &'a CancellationToken,
}

#[async_trait]
impl Publisher for ToDirectors<'_> {
    async fn publish(&self, jobs: &[Job]) -> Vec<Outcome> {
        let (began, deadline, first) = (Timestamp::now(), Instant::now() + SUBMIT_TIMEOUT, rand::random::<u128>() >> 1);
        let ids: Vec<JobId> =
            (first..).take(jobs.len()).map(|unique| JobId::new(began, unique.to_be_bytes())).collect();
        let renew = |(job, id): (&Job, &JobId)| {
            let mut job = Job { id: *id, origin: None, ..job.clone() };
            self.tracer.ingested(&mut job, began, None);
            Submission::New(Arc::new(job))
        };
        let mut offered = jobs.iter().zip(&ids).map(renew).collect();
        loop {
            let Err(untaken) = self.fan_out.submit(offered).await else {
                return ids.into_iter().map(Outcome::Published).collect();
            };
            if Instant::now() >= deadline || self.stop.is_cancelled() {
                let left: HashSet<JobId> = untaken.jobs.iter().map(|job| job.job().id).collect();
                let failed = Outcome::Failed(format!("no Director takes jobs: {}", untaken.cause));
                // What is left of an event has other ids.
                let outcome = |(job, id): (&Job, JobId)| {
                    if job.is_event() || left.contains(&id) { failed.clone() } else { Outcome::Published(id) }
                };
                return jobs.iter().zip(ids).map(outcome).collect();
            }
            offered = untaken.jobs;
            sleep(RETRY_DELAY).await;
        }
    }
}

//! Where outcomes go from a JobDB.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use centrifuge_schemas::pair::PairEvent;
use centrifuge_schemas::{JobId, JobOutcome};

use crate::Result;
use crate::jobdb::{FinishedJob, JobDb, Mark, read_around_damage};

/// The outcomes of one write, by their size in memory. Gathering and encoding them takes about five times this.
pub const BATCH_BYTES: usize = 8 << 20;

#[async_trait]
pub trait Sink: Send + Sync {
    fn mark(&self) -> Mark;

    /// What it is, for messages.
    fn describe(&self) -> String;

    /// How long an outcome waits for others to go with it.
    fn delay(&self) -> Duration;

    /// Whether it wants every outcome, and not only those of replays.
    fn wants_all(&self) -> bool {
        true
    }

    /// Returns once all are durable. After an error some may be, and the caller tries all again.
    async fn write(&self, outcomes: &[Arc<JobOutcome>]) -> Result<()>;

    /// The same, for a sink that takes pairs' events too.
    async fn write_events(&self, _events: &[PairEvent]) -> Result<()> {
        Ok(())
    }
}

/// Splits the jobs so that each part's outcomes make about one write.
pub fn batches(jobs: &[FinishedJob]) -> impl Iterator<Item = &[FinishedJob]> {
    let mut bytes = 0;
    jobs.split_inclusive(move |job| {
        bytes += job.weight();
        (bytes >= BATCH_BYTES).then(|| bytes = 0).is_some()
    })
}

/// A job that cannot be read is logged, and costs no other its outcome.
pub async fn read_outcomes(db: &dyn JobDb, jobs: &[FinishedJob]) -> Result<Vec<Arc<JobOutcome>>> {
    if jobs.is_empty() {
        return Ok(Vec::new());
    }
    let ids: Vec<JobId> = jobs.iter().map(|job| job.id).collect();
    let (outcomes, damaged) = read_around_damage(db, &ids, |ids| db.outcomes(ids)).await?;
    for damage in damaged {
        tracing::error!(jobdb = db.name(), "the outcome of a finished job is lost: {damage}");
    }
    Ok(outcomes.into_iter().map(Arc::new).collect())
}

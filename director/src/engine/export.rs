//! One write to a sink, with whatever must first be read from the JobDB.

use std::sync::Arc;

use centrifuge_schemas::JobOutcome;
use centrifuge_storage::jobdb::{Cursor, FinishedJob, JobDb};
use centrifuge_storage::sink::{Sink, batches, read_outcomes};
use centrifuge_storage::{Result as Stored, StorageError};
use futures_util::TryFutureExt;
use prometheus_client::metrics::counter::Counter;

use super::exporter::{ExportWork, Finished};
use super::outage::Outage;

pub struct Export {
    pub db: Arc<dyn JobDb>,
    pub sink: Arc<dyn Sink>,
    pub reading: Outage,
    pub writing: Outage,
    /// Counts the outcomes that are read back.
    pub fetched: Counter,
}

impl Export {
    /// Returns how far the sink has come.
    pub async fn run(self, work: ExportWork) -> Stored<Cursor> {
        let (from, until) = match work {
            ExportWork::Write(Finished { outcomes, unread, .. }, cursor) => {
                return self.write(outcomes, &unread).await.map(|()| cursor);
            }
            ExportWork::CatchUp { from: Some(from), until } => (from, until),
            ExportWork::CatchUp { from: None, until } => {
                (self.reading.retry(|| self.db.mark(self.sink.mark())).await?, until)
            }
        };
        let page = self.reading.retry(|| self.db.finished(from..until)).await?;
        for jobs in Vec::from_iter(batches(&page.jobs)) {
            self.write(Vec::new(), jobs).await?;
        }
        Ok(page.next)
    }

    async fn write(&self, mut outcomes: Vec<Arc<JobOutcome>>, unread: &[FinishedJob]) -> Stored<()> {
        if !unread.is_empty() {
            outcomes.extend(self.reading.retry(|| read_outcomes(&*self.db, unread)).await?);
            self.fetched.inc_by(unread.len() as u64);
        }
        if outcomes.is_empty() {
            return Ok(());
        }
        // Whatever the sink objects to, the outcomes are safe where they are and delivery goes on.
        let write = || self.sink.write(&outcomes).map_err(|error| StorageError::Unavailable(error.to_string()));
        self.writing.retry(write).await
    }
}

//! A drained JobDB's handover: the drainer says which keys must wait for the drain, and when they no longer do.

use std::collections::BTreeSet;
use std::sync::Arc;

use centrifuge_schemas::limits::LEASE;
use centrifuge_schemas::order::Handover;
use centrifuge_schemas::{State, Timestamp};
use centrifuge_storage::jobdb::{Batch, Filter, JobDb, JobDbWriter};
use centrifuge_storage::{Result, StorageError};
use tokio::time::{Instant, sleep_until};

use crate::export::commit;

const PAGE_JOBS: usize = 8_192;

pub(crate) struct DrainHandover {
    pub latest: Arc<Handover>,
    sealed_at: Instant,
}

impl DrainHandover {
    /// Frees the order slots of a JobDB that has just been sealed. `None` if it has never had to do with ordered jobs.
    pub async fn begin(db: &dyn JobDb, writer: &mut Box<dyn JobDbWriter>) -> Result<Option<Self>> {
        let sealed_at = Instant::now();
        let mut handover = match db.handover(None).await {
            Ok(None) => return Ok(None),
            Ok(Some(published)) => published.handover,
            Err(error @ StorageError::Damaged(_)) => {
                tracing::error!(%error, "cannot read a JobDB's handover, so it is made anew from its jobs");
                Arc::default()
            }
            Err(error) => return Err(error),
        };
        if !handover.at_rest {
            handover = Arc::new(scanned(db, Arc::unwrap_or_clone(handover)).await?);
            publish(writer, &handover).await?;
        }
        Ok(Some(Self { latest: handover, sealed_at }))
    }

    /// Lets the keys go on, once the JobDB has no live job and its former owner's lease is over.
    pub async fn end(&mut self, writer: &mut Box<dyn JobDbWriter>, now: Timestamp) -> Result<()> {
        let handover = Arc::make_mut(&mut self.latest);
        handover.watermarks.forget_silent_streams(now);
        if handover.live_keys.is_empty() {
            return Ok(());
        } else if !handover.at_rest {
            sleep_until(self.sealed_at + LEASE).await;
        }
        (handover.live_keys, handover.at_rest) = (Vec::new(), true);
        publish(writer, &self.latest).await
    }
}

async fn scanned(db: &dyn JobDb, mut handover: Handover) -> Result<Handover> {
    let (filter, mut after) = (Filter { live_only: true, ..Filter::default() }, None);
    loop {
        let page = db.scan(&filter, after, PAGE_JOBS).await?;
        handover.watermarks.merge(&page.watermarks);
        let waiting = page.jobs.iter().filter(|job| job.last.state != State::Archiving);
        handover.live_keys.extend(waiting.filter_map(|job| Some(job.order.as_ref()?.rank(&job.queue).key)));
        after = page.next;
        if after.is_none() {
            handover.live_keys.sort_unstable();
            handover.live_keys.dedup();
            return Ok(Handover { claimed: BTreeSet::new(), ..handover });
        }
    }
}

async fn publish(writer: &mut Box<dyn JobDbWriter>, handover: &Arc<Handover>) -> Result<()> {
    commit(writer, &Batch { handover: Some(handover.clone()), ..Batch::default() }).await
}

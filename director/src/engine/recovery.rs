//! Reading an adopted JobDB back into the scheduler, a page at a time. Deliveries start with the first page; new jobs
//! wait for the last, as the scan would meet them again.

use centrifuge_schemas::{JobId, Timestamp};
use centrifuge_storage::jobdb::{Filter, Page};
use centrifuge_storage::{Result as Stored, StorageError};

use super::holding::Stage;
use super::{Engine, Event};
use crate::scheduler::Generation;

const PAGE_JOBS: usize = 8192;
/// Taken for a finished job and its transitions, whose size the scan does not tell.
const FINISHED_BYTES: u64 = 1024;

impl Engine {
    pub(super) fn recover(&mut self, generation: Generation, after: Option<JobId>) {
        let Some(holding) = self.holdings.get(&generation) else { return };
        let (db, trouble) = (holding.db.clone(), holding.reading.clone());
        self.tasks.spawn(holding.guard(async move {
            let filter = Filter { live_only: true, ..Filter::default() };
            Event::Recovered(generation, trouble.persist(|| db.scan(&filter, after, PAGE_JOBS)).await)
        }));
    }

    pub(super) fn on_recovered(&mut self, generation: Generation, page: Stored<Page>, now: Timestamp) {
        let recovering = self.holdings.get_mut(&generation).filter(|holding| holding.stage == Stage::Recovering);
        let Some(holding) = recovering else { return };
        let page = match page {
            Ok(page) => page,
            // Such as a damaged file. New jobs go to the next JobDB, and the drainer saves what it can of this one.
            Err(StorageError::Invalid(cause) | StorageError::Damaged(cause)) => {
                tracing::error!(cause, "cannot recover all of a JobDB");
                holding.damage = Some(format!("cannot recover all of its jobs: {cause}"));
                return;
            }
            Err(error) => return self.lose(generation, &error, now),
        };
        holding.note_damage(page.damaged);
        holding.total_bytes += page.finished.accepted * FINISHED_BYTES;
        if page.next.is_some() {
            self.recover(generation, page.next);
        } else {
            holding.stage = Stage::Active;
            let jobs = holding.live_jobs + page.jobs.len() as u64;
            tracing::info!(jobdb = holding.db.name(), jobs, "recovered the JobDB's unfinished jobs");
            self.tick_soon();
        }
        // After a fence, this process's own counts may be in here.
        if generation == Generation(1) {
            self.tally += page.finished;
            self.tally.accepted += page.jobs.len() as u64;
        }
        let offset = self.clock.offset();
        for job in &page.jobs {
            self.resume(generation, job, true, offset, now);
        }
    }
}

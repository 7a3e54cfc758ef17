//! Taking a JobDB, cycling to the next, and letting one go.

use std::time::Duration;

use centrifuge_cluster::registry::{Owned, Want};
use centrifuge_schemas::Timestamp;
use centrifuge_storage::{Result as Stored, StorageError};
use prometheus_client::metrics::counter::Counter;
use rand::RngExt;

use super::holding::{Holding, Stage};
use super::patience::Trouble;
use super::{DirectorError, Engine, Event};
use crate::scheduler::Generation;

const ASK_AGAIN: Duration = Duration::from_millis(500);
/// Jobs that were about to go out get this long to do so from the old JobDB, which saves moving them.
const WIND_DOWN: Duration = Duration::from_millis(250);
/// Queues that begin to hang one after another could otherwise keep a JobDB here for ever.
const LONGEST_WIND_DOWN: Duration = Duration::from_secs(10);
/// Jobs that wait for the archive when a JobDB is let go get this long to reach it. The rest stay for its next owner.
pub const ARCHIVE_GRACE: Duration = Duration::from_secs(2);
const UPLOAD_GRACE: Duration = Duration::from_secs(5);
/// How long a stopping Director tries to write down its last outcomes.
const STOP_GRACE: Duration = Duration::from_secs(15);
/// After this long without a commit, a spare on another server is worth a try.
const MOVE_ON: Duration = Duration::from_secs(10);
/// A dead Manager keeps its lock for a while, so a cycle begins only right after one has called.
const MANAGER_SEEN: Duration = Duration::from_millis(100);
/// JobDBs held at once: the active one, and those whose attempts hang or whose server is down.
const HOLDINGS: usize = 4;

pub struct Tenure {
    generations: u32,
    taking: bool,
    ask_at: Timestamp,
    /// When the leading Manager last called.
    pub manager_at: Timestamp,
    pub trouble: Trouble,
    /// Why outcomes were left unwritten at the stop.
    pub unwritten: Option<String>,
}

impl Default for Tenure {
    fn default() -> Self {
        let trouble = Trouble::new("take a JobDB".to_owned(), Counter::default());
        Self {
            generations: 0,
            taking: false,
            ask_at: Timestamp::ZERO,
            manager_at: Timestamp::ZERO,
            trouble,
            unwritten: None,
        }
    }
}

impl Engine {
    pub(super) fn tend_tenure(&mut self, now: Timestamp) {
        let leaving = self.holdings.keys().copied().filter(|generation| Some(*generation) != self.active);
        for generation in leaving.collect::<Vec<_>>() {
            self.wind_down(generation, now);
        }
        if let Some(want) =
            self.want(now).filter(|_| !self.stopping && !self.tenure.taking && now >= self.tenure.ask_at)
        {
            self.tenure.taking = true;
            let ownership = self.ownership.clone();
            self.tasks.spawn(async move { Event::Took(ownership.take(want).await) });
        }
    }

    fn want(&self, now: Timestamp) -> Option<Want> {
        let Some(holding) = self.active.and_then(|active| self.holdings.get(&active)) else {
            return Some(Want::AdoptOrSpare);
        };
        let worn = now >= holding.cycle_at || holding.total_bytes >= self.options.cycling.cycle_size;
        // Otherwise a backlog would be copied again and again.
        let mostly_finished = holding.live_bytes * 2 <= holding.total_bytes;
        let stuck = holding.journal.stalled_for(now).is_some_and(|stalled| stalled > MOVE_ON);
        let (live, finished) = (holding.live_bytes, holding.total_bytes.saturating_sub(holding.live_bytes));
        let crowded = self.room.needs_cycle(live, finished, self.lacks_room());
        let damaged = holding.damage.is_some();
        let due = ((worn && mostly_finished) || crowded || damaged) && self.room.can_copy(live);
        let wanted = due || stuck || *holding.retiring.borrow();
        // The Manager of JobDBs on a disk is in this process.
        let has_manager = crowded || now.since(self.tenure.manager_at) < MANAGER_SEEN;
        (wanted && has_manager && (holding.stage == Stage::Active || damaged) && self.holdings.len() < HOLDINGS)
            .then_some(if stuck { Want::SpareElsewhere } else { Want::Spare })
    }

    pub(super) fn on_took(&mut self, owned: Stored<Option<Owned>>, now: Timestamp) -> Result<(), DirectorError> {
        (self.tenure.taking, self.tenure.ask_at) = (false, now + ASK_AGAIN);
        match owned {
            Err(error @ (StorageError::Invalid(_) | StorageError::Damaged(_))) if self.tenure.generations == 0 => {
                return Err(error.into());
            }
            Err(error) => self.tenure.trouble.report(&error),
            Ok(owned) => {
                self.tenure.trouble.clear();
                // Leaving lets go of one that came too late.
                if let Some(owned) = owned.filter(|_| !self.stopping) {
                    self.activate(owned, now);
                }
            }
        }
        Ok(())
    }

    fn activate(&mut self, owned: Owned, now: Timestamp) {
        self.tenure.generations += 1;
        let (generation, adopted) = (Generation(self.tenure.generations), owned.adopted);
        if let Some(old) = self.active.replace(generation).and_then(|old| self.holdings.get_mut(&old)) {
            tracing::info!(from = old.db.name(), to = owned.db.name(), "cycling to a fresh JobDB");
            old.stage = Stage::WindingDown { since: now };
            // Sealed, it goes to the drainer at once, and to no starting Director.
            old.journal.seal = true;
            self.metrics.cycles.inc();
        } else {
            tracing::info!(jobdb = owned.db.name(), adopted, "took a JobDB");
        }
        // Directors that started together should not cycle together.
        let cycle_at = now + self.options.cycling.cycle_after.mul_f64(self.random.random_range(0.9..1.1));
        self.holdings.insert(generation, Holding::new(owned, &self.metrics, cycle_at));
        self.scheduler.begin(generation);
        if adopted {
            self.recover(generation, None);
        }
        self.tick_soon();
    }

    fn wind_down(&mut self, generation: Generation, now: Timestamp) {
        let (has_open, has_slow) = self.scheduler.open_attempts(generation);
        let Some(holding) = self.holdings.get_mut(&generation) else { return };
        match holding.stage {
            // While a hanging attempt keeps the JobDB here anyway, the other queues go on with its jobs.
            Stage::WindingDown { since }
                if now.since(since) >= if has_slow { LONGEST_WIND_DOWN } else { WIND_DOWN } =>
            {
                self.close(generation, now)
            }
            Stage::Closing if !has_open => holding.stage = Stage::Flushing { since: now },
            Stage::Flushing { since } => {
                let (waited, pile) = (now.since(since), &holding.pile);
                let archived =
                    pile.waiting == 0 || (waited > ARCHIVE_GRACE && !pile.is_busy()) || waited > UPLOAD_GRACE;
                if archived && holding.journal.is_written() && !self.scheduler.has_leaving() {
                    self.release(generation);
                } else if self.stopping && waited > STOP_GRACE {
                    let cause =
                        holding.journal.trouble.describe().unwrap_or_else(|| "the JobDB does not answer".into());
                    self.tenure.unwritten = Some(cause).filter(|_| holding.live_jobs > 0);
                    self.release(generation);
                }
            }
            _ => {}
        }
    }

    /// An old JobDB whose lease has lapsed may have another owner, so its jobs must not start.
    pub(super) fn close_lapsed(&mut self, now: Timestamp) {
        let lapsed =
            |holding: &Holding| matches!(holding.stage, Stage::WindingDown { .. }) && !holding.journal.has_lease(now);
        while let Some((&generation, _)) = self.holdings.iter().find(|(_, holding)| lapsed(holding)) {
            self.close(generation, now);
        }
    }

    fn close(&mut self, generation: Generation, now: Timestamp) {
        let Some(holding) = self.holdings.get_mut(&generation) else { return };
        holding.stage = Stage::Closing;
        self.scheduler.forget(generation);
        for start in holding.fetches.withdraw() {
            self.scheduler.put_back(start.ticket, now);
        }
    }

    fn release(&mut self, generation: Generation) {
        let Some(holding) = self.holdings.remove(&generation) else { return };
        let (name, ownership) = (holding.db.name().to_owned(), self.ownership.clone());
        tracing::info!(jobdb = name, unfinished = holding.live_jobs, "released the JobDB");
        self.tasks.spawn(async move {
            ownership.release(&name).await;
            Event::Released
        });
    }

    /// Drops a JobDB at once. Its jobs are durable, and whoever owns it next goes on with them.
    pub(super) fn lose(&mut self, generation: Generation, error: &StorageError, now: Timestamp) {
        let Some(holding) = self.holdings.get(&generation) else { return };
        tracing::warn!(jobdb = holding.db.name(), %error, "lost the JobDB");
        self.metrics.fenced.inc();
        self.active.take_if(|active| *active == generation);
        self.close(generation, now);
        self.release(generation);
        self.tick_soon();
    }

    /// The active JobDB stays unsealed, so that a Director that starts can adopt it without copying.
    pub(super) fn begin_stop(&mut self, now: Timestamp) {
        tracing::info!(attempts = self.scheduler.in_flight(), "stopping once the open attempts have ended");
        (self.stopping, self.active) = (true, None);
        self.scheduler.begin(Generation(self.tenure.generations + 1));
        for generation in self.holdings.keys().copied().collect::<Vec<_>>() {
            let (_, has_slow) = self.scheduler.open_attempts(generation);
            match self.holdings.get_mut(&generation).filter(|holding| has_slow && holding.stage.delivers()) {
                Some(holding) => holding.stage = Stage::WindingDown { since: now },
                None => self.close(generation, now),
            }
        }
        self.tick_soon();
    }
}

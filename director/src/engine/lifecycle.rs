//! Which JobDBs this Director owns: taking one, cycling to the next, and letting one go.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::registry::{Owned, Want};
use centrifuge_schemas::Timestamp;
use centrifuge_storage::sink::Sink;
use centrifuge_storage::{Result as Stored, StorageError};
use prometheus_client::metrics::counter::Counter;

use super::outage::Outage;
use super::owned_jobdb::{OwnedJobDb, Stage};
use super::quota::Quota;
use crate::metrics::Metrics;
use crate::scheduler::{Generation, Scheduler};

const TAKE_INTERVAL: Duration = Duration::from_millis(500);
/// Jobs that were about to go out get this long to do so from the old JobDB, which saves moving them.
const WIND_DOWN: Duration = Duration::from_millis(250);
/// Queues that begin to hang one after another could otherwise keep a JobDB here for ever.
const MAX_WIND_DOWN: Duration = Duration::from_secs(10);
/// How long a stopping Director tries to write down its last outcomes.
const STOP_GRACE: Duration = Duration::from_secs(15);
/// After this long without a commit, a spare on another server is worth a try.
const MAX_STALL: Duration = Duration::from_secs(10);
/// A dead Manager keeps its lock for a while, so a cycle begins only right after one has called.
const MANAGER_SEEN: Duration = Duration::from_millis(100);
/// JobDBs owned at once: the active one, and those whose attempts hang or whose server is down.
const MAX_JOBDBS: usize = 4;
/// A dead Director's order slots go on only once its JobDB has been read through, so one that holds any is kept small.
const MAX_JOBS_WITH_ORDER: u64 = 250_000;

pub struct Lifecycle {
    /// The active JobDB, and those on their way out.
    pub owned: BTreeMap<Generation, OwnedJobDb>,
    generations: u32,
    /// When a JobDB may next be asked for; `None` while one is.
    take_at: Option<Timestamp>,
    /// When the leading Manager last called.
    pub manager_at: Timestamp,
    pub outage: Outage,
    pub stopping: bool,
    /// Why outcomes were left unwritten at the stop.
    pub unwritten: Option<String>,
    cycle_size: u64,
    sinks: Vec<Arc<dyn Sink>>,
    metrics: Metrics,
}

impl Lifecycle {
    pub fn new(cycle_size: u64, sinks: Vec<Arc<dyn Sink>>, metrics: Metrics) -> Self {
        Self {
            owned: BTreeMap::new(),
            generations: 0,
            take_at: Some(Timestamp::ZERO),
            manager_at: Timestamp::ZERO,
            outage: Outage::new("take a JobDB", Counter::default()),
            stopping: false,
            unwritten: None,
            cycle_size,
            sinks,
            metrics,
        }
    }

    /// `None` once it has been lost or let go.
    pub fn get(&mut self, generation: Generation) -> Option<&mut OwnedJobDb> {
        self.owned.get_mut(&generation)
    }

    /// The one that new jobs go to.
    pub fn active(&self) -> Option<&OwnedJobDb> {
        self.newest().filter(|jobdb| jobdb.stage.is_current())
    }

    /// The active one or, during a stop, the one that was.
    pub fn newest(&self) -> Option<&OwnedJobDb> {
        self.owned.values().next_back()
    }

    pub fn sum(&self, count: impl Fn(&OwnedJobDb) -> u64) -> u64 {
        self.owned.values().map(count).sum()
    }

    /// The kind of JobDB to ask for now, if any. `took` must follow.
    pub fn begin_take(&mut self, quota: &Quota, offer_lacks_disk: bool, now: Timestamp) -> Option<Want> {
        let want = self.want(quota, offer_lacks_disk, now).filter(|_| !self.stopping)?;
        self.take_at.take_if(|at| now >= *at).map(|_| want)
    }

    fn want(&self, quota: &Quota, offer_lacks_disk: bool, now: Timestamp) -> Option<Want> {
        let Some(jobdb) = self.active() else { return Some(Want::AdoptOrSpare) };
        let (live, total) = (jobdb.live_bytes, jobdb.total_bytes);
        let is_slow_to_read = !jobdb.order.slots().is_empty() && jobdb.total_jobs >= MAX_JOBS_WITH_ORDER;
        let is_old_or_large = now >= jobdb.cycle_at || total >= self.cycle_size || is_slow_to_read;
        // Otherwise a backlog would be copied again and again.
        let mostly_finished = live * 2 <= total;
        let stuck = jobdb.journal.stalled_for(now).is_some_and(|stalled| stalled > MAX_STALL);
        let needs_space = quota.needs_cycle(live, total.saturating_sub(live), offer_lacks_disk);
        let damaged = jobdb.damage.is_some();
        let due = ((is_old_or_large && mostly_finished)
            || needs_space
            || damaged
            || jobdb.has_erased
            || jobdb.order.needs_cycle(now))
            && quota.can_copy(live);
        let wanted = due || stuck || *jobdb.retiring.borrow();
        // The Manager of JobDBs on a disk is in this process.
        let has_manager = needs_space || now.since(self.manager_at) < MANAGER_SEEN;
        (wanted && has_manager && (jobdb.stage == Stage::Active || damaged) && self.owned.len() < MAX_JOBDBS)
            .then_some(if stuck { Want::SpareElsewhere } else { Want::Spare })
    }

    /// Returns the JobDB to activate, if one came in time. Fails if this Director can never have one.
    pub fn took(&mut self, owned: Stored<Option<Owned>>, now: Timestamp) -> Stored<Option<Owned>> {
        self.take_at = Some(now + TAKE_INTERVAL);
        match &owned {
            Err(StorageError::Invalid(_) | StorageError::Damaged(_)) if self.generations == 0 => return owned,
            Err(error) => self.outage.report(error),
            Ok(_) => self.outage.clear(),
        }
        // Leaving the fleet lets go of one that came too late.
        Ok(owned.ok().flatten().filter(|_| !self.stopping))
    }

    pub fn activate(&mut self, owned: Owned, cycle_at: Timestamp, now: Timestamp) -> &OwnedJobDb {
        self.generations += 1;
        let generation = Generation(self.generations);
        if let Some(old) = self.owned.values_mut().find(|old| old.stage.is_current()) {
            tracing::info!(from = old.db.name(), to = owned.db.name(), "cycling to a fresh JobDB");
            old.stage = Stage::WindingDown { since: now };
            // Sealed, it goes to the drainer at once, and to no starting Director.
            old.journal.seal = true;
            self.metrics.cycles.inc();
        } else {
            tracing::info!(jobdb = owned.db.name(), adopted = owned.adopted, "took a JobDB");
        }
        self.owned.entry(generation).or_insert(OwnedJobDb::new(generation, owned, &self.sinks, &self.metrics, cycle_at))
    }

    /// Moves the outgoing JobDBs on by a stage where they can be, and returns those that are to be released.
    pub fn wind_down(&mut self, scheduler: &mut Scheduler, now: Timestamp) -> Vec<OwnedJobDb> {
        let mut done = Vec::new();
        for jobdb in self.owned.values_mut().filter(|jobdb| !jobdb.stage.is_current()) {
            let (has_open, has_slow) = scheduler.open_attempts(jobdb.generation);
            // While a hanging attempt keeps the JobDB here anyway, the other queues go on with its jobs.
            let wind_down = if has_slow { MAX_WIND_DOWN } else { WIND_DOWN };
            match jobdb.stage {
                // Its last ordered jobs are still being written.
                Stage::WindingDown { .. } if !jobdb.order.slots().is_empty() && jobdb.journal.has_lease(now) => {
                    jobdb.stage = Stage::WindingDown { since: now };
                }
                Stage::WindingDown { since } if now.since(since) >= wind_down => close(jobdb, scheduler, now),
                Stage::Closing if !has_open => jobdb.stage = Stage::Flushing { since: now },
                Stage::Flushing { since } if jobdb.is_flushed(now.since(since)) && !scheduler.has_leaving() => {
                    done.push(jobdb.generation);
                }
                Stage::Flushing { since } if self.stopping && now.since(since) > STOP_GRACE => {
                    let cause = jobdb.journal.outage.describe().unwrap_or_else(|| "the JobDB does not answer".into());
                    self.unwritten = Some(cause).filter(|_| jobdb.live_jobs > 0);
                    done.push(jobdb.generation);
                }
                _ => {}
            }
        }
        done.iter().filter_map(|generation| self.owned.remove(generation)).collect()
    }

    /// An old JobDB whose lease has lapsed may have another owner, so its jobs must not start.
    pub fn close_lapsed(&mut self, scheduler: &mut Scheduler, now: Timestamp) {
        for jobdb in self.owned.values_mut() {
            if matches!(jobdb.stage, Stage::WindingDown { .. }) && !jobdb.journal.has_lease(now) {
                close(jobdb, scheduler, now);
            }
        }
    }

    /// Drops a JobDB at once, and returns it to be released. Its jobs are durable, and its next owner goes on with them.
    pub fn lose(&mut self, generation: Generation, scheduler: &mut Scheduler, now: Timestamp) -> Option<OwnedJobDb> {
        let mut jobdb = self.owned.remove(&generation)?;
        self.metrics.fenced.inc();
        close(&mut jobdb, scheduler, now);
        Some(jobdb)
    }

    /// The active JobDB stays unsealed, so that a Director that starts can adopt it without copying.
    pub fn stop(&mut self, scheduler: &mut Scheduler, now: Timestamp) {
        tracing::info!(attempts = scheduler.in_flight(), "stopping once the open attempts have ended");
        self.stopping = true;
        scheduler.begin(Generation(self.generations + 1));
        for jobdb in self.owned.values_mut() {
            let (_, has_slow) = scheduler.open_attempts(jobdb.generation);
            // An ordered job that has only just come would otherwise pause its key until the drain.
            if (has_slow || !jobdb.order.slots().is_empty()) && jobdb.stage.delivers() {
                jobdb.stage = Stage::WindingDown { since: now };
            } else {
                close(jobdb, scheduler, now);
            }
        }
    }
}

fn close(jobdb: &mut OwnedJobDb, scheduler: &mut Scheduler, now: Timestamp) {
    jobdb.stage = Stage::Closing;
    scheduler.forget(jobdb.generation);
    jobdb.prefetcher.withdraw().for_each(|start| scheduler.put_back(start.ticket, now));
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{NOW, commit, jobdbs, metrics, owned, scheduler};
    use super::*;

    const FIRST: Generation = Generation(1);

    #[test]
    fn one_jobdb_is_asked_for_at_a_time_and_only_the_first_is_indispensable() {
        let (mut jobdbs, quota) = (Lifecycle::new(u64::MAX, Vec::new(), metrics()), Quota::new(u64::MAX));
        let invalid = || Err(StorageError::Invalid("a newer format".into()));
        assert_eq!(jobdbs.begin_take(&quota, false, NOW), Some(Want::AdoptOrSpare));
        assert_eq!(jobdbs.begin_take(&quota, false, NOW + TAKE_INTERVAL), None);
        assert!(jobdbs.took(invalid(), NOW).is_err());
        jobdbs.activate(owned(false), Timestamp::NEVER, NOW);
        assert!(jobdbs.took(invalid(), NOW).is_ok() && jobdbs.outage.is_present());
    }

    #[test]
    fn a_cycle_needs_a_manager_and_a_jobdb_that_is_mostly_finished() {
        let (mut jobdbs, quota, now) = (jobdbs(), Quota::new(u64::MAX), NOW + MANAGER_SEEN);
        jobdbs.get(FIRST).unwrap().cycle_at = now;
        assert_eq!(jobdbs.want(&quota, false, now), None);
        jobdbs.manager_at = now;
        assert_eq!(jobdbs.want(&quota, false, now), Some(Want::Spare));
        jobdbs.get(FIRST).unwrap().count_job(1000, 0);
        assert_eq!(jobdbs.want(&quota, false, now), None);
    }

    #[test]
    fn an_old_jobdb_is_released_only_once_its_seal_is_committed() {
        let (mut jobdbs, mut scheduler, later) = (jobdbs(), scheduler(), NOW + WIND_DOWN);
        jobdbs.activate(owned(false), Timestamp::NEVER, NOW);
        (0..3).for_each(|_| assert!(jobdbs.wind_down(&mut scheduler, later).is_empty()));
        commit(jobdbs.get(FIRST).unwrap(), later);
        assert_eq!(jobdbs.wind_down(&mut scheduler, later)[0].generation, FIRST);
    }

    #[test]
    fn a_stop_seals_nothing_and_gives_up_on_a_jobdb_that_does_not_answer() {
        let (mut jobdbs, mut scheduler) = (jobdbs(), scheduler());
        jobdbs.stop(&mut scheduler, NOW);
        let jobdb = jobdbs.get(FIRST).unwrap();
        jobdb.count_job(1000, 0);
        assert!(!jobdb.journal.begin(Default::default(), NOW).unwrap().batch.seal);
        for now in [NOW, NOW + STOP_GRACE] {
            assert!(jobdbs.wind_down(&mut scheduler, now).is_empty());
        }
        assert!(jobdbs.wind_down(&mut scheduler, NOW + STOP_GRACE * 2).len() == 1 && jobdbs.unwritten.is_some());
    }
}

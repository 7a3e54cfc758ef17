//! Which order slots this Director's JobDBs hold, and which keys must wait for another JobDB.
//!
//! The JobDBs alone decide, by their handovers, so neither the registry nor a clock can give a slot two holders:
//!
//! 1. A JobDB that wants free slots commits its claim, and then surveys all others. It gets the slots that none of them
//!    claims. Of two that claim at once, at least one sees the other, and tries again later.
//! 2. With the slots it takes over the watermarks, and holds back the keys that are live elsewhere. It reads those
//!    JobDBs' handovers again until they name none.
//! 3. It lets a slot go by committing a handover without the claim, and with the slot's live keys. It goes on with
//!    those jobs. Any that it was holding back can go on only in the slot's next holder, so it is then cycled.
//! 4. In a cycle there is no survey; see `passing`.
//! 5. A dead Director's JobDB keeps its claims until it is drained or adopted. Either fences it, and scans it.

mod homes;
mod others;
mod passing;
mod publisher;
mod slots;

use std::collections::BTreeSet;

use centrifuge_schemas::Timestamp;
use centrifuge_schemas::order::Slot;
use centrifuge_storage::Result as Stored;
use prometheus_client::metrics::counter::Counter;

pub use self::homes::Homes;
pub use self::others::{Found, Look};
use self::passing::Passing;
pub use self::slots::Slots;
use super::admission::Refusal;
use super::lifecycle::Lifecycle;
use super::outage::Outage;
use super::owned_jobdb::Stage;
use crate::scheduler::{Generation, Scheduler};

/// What to find out.
pub enum Question {
    /// For the active JobDB.
    Look(Look),
    /// Whether this Director has kept a JobDB's lock since its last commit. `kept` follows if it has.
    Lock(Generation),
}

pub struct Order {
    pub homes: Homes,
    pub outage: Outage,
    passing: Option<Passing>,
}

impl Order {
    pub fn new(director: String) -> Self {
        let outage = Outage::new("tell which ordered jobs the other JobDBs have", Counter::default());
        Self { homes: Homes::new(director), outage, passing: None }
    }

    /// Whether jobs of these slots may wait here until the active JobDB holds them.
    pub fn expects(&mut self, slots: &BTreeSet<Slot>, jobdbs: &Lifecycle, now: Timestamp) -> Result<(), Refusal> {
        let lacks = |slot: &&Slot| jobdbs.active().is_none_or(|jobdb| !jobdb.slots.held().contains(slot));
        match slots.iter().filter(lacks).filter(|slot| !self.homes.is_asked_for(**slot, now)).count() {
            0 => Ok(()),
            _ => Err(("order", "another Director is to take these ordered jobs".to_owned())),
        }
    }

    /// Why the active JobDB lacks any of these slots.
    pub fn obstacle(&self, slots: &BTreeSet<Slot>, jobdbs: &Lifecycle) -> Option<String> {
        let rival = jobdbs.active().filter(|jobdb| !slots.is_subset(jobdb.slots.held()))?.slots.rival();
        let rival = rival.map(|name| format!("ordered jobs wait until the JobDB {name} has handed over their keys"));
        self.outage.describe().or(rival).or_else(|| Some("the Director is taking over these jobs' keys".to_owned()))
    }

    /// The newest JobDB has just been activated.
    pub fn activated(&mut self, jobdbs: &mut Lifecycle) {
        self.give_up_passing(jobdbs);
        self.passing = Passing::begin(jobdbs);
    }

    fn give_up_passing(&mut self, jobdbs: &mut Lifecycle) {
        if let Some(new) = self.passing.take().and_then(|passing| jobdbs.get(passing.to)) {
            new.slots.withdraw();
        }
    }

    /// A JobDB's handover has been committed.
    pub fn published(
        &mut self,
        generation: Generation,
        jobdbs: &mut Lifecycle,
        scheduler: &mut Scheduler,
        now: Timestamp,
    ) {
        let Some(jobdb) = jobdbs.get(generation) else { return };
        let legacy = jobdb.slots.published(&jobdb.db);
        if let Some(legacy) = legacy
            && let Some(passing) = self.passing.take_if(|passing| passing.from == generation)
            && let Some(new) = jobdbs.get(passing.to)
        {
            new.slots.succeed(legacy, scheduler, now);
        }
    }

    /// The old JobDB of a cycle has had no other owner.
    pub fn kept(&mut self, generation: Generation, jobdbs: &mut Lifecycle, scheduler: &mut Scheduler, now: Timestamp) {
        if let Some(passing) = self.passing.take_if(|it| it.from == generation && it.is_stalled(jobdbs, now))
            && let Some(legacy) = jobdbs.get(passing.from).map(|old| old.slots.recall(&old.db, scheduler))
            && let Some(new) = jobdbs.get(passing.to)
        {
            new.slots.succeed(legacy, scheduler, now);
        }
    }

    /// Moves each JobDB on. `offered` are the slots of the jobs that wait to be admitted.
    pub fn step(
        &mut self,
        offered: &BTreeSet<Slot>,
        jobdbs: &mut Lifecycle,
        scheduler: &mut Scheduler,
        now: Timestamp,
    ) -> Option<Question> {
        if self.passing.is_some_and(|passing| !passing.is_possible(jobdbs)) {
            self.give_up_passing(jobdbs);
        }
        let waiting = self.passing.filter(|passing| !passing.is_claimed(jobdbs)).map(|passing| passing.from);
        let mut look = None;
        for jobdb in jobdbs.owned.values_mut() {
            match jobdb.stage {
                Stage::Recovering => {}
                Stage::Active => look = jobdb.slots.step(offered, &self.homes, scheduler, now),
                _ if waiting == Some(jobdb.generation) => {}
                stage => jobdb.slots.retire(matches!(stage, Stage::Flushing { .. }), jobdb.damage.is_some(), now),
            }
            jobdb.slots.publisher.refresh(jobdb.journal.progress().1, now);
        }
        if jobdbs.active().is_none_or(|jobdb| !jobdb.slots.has_looked_lately(now)) {
            self.outage.clear();
        }
        let check = |passing: &mut Passing| passing.begin_check(jobdbs, now).then_some(Question::Lock(passing.from));
        look.map(Question::Look).or_else(|| self.passing.as_mut().and_then(check))
    }

    pub fn looked(
        &mut self,
        slots: &mut Slots,
        found: Stored<Found>,
        scheduler: &mut Scheduler,
        jitter: f64,
        now: Timestamp,
    ) {
        match found.as_ref().map(Found::failure) {
            Ok(None) => self.outage.clear(),
            Ok(Some(error)) | Err(error) => self.outage.report(error),
        }
        slots.looked(found.ok(), scheduler, jitter, now);
    }
}

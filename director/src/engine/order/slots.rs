//! The order slots of all this Director's JobDBs: which it should hold, and how they pass from one JobDB to the next.

use std::collections::BTreeSet;

use centrifuge_schemas::Timestamp;
use centrifuge_schemas::order::Slot;
use centrifuge_storage::Result as Stored;
use prometheus_client::metrics::counter::Counter;

use super::holder::Holder;
use super::homes::Homes;
use super::passing::Passing;
use super::survey::{Findings, Query};
use crate::engine::admission::Refusal;
use crate::engine::lifecycle::Lifecycle;
use crate::engine::outage::Outage;
use crate::engine::owned_jobdb::Stage;
use crate::scheduler::{Generation, Scheduler};

/// What to find out.
pub enum Question {
    /// For the active JobDB.
    Handovers(Query),
    /// Whether this Director has kept a JobDB's lock since its last commit. `kept` follows if it has.
    Lock(Generation),
}

pub struct OrderSlots {
    pub homes: Homes,
    pub outage: Outage,
    passing: Option<Passing>,
}

impl OrderSlots {
    pub fn new(director: String) -> Self {
        let outage = Outage::new("tell which ordered jobs the other JobDBs have", Counter::default());
        Self { homes: Homes::new(director), outage, passing: None }
    }

    /// Whether jobs of these slots may wait here until the active JobDB holds them.
    pub fn expects(&mut self, slots: &BTreeSet<Slot>, jobdbs: &Lifecycle, now: Timestamp) -> Result<(), Refusal> {
        let lacks = |slot: &&Slot| jobdbs.active().is_none_or(|jobdb| !jobdb.order.slots().contains(slot));
        match slots.iter().filter(lacks).filter(|slot| !self.homes.is_asked_for(**slot, now)).count() {
            0 => Ok(()),
            _ => Err(("order", "another Director is to take these ordered jobs".to_owned())),
        }
    }

    /// Why the active JobDB lacks any of these slots.
    pub fn obstacle(&self, slots: &BTreeSet<Slot>, jobdbs: &Lifecycle) -> Option<String> {
        let rival = jobdbs.active().filter(|jobdb| !slots.is_subset(jobdb.order.slots()))?.order.rival.as_ref();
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
            new.order.withdraw();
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
        let inheritance = jobdb.order.published(&jobdb.db);
        if let Some(inheritance) = inheritance
            && let Some(passing) = self.passing.take_if(|passing| passing.from == generation)
            && let Some(new) = jobdbs.get(passing.to)
        {
            new.order.succeed(inheritance, scheduler, now);
        }
    }

    /// The old JobDB of a cycle has had no other owner.
    pub fn kept(&mut self, generation: Generation, jobdbs: &mut Lifecycle, scheduler: &mut Scheduler, now: Timestamp) {
        if let Some(passing) = self.passing.take_if(|it| it.from == generation && it.is_stalled(jobdbs, now))
            && let Some(inheritance) = jobdbs.get(passing.from).map(|old| old.order.recall(&old.db, scheduler))
            && let Some(new) = jobdbs.get(passing.to)
        {
            new.order.succeed(inheritance, scheduler, now);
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
        let mut query = None;
        for jobdb in jobdbs.owned.values_mut() {
            match jobdb.stage {
                Stage::Recovering => {}
                Stage::Active => query = jobdb.order.step(offered, self.homes.all(), scheduler, now),
                _ if waiting == Some(jobdb.generation) => {}
                stage => jobdb.order.retire(matches!(stage, Stage::Flushing { .. }), jobdb.damage.is_some(), now),
            }
            jobdb.order.writer.refresh(jobdb.journal.progress().1, now);
        }
        if jobdbs.active().is_none_or(|jobdb| !jobdb.order.predecessors.has_asked_lately(now)) {
            self.outage.clear();
        }
        let check = |passing: &mut Passing| passing.begin_check(jobdbs, now).then_some(Question::Lock(passing.from));
        query.map(Question::Handovers).or_else(|| self.passing.as_mut().and_then(check))
    }

    pub fn answered(
        &mut self,
        holder: &mut Holder,
        found: Stored<Findings>,
        scheduler: &mut Scheduler,
        jitter: f64,
        now: Timestamp,
    ) {
        match found.as_ref().map(Findings::failure) {
            Ok(None) => self.outage.clear(),
            Ok(Some(error)) | Err(error) => self.outage.report(error),
        }
        holder.answered(found.ok(), self.homes.all(), scheduler, jitter, now);
    }
}

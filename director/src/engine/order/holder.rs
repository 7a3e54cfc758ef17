//! One JobDB as a holder of order slots. It leads its parts through the steps that the module's comment gives, and
//! tells the scheduler which keys are blocked.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::limits::LEASE;
use centrifuge_schemas::order::{Arrival, Handover, KeyHash, Slot, Watermarks};
use centrifuge_schemas::{Job, Submission, Timestamp};
use centrifuge_storage::jobdb::JobDb;

use super::claims::{Claims, Step};
use super::predecessors::Predecessors;
use super::sequencer::Sequencer;
use super::survey::{Findings, Other, Others, Query};
use super::writer::HandoverWriter;
use crate::engine::answer::Receipt;
use crate::engine::journal::Commit;
use crate::scheduler::{Generation, Scheduler};

/// How long it has blocked jobs in a slot that it lacks before it is cycled. After a restart it may get the slot back.
const STRANDED_TIME: Duration = Duration::from_secs(3);

/// What a JobDB passes to the next, with its slots.
pub struct Inheritance {
    predecessors: Others,
    watermarks: Watermarks,
    in_doubt: Vec<Arc<Job>>,
}

pub struct Holder {
    generation: Generation,
    pub claims: Claims,
    pub predecessors: Predecessors,
    pub sequencer: Sequencer,
    pub writer: HandoverWriter,
    /// The name of a JobDB that has a slot which this one wants.
    pub rival: Option<String>,
    /// A drain has brought jobs that no predecessor names.
    has_unknown_drain: bool,
    /// The slots that it lacks and has blocked jobs in, and since when it has any.
    stranded: Option<(BTreeSet<Slot>, Timestamp)>,
    /// Until then its former owner may still start attempts, so the jobs that were recovered are blocked.
    shared_until: Option<Timestamp>,
}

impl Holder {
    pub fn new(generation: Generation, is_adopted: bool) -> Self {
        let (claims, predecessors, sequencer, rival, has_unknown_drain, stranded, shared_until) = Default::default();
        let writer = HandoverWriter::new(is_adopted);
        Self { generation, claims, predecessors, sequencer, writer, rival, has_unknown_drain, stranded, shared_until }
    }

    pub fn slots(&self) -> &BTreeSet<Slot> {
        self.claims.held()
    }

    pub fn is_blocked(&self, key: KeyHash) -> bool {
        !self.slots().contains(&key.slot()) || self.predecessors.has_key(key)
    }

    /// Whether it needs steps though nothing else happens.
    pub fn is_busy(&self) -> bool {
        self.claims.step() != Step::Idle || !self.predecessors.known.is_empty()
    }

    pub fn has_let_go(&self) -> bool {
        self.slots().is_empty() && !self.writer.is_due()
    }

    /// While surveys fail, nobody could take its stranded jobs from a drain.
    pub fn needs_cycle(&self, now: Timestamp) -> bool {
        let is_due = self.stranded.as_ref().is_some_and(|(_, since)| now.since(*since) >= STRANDED_TIME);
        is_due && !self.predecessors.has_survey_failed
    }

    /// The handover that an adopted JobDB had. `is_shared` is whether its former owner may be running.
    pub fn adopt(&mut self, handover: Arc<Handover>, is_shared: bool, now: Timestamp) {
        self.sequencer.watermarks.merge(&handover.watermarks);
        self.shared_until = (is_shared && !handover.at_rest).then_some(now + LEASE);
        self.writer.adopt(handover);
    }

    /// All of an adopted JobDB's live jobs are in the scheduler, where the ordered ones are blocked.
    pub fn recovered(&mut self, scheduler: &mut Scheduler, now: Timestamp) {
        self.writer.recovered();
        self.unblock(scheduler, now);
    }

    /// Lets a commit take these jobs, unless a drained one is not awaited. That comes from a Manager that was frozen,
    /// and would follow later jobs of its key; or else from a JobDB that the next survey finds.
    pub fn admit_drained(&mut self, jobs: &[Submission]) -> bool {
        for job in jobs.iter().filter(|job| job.slot().is_some()).map(Submission::job) {
            let Some(order) = &job.order else { continue };
            let Arrival::Drain(jobdb) = &order.arrival else { continue };
            let key = *self.sequencer.latest_keys.push_mut(order.rank(&job.queue).key);
            if !self.predecessors.has_key_in(jobdb, key) {
                self.has_unknown_drain = true;
                return false;
            }
        }
        true
    }

    /// The receipt is answered once they are durable.
    pub fn keep(&mut self, watermarks: &Watermarks, receipt: Receipt) {
        self.sequencer.watermarks.merge(watermarks);
        self.writer.request_with(receipt);
    }

    /// It takes no more jobs. `has_ended` is whether it has no attempt open, and starts none.
    pub fn retire(&mut self, has_ended: bool, is_damaged: bool, now: Timestamp) {
        self.keep_only(&BTreeSet::new());
        self.withdraw();
        if has_ended {
            self.writer.end(!is_damaged && self.shared_until.is_none_or(|until| until <= now));
        }
    }

    fn keep_only(&mut self, homes: &BTreeSet<Slot>) {
        if self.claims.keep_only(homes) {
            self.writer.request();
        }
    }

    pub fn withdraw(&mut self) {
        if self.claims.withdraw() {
            self.writer.request();
        }
    }

    /// For an active JobDB. `answered` must follow a query.
    pub fn step(
        &mut self,
        offered: &BTreeSet<Slot>,
        homes: &BTreeSet<Slot>,
        scheduler: &mut Scheduler,
        now: Timestamp,
    ) -> Option<Query> {
        if self.shared_until.take_if(|until| *until <= now).is_some() {
            self.unblock(scheduler, now);
        }
        let mut needed = offered.iter().chain(self.stranded.iter().flat_map(|(slots, _)| slots));
        let lacks_some = needed.any(|slot| homes.contains(slot) && !self.slots().contains(slot));
        let needs_survey =
            lacks_some || self.claims.has_surplus(homes) || self.stranded.is_some() || self.has_unknown_drain;
        match self.claims.step() {
            Step::Claiming { is_committed: true } => self.claims.confirm(),
            Step::Idle if needs_survey && self.predecessors.may_survey(now) => {
                self.has_unknown_drain = false;
                self.claims.consider(&homes.iter().copied().filter(|_| lacks_some).collect());
            }
            Step::Idle => return self.predecessors.follow(self.claims.held(), needs_survey, now),
            _ => return None,
        }
        Some(self.predecessors.survey())
    }

    /// Without findings, a survey has failed. `jitter` is from `0..1`.
    pub fn answered(
        &mut self,
        findings: Option<Findings>,
        homes: &BTreeSet<Slot>,
        scheduler: &mut Scheduler,
        jitter: f64,
        now: Timestamp,
    ) {
        let Some(Findings { others, claimed, watermarks, .. }) = findings else {
            self.predecessors.survey_failed(now);
            return self.withdraw();
        };
        let (step, has_changed) = (self.claims.step(), self.predecessors.learn(others, self.claims.held(), now));
        if matches!(step, Step::Considering | Step::Confirming) {
            self.predecessors.survey_passed(jitter, now);
            self.rival = self.claims.surveyed(&claimed);
            // Only now is it known that others can take what it lets go.
            self.keep_only(homes);
            if step == Step::Confirming {
                self.sequencer.watermarks.merge(&watermarks);
            }
            if self.claims.awaits_commit() || (step == Step::Confirming && self.rival.is_some()) {
                self.writer.request();
            }
        }
        if has_changed || step == Step::Confirming {
            self.unblock(scheduler, now);
        }
    }

    fn unblock(&mut self, scheduler: &mut Scheduler, now: Timestamp) {
        let is_blocked = |key| self.shared_until.is_some() || self.is_blocked(key);
        let slots = &scheduler.keys().unblock(self.generation, is_blocked) - self.slots();
        let since = self.stranded.as_ref().map_or(now, |(_, since)| *since);
        self.stranded = (!slots.is_empty()).then_some((slots, since));
    }

    /// Comes before the commit takes any job, and when the scheduler has those of all earlier ones. Returns the jobs
    /// that it must take first.
    pub fn prepare(&mut self, commit: &mut Commit, transitions: u64, scheduler: &mut Scheduler) -> Vec<Arc<Job>> {
        let inherited = self.sequencer.begin_commit(scheduler.keys().take_ended(self.generation));
        if self.writer.is_due() {
            if self.claims.let_go() {
                self.unblock(scheduler, commit.began);
            }
            let mut live_keys = scheduler.keys().live(self.generation, self.claims.held());
            live_keys.extend(
                inherited.iter().filter_map(|job| job.key_hash()).filter(|key| !self.slots().contains(&key.slot())),
            );
            self.sequencer.watermarks.forget_silent_streams(commit.offset.wall(commit.began));
            let content = (self.claims.claimed(), sorted(live_keys), self.sequencer.watermarks.clone());
            self.writer.write(content, self.claims.awaits_commit(), transitions, commit);
        }
        inherited
    }

    /// The last handover has been committed. Returns what it leaves, if it claims nothing any more.
    pub fn published(&mut self, db: &Arc<dyn JobDb>) -> Option<Inheritance> {
        let handover = self.writer.last()?.clone();
        self.claims.committed(&handover.claimed);
        handover.claimed.is_empty().then(|| self.inheritance(db, handover, Vec::new()))
    }

    /// What it leaves while a commit hangs: every key is live whose end may not have been written.
    pub fn recall(&self, db: &Arc<dyn JobDb>, scheduler: &mut Scheduler) -> Inheritance {
        let (jobs, mut live_keys) = self.sequencer.in_doubt();
        live_keys.extend(scheduler.keys().live(self.generation, &BTreeSet::new()));
        live_keys.extend(scheduler.keys().take_ended(self.generation));
        self.inheritance(db, Arc::new(Handover { live_keys: sorted(live_keys), ..Handover::default() }), jobs)
    }

    fn inheritance(&self, db: &Arc<dyn JobDb>, handover: Arc<Handover>, in_doubt: Vec<Arc<Job>>) -> Inheritance {
        let mut predecessors = self.predecessors.known.clone();
        predecessors.insert(db.name().to_owned(), Other { db: db.clone(), version: None, handover });
        Inheritance { predecessors, watermarks: self.sequencer.watermarks.clone(), in_doubt }
    }

    /// Takes the slots that it has claimed from the JobDB before it.
    pub fn succeed(&mut self, inheritance: Inheritance, scheduler: &mut Scheduler, now: Timestamp) {
        if self.claims.step() != (Step::Inheriting { is_committed: true }) {
            return self.withdraw();
        }
        self.claims.take_wanted();
        self.sequencer.watermarks.merge(&inheritance.watermarks);
        if !inheritance.in_doubt.is_empty() {
            self.writer.request();
        }
        (self.predecessors.known, self.sequencer.inherited) = (inheritance.predecessors, inheritance.in_doubt);
        self.unblock(scheduler, now);
    }
}

fn sorted(mut keys: Vec<KeyHash>) -> Vec<KeyHash> {
    keys.sort_unstable();
    keys.dedup();
    keys
}

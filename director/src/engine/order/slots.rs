//! One JobDB's order slots: taking them, numbering their jobs, holding keys back, and letting them go.

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::limits::LEASE;
use centrifuge_schemas::order::{Arrival, Handover, KeyHash, Slot, Watermarks};
use centrifuge_schemas::{Job, Submission, Timestamp};
use centrifuge_storage::jobdb::JobDb;

use super::homes::Homes;
use super::others::{Found, Look, Other, Others};
use super::publisher::Publisher;
use crate::engine::answer::Receipt;
use crate::engine::journal::Commit;
use crate::scheduler::{Generation, Scheduler};

/// Between two readings of the handovers that keys wait for. Surveys are up to four times as far apart, at random, so
/// that two JobDBs do not keep each other out.
const LOOK_PAUSE: Duration = Duration::from_millis(40);
/// After a survey that has failed, as while a server is down.
const FAILED_SURVEY_PAUSE: Duration = Duration::from_secs(1);
/// How long jobs are held in a slot that it lacks before it is cycled. After a restart it may get the slot back.
const STRANDED_TIME: Duration = Duration::from_secs(3);

#[derive(Default)]
enum Taking {
    #[default]
    Nothing,
    /// A survey shows whether a claim is worth a commit.
    Considering(BTreeSet<Slot>),
    Claiming(Claim),
    /// The survey after the claim.
    Confirming(BTreeSet<Slot>),
    /// From the JobDB before it.
    Inheriting(Claim),
}

struct Claim {
    slots: BTreeSet<Slot>,
    is_committed: bool,
}

/// What a JobDB that has let all its slots go leaves to the next.
pub struct Legacy {
    others: Others,
    watermarks: Watermarks,
    /// New jobs that it may or may not have stored. The watermarks cover them, so the next must store them too.
    in_doubt: Vec<Arc<Job>>,
}

pub struct Slots {
    generation: Generation,
    held: BTreeSet<Slot>,
    /// The part of `held` that goes with the next commit.
    leaving: BTreeSet<Slot>,
    taking: Taking,
    pub watermarks: Watermarks,
    others: Others,
    /// `None` while a look is under way.
    look_at: Option<Timestamp>,
    survey_at: Timestamp,
    /// A survey has just passed, so others can take the slots that it lets go.
    may_let_go: bool,
    /// The keys of which the latest commit has a job or an end, and its new ordered jobs.
    latest_keys: Vec<KeyHash>,
    latest_jobs: Vec<Arc<Job>>,
    /// For the next commit.
    pub inherited_jobs: Vec<Arc<Job>>,
    /// A drain has brought jobs of a JobDB that `others` lacks.
    has_stranger: bool,
    rival: Option<String>,
    /// The slots that it lacks and holds jobs back in, and since when it has any.
    stranded: Option<(BTreeSet<Slot>, Timestamp)>,
    /// Until then its former owner may still start attempts, so the jobs that were recovered are held.
    shared_until: Option<Timestamp>,
    /// The scheduler has all of its live jobs. Until then it writes no handover.
    is_complete: bool,
    at_rest: Option<bool>,
    pub publisher: Publisher,
    /// Of those who have given it watermarks.
    receipts: Vec<Receipt>,
}

impl Slots {
    pub fn new(generation: Generation, is_adopted: bool) -> Self {
        Self {
            generation,
            held: BTreeSet::new(),
            leaving: BTreeSet::new(),
            taking: Taking::Nothing,
            watermarks: Watermarks::default(),
            others: Others::new(),
            look_at: Some(Timestamp::ZERO),
            survey_at: Timestamp::ZERO,
            may_let_go: false,
            latest_keys: Vec::new(),
            latest_jobs: Vec::new(),
            inherited_jobs: Vec::new(),
            has_stranger: false,
            rival: None,
            stranded: None,
            shared_until: None,
            is_complete: !is_adopted,
            at_rest: None,
            publisher: Publisher::default(),
            receipts: Vec::new(),
        }
    }

    pub fn held(&self) -> &BTreeSet<Slot> {
        &self.held
    }

    /// The name of a JobDB that has a slot which this one wants.
    pub fn rival(&self) -> Option<&str> {
        self.rival.as_deref()
    }

    pub fn is_blocked(&self, key: KeyHash) -> bool {
        !self.held.contains(&key.slot()) || self.others.values().any(|other| other.handover.has_key(key))
    }

    /// Whether it needs steps though nothing else happens.
    pub fn is_busy(&self) -> bool {
        !matches!(self.taking, Taking::Nothing) || !self.others.is_empty()
    }

    /// Otherwise it does not matter any more why its last look failed.
    pub fn has_looked_lately(&self, now: Timestamp) -> bool {
        self.look_at.is_none_or(|at| now.since(at) < STRANDED_TIME)
    }

    pub fn has_let_go(&self) -> bool {
        self.held.is_empty() && !self.publisher.is_due
    }

    pub fn needs_cycle(&self, now: Timestamp) -> bool {
        self.stranded.as_ref().is_some_and(|(_, since)| now.since(*since) >= STRANDED_TIME)
    }

    /// The handover that an adopted JobDB had. `is_shared` is whether its former owner may be running.
    pub fn adopt(&mut self, handover: Arc<Handover>, is_shared: bool, now: Timestamp) {
        self.watermarks.merge(&handover.watermarks);
        self.shared_until = (is_shared && !handover.at_rest).then_some(now + LEASE);
        self.publisher.last = Some(handover);
    }

    /// All of an adopted JobDB's live jobs are in the scheduler, where they are held.
    pub fn recovered(&mut self, scheduler: &mut Scheduler, now: Timestamp) {
        (self.is_complete, self.publisher.is_due) = (true, self.publisher.last.is_some());
        self.stop_holding(scheduler, now);
    }

    /// Gives a new job of a slot that it holds its number. False if that job has been stored before.
    pub fn number(&mut self, job: &mut Arc<Job>, wall: Timestamp) -> bool {
        let (slot, id) = (Slot::of(&job.queue), job.id);
        let Some(order) = &mut Arc::make_mut(job).order else { return true };
        if order.position().is_some_and(|position| self.watermarks.covers(slot, position, id)) {
            return false;
        }
        order.sequence = self.watermarks.next_sequence(wall);
        self.watermarks.note(slot, order.position(), id, order.sequence);
        self.latest_jobs.push(job.clone());
        true
    }

    /// Whether the drained jobs among these are awaited. One that is not comes from a Manager that was frozen, and
    /// would follow later jobs of its key; or else from a JobDB that the next survey finds.
    pub fn awaits(&mut self, jobs: &[Submission]) -> bool {
        let mut is_awaited = |job: &Job| match job.order.as_deref().map(|order| (order, &order.arrival)) {
            Some((order, Arrival::Drain(name))) => {
                let key = *self.latest_keys.push_mut(order.turn(&job.queue).key);
                self.others.get(&**name).is_some_and(|other| other.handover.has_key(key))
            }
            _ => true,
        };
        let awaits_all = jobs.iter().filter(|job| job.slot().is_some()).all(|job| is_awaited(job.job()));
        self.has_stranger |= !awaits_all;
        awaits_all
    }

    /// The receipt is answered once they are durable.
    pub fn keep(&mut self, watermarks: &Watermarks, receipt: Receipt) {
        self.watermarks.merge(watermarks);
        self.receipts.push(receipt);
        self.publisher.is_due = true;
    }

    fn keep_only(&mut self, is_wanted: impl Fn(Slot) -> bool) {
        self.leaving = self.held.iter().copied().filter(|slot| !is_wanted(*slot)).collect();
        self.publisher.is_due |= !self.leaving.is_empty();
    }

    /// It takes no more jobs. `has_ended` is whether it has no attempt open, and starts none.
    pub fn retire(&mut self, has_ended: bool, is_damaged: bool, now: Timestamp) {
        self.keep_only(|_| false);
        self.withdraw();
        if has_ended && self.at_rest.is_none() {
            // The drainer makes the handover anew unless it is at rest, which also brings in any job that was damaged.
            self.at_rest = Some(!is_damaged && self.shared_until.is_none_or(|until| until <= now));
            self.publisher.is_due |= self.is_complete && self.publisher.last.is_some();
        }
    }

    pub fn withdraw(&mut self) {
        self.publisher.is_due |= !matches!(take(&mut self.taking), Taking::Nothing | Taking::Considering(_));
    }

    /// Claims the slots of the JobDB before it. False if that has none.
    pub fn inherit(&mut self, old: &mut Self) -> bool {
        let slots = if self.is_complete { old.held.clone() } else { BTreeSet::new() };
        old.leaving.clear();
        self.publisher.is_due = !slots.is_empty();
        if self.publisher.is_due {
            self.taking = Taking::Inheriting(Claim { slots, is_committed: false });
        }
        self.publisher.is_due
    }

    pub fn has_claimed_inheritance(&self) -> bool {
        matches!(self.taking, Taking::Inheriting(Claim { is_committed: true, .. }))
    }

    pub fn succeed(&mut self, legacy: Legacy, scheduler: &mut Scheduler, now: Timestamp) {
        let Taking::Inheriting(Claim { slots, is_committed: true }) = &self.taking else { return self.withdraw() };
        self.held.extend(slots);
        self.watermarks.merge(&legacy.watermarks);
        (self.others, self.inherited_jobs, self.taking) = (legacy.others, legacy.in_doubt, Taking::Nothing);
        self.publisher.is_due |= !self.inherited_jobs.is_empty();
        self.stop_holding(scheduler, now);
    }

    /// For an active JobDB. `looked` must follow a look.
    pub fn step(
        &mut self,
        offered: &BTreeSet<Slot>,
        homes: &Homes,
        scheduler: &mut Scheduler,
        now: Timestamp,
    ) -> Option<Look> {
        if self.shared_until.take_if(|until| *until <= now).is_some() {
            self.stop_holding(scheduler, now);
        }
        if take(&mut self.may_let_go) {
            self.keep_only(|slot| homes.contains(slot));
        }
        self.look_at.filter(|at| *at <= now)?;
        let mut needed = offered.iter().chain(self.stranded.iter().flat_map(|(slots, _)| slots));
        let lacks_some = needed.any(|slot| homes.contains(*slot) && !self.held.contains(slot));
        let has_surplus = self.held.difference(homes.all()).any(|slot| !self.leaving.contains(slot));
        let needs_survey = lacks_some || has_surplus || self.has_stranger;
        let look = match &mut self.taking {
            Taking::Claiming(Claim { slots, is_committed: true }) => {
                self.taking = Taking::Confirming(take(slots));
                Look::Survey(self.others.clone())
            }
            Taking::Nothing if needs_survey && now >= self.survey_at => {
                let wanted = if lacks_some { homes.all() - &self.held } else { BTreeSet::new() };
                (self.taking, self.has_stranger) = (Taking::Considering(wanted), false);
                Look::Survey(self.others.clone())
            }
            Taking::Nothing => {
                let is_awaited = |other: &Other| self.held.iter().any(|slot| other.handover.has_keys_in(*slot));
                let has_awaited = self.others.values().any(is_awaited);
                self.others.retain(|_, other| is_awaited(other) || (needs_survey && !has_awaited));
                has_awaited.then(|| Look::Follow(self.others.clone()))?
            }
            _ => return None,
        };
        self.look_at = None;
        Some(look)
    }

    /// `jitter` is from `0..1`.
    pub fn looked(&mut self, found: Option<Found>, scheduler: &mut Scheduler, jitter: f64, now: Timestamp) {
        self.look_at = Some(now + LOOK_PAUSE);
        let Some(mut found) = found else {
            self.survey_at = now + FAILED_SURVEY_PAUSE;
            return self.withdraw();
        };
        // One that still claims what this one holds is from before its server went down, and names none of those keys.
        for (name, other) in found.others.iter_mut().filter(|(_, it)| !it.handover.claimed.is_disjoint(&self.held)) {
            self.others.get(name).inspect(|known| other.clone_from(known));
        }
        let is_same =
            |(name, known): (&String, &Other)| found.others.get(name).is_some_and(|it| it.version == known.version);
        let mut has_changed = !self.others.iter().all(is_same);
        self.others = found.others;
        if let Taking::Considering(wanted) | Taking::Confirming(wanted) = &self.taking {
            let slots = BTreeSet::from_iter(wanted.iter().copied().filter(|slot| !found.claimed.contains_key(slot)));
            self.rival = wanted.iter().find_map(|slot| found.claimed.get(slot)).cloned();
            (self.survey_at, self.may_let_go) = (now + LOOK_PAUSE.mul_f64(1.0 + 3.0 * jitter), true);
            match take(&mut self.taking) {
                Taking::Confirming(claimed) => {
                    self.publisher.is_due |= slots != claimed;
                    self.held.extend(slots);
                    self.watermarks.merge(&found.watermarks);
                    has_changed = true;
                }
                _ if slots.is_empty() => {}
                _ => {
                    self.taking = Taking::Claiming(Claim { slots, is_committed: false });
                    (self.publisher.is_due, self.look_at) = (true, Some(now));
                }
            }
        }
        if has_changed {
            self.stop_holding(scheduler, now);
        }
    }

    fn stop_holding(&mut self, scheduler: &mut Scheduler, now: Timestamp) {
        let is_blocked = |key| self.shared_until.is_some() || self.is_blocked(key);
        let slots = &scheduler.keys().stop_holding(self.generation, is_blocked) - &self.held;
        let since = self.stranded.as_ref().map_or(now, |(_, since)| *since);
        self.stranded = (!slots.is_empty()).then_some((slots, since));
    }

    /// Comes before the commit takes any job, and when the scheduler has those of all earlier ones.
    pub fn prepare(&mut self, commit: &mut Commit, transitions: u64, scheduler: &mut Scheduler) {
        (self.latest_keys, self.latest_jobs) =
            (scheduler.keys().take_ended(self.generation), self.inherited_jobs.clone());
        if !self.publisher.is_due {
            return;
        }
        if !self.leaving.is_empty() {
            self.held = &self.held - &take(&mut self.leaving);
            self.stop_holding(scheduler, commit.began);
        }
        let mut claimed = self.held.clone();
        let mut is_awaited = !self.receipts.is_empty();
        match &self.taking {
            Taking::Claiming(claim) | Taking::Inheriting(claim) => {
                claimed.extend(&claim.slots);
                is_awaited |= !claim.is_committed;
            }
            Taking::Confirming(slots) => claimed.extend(slots),
            Taking::Nothing | Taking::Considering(_) => {}
        }
        self.watermarks.forget_silent_streams(commit.offset.wall(commit.began));
        let (live_keys, watermarks) = (scheduler.keys().live(self.generation, &self.held), self.watermarks.clone());
        let handover = Handover { claimed, live_keys, watermarks, at_rest: self.at_rest == Some(true) };
        commit.batch.handover = self.publisher.offer(handover, is_awaited, transitions, commit.began);
        commit.receipts.append(&mut self.receipts);
    }

    /// The last handover has been committed. Returns what it leaves, if it claims nothing any more.
    pub fn published(&mut self, db: &Arc<dyn JobDb>) -> Option<Legacy> {
        let handover = self.publisher.last.clone()?;
        if let Taking::Claiming(claim) | Taking::Inheriting(claim) = &mut self.taking {
            claim.is_committed |= claim.slots.is_subset(&handover.claimed);
        }
        handover.claimed.is_empty().then(|| self.legacy(db, handover, Vec::new()))
    }

    /// What it leaves while a commit hangs: every key is live whose end may not have been written.
    pub fn recall(&mut self, db: &Arc<dyn JobDb>, scheduler: &mut Scheduler) -> Legacy {
        let mut live_keys = scheduler.keys().live(self.generation, &BTreeSet::new());
        live_keys.extend(scheduler.keys().take_ended(self.generation).iter().chain(&self.latest_keys));
        live_keys.extend(self.latest_jobs.iter().filter_map(|job| Some(job.order.as_ref()?.turn(&job.queue).key)));
        live_keys.sort_unstable();
        live_keys.dedup();
        self.legacy(db, Arc::new(Handover { live_keys, ..Handover::default() }), self.latest_jobs.clone())
    }

    fn legacy(&self, db: &Arc<dyn JobDb>, handover: Arc<Handover>, in_doubt: Vec<Arc<Job>>) -> Legacy {
        let mut others = self.others.clone();
        others.insert(db.name().to_owned(), Other { db: db.clone(), version: None, handover });
        Legacy { others, watermarks: self.watermarks.clone(), in_doubt }
    }
}

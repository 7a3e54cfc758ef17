//! One task that owns all of a Director's state, as a loop over parts. The parts decide: they take events and the time,
//! and return what is to be done. `tasks` does it, and each task ends in one `Event`.
//!
//! Each turn of the loop handles a `Command` or the events that have come, and then takes a `step`:
//!
//! 1. The scheduler learns of new settings, pairs and members, and does its upkeep.
//! 2. If a `tick` is due: the quota is brought up to date, `admission` refuses offers that have waited too long,
//!    archivers and exporters start their writes, `lifecycle` releases and asks for JobDBs, `order` takes and lets go of
//!    order slots, and `status` is published.
//! 3. While the journal has its lease, the scheduler chooses attempts, and `attempts` starts those that have a payload.
//! 4. Jobs that were given up go to the journals, and prefetchers start their reads.
//! 5. Journals begin the commits that are due, as they do before 3 too. The active JobDB's takes the offers that
//!    `admission` lets in.
//!
//! What depends on a commit having passed is in `on_committed`: `intake` hands new jobs to the scheduler, their senders
//! are answered, finished jobs are counted and go to the exporters, and those that were given up go to the archiver.

mod actions;
mod admission;
mod answer;
mod archiver;
mod attempts;
mod cache;
mod command;
mod export;
mod exporter;
#[cfg(test)]
mod fixtures;
mod flush;
mod intake;
mod journal;
mod lifecycle;
mod order;
mod outage;
mod owned_jobdb;
mod prefetcher;
mod quota;
mod status;
mod tasks;
mod trails;
mod upload;

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::LinkError;
use centrifuge_cluster::registry::{Owned, Ownership};
use centrifuge_cluster::sources::Update;
use centrifuge_schemas::control::{ClosingJobDb, Demand, Member, Phase, Report};
use centrifuge_schemas::limits::LEASE;
use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::{Tally, Timestamp};
use centrifuge_storage::jobdb::{Page, Place};
use centrifuge_storage::{Result as Stored, StorageError};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use crate::clock::Clock;
use crate::metrics::Metrics;
use crate::options::{DirectorOptions, DirectorParts};
use crate::pair_health::PairHealth;
use crate::scheduler::{Generation, Scheduler};

pub use answer::Answer;
pub use command::{Command, Progress};
pub use flush::Flush;

use admission::{Admission, Offer, Pressure};
use answer::answer;
use archiver::ArchiveWork;
use attempts::Attempts;
use intake::{Intake, Written};
use journal::Commit;
use lifecycle::Lifecycle;
use order::slots::{OrderSlots, Question};
use owned_jobdb::{OwnedJobDb, Stage};
use quota::Load;
use status::Status;
use tasks::{Event, Tasks};

/// How often slow matters are looked at: while anything is under way, and while nothing is.
const TICK: Duration = Duration::from_millis(50);
const IDLE_TICK: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum DirectorError {
    #[error("{0}")]
    Storage(#[from] StorageError),
    #[error("a task of the Director died: {0}")]
    Task(#[from] JoinError),
    #[error("stopped without writing down the last outcomes, so those jobs will be sent again: {0}")]
    Unwritten(String),
}

pub struct Engine {
    admission: Admission,
    intake: Intake,
    scheduler: Scheduler,
    attempts: Attempts,
    jobdbs: Lifecycle,
    slots: OrderSlots,
    status: Status,
    tasks: Tasks,
    options: DirectorOptions,
    settings: watch::Receiver<Arc<Settings>>,
    pairs: mpsc::UnboundedReceiver<Update>,
    members: watch::Receiver<Vec<Member>>,
    metrics: Metrics,
    clock: Clock,
    random: SmallRng,
    next_tick: Timestamp,
}

impl Engine {
    pub fn new(
        options: DirectorOptions,
        parts: DirectorParts,
        health: Arc<PairHealth>,
        metrics: Metrics,
        readiness: watch::Sender<Result<(), String>>,
    ) -> Self {
        let DirectorParts { fleet, sources, archive, sinks, mut settings, tracer, transport } = parts;
        let mut random = SmallRng::seed_from_u64(options.seed);
        let (id, address) = (options.id.clone(), options.address.clone());
        let member = Member { id: id.clone(), address, accepting: false, has_share: false };
        let mut members = fleet.watch_members();
        members.mark_changed();
        let scheduler = Scheduler::new(id, options.capacity(), settings.borrow_and_update().clone(), random.random());
        let ownership = Arc::new(Ownership::join(fleet.clone(), member.clone()));
        Self {
            admission: Admission::new(options.limits.max_bytes, metrics.clone()),
            intake: Intake::default(),
            scheduler,
            attempts: Attempts::new(
                options.limits.payload_cache,
                sinks.iter().any(|sink| sink.wants_all()),
                metrics.clone(),
            ),
            jobdbs: Lifecycle::new(options.cycling.cycle_size, sinks, metrics.clone()),
            slots: OrderSlots::new(member.id.clone()),
            status: Status::new(member, readiness, metrics.clone()),
            tasks: Tasks { running: JoinSet::new(), fleet, ownership, archive, transport, health, tracer },
            clock: Clock::new(options.wall_clock.clone()),
            options,
            settings,
            pairs: sources.subscribe(),
            members,
            metrics,
            random,
            next_tick: Timestamp::ZERO,
        }
    }

    pub async fn run(
        mut self,
        mut inbox: mpsc::Receiver<Command>,
        stop: CancellationToken,
    ) -> Result<(), DirectorError> {
        let alarm = tokio::time::sleep(Duration::ZERO);
        let stop = stop.cancelled();
        tokio::pin!(alarm, stop);
        let clock = self.clock.clone();
        while !(self.jobdbs.stopping && self.jobdbs.owned.is_empty()) {
            let deadline = clock.instant(self.step(clock.now()));
            if alarm.is_elapsed() || deadline < alarm.deadline() {
                alarm.as_mut().reset(deadline);
            }
            tokio::select! {
                biased;
                () = &mut stop, if !self.jobdbs.stopping => {
                    self.jobdbs.stop(&mut self.scheduler, clock.now());
                    self.tick_soon();
                }
                Some(update) = self.pairs.recv() => self.scheduler.update_pairs(update, self.clock.offset(), clock.now()),
                Some(command) = inbox.recv() => self.on_command(command, clock.now()),
                Some(event) = self.tasks.running.join_next() => self.on_event(event?, clock.now())?,
                () = &mut alarm => {}
            }
            let now = clock.now();
            while let Some(event) = self.tasks.running.try_join_next() {
                self.on_event(event?, now)?;
            }
        }
        self.tasks.ownership.leave().await;
        self.jobdbs.unwritten.map_or(Ok(()), |cause| Err(DirectorError::Unwritten(cause)))
    }

    fn on_command(&mut self, command: Command, now: Timestamp) {
        match command {
            Command::Submit(mut jobs, receipt) => {
                intake::drop_erased(&mut jobs, &self.scheduler, &self.metrics.erased);
                let has_long_queue = self.scheduler.has_long_queue(jobs.iter().map(|job| &job.job().queue), now);
                let offer = Offer::new(jobs, receipt, has_long_queue, now);
                if self.jobdbs.active().is_some_and(|jobdb| !offer.slots.is_subset(jobdb.order.slots())) {
                    self.tick_soon();
                }
                let availability = self.status.availability(&self.jobdbs, now);
                let availability = availability.and_then(|()| self.slots.expects(&offer.slots, &self.jobdbs, now));
                self.admission.offer(offer, availability);
            }
            Command::KeepWatermarks(watermarks, receipt) => {
                match (self.status.availability(&self.jobdbs, now), self.jobdbs.owned.values_mut().next_back()) {
                    (Ok(()), Some(jobdb)) => jobdb.order.keep(&watermarks, receipt),
                    (refusal, _) => answer(receipt, refusal.map_err(|(_, cause)| LinkError::Refused(cause))),
                }
            }
            Command::EarlierJob(queue, rank, to) => {
                let generations = Vec::from_iter(self.jobdbs.owned.keys().copied());
                answer(to, self.scheduler.keys().earlier_job(&queue, rank, &generations));
            }
            Command::SetControls(controls, to) => {
                self.scheduler.set_pauses(controls.pauses);
                self.intake.actions.set(controls.actions, self.clock.wall());
                self.status.knows_pauses = true;
                self.tick_soon();
                answer(to, ());
            }
            Command::TakePairs(to) => {
                self.take_pairs(now);
                answer(to, ());
            }
            Command::Cycle(name, to) => {
                self.jobdbs.owned.values_mut().for_each(|jobdb| jobdb.has_erased |= jobdb.db.name() == name);
                self.jobdbs.manager_at = now;
                self.tick_soon();
                answer(to, ());
            }
            Command::Report(to) => answer(to, self.report(now)),
            // Only the leading Manager asks.
            Command::Demand(to) => {
                self.jobdbs.manager_at = now;
                self.tick_soon();
                let takes_jobs = status::phase(&self.jobdbs, now) == Phase::Ready;
                answer(to, Demand { takes_jobs, ..self.scheduler.demand(now) });
            }
            Command::ListQueues(mut survey, to) => {
                let done = survey.step(&self.scheduler, now);
                answer(to, if done { Break(survey.finish(self.clock.offset())) } else { Continue(survey) });
            }
            Command::ListDestinations(mut survey, to) => {
                let done = survey.step(&self.scheduler);
                answer(to, if done { Break(survey.finish(self.clock.offset())) } else { Continue(survey) });
            }
            Command::Retry(selector, to) => answer(to, self.scheduler.retry(&selector)),
            Command::Cancel(selector, to) => answer(to, self.scheduler.cancel(&selector)),
            Command::HasLeaving(to) => answer(to, self.scheduler.has_leaving()),
            Command::Flush(flush, to) => {
                let rest = if self.scheduler.has_leaving() { Some(flush) } else { flush.advance(&self.jobdbs) };
                self.write_out(rest.as_ref().is_some_and(Flush::needs_hurry), now);
                answer(to, rest);
            }
            Command::Applied(action, to) => answer(to, self.intake.actions.applied(&action)),
            Command::ProposeShares(shares, to) => {
                self.scheduler.propose_shares(shares, now);
                answer(to, ());
            }
            Command::ConfirmShares(epoch, to) => answer(to, self.scheduler.confirm_shares(epoch, now)),
        }
    }

    /// An event may be about a JobDB that has been let go since.
    fn on_event(&mut self, event: Event, now: Timestamp) -> Result<(), DirectorError> {
        match event {
            Event::Attempted(attempted) => {
                self.attempts.finish(*attempted, &mut self.jobdbs, &mut self.scheduler, self.clock.known_offset(), now);
            }
            Event::Committed(generation, (mut commit, result)) => match result {
                Ok(places) => self.on_committed(generation, *commit, places, now),
                Err(error @ (StorageError::Fenced | StorageError::Missing(_))) => {
                    self.lose(generation, &error, now);
                    commit.answer(&Err(LinkError::Refused(format!("the Director has lost its JobDB: {error}"))));
                }
                Err(error) => return Err(error.into()),
            },
            Event::Fetched(generation, Ok(fetched)) => {
                let Some(jobdb) = self.jobdbs.get(generation) else { return Ok(()) };
                for launch in self.attempts.fetched(fetched, jobdb, &mut self.scheduler, now) {
                    self.tasks.deliver(launch, self.scheduler.settings().clone());
                }
            }
            Event::Uploaded(generation, Ok(uploaded)) => {
                let Some(jobdb) = self.jobdbs.get(generation) else { return Ok(()) };
                jobdb.uploaded(uploaded, self.clock.known_offset());
            }
            Event::Exported(generation, (position, Ok(cursor))) => {
                let Some(jobdb) = self.jobdbs.get(generation) else { return Ok(()) };
                jobdb.exported(position, cursor);
                self.write_out(false, now);
            }
            Event::Rescanned(generation, Ok(page)) => {
                let Some(jobdb) = self.jobdbs.get(generation) else { return Ok(()) };
                jobdb.note_damage(&page.damaged);
                jobdb.archiver.rescanned(&page);
                self.write_out(false, now);
            }
            Event::Adopted(generation, Ok(handover)) => {
                let Some(jobdb) = self.jobdbs.get(generation) else { return Ok(()) };
                if let Some(handover) = handover {
                    jobdb.order.adopt(handover, self.options.jobdb_folder.is_none(), now);
                }
                self.tasks.recover(jobdb, None);
            }
            Event::Answered(generation, found) => {
                let Some(jobdb) = self.jobdbs.get(generation) else { return Ok(()) };
                self.slots.answered(&mut jobdb.order, found, &mut self.scheduler, self.random.random(), now);
            }
            Event::Kept(generation, Ok(true)) => {
                self.slots.kept(generation, &mut self.jobdbs, &mut self.scheduler, now)
            }
            Event::Kept(_, Ok(false)) => {}
            Event::Kept(_, Err(error)) => self.slots.outage.report(&error),
            Event::Adopted(generation, Err(error))
            | Event::Fetched(generation, Err(error))
            | Event::Uploaded(generation, Err(error))
            | Event::Exported(generation, (_, Err(error)))
            | Event::Rescanned(generation, Err(error)) => self.lose(generation, &error, now),
            Event::Recovered(generation, page) => self.on_recovered(generation, page, now),
            Event::Took(owned) => {
                let Some(owned) = self.jobdbs.took(owned, now)? else { return Ok(()) };
                self.activate(owned, now);
            }
            Event::Measured(generation, space) => {
                // Whatever keeps the folder from being read shows in the commits.
                let space = space.inspect_err(|error| tracing::debug!(%error, "cannot measure the disk")).ok();
                self.admission.quota.measured(space, self.pressure().load.live, now);
                let Some((jobdb, space)) = self.jobdbs.get(generation).zip(space) else { return Ok(()) };
                jobdb.measured(space.named);
            }
            Event::Released => {}
        }
        Ok(())
    }

    fn on_committed(&mut self, generation: Generation, mut commit: Commit, places: Vec<Option<Place>>, now: Timestamp) {
        let (mut jobdb, took) = (self.jobdbs.get(generation), now.since(commit.began));
        self.metrics.commit_seconds.observe(took.as_secs_f64());
        self.metrics.duplicates.inc_by(places.iter().filter(|place| place.is_none()).count() as u64);
        for Written { job, summary, moved, history } in intake::written(&mut commit, places) {
            if !moved {
                self.status.count_accepted();
            }
            self.tasks.tracer.written(&job, &commit.jobdb, took);
            if let Some(jobdb) = &mut jobdb
                && let Some(claim) = self.intake.resume(&summary, moved, jobdb, &mut self.scheduler, commit.offset, now)
            {
                self.attempts.cache.offer(job, summary.size, claim, now);
                self.attempts.resume(&summary, history);
            }
        }
        self.scheduler.shed(now);
        commit.answer(&Ok(()));
        let Some(jobdb) = jobdb else { return };
        for (_, step) in commit.batch.transitions.iter().filter(|(_, step)| !step.state.is_live()) {
            self.status.count_finished(step);
        }
        jobdb.lease.renew(self.clock.instant(commit.began + LEASE));
        let has_handover = commit.batch.handover.is_some();
        jobdb.committed(commit, now);
        if has_handover {
            self.slots.published(generation, &mut self.jobdbs, &mut self.scheduler, now);
            self.tick_soon();
        }
        self.write_out(false, now);
    }

    fn on_recovered(&mut self, generation: Generation, page: Stored<Page>, now: Timestamp) {
        let Some(jobdb) = self.jobdbs.get(generation).filter(|jobdb| jobdb.stage == Stage::Recovering) else { return };
        let page = match page {
            Ok(page) => page,
            // Such as a damaged file. New jobs go to the next JobDB, and the drainer saves what it can of this one.
            Err(StorageError::Invalid(cause) | StorageError::Damaged(cause)) => {
                tracing::error!(cause, "cannot recover all of a JobDB");
                jobdb.damage = Some(format!("cannot recover all of its jobs: {cause}"));
                return;
            }
            Err(error) => return self.lose(generation, &error, now),
        };
        jobdb.recovered(&page);
        if page.next.is_some() {
            self.tasks.recover(jobdb, page.next);
        }
        // After a fence, this process's own counts may be in here.
        if generation == Generation(1) {
            self.status.tally += page.finished;
            self.status.tally.accepted += page.jobs.len() as u64;
        }
        let offset = self.clock.offset();
        for job in &page.jobs {
            if self.intake.resume(job, true, jobdb, &mut self.scheduler, offset, now).is_some() {
                self.attempts.resume(job, Vec::new());
            }
        }
        if page.next.is_none() {
            jobdb.order.recovered(&mut self.scheduler, now);
            self.tick_soon();
        }
    }

    fn activate(&mut self, owned: Owned, now: Timestamp) {
        // Directors that started together should not cycle together.
        let cycle_at = now + self.options.cycling.cycle_after.mul_f64(self.random.random_range(0.9..1.1));
        let jobdb = self.jobdbs.activate(owned, cycle_at, now);
        self.scheduler.begin(jobdb.generation);
        if jobdb.stage == Stage::Recovering {
            self.tasks.adopt(jobdb);
        }
        self.slots.activated(&mut self.jobdbs);
        self.tick_soon();
    }

    fn lose(&mut self, generation: Generation, error: &StorageError, now: Timestamp) {
        let Some(jobdb) = self.jobdbs.lose(generation, &mut self.scheduler, now) else { return };
        tracing::warn!(jobdb = jobdb.db.name(), %error, "lost the JobDB");
        self.release(jobdb);
        self.tick_soon();
    }

    fn release(&mut self, jobdb: OwnedJobDb) {
        self.scheduler.keys().forget(jobdb.generation);
        jobdb.lease.renew(self.clock.instant(Timestamp::ZERO));
        self.tasks.release(jobdb);
    }

    /// Does all that can be done now, and returns when to look again.
    fn step(&mut self, now: Timestamp) -> Timestamp {
        if self.settings.has_changed().unwrap_or(false) {
            self.scheduler.set_settings(self.settings.borrow_and_update().clone(), now);
        }
        self.take_pairs(now);
        if self.members.has_changed().unwrap_or(false) {
            let members = self.members.borrow_and_update().clone();
            self.scheduler.set_members(&members, now);
            self.slots.homes.set_members(&members);
            self.tick_soon();
        }
        self.scheduler.upkeep(now);
        if now >= self.next_tick {
            self.tick(now);
        }
        let may_start = self.status.knows_pauses
            && self.jobdbs.newest().is_some_and(|newest| newest.may_deliver(now) && !newest.journal.is_full(now));
        if may_start {
            // Under load, the JobDB would stand idle for as long as the attempts take to start.
            self.commit(now);
            self.start_attempts(now);
        }
        self.attempts.record_leaving(&mut self.jobdbs, &mut self.scheduler, now);
        for jobdb in self.jobdbs.owned.values_mut() {
            while let Some(jobs) = jobdb.prefetcher.next_read(&self.attempts.cache) {
                self.tasks.fetch(jobdb, jobs);
            }
        }
        let deadlines = [self.commit(now), self.scheduler.next_deadline(may_start)];
        deadlines.into_iter().flatten().fold(self.next_tick, Timestamp::min)
    }

    fn take_pairs(&mut self, now: Timestamp) {
        while let Ok(update) = self.pairs.try_recv() {
            self.scheduler.update_pairs(update, self.clock.offset(), now);
        }
    }

    fn start_attempts(&mut self, now: Timestamp) {
        self.jobdbs.close_lapsed(&mut self.scheduler, now);
        let mut starts = Vec::new();
        self.scheduler.poll(now, &mut starts);
        for start in starts {
            if let Some(launch) = self.attempts.start(start, &mut self.jobdbs, &mut self.scheduler) {
                self.tasks.deliver(launch, self.scheduler.settings().clone());
            }
        }
    }

    /// Begins the commits that are due, and returns when the next is.
    fn commit(&mut self, now: Timestamp) -> Option<Timestamp> {
        let pressure = self.pressure();
        let has_offer = self
            .jobdbs
            .active()
            .and_then(|jobdb| self.admission.first_admissible(pressure, jobdb.order.slots()))
            .is_some();
        loop {
            let dues = self.jobdbs.owned.values_mut().filter_map(|jobdb| Some((jobdb.commit_due(has_offer)?, jobdb)));
            let (due, jobdb) = dues.min_by_key(|(due, _)| *due)?;
            if due > now {
                return Some(due);
            }
            let mut commit = jobdb.journal.begin(self.clock.offset(), now)?;
            let inherited = jobdb.order.prepare(&mut commit, jobdb.journal.progress().1, &mut self.scheduler);
            self.intake.add_inherited(inherited, &mut commit, &self.scheduler);
            if jobdb.stage == Stage::Active {
                for mut offer in self.admission.admit(pressure, jobdb.order.slots()) {
                    intake::drop_erased(&mut offer.jobs, &self.scheduler, &self.metrics.erased);
                    if jobdb.order.admit_drained(&offer.jobs) {
                        self.metrics.duplicates.inc_by(self.intake.add(
                            offer,
                            &mut commit,
                            &mut jobdb.order.sequencer,
                            &self.scheduler,
                        ));
                    } else {
                        self.admission.refuse(offer, ("order", "no key waits for these ordered jobs".to_owned()));
                    }
                }
            }
            self.tasks.commit(jobdb, commit);
        }
    }

    fn tick(&mut self, now: Timestamp) {
        self.attempts.cache.sweep(now);
        self.update_quota(now);
        self.admission.refuse_unexpected(|slots| self.slots.expects(slots, &self.jobdbs, now));
        let (availability, pressure) = (self.status.availability(&self.jobdbs, now), self.pressure());
        self.admission.expire(availability, pressure, |slots| self.slots.obstacle(slots, &self.jobdbs), now);
        self.write_out(false, now);
        // Recovery must know what was cancelled meanwhile.
        if self.status.knows_pauses {
            self.jobdbs.wind_down(&mut self.scheduler, now).into_iter().for_each(|jobdb| self.release(jobdb));
            let lacks_disk = self.admission.lacks_disk(self.pressure().load.live);
            if let Some(want) = self.jobdbs.begin_take(&self.admission.quota, lacks_disk, now) {
                self.tasks.take(want);
            }
        }
        match self.slots.step(&self.admission.offered_slots(), &mut self.jobdbs, &mut self.scheduler, now) {
            Some(Question::Handovers(query)) if let Some(jobdb) = self.jobdbs.active() => self.tasks.ask(jobdb, query),
            Some(Question::Lock(generation)) if let Some(jobdb) = self.jobdbs.get(generation) => {
                self.tasks.check_lock(jobdb, self.clock.instant(jobdb.journal.confirmed_at()));
            }
            _ => {}
        }
        let (report, max_bytes) = (self.report(now), self.admission.quota.max_bytes());
        self.metrics.show(&report, max_bytes, self.scheduler.waiting_bytes(), self.scheduler.oldest_age(now));
        if let Some(member) = self.status.publish(&self.jobdbs, &self.scheduler, now) {
            self.tasks.ownership.announce(member);
        }
        let settled = self.status.announced.accepting
            && self.jobdbs.owned.len() == 1
            && !self.admission.has_offers()
            && self.jobdbs.newest().is_some_and(|jobdb| !jobdb.order.is_busy());
        self.next_tick = now + if settled && report.jobs.pending == 0 { IDLE_TICK } else { TICK };
    }

    /// Brings the next tick forward to now.
    fn tick_soon(&mut self) {
        self.next_tick = Timestamp::ZERO;
    }

    fn update_quota(&mut self, now: Timestamp) {
        let (active, has_offers) = (self.jobdbs.active(), self.admission.has_offers());
        let live = active.is_none_or(|jobdb| jobdb.stage != Stage::Recovering).then(|| self.pressure().load.live);
        let quota = &mut self.admission.quota;
        self.scheduler.set_room(quota.max_bytes(), quota.overflow_bytes(live));
        if let (Some(jobdb), Some(folder)) = (active, &self.options.jobdb_folder)
            && quota.begin_measuring(has_offers, now)
        {
            self.tasks.measure(jobdb, folder);
        }
    }

    /// Starts the archivers' and exporters' work that is due. With `hurry`, nothing waits for more to go with it.
    fn write_out(&mut self, hurry: bool, now: Timestamp) {
        let delay = if hurry || self.admission.quota.is_short() { Duration::ZERO } else { self.options.archive_delay };
        for jobdb in self.jobdbs.owned.values_mut() {
            match jobdb.archive_work(delay, now) {
                Some(ArchiveWork::Upload(jobs)) => {
                    self.tasks.upload(jobdb, jobs, self.clock.clone(), self.random.random())
                }
                Some(ArchiveWork::Rescan(after)) => self.tasks.rescan(jobdb, after),
                None => {}
            }
            for (position, work) in jobdb.export_work(hurry, now) {
                self.tasks.export(jobdb, position, work, self.metrics.outcomes_fetched.clone());
            }
        }
    }

    fn pressure(&self) -> Pressure {
        Pressure {
            load: Load { waiting: self.scheduler.waiting_bytes(), live: self.jobdbs.sum(|jobdb| jobdb.live_bytes) },
            has_max_jobs: self.scheduler.is_full(),
            is_saturated: self.scheduler.is_saturated() && self.attempts.cache.is_pressed(),
        }
    }

    fn report(&mut self, now: Timestamp) -> Report {
        let Self { jobdbs, slots, attempts, scheduler, .. } = self;
        let owned = || jobdbs.owned.values();
        let outages = owned().flat_map(|jobdb| [&jobdb.journal.outage, &jobdb.read_outage, &jobdb.archive_outage]);
        let sinks = owned().flat_map(|jobdb| &jobdb.exporters).map(|exporter| &exporter.outage);
        let outages =
            sinks.chain(outages).chain([&jobdbs.outage, &slots.outage]).filter_map(|outage| outage.describe());
        let damage = owned().filter_map(|jobdb| jobdb.damage.clone());
        let closing =
            |jobdb: &OwnedJobDb| ClosingJobDb { name: jobdb.db.name().to_owned(), queued: jobdb.stage.delivers() };
        Report {
            phase: status::phase(jobdbs, now),
            started_at: self.clock.offset().wall(self.clock.started_at),
            jobdb: jobdbs.active().map(|jobdb| jobdb.db.name().to_owned()),
            closing: owned().filter(|jobdb| !jobdb.stage.is_current()).map(closing).collect(),
            jobs: Tally { pending: jobdbs.sum(|jobdb| jobdb.live_jobs), ..self.status.tally },
            attempts: attempts.made,
            failed_attempts: attempts.failed,
            in_flight: scheduler.in_flight() as u64,
            archiving: jobdbs.sum(|jobdb| jobdb.archiver.waiting),
            queues: scheduler.queue_count() as u64,
            cache_bytes: attempts.cache.bytes(),
            problems: outages
                .chain(damage)
                .chain(self.admission.quota.problem(now))
                .chain(scheduler.pairs_problem())
                .collect(),
        }
    }
}

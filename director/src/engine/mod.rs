//! The async shell around the scheduler. One task owns all of a Director's state; whatever waits (a request, a commit,
//! a read, an upload) is a task of its own that ends in one `Event`.

mod actions;
mod archiving;
mod attempts;
mod fetching;
mod holding;
mod intake;
mod journal;
mod patience;
mod recovery;
mod room;
mod status;
mod tenure;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::Tracer;
use centrifuge_cluster::registry::{Controls, Owned, Ownership};
use centrifuge_schemas::control::Member;
use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::{Tally, Timestamp};
use centrifuge_storage::archive::Archive;
use centrifuge_storage::jobdb::{Page, Space};
use centrifuge_storage::{Result as Stored, StorageError};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use crate::cache::Cache;
use crate::clock::Clock;
use crate::metrics::Metrics;
use crate::scheduler::{Generation, Scheduler};
use crate::{DirectorOptions, DirectorParts, Transport};

use holding::Holding;

/// How often slow matters are looked at: while anything is under way, and while nothing is.
const TICK: Duration = Duration::from_millis(50);
const IDLE_TICK: Duration = Duration::from_millis(500);

pub type Call = Box<dyn FnOnce(&mut Engine, Timestamp) + Send>;

#[derive(Debug, thiserror::Error)]
pub enum DirectorError {
    #[error("{0}")]
    Storage(#[from] StorageError),
    #[error("a task of the Director died: {0}")]
    Task(#[from] JoinError),
    #[error("stopped without writing down the last outcomes, so those jobs will be sent again: {0}")]
    Unwritten(String),
}

enum Event {
    Attempted(attempts::Attempted),
    Committed(Generation, Box<journal::Commit>),
    Fetched(Generation, fetching::Fetched),
    Archived(Generation, Stored<archiving::Uploaded>),
    Rescanned(Generation, Stored<Page>),
    Recovered(Generation, Stored<Page>),
    Took(Stored<Option<Owned>>),
    Measured(Generation, Stored<Space>),
    Released,
}

pub struct Engine {
    pub scheduler: Scheduler,
    pub actions: actions::Actions,
    pub clock: Clock,
    options: DirectorOptions,
    random: SmallRng,
    cache: Cache,
    room: room::Room,
    /// The active JobDB, and those on their way out.
    holdings: BTreeMap<Generation, Holding>,
    active: Option<Generation>,
    tenure: tenure::Tenure,
    offers: VecDeque<intake::Offer>,
    tasks: JoinSet<Event>,
    ownership: Arc<Ownership>,
    archive: Arc<dyn Archive>,
    transport: Arc<dyn Transport>,
    tracer: Tracer,
    settings: watch::Receiver<Arc<Settings>>,
    members: watch::Receiver<Vec<Member>>,
    announced: Member,
    readiness: watch::Sender<Result<(), String>>,
    metrics: Metrics,
    tally: Tally,
    attempts: u64,
    failed_attempts: u64,
    /// Acceptance times never repeat, so they order a queue.
    accepted_at: Timestamp,
    knows_pauses: bool,
    stopping: bool,
    next_tick: Timestamp,
}

impl Engine {
    pub fn new(
        options: DirectorOptions,
        parts: DirectorParts,
        metrics: Metrics,
        readiness: watch::Sender<Result<(), String>>,
    ) -> Self {
        let DirectorParts { fleet, archive, mut settings, tracer, transport } = parts;
        let mut random = SmallRng::seed_from_u64(options.seed);
        let (id, address) = (options.id.clone(), options.address.clone());
        let announced = Member { id: id.clone(), address, accepting: false, has_share: false };
        let mut members = fleet.watch_members();
        members.mark_changed();
        let scheduler = Scheduler::new(id, options.capacity(), settings.borrow_and_update().clone(), random.random());
        Self {
            scheduler,
            actions: actions::Actions::default(),
            clock: Clock::new(options.wall_clock.clone()),
            random,
            cache: Cache::new(options.limits.payload_cache),
            room: room::Room::new(options.limits.max_bytes),
            holdings: BTreeMap::new(),
            active: None,
            tenure: tenure::Tenure::default(),
            offers: VecDeque::new(),
            tasks: JoinSet::new(),
            ownership: Arc::new(Ownership::join(fleet, announced.clone())),
            archive,
            transport,
            tracer,
            settings,
            members,
            announced,
            readiness,
            metrics,
            tally: Tally::default(),
            attempts: 0,
            failed_attempts: 0,
            accepted_at: Timestamp::ZERO,
            knows_pauses: false,
            stopping: false,
            next_tick: Timestamp::ZERO,
            options,
        }
    }

    pub async fn run(mut self, mut calls: mpsc::Receiver<Call>, stop: CancellationToken) -> Result<(), DirectorError> {
        let alarm = tokio::time::sleep(Duration::ZERO);
        let stop = stop.cancelled();
        tokio::pin!(alarm, stop);
        let clock = self.clock.clone();
        while !(self.stopping && self.holdings.is_empty()) {
            let deadline = clock.instant(self.step(clock.now()));
            if alarm.is_elapsed() || deadline < alarm.deadline() {
                alarm.as_mut().reset(deadline);
            }
            tokio::select! {
                biased;
                () = &mut stop, if !self.stopping => self.begin_stop(clock.now()),
                Some(call) = calls.recv() => call(&mut self, clock.now()),
                Some(event) = self.tasks.join_next() => self.handle(event?, clock.now())?,
                () = &mut alarm => {}
            }
            let now = clock.now();
            while let Some(event) = self.tasks.try_join_next() {
                self.handle(event?, now)?;
            }
        }
        self.ownership.leave().await;
        self.tenure.unwritten.map_or(Ok(()), |cause| Err(DirectorError::Unwritten(cause)))
    }

    pub fn set_controls(&mut self, controls: Controls) {
        self.scheduler.set_pauses(controls.pauses);
        self.actions.set(controls.actions, self.clock.wall());
        self.knows_pauses = true;
        self.tick_soon();
    }

    fn handle(&mut self, event: Event, now: Timestamp) -> Result<(), DirectorError> {
        match event {
            Event::Attempted(attempted) => self.on_attempted(attempted, now),
            Event::Committed(generation, commit) => self.on_committed(generation, *commit, now)?,
            Event::Fetched(generation, fetched) => self.on_fetched(generation, fetched, now),
            Event::Archived(generation, uploaded) => self.on_archived(generation, uploaded, now),
            Event::Rescanned(generation, page) => self.on_rescanned(generation, page, now),
            Event::Recovered(generation, page) => self.on_recovered(generation, page, now),
            Event::Took(owned) => self.on_took(owned, now)?,
            Event::Measured(generation, space) => self.on_measured(generation, space, now),
            Event::Released => {}
        }
        Ok(())
    }

    /// Does all that can be done now, and returns when to look again.
    fn step(&mut self, now: Timestamp) -> Timestamp {
        if self.settings.has_changed().unwrap_or(false) {
            self.scheduler.set_settings(self.settings.borrow_and_update().clone(), now);
        }
        if self.members.has_changed().unwrap_or(false) {
            self.scheduler.set_members(&self.members.borrow_and_update(), now);
        }
        self.scheduler.upkeep(now);
        if now >= self.next_tick {
            self.tick(now);
        }
        let may_start = self.may_start(now);
        if may_start {
            self.start_attempts(now);
        }
        self.record_leaving(now);
        self.fetch();
        let commit_at = self.commit(now);
        [Some(self.next_tick), commit_at, self.scheduler.next_deadline(may_start)]
            .into_iter()
            .flatten()
            .min()
            .unwrap_or(now)
    }

    fn tick(&mut self, now: Timestamp) {
        self.cache.sweep(now);
        self.tend_room(now);
        self.refuse_stale_offers(now);
        self.archive(now);
        // Recovery must know what was cancelled meanwhile.
        if self.knows_pauses {
            self.tend_tenure(now);
        }
        self.publish(now);
        let settled = self.announced.accepting && self.holdings.len() == 1 && self.offers.is_empty();
        let idle = settled && self.holdings.values().all(|holding| holding.live_jobs == 0);
        self.next_tick = now + if idle { IDLE_TICK } else { TICK };
    }

    /// Brings the next tick forward to now.
    fn tick_soon(&mut self) {
        self.next_tick = Timestamp::ZERO;
    }
}

//! The drainer: lock a JobDB, seal it, hand its live jobs to the Directors, export its outcomes, and drop it.
//!
//! It may be killed or frozen at any step. Once sealed, a JobDB gains no job; a job is marked `moved` only after a
//! Director has it; and the JobDB is dropped only after a whole scan, begun after the seal, has found nothing live.
//! None of that depends on still holding the lock. Jobs that cannot be decoded are set aside after that.
//! Before the first job moves, and after the last, it writes the JobDB's `handover` for ordered jobs.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::Router;
use centrifuge_cluster::registry::Session;
use centrifuge_schemas::control::Request;
use centrifuge_schemas::order::Arrival;
use centrifuge_schemas::{JobId, State, Submission, Timestamp, Transition, limits};
use centrifuge_storage::jobdb::{
    Batch, Claim, Cursor, Damage, Filter, JobDb, JobDbServer, JobDbWriter, JobRef, Mark, Place, RowKey,
    read_around_damage,
};
use centrifuge_storage::{Result, StorageError};
use prometheus_client::metrics::counter::Counter;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::events::Events;
use crate::export::{Export, commit};
use crate::handover::DrainHandover;
use crate::outlets::Outlets;
use crate::problems::{Problems, Subject};

/// A page is put in the order of its places, so that a batch takes whole packs.
const PAGE_JOBS: usize = 8_192;
/// Well within what a Director takes in one call. A larger job travels alone.
const BATCH_JOBS: usize = 1_000;
const BATCH_BYTES: u64 = 2 << 20;
/// Enough to keep reading while the Directors commit.
const BATCHES_IN_FLIGHT: usize = 4;
/// The pause before jobs that no Director took are offered again.
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// Refusals of one batch before it is a problem; a Director that is cycling refuses for a moment.
const TOLERATED_REFUSALS: u32 = 10;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Dropped,
    /// Someone else has it, it has changed since the survey, or the term is over.
    Left,
    /// Its order slots are free, and its jobs wait for a drain.
    Sealed,
    /// It has no live job, but outcomes for a sink that is down.
    Waiting,
}

/// What drains work with.
#[derive(Clone)]
pub(crate) struct Drainer {
    pub router: Router,
    pub problems: Problems,
    pub events: Events,
    pub outlets: Arc<Outlets>,
    /// `None` for JobDBs that no other process can reach.
    pub session: Option<Arc<Session>>,
    pub moved: Counter,
    pub wall_clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    pub stop: CancellationToken,
}

pub(crate) async fn seal(server: &dyn JobDbServer, name: &str) -> Result<Ending> {
    let db = server.open(name).await?;
    DrainHandover::begin(&*db, &mut db.claim(Claim::Seal).await?).await.map(|_| Ending::Sealed)
}

pub(crate) async fn drain(drainer: &Drainer, server: &dyn JobDbServer, name: &str) -> Result<Ending> {
    let db = server.open(name).await?;
    let writer = db.claim(Claim::Seal).await?;
    let (end, places, damaged) = (writer.cursor(), HashMap::new(), Damaged::new());
    let mut drain = Drain { drainer: drainer.clone(), db, writer, places, moved: 0, damaged, left_over: None };
    if !drainer.outlets.is_waiting(name) && !drain.empty().await? {
        return Ok(Ending::Left);
    }
    let mut export = Export { outlets: &drainer.outlets, db: &*drain.db, writer: &mut drain.writer, end };
    let Some(behind) = drainer.stop.run_until_cancelled(export.run()).await else { return Ok(Ending::Left) };
    if let Some(marks) = behind? {
        let has_payloads = export.db.mark(Mark::Stripped).await? == Cursor::default();
        if !drainer.outlets.wait(name, has_payloads) {
            return Ok(Ending::Waiting);
        }
        export.move_on(server, drainer.session.as_deref(), &marks).await?;
    }
    let moved = drain.moved;
    // Open connections would hold up the drop.
    drop(drain);
    server.remove(name).await?;
    drainer.outlets.forget(name);
    tracing::info!(jobdb = name, moved, "drained and dropped a JobDB");
    Ok(Ending::Dropped)
}

struct Drain {
    drainer: Drainer,
    db: Arc<dyn JobDb>,
    writer: Box<dyn JobDbWriter>,
    /// Of the jobs that are being offered.
    places: HashMap<JobId, Place>,
    moved: u64,
    damaged: Damaged,
    /// The jobs that were live after the first pass, which as a rule leaves none. `None` during that pass.
    left_over: Option<BTreeSet<JobId>>,
}

type Damaged = BTreeMap<RowKey, Damage>;

fn note(damaged: &mut Damaged, found: Vec<Damage>) {
    damaged.extend(found.into_iter().map(|damage| (damage.key.clone(), damage)));
}

/// How one offer of a batch to the Directors went.
struct Offer {
    /// Each with its attempts so far.
    taken: Vec<(JobId, u32)>,
    refused: Vec<Submission>,
    /// Why any were refused.
    cause: String,
    refusals: u32,
    damaged: Vec<Damage>,
}

impl Drain {
    /// Leaves it without a live job. False if the term ends first.
    async fn empty(&mut self) -> Result<bool> {
        let mut handover = DrainHandover::begin(&*self.db, &mut self.writer).await?;
        while self.pass().await? {
            if self.drainer.stop.is_cancelled() {
                return Ok(false);
            }
            self.left_over.get_or_insert_default();
        }
        if self.moved > 0 {
            let (jobdb, jobs) = (self.db.name(), if self.moved == 1 { "job" } else { "jobs" });
            self.drainer.events.record(format!("Moved {} waiting {jobs} from {jobdb} to the Directors", self.moved));
        }
        if let Some(handover) = &mut handover {
            handover.end(&mut self.writer, (self.drainer.wall_clock)()).await?;
            let watermarks = handover.latest.watermarks.clone();
            if !watermarks.is_empty() {
                let failed = |cause| StorageError::Unavailable(format!("no Director keeps its watermarks: {cause}"));
                self.ask_any(Request::KeepWatermarks(watermarks)).await.map_err(failed)?;
            }
        }
        self.set_aside().await.map(|()| true)
    }

    /// Moves what one scan finds. False only if it scanned the whole JobDB and found nothing live.
    async fn pass(&mut self) -> Result<bool> {
        let mut scan = Scan::default();
        let mut offers = JoinSet::new();
        // After a failure, and at a stop, the batches in flight are still settled: those jobs have left.
        let mut failure = None;
        loop {
            let going = failure.is_none() && !self.drainer.stop.is_cancelled();
            if going && !scan.is_done() && offers.len() < BATCHES_IN_FLIGHT {
                match scan.next_batch(&*self.db, &mut self.damaged).await.map(|jobs| self.movable(jobs)) {
                    Ok(jobs) if jobs.is_empty() => {}
                    Ok(jobs) => {
                        self.places.extend(jobs.iter().map(|job| (job.id, job.place)));
                        let ids = jobs.iter().map(|job| job.id).collect();
                        offers.spawn(read_and_offer(self.drainer.clone(), self.db.clone(), ids));
                    }
                    Err(error) => failure = Some(error),
                }
                continue;
            }
            let Some(joined) = offers.join_next().await else { break };
            match joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) {
                Ok(Offer { taken, refused, cause, refusals, damaged }) => {
                    note(&mut self.damaged, damaged);
                    self.mark_moved(taken).await?;
                    if refused.iter().any(|job| job.slot().is_some()) {
                        // They have waited long for a holder of their slot. Another JobDB gets its turn meanwhile.
                        failure =
                            Some(StorageError::Unavailable(format!("no Director takes its ordered jobs: {cause}")));
                    } else if going && !refused.is_empty() {
                        offers.spawn(offer_again(self.drainer.clone(), self.db.clone(), refused, refusals));
                    }
                }
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(scan.found_live || !scan.is_done()), Err)
    }

    /// Leaves out the jobs that stay live however often they are marked, as when a damaged `seq` is above every new one.
    fn movable(&mut self, jobs: Vec<JobRef>) -> Vec<JobRef> {
        let Some(left_over) = &mut self.left_over else { return jobs };
        let (movable, stuck): (Vec<_>, Vec<_>) = jobs.into_iter().partition(|job| left_over.insert(job.id));
        let damage =
            |job| Damage::new(job, "its transitions are out of order, so it stays live after it has been moved");
        note(&mut self.damaged, stuck.into_iter().map(damage).collect());
        movable
    }

    /// Has a Director keep each damaged job's rows beside the archive.
    async fn set_aside(&mut self) -> Result<()> {
        note(&mut self.damaged, self.db.orphans().await?);
        for damage in std::mem::take(&mut self.damaged).values() {
            let (jobdb, job) = (self.db.name().to_owned(), damage.key.to_string());
            let request = Request::SetAside { jobdb, job, rows: self.db.raw_rows(damage).await? };
            let failed = |cause| StorageError::Unavailable(format!("{damage}; nor can it be set aside: {cause}"));
            self.ask_any(request).await.map_err(failed)?;
        }
        Ok(())
    }

    /// Asks one Director after another, until one has done it.
    async fn ask_any(&mut self, request: Request) -> Result<(), String> {
        let mut cause = "no Director is running".to_owned();
        for (_, link) in self.drainer.router.links() {
            match link.control(request.clone()).await {
                Ok(_) => return Ok(()),
                Err(error) => cause = error.to_string(),
            }
        }
        Err(cause)
    }

    async fn mark_moved(&mut self, jobs: Vec<(JobId, u32)>) -> Result<()> {
        if jobs.is_empty() {
            return Ok(());
        }
        let now = Timestamp::now();
        let transitions = jobs.iter().filter_map(|&(id, attempt)| {
            Some((JobRef { id, place: self.places.remove(&id)? }, Transition::new(State::Moved, now, attempt)))
        });
        let batch = Batch { transitions: transitions.collect(), ..Batch::default() };
        commit(&mut self.writer, &batch).await?;
        self.moved += jobs.len() as u64;
        self.drainer.moved.inc_by(jobs.len() as u64);
        Ok(())
    }
}

/// The live jobs of a JobDB, in batches. Ordered ones come last: they may have to wait for a holder of their slot.
#[derive(Default)]
struct Scan {
    /// Each with its weight.
    page: VecDeque<(JobRef, u32)>,
    ordered: Vec<(JobRef, u32)>,
    after: Option<JobId>,
    last_page: bool,
    found_live: bool,
}

impl Scan {
    fn is_done(&self) -> bool {
        self.last_page && self.page.is_empty() && self.ordered.is_empty()
    }

    /// Reads one page at most, so the batch may be empty though more follow.
    async fn next_batch(&mut self, db: &dyn JobDb, damaged: &mut Damaged) -> Result<Vec<JobRef>> {
        if self.page.is_empty() && self.last_page {
            self.page = std::mem::take(&mut self.ordered).into();
        } else if self.page.is_empty() {
            let mut page = db.scan(&Filter { live_only: true, ..Filter::default() }, self.after, PAGE_JOBS).await?;
            (self.after, self.last_page) = (page.next, page.next.is_none());
            note(damaged, page.damaged);
            page.jobs.retain(|job| damaged.is_empty() || !damaged.contains_key(&job.id.into()));
            self.found_live |= !page.jobs.is_empty();
            page.jobs.sort_by_key(|job| job.place);
            for job in page.jobs {
                let weighed = (job.to_ref(), limits::weight(job.size, job.last.attempt));
                match job.order.is_some() && job.last.state != State::Archiving {
                    true => self.ordered.push(weighed),
                    false => self.page.push_back(weighed),
                }
            }
        }
        let (mut jobs, mut bytes) = (Vec::new(), 0);
        while let Some(&(job, weight)) = self.page.front() {
            bytes += u64::from(weight);
            if jobs.len() == BATCH_JOBS || (bytes > BATCH_BYTES && !jobs.is_empty()) {
                break;
            }
            jobs.push(job);
            self.page.pop_front();
        }
        Ok(jobs)
    }
}

async fn read_and_offer(drainer: Drainer, db: Arc<dyn JobDb>, ids: Vec<JobId>) -> Result<Offer> {
    let (mut jobs, damaged) = read_around_damage(&*db, &ids, |ids| db.histories(ids)).await?;
    if jobs.len() + damaged.len() < ids.len() {
        return Err(StorageError::Invalid("it lists live jobs that cannot be read".into()));
    }
    // Another drainer may have moved some since the scan.
    jobs.retain(|stored| stored.last().is_some_and(|last| last.state.is_live()));
    jobs.sort_by_key(|stored| stored.job.id);
    // No Director can wait for a JobDB that it cannot read.
    let arrival = drainer.session.as_ref().map_or(Arrival::Unknown, |_| Arrival::Drain(db.name().into()));
    for stored in jobs.iter_mut().filter(|stored| stored.job.order.is_some()) {
        Arc::make_mut(&mut stored.job).order.iter_mut().for_each(|order| order.arrival = arrival.clone());
    }
    let jobs = jobs.into_iter().map(|stored| Submission::Moved(Arc::new(stored))).collect();
    Ok(Offer { damaged, ..offer(&drainer, db.name(), jobs, 0).await })
}

async fn offer_again(drainer: Drainer, db: Arc<dyn JobDb>, jobs: Vec<Submission>, refusals: u32) -> Result<Offer> {
    sleep(RETRY_DELAY).await;
    Ok(offer(&drainer, db.name(), jobs, refusals).await)
}

async fn offer(drainer: &Drainer, jobdb: &str, jobs: Vec<Submission>, refusals: u32) -> Offer {
    let attempts = |job: &Submission| match job {
        Submission::Moved(stored) => stored.last().map_or(0, |last| last.attempt),
        Submission::New(_) => 0,
    };
    let mut taken: Vec<_> = jobs.iter().map(|job| (job.job().id, attempts(job))).collect();
    let Err(untaken) = drainer.router.submit(jobs).await else {
        drainer.problems.set(Subject::Drain(jobdb.to_owned()), None);
        return Offer { taken, refused: Vec::new(), cause: String::new(), refusals, damaged: Vec::new() };
    };
    if refusals >= TOLERATED_REFUSALS {
        let problem = format!("the jobs of {jobdb} wait for a Director to take them: {}", untaken.cause);
        drainer.problems.set(Subject::Drain(jobdb.to_owned()), Some(problem));
    }
    let refused: BTreeSet<_> = untaken.jobs.iter().map(|job| job.job().id).collect();
    taken.retain(|(id, _)| !refused.contains(id));
    Offer {
        taken,
        refused: untaken.jobs,
        cause: untaken.cause,
        refusals: refusals.saturating_add(1),
        damaged: Vec::new(),
    }
}

//! A JobDB server in memory, with fencing, outages and lost replies. It refuses nothing that a real one would allow,
//! but fails the run when a JobDB with a live job is dropped.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::{Bound, Range};
use std::sync::Arc;

use async_trait::async_trait;
use centrifuge_schemas::order::Slot;
use centrifuge_schemas::{Job, JobId, JobOutcome, StoredJob};
use centrifuge_storage::jobdb::{
    Batch, Claim, Cursor, Damage, Description, Filter, FinishedJob, FinishedPage, JobDb, JobDbServer, JobDbWriter,
    JobRef, JobSummary, Mark, Page, Place, Published,
};
use centrifuge_storage::{Result, StorageError};
use parking_lot::Mutex;

use crate::ledger::Ledger;
use crate::world::{Outage, Process};

/// Rows that one scan looks at; few, so that there are short and empty pages.
const SCANNED: usize = 40;

pub struct Server {
    pub name: String,
    pub outage: Outage,
    /// While it is on, one reply in five is lost after the call took effect.
    pub lossy: Outage,
    pub jobdbs: Mutex<BTreeMap<String, Contents>>,
    created: Mutex<u32>,
    ledger: Arc<Ledger>,
}

#[derive(Default)]
pub struct Contents {
    pub complete: bool,
    pub newer_format: bool,
    pub claims: u32,
    pub commits: i64,
    pub sealed: bool,
    pub jobs: BTreeMap<JobId, StoredJob>,
    /// By the cursor of their commit.
    pub finished: BTreeMap<Cursor, Vec<FinishedJob>>,
    pub marks: BTreeMap<Mark, Cursor>,
    pub handover: Option<Published>,
}

impl Contents {
    pub fn live(&self) -> usize {
        self.jobs.values().filter(|stored| stored.last().unwrap().state.is_live()).count()
    }
}

impl Server {
    pub fn new(name: &str, ledger: Arc<Ledger>) -> Arc<Self> {
        let (outage, lossy, jobdbs, created) = Default::default();
        Arc::new(Self { name: name.into(), outage, lossy, jobdbs, created, ledger })
    }

    pub fn add(&self, contents: Contents) -> String {
        let mut created = self.created.lock();
        *created += 1;
        let name = format!("{}_{created:04}", self.name);
        self.jobdbs.lock().insert(name.clone(), contents);
        name
    }
}

#[derive(Clone)]
pub struct Client {
    pub server: Arc<Server>,
    pub process: Arc<Process>,
}

impl Client {
    async fn call<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let unavailable = || StorageError::Unavailable(format!("{} did not answer", self.server.name));
        self.process.step().await;
        let reply = if self.server.outage.is_on() { Err(unavailable()) } else { call() };
        self.process.step().await;
        if self.server.lossy.is_on() && self.process.world.pick(0..5) == 0 { Err(unavailable()) } else { reply }
    }

    async fn with<T>(&self, name: &str, call: impl FnOnce(&mut Contents) -> Result<T>) -> Result<T> {
        let missing = || StorageError::Missing(name.into());
        self.call(|| call(self.server.jobdbs.lock().get_mut(name).filter(|db| db.complete).ok_or_else(missing)?)).await
    }

    fn note(&self, verb: &str, name: &str) {
        self.process.world.note(format_args!("{} {verb} {name}", self.process.id));
    }
}

#[async_trait]
impl JobDbServer for Client {
    fn name(&self) -> &str {
        &self.server.name
    }

    async fn create(&self) -> Result<String> {
        let name = self.call(|| Ok(self.server.add(Contents::default()))).await?;
        self.note("creates", &name);
        let complete = || self.server.jobdbs.lock().get_mut(&name).map(|db| db.complete = true);
        self.call(|| complete().ok_or_else(|| StorageError::Missing(name.clone()))).await?;
        Ok(name)
    }

    async fn list(&self) -> Result<Vec<String>> {
        self.call(|| Ok(self.server.jobdbs.lock().keys().cloned().collect())).await
    }

    async fn open(&self, name: &str) -> Result<Arc<dyn JobDb>> {
        if self.with(name, |db| Ok(db.newer_format)).await? {
            return Err(StorageError::Invalid(format!("{name} has a newer format")));
        }
        Ok(Arc::new(Handle { client: self.clone(), name: name.into() }))
    }

    async fn remove(&self, name: &str) -> Result<()> {
        self.call(|| {
            let Some(db) = self.server.jobdbs.lock().remove(name) else { return Ok(()) };
            self.note("drops", name);
            assert_eq!(db.live(), 0, "{name} was dropped with live jobs");
            assert!(db.sealed || !db.complete, "{name} was dropped without being sealed");
            Ok(())
        })
        .await
    }
}

#[derive(Clone)]
struct Handle {
    client: Client,
    name: String,
}

#[async_trait]
impl JobDb for Handle {
    fn name(&self) -> &str {
        &self.name
    }

    async fn describe(&self) -> Result<Description> {
        self.client.with(&self.name, |db| Ok(Description { used: db.claims > 0, sealed: db.sealed })).await
    }

    async fn last_commit(&self) -> Result<i64> {
        self.client.with(&self.name, |db| Ok(db.commits)).await
    }

    async fn claim(&self, claim: Claim) -> Result<Box<dyn JobDbWriter>> {
        let take = |db: &mut Contents| {
            if claim == Claim::Own && db.sealed {
                return Err(StorageError::Fenced);
            }
            self.client.note(if claim == Claim::Own { "claims" } else { "seals" }, &self.name);
            db.sealed |= claim == Claim::Seal;
            db.claims += 1;
            Ok((db.claims, Cursor(db.commits)))
        };
        let (claim, cursor) = self.client.with(&self.name, take).await?;
        Ok(Box::new(Writer { handle: self.clone(), claim, cursor, unanswered: None }))
    }

    async fn scan(&self, filter: &Filter, after: Option<JobId>, limit: usize) -> Result<Page> {
        assert!(filter.state.is_none() && filter.idempotency_key.is_none(), "only operators search");
        let scan = |db: &mut Contents| {
            let mut page = Page::default();
            let mut rows = db.jobs.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
            for (id, stored) in rows.by_ref().take(SCANNED.min(limit)) {
                let last = stored.last().unwrap();
                page.next = Some(*id);
                if let Some(order) = &stored.job.order {
                    page.watermarks.note(Slot::of(&stored.job.queue), order.position(), *id, order.sequence);
                }
                if filter.live_only && !last.state.is_live() {
                    page.finished.count(last.state, last.attempt);
                } else if filter.selector.matches(&stored.job.queue) {
                    page.jobs.push(summary(&self.name, stored));
                }
            }
            Ok(Page { next: rows.next().and(page.next), ..page })
        };
        self.client.with(&self.name, scan).await
    }

    async fn jobs(&self, jobs: &[JobRef]) -> Result<Vec<Job>> {
        let ids: Vec<_> = jobs.iter().map(|job| checked(&self.name, job)).collect();
        Ok(self.histories(&ids).await?.into_iter().map(|stored| Job::clone(&stored.job)).collect())
    }

    async fn histories(&self, ids: &[JobId]) -> Result<Vec<StoredJob>> {
        self.client.with(&self.name, |db| Ok(ids.iter().filter_map(|id| db.jobs.get(id).cloned()).collect())).await
    }

    async fn finished(&self, range: Range<Cursor>) -> Result<FinishedPage> {
        let page = |db: &mut Contents| {
            let mut commits = db.finished.range(range.start.min(range.end)..range.end);
            let jobs = commits.by_ref().take(SCANNED).flat_map(|(_, jobs)| jobs.clone()).collect();
            Ok(FinishedPage { jobs, next: commits.next().map_or(range.end, |(cursor, _)| *cursor) })
        };
        self.client.with(&self.name, page).await
    }

    async fn outcomes(&self, ids: &[JobId]) -> Result<Vec<JobOutcome>> {
        Ok(self.histories(ids).await?.into_iter().filter_map(JobOutcome::of).collect())
    }

    async fn mark(&self, mark: Mark) -> Result<Cursor> {
        self.client.with(&self.name, |db| Ok(db.marks.get(&mark).copied().unwrap_or_default())).await
    }

    async fn handover(&self, after: Option<i64>) -> Result<Option<Published>> {
        self.client.with(&self.name, |db| Ok(db.handover.clone().filter(|latest| Some(latest.version) > after))).await
    }

    async fn orphans(&self) -> Result<Vec<Damage>> {
        self.client.with(&self.name, |_| Ok(Vec::new())).await
    }

    async fn raw_rows(&self, _damage: &Damage) -> Result<String> {
        unreachable!("no row is damaged here")
    }
}

/// It differs from one JobDB to the next, so that a place which is used in the wrong one fails the run.
fn place(jobdb: &str, id: JobId) -> Place {
    Place(BuildHasherDefault::<DefaultHasher>::default().hash_one((jobdb, id)).cast_signed())
}

fn checked(jobdb: &str, job: &JobRef) -> JobId {
    assert_eq!(job.place, place(jobdb, job.id), "job {} is not in that place of {jobdb}", job.id);
    job.id
}

fn summary(jobdb: &str, stored: &StoredJob) -> JobSummary {
    JobSummary {
        id: stored.job.id,
        place: place(jobdb, stored.job.id),
        queue: stored.job.queue.clone(),
        idempotency_key: stored.job.idempotency_key.clone(),
        order: stored.job.order.clone(),
        created_at: stored.created_at,
        expire_at: stored.expire_at,
        size: stored.job.size(),
        last: stored.last().unwrap().clone(),
    }
}

/// A batch's numbers of jobs and of transitions.
type Shape = (usize, usize);

struct Writer {
    handle: Handle,
    claim: u32,
    cursor: Cursor,
    /// A commit that took effect but whose reply was lost: its batch's shape, and the answer.
    unanswered: Option<(Shape, Vec<Option<Place>>)>,
}

#[async_trait]
impl JobDbWriter for Writer {
    async fn commit(&mut self, batch: &Batch) -> Result<Vec<Option<Place>>> {
        let Self { handle: Handle { client, name }, claim, cursor, unanswered } = self;
        let shape = (batch.jobs.len(), batch.transitions.len());
        let commit = |db: &mut Contents| {
            if let Some((before, places)) = unanswered {
                assert_eq!(*before, shape, "a commit that failed was followed by another batch");
                return Ok(places.clone());
            }
            if db.claims != *claim {
                return Err(StorageError::Fenced);
            }
            Ok(unanswered.insert((shape, apply(name, db, batch, &client.server.ledger))).1.clone())
        };
        match client.with(name, commit).await {
            Err(StorageError::Missing(_)) => Err(StorageError::Fenced),
            reply => reply.inspect(|_| (*unanswered, *cursor) = (None, Cursor(cursor.0 + 1))),
        }
    }

    fn cursor(&self) -> Cursor {
        self.cursor
    }
}

fn apply(name: &str, db: &mut Contents, batch: &Batch, ledger: &Ledger) -> Vec<Option<Place>> {
    assert!(!db.sealed || batch.jobs.iter().all(JobOutcome::is_all_of), "a sealed JobDB was given jobs");
    let added = batch.jobs.iter().map(|stored| (stored.job.id, stored.last().unwrap()));
    for (id, step) in added.chain(batch.transitions.iter().map(|(job, step)| (job.id, step))) {
        if step.state.is_finished() {
            db.finished.entry(Cursor(db.commits)).or_default().push(FinishedJob { id, attempts: step.attempt });
        }
    }
    db.marks.extend(batch.marks.iter().copied());
    if let Some(handover) = batch.handover.clone() {
        db.handover = Some(Published { version: db.commits, handover });
    }
    let add = |stored: &StoredJob| {
        let Entry::Vacant(entry) = db.jobs.entry(stored.job.id) else { return None };
        if !JobOutcome::is_all_of(entry.insert(stored.clone())) {
            ledger.stored(stored);
        }
        Some(place(name, stored.job.id))
    };
    let places = batch.jobs.iter().map(add).collect();
    for (job, transition) in &batch.transitions {
        let stored = db.jobs.get_mut(&checked(name, job)).expect("a transition belongs to a job of its JobDB");
        stored.history.push(transition.clone());
        ledger.advanced(stored);
    }
    db.sealed |= batch.seal;
    db.commits += 1;
    places
}

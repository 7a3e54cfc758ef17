//! Moving given-up jobs from a JobDB to the archive. They wait in the JobDB, and are read when their object is made.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use centrifuge_cluster::Tracer;
use centrifuge_schemas::archive::{ObjectWriter, object_key};
use centrifuge_schemas::limits::weight;
use centrifuge_schemas::{JobId, Reason, State, StoredJob, Timestamp, Transition};
use centrifuge_storage::archive::Archive;
use centrifuge_storage::jobdb::{Damage, Filter, JobDb, Page, read_around_damage};
use centrifuge_storage::{Result as Stored, StorageError};
use rand::RngExt;

use super::holding::{Holding, Stage};
use super::patience::Trouble;
use super::{Engine, Event};
use crate::clock::Clock;
use crate::scheduler::Generation;

/// One object, before compression.
const OBJECT_JOBS: usize = 5000;
const OBJECT_BYTES: u64 = 8 << 20;
/// Ids that are remembered. Any more are found again by a scan, so an outage of the archive costs no memory.
const REMEMBERED: usize = 100_000;
/// An object that could not be stored for this long is made anew. Replay goes by the time in it and in its key.
const STALE: Duration = Duration::from_secs(30);

pub struct Pile {
    /// With their weights.
    jobs: VecDeque<(JobId, u32)>,
    bytes: u64,
    since: Timestamp,
    /// Jobs in the state `archiving`, remembered or not.
    pub waiting: u64,
    /// Some were not remembered.
    spilled: bool,
    /// Where the scan for those goes on.
    scan: Option<Option<JobId>>,
    busy: bool,
    /// Jobs of the last object whose final state is not committed yet. A scan would find them again.
    unconfirmed: usize,
    pub trouble: Trouble,
}

pub struct Uploaded {
    /// Those that the object holds: each one's size and final transition.
    jobs: Vec<(JobId, u32, Transition)>,
    damaged: Vec<Damage>,
}

impl Pile {
    pub fn new(trouble: Trouble) -> Self {
        let (jobs, since) = (VecDeque::new(), Timestamp::ZERO);
        Self { jobs, bytes: 0, since, waiting: 0, spilled: false, scan: None, busy: false, unconfirmed: 0, trouble }
    }

    pub fn add(&mut self, id: JobId, size: u32, now: Timestamp) {
        self.waiting += 1;
        self.remember(id, size, now);
    }

    fn remember(&mut self, id: JobId, size: u32, now: Timestamp) {
        if self.jobs.len() >= REMEMBERED {
            self.spilled = true;
            return;
        }
        if self.jobs.is_empty() {
            self.since = now;
        }
        self.bytes += u64::from(size);
        self.jobs.push_back((id, size));
    }

    /// One job's final state is committed.
    pub fn confirm(&mut self) {
        self.waiting = self.waiting.saturating_sub(1);
        self.unconfirmed = self.unconfirmed.saturating_sub(1);
    }

    pub fn is_busy(&self) -> bool {
        self.busy || self.awaits_commit()
    }

    pub fn awaits_commit(&self) -> bool {
        self.unconfirmed > 0
    }

    fn is_full(&self) -> bool {
        self.jobs.len() >= OBJECT_JOBS || self.bytes >= OBJECT_BYTES
    }

    fn next_object(&mut self) -> Vec<JobId> {
        let (mut ids, before) = (Vec::new(), self.bytes);
        while ids.len() < OBJECT_JOBS
            && before - self.bytes < OBJECT_BYTES
            && let Some((id, size)) = self.jobs.pop_front()
        {
            self.bytes -= u64::from(size);
            ids.push(id);
        }
        // A scan finds remembered jobs too.
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}

struct Upload {
    db: Arc<dyn JobDb>,
    archive: Arc<dyn Archive>,
    reading: Trouble,
    writing: Trouble,
    tracer: Tracer,
    clock: Clock,
    unique: [u8; 16],
}

impl Upload {
    async fn run(self, ids: Vec<JobId>) -> Stored<Uploaded> {
        let read = || read_around_damage(&*self.db, &ids, |ids| self.db.histories(ids));
        let (found, damaged) = self.reading.persist(read).await?;
        let reason = |stored: &StoredJob| stored.last().filter(|last| last.state == State::Archiving)?.reason;
        let mut jobs: Vec<_> = found.into_iter().filter_map(|stored| Some((reason(&stored)?, stored))).collect();
        if jobs.is_empty() {
            return Ok(Uploaded { jobs: Vec::new(), damaged });
        }
        jobs.sort_by_key(|(_, stored)| stored.created_at);
        let (jobs, began) = (Arc::new(jobs), self.clock.now());
        let key = self.store(&jobs).await?;
        let now = self.clock.now();
        let finish = |(reason, stored): &(Reason, StoredJob)| {
            let has_spans = stored.history.iter().any(|step| step.traced);
            self.tracer.archived(&stored.job, has_spans, *reason, &key, now.since(began));
            let step = Transition::new(reason.final_state(), now, stored.last().map_or(0, |last| last.attempt));
            (stored.job.id, stored.job.size(), Transition { reason: Some(*reason), ..step })
        };
        Ok(Uploaded { jobs: jobs.iter().map(finish).collect(), damaged })
    }

    /// Returns the object's key.
    async fn store(&self, jobs: &Arc<Vec<(Reason, StoredJob)>>) -> Stored<String> {
        let mut patience = self.writing.patience();
        loop {
            let (made, at) = (self.clock.now(), self.clock.wall());
            let (key, object) = (object_key(at, self.unique), encode(jobs.clone(), at).await?);
            let mut fresh = true;
            while fresh {
                // Whatever the archive objects to, the jobs are safe where they are and delivery goes on.
                let put = self.archive.put(&key, object.clone()).await;
                if patience.judge(put.map_err(|error| StorageError::Unavailable(error.to_string()))).await.is_some() {
                    return Ok(key);
                }
                fresh = self.clock.now().since(made) < STALE;
            }
        }
    }
}

async fn encode(jobs: Arc<Vec<(Reason, StoredJob)>>, at: Timestamp) -> Stored<Bytes> {
    let few = jobs.iter().map(|(_, stored)| u64::from(stored.job.size())).sum::<u64>() < 64 << 10;
    let write = move || {
        let mut object = ObjectWriter::default();
        jobs.iter().try_for_each(|(reason, stored)| object.push(stored, *reason, at))?;
        object.finish()
    };
    let written =
        if few { write() } else { tokio::task::spawn_blocking(write).await.unwrap_or_else(|died| Err(died.into())) };
    written.map_err(|error| StorageError::Invalid(format!("cannot make an archive object: {error}")))
}

impl Engine {
    /// Starts the uploads and scans that are due.
    pub(super) fn archive(&mut self, now: Timestamp) {
        for (&generation, holding) in self.holdings.iter_mut().filter(|(_, holding)| !holding.pile.is_busy()) {
            let pile = &mut holding.pile;
            let delay = match holding.stage {
                Stage::Flushing { since } if now.since(since) > super::tenure::ARCHIVE_GRACE => continue,
                Stage::Closing | Stage::Flushing { .. } => Duration::ZERO,
                _ if self.room.is_short() => Duration::ZERO,
                _ => self.options.archive_delay,
            };
            if !pile.is_full() && (pile.spilled || pile.scan.is_some()) && holding.stage != Stage::Recovering {
                self.tasks.spawn(rescan(generation, holding));
            } else if pile.is_full() || (!pile.jobs.is_empty() && now.since(pile.since) >= delay) {
                pile.busy = true;
                let ids = pile.next_object();
                let upload = Upload {
                    db: holding.db.clone(),
                    archive: self.archive.clone(),
                    reading: holding.reading.clone(),
                    writing: pile.trouble.clone(),
                    tracer: self.tracer.clone(),
                    clock: self.clock.clone(),
                    unique: self.random.random(),
                };
                self.tasks.spawn(holding.guard(async move { Event::Archived(generation, upload.run(ids).await) }));
            }
        }
    }

    pub(super) fn on_archived(&mut self, generation: Generation, uploaded: Stored<Uploaded>, now: Timestamp) {
        let Some(holding) = self.holdings.get_mut(&generation) else { return };
        let Uploaded { jobs, damaged } = match uploaded {
            Ok(uploaded) => uploaded,
            Err(error) => return self.lose(generation, &error, now),
        };
        holding.note_damage(damaged);
        (holding.pile.busy, holding.pile.unconfirmed) = (false, jobs.len());
        for (id, size, step) in jobs {
            holding.count_finished(size, step.attempt);
            holding.journal.append(id, step);
        }
    }

    pub(super) fn on_rescanned(&mut self, generation: Generation, page: Stored<Page>, now: Timestamp) {
        let Some(holding) = self.holdings.get_mut(&generation) else { return };
        match page {
            Ok(page) => {
                holding.note_damage(page.damaged);
                let pile = &mut holding.pile;
                (pile.busy, pile.scan) = (false, page.next.map(Some));
                page.jobs
                    .iter()
                    .for_each(|job| pile.remember(job.id, weight(job.size, job.last.attempt), Timestamp::ZERO));
                self.archive(now);
            }
            Err(error) => self.lose(generation, &error, now),
        }
    }
}

fn rescan(generation: Generation, holding: &mut Holding) -> impl Future<Output = Event> + use<> {
    let pile = &mut holding.pile;
    pile.busy = true;
    pile.spilled &= pile.scan.is_some();
    let (after, db, trouble) = (pile.scan.flatten(), holding.db.clone(), holding.reading.clone());
    holding.guard(async move {
        let filter = Filter { state: Some(State::Archiving), ..Filter::default() };
        Event::Rescanned(generation, trouble.persist(|| db.scan(&filter, after, OBJECT_JOBS)).await)
    })
}

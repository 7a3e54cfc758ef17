//! Group commits: one at a time for each JobDB, with all that has gathered since the last.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::LinkError;
use centrifuge_schemas::{JobId, State, Timestamp, Transition};
use centrifuge_storage::jobdb::{Batch, JobDb, JobDbWriter};
use centrifuge_storage::{Result as Stored, StorageError};

use super::holding::Stage;
use super::intake::{Receipt, answer};
use super::patience::Trouble;
use super::{DirectorError, Engine, Event};
use crate::clock::Offset;
use crate::scheduler::Generation;

/// Attempts start only this long after the last successful commit began, so a fenced or cut-off Director stops by itself.
const LEASE: Duration = Duration::from_secs(5);
/// An empty commit renews the lease. An idle Director needs none, but should notice an outage or a fence.
const HEARTBEAT: Duration = Duration::from_secs(2);
const IDLE_HEARTBEAT: Duration = Duration::from_secs(5);
/// A commit costs the same sync however little it holds. Transitions that nothing waits for gather for longer.
const JOB_SPACING: Duration = Duration::from_millis(5);
const TRANSITION_SPACING: Duration = Duration::from_millis(100);
/// No attempt starts while this many transitions wait for a commit. It bounds the repeats after a crash too.
const TAIL: usize = 16_384;
/// A commit that takes this long counts as an outage.
const STALL: Duration = Duration::from_secs(4);

pub struct Journal {
    /// `None` while a commit has it.
    writer: Option<Box<dyn JobDbWriter>>,
    /// In steady time.
    tail: Vec<(JobId, Transition)>,
    /// Jobs, with their weights, whose `archiving` is in the tail.
    pub for_archive: Vec<(JobId, u32)>,
    pub seal: bool,
    pub trouble: Trouble,
    began: Timestamp,
    lease_until: Timestamp,
}

pub struct Commit {
    pub db: Arc<dyn JobDb>,
    pub batch: Batch,
    /// For each job in the batch.
    pub moved: Vec<bool>,
    pub receipts: Vec<Receipt>,
    pub began: Timestamp,
    /// What its times were stamped with.
    pub offset: Offset,
    for_archive: Vec<(JobId, u32)>,
    writer: Box<dyn JobDbWriter>,
    result: Stored<Vec<usize>>,
}

impl Journal {
    pub fn new(writer: Box<dyn JobDbWriter>, trouble: Trouble) -> Self {
        let (began, lease_until) = (Timestamp::ZERO, Timestamp::ZERO);
        Self {
            writer: Some(writer),
            tail: Vec::new(),
            for_archive: Vec::new(),
            seal: false,
            trouble,
            began,
            lease_until,
        }
    }

    pub fn append(&mut self, id: JobId, transition: Transition) {
        self.tail.push((id, transition));
    }

    pub fn has_room(&self) -> bool {
        self.tail.len() < TAIL
    }

    /// Jobs that are given up get a part of the tail, so that a million of them do not keep attempts from starting.
    pub fn has_room_to_spare(&self) -> bool {
        self.tail.len() < TAIL / 4
    }

    pub fn has_lease(&self, now: Timestamp) -> bool {
        now < self.lease_until
    }

    pub fn is_written(&self) -> bool {
        self.writer.is_some() && self.tail.is_empty() && !self.seal
    }

    /// How long the commit that is under way has been failing or hanging.
    pub fn stalled_for(&self, now: Timestamp) -> Option<Duration> {
        let took = now.since(self.began);
        (self.writer.is_none() && (took > STALL || self.trouble.is_present())).then_some(took)
    }

    /// When the next commit should begin; `None` while one is under way.
    fn due(&self, has_offer: bool, tail_is_awaited: bool, has_jobs: bool) -> Option<Timestamp> {
        self.writer.as_ref()?;
        let urgent = has_offer || self.seal || !self.has_room_to_spare() || (tail_is_awaited && !self.tail.is_empty());
        let spacing = match (urgent, self.tail.is_empty(), has_jobs) {
            (true, ..) => JOB_SPACING,
            (false, false, _) => TRANSITION_SPACING,
            (false, true, true) => HEARTBEAT,
            (false, true, false) => IDLE_HEARTBEAT,
        };
        Some(self.began + spacing)
    }

    fn begin(&mut self, db: Arc<dyn JobDb>, offset: Offset, now: Timestamp) -> Option<Box<Commit>> {
        let writer = self.writer.take()?;
        self.began = now;
        self.tail.iter_mut().for_each(|(_, step)| offset.stamp(step));
        let batch = Batch { jobs: Vec::new(), transitions: std::mem::take(&mut self.tail), seal: self.seal };
        let (moved, receipts, for_archive) = (Vec::new(), Vec::new(), std::mem::take(&mut self.for_archive));
        let result = Ok(Vec::new());
        Some(Box::new(Commit { db, batch, moved, receipts, began: now, offset, for_archive, writer, result }))
    }
}

async fn write(generation: Generation, mut commit: Box<Commit>, trouble: Trouble) -> Event {
    let mut patience = trouble.patience();
    loop {
        if let Some(result) = patience.judge(commit.writer.commit(&commit.batch).await).await {
            commit.result = result;
            return Event::Committed(generation, commit);
        }
    }
}

impl Engine {
    /// Begins the commits that are due, and returns when the next is.
    pub(super) fn commit(&mut self, now: Timestamp) -> Option<Timestamp> {
        let has_offer = self.admissible_offer().is_some();
        loop {
            let dues = self.holdings.iter().filter_map(|(generation, holding)| {
                let awaited = holding.pile.awaits_commit() || matches!(holding.stage, Stage::Flushing { .. });
                let due =
                    holding.journal.due(has_offer && holding.stage == Stage::Active, awaited, holding.live_jobs > 0);
                Some((due?, *generation))
            });
            match dues.min()? {
                (due, _) if due > now => return Some(due),
                (_, generation) => self.begin_commit(generation, now)?,
            }
        }
    }

    fn begin_commit(&mut self, generation: Generation, now: Timestamp) -> Option<()> {
        let holding = self.holdings.get_mut(&generation)?;
        let mut commit = holding.journal.begin(holding.db.clone(), self.clock.offset(), now)?;
        if holding.stage == Stage::Active {
            self.admit_offers(&mut commit, now);
        }
        let holding = self.holdings.get(&generation)?;
        self.tasks.spawn(holding.guard(write(generation, commit, holding.journal.trouble.clone())));
        Some(())
    }

    pub(super) fn on_committed(
        &mut self,
        generation: Generation,
        mut commit: Commit,
        now: Timestamp,
    ) -> Result<(), DirectorError> {
        let duplicates = match std::mem::replace(&mut commit.result, Ok(Vec::new())) {
            Ok(duplicates) => duplicates,
            Err(error @ (StorageError::Fenced | StorageError::Missing(_))) => {
                self.lose(generation, &error, now);
                let refusal = LinkError::Refused(format!("the Director has lost its JobDB: {error}"));
                commit.receipts.into_iter().for_each(|receipt| answer(receipt, Err(refusal.clone())));
                return Ok(());
            }
            Err(error) => return Err(error.into()),
        };
        self.metrics.commit_seconds.observe(now.since(commit.began).as_secs_f64());
        self.accept(generation, &mut commit, &duplicates, now);
        commit.receipts.into_iter().for_each(|receipt| answer(receipt, Ok(())));
        let Some(holding) = self.holdings.get_mut(&generation) else { return Ok(()) };
        holding.journal.writer = Some(commit.writer);
        holding.journal.lease_until = commit.began + LEASE;
        holding.journal.seal &= !commit.batch.seal;
        holding.total_bytes += commit.batch.transitions.iter().map(|(_, step)| step.size()).sum::<u64>();
        for (_, step) in commit.batch.transitions.iter().filter(|(_, step)| !step.state.is_live()) {
            holding.live_jobs = holding.live_jobs.saturating_sub(1);
            self.tally.advance(step.state, step.attempt);
            if let Some(reason) = step.reason.filter(|_| step.state != State::Succeeded) {
                holding.pile.confirm();
                self.metrics.given_up(reason, 1);
            } else {
                self.metrics.succeeded.inc();
            }
        }
        commit.for_archive.into_iter().for_each(|(id, size)| holding.pile.add(id, size, now));
        self.archive(now);
        Ok(())
    }
}

//! Group commits to one JobDB: one at a time, with all that has gathered since the last.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::LinkError;
use centrifuge_schemas::limits::LEASE;
use centrifuge_schemas::{Timestamp, Transition};
use centrifuge_storage::Result as Stored;
use centrifuge_storage::jobdb::{Batch, Cursor, JobDbWriter, JobRef, Mark, Place};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Mutex;

use super::answer::{Receipt, answer};
use super::exporter::Finished;
use super::outage::Outage;
use crate::clock::Offset;

/// An empty commit renews the lease. An idle Director needs none, but should notice an outage or a fence.
const HEARTBEAT: Duration = Duration::from_secs(2);
const IDLE_HEARTBEAT: Duration = Duration::from_secs(5);
/// A commit costs the same sync however little it holds. Transitions that nothing waits for gather for longer, unless
/// there are `SHORT_TAIL` of them: after a crash, the attempts whose outcomes were not written are made again.
const JOB_SPACING: Duration = Duration::from_millis(2);
const TRANSITION_SPACING: Duration = Duration::from_millis(100);
const SHORT_TAIL: usize = 256;
/// No attempt starts while this many transitions wait for a commit. Behind one that is overdue the bound is
/// `SHORT_TAIL`, without the jobs that were given up: one tenant may have thousands of those at once.
const MAX_TAIL: usize = 16_384;
const OVERDUE_AFTER: Duration = Duration::from_millis(250);
/// A commit that takes this long counts as an outage.
const STALL: Duration = Duration::from_secs(4);

pub struct Journal {
    jobdb: Arc<str>,
    /// `None` while a commit has it.
    writer: Option<Box<dyn JobDbWriter>>,
    /// The transitions for the next commit, in steady time.
    tail: Vec<(JobRef, Transition)>,
    /// Jobs, with their weights, whose `archiving` is in the tail.
    pub for_archive: Vec<(JobRef, u32)>,
    /// Jobs whose final transition is in the tail.
    pub finished: Finished,
    /// They go with the next commit, and cause one only when the JobDB is being let go.
    pub marks: BTreeMap<Mark, Cursor>,
    /// Transitions that have been committed, and appended.
    progress: (u64, u64),
    /// The next commit is to seal the JobDB.
    pub seal: bool,
    pub outage: Outage,
    began: Timestamp,
    lease_until: Timestamp,
}

pub struct Commit {
    pub jobdb: Arc<str>,
    pub batch: Batch,
    /// For each job in the batch, whether it comes from another JobDB.
    pub moved: Vec<bool>,
    pub receipts: Vec<Receipt>,
    pub began: Timestamp,
    /// What its times were stamped with.
    pub offset: Offset,
    pub finished: Finished,
    for_archive: Vec<(JobRef, u32)>,
    writer: Box<dyn JobDbWriter>,
}

impl Journal {
    pub fn new(jobdb: &str, writer: Box<dyn JobDbWriter>, errors: Counter) -> Self {
        Self {
            jobdb: jobdb.into(),
            writer: Some(writer),
            tail: Vec::new(),
            for_archive: Vec::new(),
            finished: Finished::default(),
            marks: BTreeMap::new(),
            progress: (0, 0),
            seal: false,
            outage: Outage::new(&format!("write to the JobDB {jobdb}"), errors),
            began: Timestamp::ZERO,
            lease_until: Timestamp::ZERO,
        }
    }

    pub fn append(&mut self, job: JobRef, transition: Transition) {
        self.tail.push((job, transition));
        self.progress.1 += 1;
    }

    pub fn progress(&self) -> (u64, u64) {
        self.progress
    }

    pub fn is_full(&self, now: Timestamp) -> bool {
        let is_overdue = self.writer.is_none() && now.since(self.began) > OVERDUE_AFTER;
        self.tail.len() >= MAX_TAIL || (is_overdue && self.tail.len() - self.for_archive.len() >= SHORT_TAIL)
    }

    /// Jobs that are given up get a part of the tail, so that a million of them do not keep attempts from starting.
    pub fn is_filling(&self) -> bool {
        self.tail.len() >= MAX_TAIL / 4
    }

    pub fn has_lease(&self, now: Timestamp) -> bool {
        now < self.lease_until
    }

    /// When the last commit that has passed began.
    pub fn confirmed_at(&self) -> Timestamp {
        self.lease_until - LEASE
    }

    pub fn is_written(&self) -> bool {
        self.writer.is_some() && self.tail.is_empty() && self.marks.is_empty() && !self.seal
    }

    /// How long the commit that is under way has been failing or hanging.
    pub fn stalled_for(&self, now: Timestamp) -> Option<Duration> {
        let took = now.since(self.began);
        (self.writer.is_none() && (took > STALL || self.outage.is_present())).then_some(took)
    }

    /// When the next commit should begin; `None` while one is under way.
    pub fn due(&self, is_urgent: bool, tail_is_awaited: bool, has_jobs: bool) -> Option<Timestamp> {
        self.writer.as_ref()?;
        let urgent = is_urgent || self.seal || self.tail.len() >= if tail_is_awaited { 1 } else { SHORT_TAIL };
        let spacing = match (urgent, self.tail.is_empty(), has_jobs) {
            (true, ..) => JOB_SPACING,
            (false, false, _) => TRANSITION_SPACING,
            (false, true, true) => HEARTBEAT,
            (false, true, false) => IDLE_HEARTBEAT,
        };
        Some(self.began + spacing)
    }

    /// A commit of the tail, to which new jobs may be added; `None` while one is under way.
    pub fn begin(&mut self, offset: Offset, now: Timestamp) -> Option<Box<Commit>> {
        let writer = self.writer.take()?;
        self.began = now;
        self.tail.iter_mut().for_each(|(_, step)| offset.stamp(step));
        let (transitions, marks) = (std::mem::take(&mut self.tail), Vec::from_iter(std::mem::take(&mut self.marks)));
        let batch = Batch { jobs: Vec::new(), transitions, marks, handover: None, seal: self.seal };
        let (moved, receipts, for_archive) = (Vec::new(), Vec::new(), std::mem::take(&mut self.for_archive));
        let (jobdb, finished) = (self.jobdb.clone(), std::mem::take(&mut self.finished));
        Some(Box::new(Commit { jobdb, batch, moved, receipts, began: now, offset, finished, for_archive, writer }))
    }

    /// Takes back a commit that has passed. Returns the jobs, with their weights, that may now be archived.
    pub fn committed(&mut self, commit: Commit) -> Vec<(JobRef, u32)> {
        self.writer = Some(commit.writer);
        self.lease_until = commit.began + LEASE;
        self.progress.0 += commit.batch.transitions.len() as u64;
        self.seal &= !commit.batch.seal;
        commit.for_archive
    }
}

impl Commit {
    /// Tries for as long as the JobDB is unavailable. Returns the places of the jobs that it did not have already.
    pub async fn write(&mut self, outage: &Outage) -> Stored<Vec<Option<Place>>> {
        // The lock only lends the writer to one try after another.
        let (writer, batch) = (Mutex::new(&mut self.writer), &self.batch);
        outage.retry(|| async { writer.lock().await.commit(batch).await }).await
    }

    /// What follows it, once it has passed.
    pub fn cursor(&self) -> Cursor {
        self.writer.cursor()
    }

    pub fn answer(&mut self, result: &Result<(), LinkError>) {
        self.receipts.drain(..).for_each(|receipt| answer(receipt, result.clone()));
    }
}

#[cfg(test)]
mod tests {
    use centrifuge_schemas::State;

    use super::super::fixtures::{NOW, entry, owned};
    use super::*;

    fn journal() -> Journal {
        Journal::new("test", owned(false).writer, Counter::default())
    }

    #[test]
    fn the_lease_runs_from_the_beginning_of_a_commit_that_has_passed() {
        let mut journal = journal();
        let commit = journal.begin(Offset::default(), NOW).unwrap();
        assert!(!journal.has_lease(NOW) && journal.begin(Offset::default(), NOW).is_none());
        assert!(journal.stalled_for(NOW + STALL).is_none() && journal.stalled_for(NOW + STALL * 2).is_some());
        journal.committed(*commit);
        assert!(journal.has_lease(NOW + LEASE / 2) && !journal.has_lease(NOW + LEASE));
    }

    #[test]
    fn transitions_gather_unless_something_waits_for_them() {
        let mut journal = journal();
        assert_eq!(journal.due(false, true, false), Some(Timestamp::ZERO + IDLE_HEARTBEAT));
        assert_eq!(journal.due(false, true, true), Some(Timestamp::ZERO + HEARTBEAT));
        journal.append(entry(1).to_ref(), Transition::new(State::Executing, NOW, 1));
        assert_eq!(journal.due(false, false, true), Some(Timestamp::ZERO + TRANSITION_SPACING));
        assert_eq!(journal.due(false, true, true), Some(Timestamp::ZERO + JOB_SPACING));
        assert_eq!(journal.due(true, false, true), Some(Timestamp::ZERO + JOB_SPACING));
    }

    #[test]
    fn a_long_tail_is_written_at_once_and_stops_attempts_behind_an_overdue_commit() {
        let mut journal = journal();
        let commit = journal.begin(Offset::default(), NOW).unwrap();
        (0..SHORT_TAIL).for_each(|_| journal.append(entry(1).to_ref(), Transition::new(State::Executing, NOW, 1)));
        assert!(!journal.is_full(NOW + OVERDUE_AFTER) && journal.is_full(NOW + OVERDUE_AFTER * 2));
        journal.committed(*commit);
        assert!(!journal.is_full(NOW + OVERDUE_AFTER * 2));
        assert_eq!(journal.due(false, false, true), Some(NOW + JOB_SPACING));
    }

    #[test]
    fn a_seal_that_is_asked_for_during_a_commit_goes_with_the_next() {
        let mut journal = journal();
        let commit = journal.begin(Offset::default(), NOW).unwrap();
        journal.seal = true;
        journal.committed(*commit);
        assert!(!journal.is_written());
        let commit = journal.begin(Offset::default(), NOW).unwrap();
        assert!(commit.batch.seal);
        journal.committed(*commit);
        assert!(journal.is_written());
    }
}

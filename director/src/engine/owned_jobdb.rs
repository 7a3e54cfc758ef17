//! One JobDB, for as long as this Director owns it, with its journal, prefetcher, archiver and exporters.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::registry::Owned;
use centrifuge_schemas::limits::weight;
use centrifuge_schemas::{Reason, State, Timestamp, Transition};
use centrifuge_storage::jobdb::{Cursor, Damage, JobDb, Mark, Page};
use centrifuge_storage::sink::Sink;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::archiver::{ArchiveWork, Archiver};
use super::exporter::{ExportWork, Exporter};
use super::journal::{Commit, Journal};
use super::order::holder::Holder;
use super::outage::Outage;
use super::prefetcher::Prefetcher;
use super::upload::Uploaded;
use crate::JobDbLease;
use crate::clock::Offset;
use crate::metrics::Metrics;
use crate::scheduler::{Entry, Generation};

/// About what a job's first transition takes in a JobDB.
const TRANSITION_BYTES: u64 = 80;
/// Taken for a finished job and its transitions, whose size a scan does not tell.
const FINISHED_BYTES: u64 = 1024;
/// Jobs that wait for the archive when a JobDB is let go get this long to reach it. The rest stay for its next owner.
const ARCHIVE_GRACE: Duration = Duration::from_secs(2);
const UPLOAD_GRACE: Duration = Duration::from_secs(5);
/// Outcomes get this long to reach a sink that is up. Its next owner, or the drainer, exports the rest.
const EXPORT_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It was adopted, and is read back a page at a time. Deliveries start with the first page; new jobs wait for the
    /// last, as the scan would meet them again.
    Recovering,
    Active,
    /// New jobs go to its successor. Queues that answer promptly still start its jobs.
    WindingDown {
        since: Timestamp,
    },
    /// Its waiting jobs are forgotten, and its last attempts are ending.
    Closing,
    /// Its last transitions and archive objects are being written.
    Flushing {
        since: Timestamp,
    },
}

impl Stage {
    /// Whether new jobs go to it, now or after its recovery. At most one JobDB is in such a stage.
    pub fn is_current(self) -> bool {
        matches!(self, Self::Recovering | Self::Active)
    }

    pub fn delivers(self) -> bool {
        matches!(self, Self::Recovering | Self::Active | Self::WindingDown { .. })
    }
}

pub struct OwnedJobDb {
    pub generation: Generation,
    pub db: Arc<dyn JobDb>,
    pub stage: Stage,
    pub journal: Journal,
    /// The journal's, for attempts that have begun.
    pub lease: JobDbLease,
    pub order: Holder,
    pub prefetcher: Prefetcher,
    pub archiver: Archiver,
    /// One for each sink.
    pub exporters: Vec<Exporter>,
    pub read_outage: Outage,
    pub archive_outage: Outage,
    pub retiring: watch::Receiver<bool>,
    pub cycle_at: Timestamp,
    /// Jobs whose last committed state is live.
    pub live_jobs: u64,
    /// With their histories, by `weight`.
    pub live_bytes: u64,
    pub total_bytes: u64,
    pub total_jobs: u64,
    /// It was adopted, so `total_bytes` is a guess until its file has been measured.
    unmeasured: bool,
    /// The first thing in it that could not be read, as a problem. The drainer deals with that, so it is cycled.
    pub damage: Option<String>,
    /// It has jobs of a source that is being erased, so it is cycled.
    pub has_erased: bool,
    /// Ends the tasks that work on it when it is dropped.
    pub released: DropGuard,
}

impl OwnedJobDb {
    pub fn new(
        generation: Generation,
        owned: Owned,
        sinks: &[Arc<dyn Sink>],
        metrics: &Metrics,
        cycle_at: Timestamp,
    ) -> Self {
        let name = owned.db.name();
        let exporter = |sink: &Arc<dyn Sink>| {
            let outage = Outage::new(&format!("write to {}", sink.describe()), metrics.export_errors.clone());
            Exporter::new(sink.clone(), outage, owned.writer.cursor(), owned.adopted)
        };
        Self {
            exporters: sinks.iter().map(exporter).collect(),
            generation,
            stage: if owned.adopted { Stage::Recovering } else { Stage::Active },
            journal: Journal::new(name, owned.writer, metrics.commit_errors.clone()),
            lease: JobDbLease::default(),
            order: Holder::new(generation, owned.adopted),
            prefetcher: Prefetcher::default(),
            archiver: Archiver::default(),
            read_outage: Outage::new(&format!("read the JobDB {name}"), Counter::default()),
            archive_outage: Outage::new("write to the archive", metrics.archive_errors.clone()),
            retiring: owned.retiring,
            cycle_at,
            live_jobs: 0,
            live_bytes: 0,
            total_bytes: 0,
            total_jobs: 0,
            unmeasured: owned.adopted,
            damage: None,
            has_erased: false,
            released: CancellationToken::new().drop_guard(),
            db: owned.db,
        }
    }

    /// Without the lease, its jobs may have another owner by now.
    pub fn may_deliver(&self, now: Timestamp) -> bool {
        self.stage.delivers() && self.journal.has_lease(now)
    }

    pub fn count_job(&mut self, size: u32, attempts: u32) {
        let bytes = u64::from(weight(size, attempts));
        self.live_jobs += 1;
        self.total_jobs += 1;
        self.live_bytes += bytes;
        self.total_bytes += bytes + TRANSITION_BYTES;
    }

    /// Counts an attempt that has left its job live. Its commit adds what it really takes to `total_bytes`; the rest is
    /// added here, or finished jobs would seem to take that much less.
    pub fn count_failure(&mut self, outcome: &Transition) {
        let grown = u64::from(weight(0, outcome.attempt) - weight(0, outcome.attempt.saturating_sub(1)));
        self.live_bytes += grown;
        self.total_bytes += grown.saturating_sub(TRANSITION_BYTES + outcome.size());
    }

    /// `attempts` leaves out one that has succeeded.
    fn count_finished(&mut self, size: u32, attempts: u32) {
        self.live_bytes = self.live_bytes.saturating_sub(weight(size, attempts).into());
    }

    /// No drain will copy it, so it takes no room in the next JobDB.
    pub fn count_erased(&mut self, entry: &Entry) {
        self.live_jobs = self.live_jobs.saturating_sub(1);
        self.count_finished(entry.size, entry.attempts);
    }

    pub fn measured(&mut self, file_bytes: u64) {
        if self.stage == Stage::Active && std::mem::take(&mut self.unmeasured) {
            self.total_bytes = self.total_bytes.max(file_bytes);
        }
    }

    pub fn note_damage(&mut self, damaged: &[Damage]) {
        for damage in damaged {
            let name = self.db.name();
            tracing::error!(jobdb = name, "{damage}");
            let problem = || format!("{damage}. It stays in the JobDB {name} until a Manager sets it aside");
            self.damage.get_or_insert_with(problem);
        }
    }

    /// Takes a page of the recovery, before its jobs are counted.
    pub fn recovered(&mut self, page: &Page) {
        self.note_damage(&page.damaged);
        self.order.sequencer.watermarks.merge(&page.watermarks);
        self.total_bytes += page.finished.accepted * FINISHED_BYTES;
        self.total_jobs += page.finished.accepted;
        if page.next.is_none() {
            self.stage = Stage::Active;
            let jobs = self.live_jobs + page.jobs.len() as u64;
            tracing::info!(jobdb = self.db.name(), jobs, "recovered the JobDB's unfinished jobs");
        }
    }

    /// Adds a transition to the next commit, without waiting for that.
    pub fn record(&mut self, entry: &Entry, transition: Transition) {
        match transition.state {
            State::Archiving => self.journal.for_archive.push((entry.to_ref(), weight(entry.size, entry.attempts))),
            State::Succeeded => self.count_finished(entry.size, entry.attempts.saturating_sub(1)),
            _ => {}
        }
        self.journal.append(entry.to_ref(), transition);
    }

    /// Sends a job to the archive without another attempt.
    pub fn give_up(&mut self, entry: &Entry, reason: Reason, now: Timestamp) {
        let step = Transition::new(State::Archiving, now, entry.attempts);
        self.record(entry, Transition { reason: Some(reason), ..step });
    }

    pub fn commit_due(&self, has_offer: bool) -> Option<Timestamp> {
        let is_flushing = matches!(self.stage, Stage::Flushing { .. });
        let is_urgent = (has_offer && self.stage == Stage::Active)
            || (is_flushing && !self.journal.marks.is_empty())
            || self.order.writer.is_due();
        self.journal.due(is_urgent, is_flushing || self.archiver.awaits_commit(), self.live_jobs > 0)
    }

    pub fn committed(&mut self, commit: Commit, now: Timestamp) {
        self.total_bytes += commit.batch.handover.as_ref().map_or(0, |handover| handover.size());
        for (_, step) in &commit.batch.transitions {
            self.total_bytes += step.size();
            if !step.state.is_live() {
                self.live_jobs = self.live_jobs.saturating_sub(1);
                if step.reason.is_some() && step.state != State::Succeeded {
                    self.archiver.confirm();
                }
            }
        }
        for exporter in self.exporters.iter_mut().filter(|_| !commit.batch.transitions.is_empty()) {
            exporter.add(&commit.finished, commit.cursor(), now);
        }
        self.journal.committed(commit).into_iter().for_each(|(job, weight)| self.archiver.add(job, weight, now));
    }

    pub fn archive_work(&mut self, delay: Duration, now: Timestamp) -> Option<ArchiveWork> {
        let delay = match self.stage {
            Stage::Flushing { since } if now.since(since) > ARCHIVE_GRACE => return None,
            Stage::Closing | Stage::Flushing { .. } => Duration::ZERO,
            _ => delay,
        };
        self.archiver.next(delay, self.stage != Stage::Recovering, now)
    }

    pub fn uploaded(&mut self, uploaded: Uploaded, offset: Offset) {
        self.note_damage(&uploaded.damaged);
        self.archiver.uploaded(uploaded.jobs.len());
        for (job, size, mut outcome) in uploaded.jobs {
            self.count_finished(size, outcome.end.attempt);
            self.journal.append(job, outcome.end.clone());
            offset.stamp(&mut outcome.end);
            self.journal.finished.push(outcome);
        }
    }

    /// What is due, each with its exporter's position.
    pub fn export_work(&mut self, hurry: bool, now: Timestamp) -> Vec<(usize, ExportWork)> {
        let hurry = hurry || matches!(self.stage, Stage::Flushing { .. });
        let exporters = self.exporters.iter_mut().enumerate();
        exporters.filter_map(|(position, exporter)| Some((position, exporter.next(hurry, now)?))).collect()
    }

    pub fn exported(&mut self, position: usize, cursor: Cursor) {
        let exporter = &mut self.exporters[position];
        exporter.exported(cursor);
        self.journal.marks.insert(exporter.sink.mark(), cursor);
    }

    pub fn history_progress(&self) -> (u64, u64) {
        let history = self.exporters.iter().find(|exporter| exporter.sink.mark() == Mark::History);
        history.map(Exporter::progress).unwrap_or_default()
    }

    /// Whether nothing is left to wait for, after flushing for so long.
    pub fn is_flushed(&self, waited: Duration) -> bool {
        let out_of_time = waited > if self.archiver.is_busy() { UPLOAD_GRACE } else { ARCHIVE_GRACE };
        let is_over = |exporter: &Exporter| exporter.is_done() || exporter.outage.is_present() || waited > EXPORT_GRACE;
        (self.archiver.waiting == 0 || out_of_time)
            && self.exporters.iter().all(is_over)
            && self.journal.is_written()
            && self.order.has_let_go()
    }
}

#[cfg(test)]
mod tests {
    use centrifuge_schemas::JobOutcome;

    use super::super::fixtures::{NOW, commit, entry, job, jobdb};
    use super::*;

    #[test]
    fn a_job_is_archived_only_once_that_is_committed_and_is_live_until_its_end_is() {
        let (mut jobdb, entry) = (jobdb(), entry(1));
        jobdb.count_job(entry.size, 0);
        jobdb.give_up(&entry, Reason::Cancelled, NOW);
        assert_eq!(jobdb.archive_work(Duration::ZERO, NOW), None);
        commit(&mut jobdb, NOW);
        assert_eq!(jobdb.archive_work(Duration::ZERO, NOW), Some(ArchiveWork::Upload(vec![entry.to_ref()])));
        let end = Transition { reason: Some(Reason::Cancelled), ..Transition::new(State::Archived, NOW, 0) };
        let jobs = vec![(entry.to_ref(), entry.size, JobOutcome::new(&job(1), NOW, Vec::new(), end))];
        jobdb.uploaded(Uploaded { jobs, damaged: Vec::new() }, Offset::default());
        assert!(jobdb.live_jobs == 1 && !jobdb.is_flushed(UPLOAD_GRACE * 2));
        commit(&mut jobdb, NOW);
        assert!(jobdb.live_jobs == 0 && jobdb.live_bytes == 0 && jobdb.is_flushed(Duration::ZERO));
    }
}

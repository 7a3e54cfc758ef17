//! Chooses what one sink gets next of one JobDB's outcomes. They go from memory while the sink keeps up. Otherwise they
//! are forgotten here and read back later, so an outage of the sink costs no memory.

use std::sync::Arc;

use centrifuge_schemas::{JobOutcome, Timestamp};
use centrifuge_storage::jobdb::{Cursor, FinishedJob};
use centrifuge_storage::sink::{BATCH_BYTES, Sink};

use super::outage::Outage;

/// Leaves room for the jobs that finish while a full batch is being written.
const MAX_BYTES: usize = BATCH_BYTES * 2;

/// Jobs that have finished.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Finished {
    pub outcomes: Vec<Arc<JobOutcome>>,
    /// Those whose earlier attempts only the JobDB has.
    pub unread: Vec<FinishedJob>,
    bytes: usize,
}

impl Finished {
    pub fn push(&mut self, outcome: JobOutcome) {
        self.bytes += outcome.size();
        self.outcomes.push(Arc::new(outcome));
    }

    pub fn push_unread(&mut self, job: FinishedJob) {
        self.bytes += job.weight();
        self.unread.push(job);
    }

    fn extend(&mut self, more: &Self) {
        self.outcomes.extend_from_slice(&more.outcomes);
        self.unread.extend_from_slice(&more.unread);
        self.bytes += more.bytes;
    }
}

#[derive(Debug, PartialEq)]
pub enum ExportWork {
    /// These are all that finished up to the cursor.
    Write(Finished, Cursor),
    /// Read a page from the JobDB, starting at its mark if `from` is not known.
    CatchUp { from: Option<Cursor>, until: Cursor },
}

pub struct Exporter {
    pub sink: Arc<dyn Sink>,
    pub outage: Outage,
    /// The sink has all before this; `None` until an adopted JobDB's mark has been read.
    exported: Option<Cursor>,
    /// `gathered` has all from here up to `committed`.
    gathered_from: Cursor,
    gathered: Finished,
    committed: Cursor,
    /// When the first commit after `gathered_from` passed.
    since: Option<Timestamp>,
    busy: bool,
}

impl Exporter {
    /// `claim` follows the commits of earlier owners, if it was `adopted` from any.
    pub fn new(sink: Arc<dyn Sink>, outage: Outage, claim: Cursor, adopted: bool) -> Self {
        let (exported, gathered) = ((!adopted).then_some(claim), Finished::default());
        Self { sink, outage, exported, gathered_from: claim, gathered, committed: claim, since: None, busy: false }
    }

    /// A commit with transitions has passed. Even without an outcome it moves the mark, which a reader then starts at.
    pub fn add(&mut self, finished: &Finished, cursor: Cursor, now: Timestamp) {
        self.committed = cursor;
        self.since.get_or_insert(now);
        self.gathered.extend(finished);
        if self.gathered.bytes > MAX_BYTES {
            (self.gathered, self.gathered_from, self.since) = (Finished::default(), cursor, None);
        }
    }

    /// What to start now. With `hurry`, no outcome waits for others.
    pub fn next(&mut self, hurry: bool, now: Timestamp) -> Option<ExportWork> {
        let is_due = |since| hurry || now.since(since) >= self.sink.delay() || self.gathered.bytes >= BATCH_BYTES;
        let work = if self.busy {
            return None;
        } else if self.exported < Some(self.gathered_from) {
            ExportWork::CatchUp { from: self.exported, until: self.gathered_from }
        } else if self.since.is_some_and(is_due) {
            (self.gathered_from, self.since) = (self.committed, None);
            ExportWork::Write(std::mem::take(&mut self.gathered), self.committed)
        } else {
            return None;
        };
        self.busy = true;
        Some(work)
    }

    pub fn exported(&mut self, cursor: Cursor) {
        (self.exported, self.busy) = (Some(cursor), false);
    }

    /// How far it has come, and how far there is to go.
    pub fn progress(&self) -> (u64, u64) {
        (self.exported.unwrap_or_default().0.unsigned_abs(), self.committed.0.unsigned_abs())
    }

    pub fn is_done(&self) -> bool {
        self.exported >= Some(self.committed)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::fixtures::{NOW, id, sink};
    use super::*;

    fn exporter(adopted: bool) -> Exporter {
        Exporter::new(sink(), Outage::new("write", Default::default()), Cursor(1), adopted)
    }

    fn finished(jobs: usize) -> Finished {
        let mut finished = Finished::default();
        (0..jobs).for_each(|number| finished.push_unread(FinishedJob { id: id(number as u128), attempts: 1 }));
        finished
    }

    #[test]
    fn outcomes_gather_for_the_sinks_delay_and_one_write_goes_at_a_time() {
        let (mut exporter, later) = (exporter(false), NOW + sink().delay());
        assert!(exporter.is_done() && exporter.next(true, NOW).is_none());
        exporter.add(&finished(2), Cursor(2), NOW);
        assert_eq!(exporter.next(false, later - Duration::from_millis(1)), None);
        assert_eq!(exporter.next(false, later), Some(ExportWork::Write(finished(2), Cursor(2))));
        exporter.add(&finished(1), Cursor(3), later);
        assert_eq!(exporter.next(true, later), None);
        exporter.exported(Cursor(2));
        assert_eq!(exporter.next(true, later), Some(ExportWork::Write(finished(1), Cursor(3))));
        assert!(!exporter.is_done());
    }

    #[test]
    fn what_does_not_fit_is_read_back_up_to_where_memory_takes_over() {
        let mut exporter = exporter(true);
        assert_eq!(exporter.next(false, NOW), Some(ExportWork::CatchUp { from: None, until: Cursor(1) }));
        exporter.add(&finished(MAX_BYTES / 512 + 1), Cursor(5), NOW);
        exporter.add(&finished(1), Cursor(6), NOW);
        for from in [Cursor(1), Cursor(3)] {
            exporter.exported(from);
            assert_eq!(exporter.next(true, NOW), Some(ExportWork::CatchUp { from: Some(from), until: Cursor(5) }));
        }
        exporter.exported(Cursor(5));
        assert_eq!(exporter.next(true, NOW), Some(ExportWork::Write(finished(1), Cursor(6))));
    }
}

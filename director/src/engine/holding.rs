//! One JobDB, for as long as this Director owns it.

use std::sync::Arc;

use centrifuge_cluster::registry::Owned;
use centrifuge_schemas::limits::weight;
use centrifuge_schemas::{State, Timestamp, Transition};
use centrifuge_storage::jobdb::{Damage, JobDb};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::archiving::Pile;
use super::fetching::Fetches;
use super::journal::Journal;
use super::patience::Trouble;
use crate::metrics::Metrics;
use crate::scheduler::Entry;

/// About what a job's first transition takes in a JobDB.
const TRANSITION_BYTES: u64 = 80;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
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
    pub fn delivers(self) -> bool {
        matches!(self, Self::Recovering | Self::Active | Self::WindingDown { .. })
    }
}

pub struct Holding {
    pub db: Arc<dyn JobDb>,
    pub stage: Stage,
    pub journal: Journal,
    pub fetches: Fetches,
    pub pile: Pile,
    pub reading: Trouble,
    pub retiring: watch::Receiver<bool>,
    pub cycle_at: Timestamp,
    /// Jobs whose last committed state is live.
    pub live_jobs: u64,
    /// With their histories, by `weight`.
    pub live_bytes: u64,
    pub total_bytes: u64,
    /// It was adopted, so `total_bytes` is a guess until its file has been measured.
    pub unmeasured: bool,
    /// The first thing in it that could not be read, as a problem. The drainer deals with that, so it is cycled.
    pub damage: Option<String>,
    /// Ends the tasks that work on it.
    released: CancellationToken,
}

impl Holding {
    pub fn new(owned: Owned, metrics: &Metrics, cycle_at: Timestamp) -> Self {
        let name = owned.db.name();
        let writing = Trouble::new(format!("write to the JobDB {name}"), metrics.commit_errors.clone());
        Self {
            stage: if owned.adopted { Stage::Recovering } else { Stage::Active },
            journal: Journal::new(owned.writer, writing),
            fetches: Fetches::default(),
            pile: Pile::new(Trouble::new("write to the archive".to_owned(), metrics.archive_errors.clone())),
            reading: Trouble::new(format!("read the JobDB {name}"), Counter::default()),
            retiring: owned.retiring,
            cycle_at,
            live_jobs: 0,
            live_bytes: 0,
            total_bytes: 0,
            unmeasured: owned.adopted,
            damage: None,
            released: CancellationToken::new(),
            db: owned.db,
        }
    }

    pub fn count_job(&mut self, size: u32, attempts: u32) {
        let bytes = u64::from(weight(size, attempts));
        self.live_jobs += 1;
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
    pub fn count_finished(&mut self, size: u32, attempts: u32) {
        self.live_bytes = self.live_bytes.saturating_sub(weight(size, attempts).into());
    }

    pub fn note_damage(&mut self, damaged: impl IntoIterator<Item = Damage>) {
        for damage in damaged {
            let name = self.db.name();
            tracing::error!(jobdb = name, "{damage}");
            let problem = || format!("{damage}. It stays in the JobDB {name} until a Manager sets it aside");
            self.damage.get_or_insert_with(problem);
        }
    }

    /// Writes a transition behind.
    pub fn record(&mut self, entry: &Entry, transition: Transition) {
        match transition.state {
            State::Archiving => self.journal.for_archive.push((entry.id, weight(entry.size, entry.attempts))),
            State::Succeeded => self.count_finished(entry.size, entry.attempts.saturating_sub(1)),
            _ => {}
        }
        self.journal.append(entry.id, transition);
    }

    /// Wraps a task so that it ends when this JobDB is let go.
    pub fn guard<F>(&self, task: F) -> impl Future<Output = super::Event> + use<F>
    where
        F: Future<Output = super::Event>,
    {
        let released = self.released.clone();
        async move { released.run_until_cancelled_owned(task).await.unwrap_or(super::Event::Released) }
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.released.cancel();
    }
}

//! The sinks as the drains share them, and the emptied JobDBs that wait for one that is down.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::JobOutcome;
use centrifuge_storage::retry::within;
use centrifuge_storage::sink::Sink;
use centrifuge_storage::{Result, StorageError};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::problems::{Problems, Subject};

/// A sink that hangs holds one of a server's drains for this long.
const WRITE_TIMEOUT: Duration = Duration::from_secs(20);
/// An emptied JobDB keeps its payloads for this long while a sink is down. Then its outcomes move on alone.
const MAX_WAIT: Duration = Duration::from_secs(30);
/// One of the JobDBs that wait tries again about this often.
const RETRY_INTERVAL: Duration = Duration::from_secs(3);

pub(crate) struct Outlet {
    pub sink: Arc<dyn Sink>,
    /// Why its last write failed.
    failure: Mutex<Option<String>>,
    /// While it is down, one drain at a time tries it, and the others do not wait for that.
    trial: tokio::sync::Mutex<()>,
    /// JobDBs of which it has every outcome. Format 1 has no marks to say so.
    pub complete: Mutex<BTreeSet<String>>,
}

pub(crate) struct Outlets {
    pub all: Vec<Outlet>,
    /// By name: since when it has waited with payloads; `None` for one that has only outcomes.
    waiting: Mutex<BTreeMap<String, Option<Instant>>>,
    recovered: Notify,
    problems: Problems,
}

impl Outlets {
    pub fn new(sinks: &[Arc<dyn Sink>], problems: Problems) -> Arc<Self> {
        let outlet = |sink: &Arc<dyn Sink>| Outlet {
            sink: sink.clone(),
            failure: Mutex::default(),
            trial: Default::default(),
            complete: Mutex::default(),
        };
        Arc::new(Self {
            all: sinks.iter().map(outlet).collect(),
            waiting: Mutex::default(),
            recovered: Notify::new(),
            problems,
        })
    }

    /// False if the sink is down. `read` gives the outcomes, and is not called for a sink that is known to be.
    pub async fn write(
        &self,
        outlet: &Outlet,
        read: impl Future<Output = Result<Vec<Arc<JobOutcome>>>>,
    ) -> Result<bool> {
        let was_down = outlet.failure.lock().is_some();
        let Ok(_trial) = was_down.then(|| outlet.trial.try_lock()).transpose() else { return Ok(false) };
        let outcomes = read.await?;
        let failure = within(WRITE_TIMEOUT, "it", outlet.sink.write(&outcomes)).await.err();
        if was_down && failure.is_none() {
            self.recovered.notify_waiters();
        }
        let describe = |error: &StorageError| format!("cannot write to {}: {error}", outlet.sink.describe());
        *outlet.failure.lock() = failure.as_ref().map(describe);
        Ok(failure.is_none())
    }

    /// Whether a drain has already found nothing live in it.
    pub fn is_waiting(&self, jobdb: &str) -> bool {
        self.waiting.lock().contains_key(jobdb)
    }

    /// Notes that it waits, and returns whether it has done so with payloads for too long.
    pub fn wait(&self, jobdb: &str, has_payloads: bool) -> bool {
        let since = *self.waiting.lock().entry(jobdb.to_owned()).or_insert(has_payloads.then(Instant::now));
        self.show();
        since.is_some_and(|since| since.elapsed() >= MAX_WAIT)
    }

    pub fn forget(&self, jobdb: &str) {
        self.all.iter().for_each(|outlet| _ = outlet.complete.lock().remove(jobdb));
        if self.waiting.lock().remove(jobdb).is_some() {
            self.show();
        }
    }

    /// Returns when a JobDB that waits should be drained again.
    pub async fn turn(&self, jobdb: &str) {
        let pause = {
            let waiting = self.waiting.lock();
            let left = waiting.get(jobdb).copied().flatten().map(|since| MAX_WAIT.saturating_sub(since.elapsed()));
            (RETRY_INTERVAL * waiting.len() as u32).min(left.unwrap_or(Duration::MAX))
        };
        // A recovery or the time passing: both are reasons to try.
        let _ = timeout(pause, self.recovered.notified()).await;
    }

    fn show(&self) {
        let causes: Vec<String> = self.all.iter().filter_map(|outlet| outlet.failure.lock().clone()).collect();
        let jobdbs = self.waiting.lock().len();
        let plural = if jobdbs == 1 { "" } else { "s" };
        let problem =
            || format!("outcomes wait in {jobdbs} drained JobDB{plural}, and none is lost: {}", causes.join("; "));
        self.problems.set(Subject::Outcomes, (jobdbs > 0 && !causes.is_empty()).then(problem));
    }
}

//! Counts the jobs that are between Directors, by reading the JobDBs that no Director answers for.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::registry::{Fleet, Inventory, JobDbInfo};
use centrifuge_schemas::control::{QueueInfo, Wait};
use centrifuge_schemas::{QueueKey, State};
use centrifuge_storage::jobdb::{Filter, JobDb};
use centrifuge_storage::{Result as Stored, StorageError};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

const PAGE_JOBS: usize = 8192;
/// A scan that takes longer is not repeated at once, so that a dashboard does not slow a large drain.
const LONG_SCAN: Duration = Duration::from_millis(500);
/// After such a scan, the JobDB is left alone for this many times as long.
const COOLDOWN_FACTOR: u32 = 4;

/// The live jobs of one JobDB.
#[derive(Default)]
pub(super) struct Count {
    /// As a Director would list them.
    pub queues: HashMap<QueueKey, QueueInfo>,
    /// Those that are given up and wait for the archive, and so are in no queue.
    pub archiving: u64,
}

impl Count {
    pub fn jobs(&self) -> u64 {
        self.archiving + self.queues.values().map(|queue| queue.length).sum::<u64>()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Accuracy {
    /// For a page that is refreshed: a large JobDB's last count will do.
    Recent,
    Exact,
}

/// The last count of each JobDB that was asked about, by name.
#[derive(Default)]
pub struct CountCache(Mutex<HashMap<String, Arc<Counter>>>);

#[derive(Default)]
struct Counter {
    /// Held during a scan, which goes on when whoever asked has stopped waiting.
    scanning: Arc<tokio::sync::Mutex<()>>,
    last: Mutex<Option<Counted>>,
}

#[derive(Clone)]
struct Counted {
    count: Arc<Count>,
    /// The count holds for as long as this is the JobDB's last commit.
    commit: i64,
    cooldown_until: Instant,
}

impl CountCache {
    /// Forgets the JobDBs that are gone.
    pub fn retain(&self, inventory: &Inventory) {
        self.0.lock().retain(|name, _| inventory.jobdbs.iter().any(|jobdb| jobdb.name == *name));
    }

    pub(super) async fn count(
        &self,
        fleet: &Fleet,
        jobdb: &JobDbInfo,
        accuracy: Accuracy,
    ) -> Result<Arc<Count>, String> {
        let counter = self.0.lock().entry(jobdb.name.clone()).or_default().clone();
        let counted = async {
            let scanning = counter.scanning.clone().lock_owned().await;
            let (db, counter) = (fleet.open_jobdb(jobdb).await?, counter.clone());
            let scan = tokio::spawn(async move {
                let _scanning = scanning;
                counter.refresh(&*db, accuracy).await
            });
            scan.await.map_err(|error| StorageError::Unavailable(error.to_string()))?
        };
        let wait = Duration::from_secs(if accuracy == Accuracy::Recent { 2 } else { 15 });
        match timeout(wait, counted).await {
            Ok(Ok(count)) => Ok(count),
            // It was dropped, so it had no live job.
            Ok(Err(StorageError::Missing(_))) => Ok(Arc::default()),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => {
                let last = counter.last.lock().clone().filter(|_| accuracy == Accuracy::Recent);
                last.map(|last| last.count).ok_or_else(|| "its jobs are still being counted".to_owned())
            }
        }
    }
}

impl Counter {
    async fn refresh(&self, db: &dyn JobDb, accuracy: Accuracy) -> Stored<Arc<Count>> {
        let (began, commit) = (Instant::now(), db.last_commit().await?);
        let will_do =
            |last: &Counted| last.commit == commit || (accuracy == Accuracy::Recent && began < last.cooldown_until);
        if let Some(last) = self.last.lock().clone().filter(will_do) {
            return Ok(last.count);
        }
        let count = Arc::new(scan(db).await?);
        let took = began.elapsed();
        let cooldown_until = if took > LONG_SCAN { Instant::now() + took * COOLDOWN_FACTOR } else { began };
        *self.last.lock() = Some(Counted { count: count.clone(), commit, cooldown_until });
        Ok(count)
    }
}

async fn scan(db: &dyn JobDb) -> Stored<Count> {
    let (mut count, mut after) = (Count::default(), None);
    loop {
        let page = db.scan(&Filter { live_only: true, ..Filter::default() }, after, PAGE_JOBS).await?;
        for job in page.jobs {
            if job.last.state == State::Archiving {
                count.archiving += 1;
                continue;
            }
            let queue = count.queues.entry(job.queue).or_insert_with_key(|queue| QueueInfo {
                source: queue.source.clone(),
                destination: queue.destination.name().clone(),
                waiting: Some(Wait::Moving),
                ..QueueInfo::default()
            });
            queue.length += 1;
            queue.retrying += u64::from(job.last.attempt > 0);
            queue.oldest_at = queue.oldest_at.into_iter().chain([job.created_at]).min();
        }
        after = page.next;
        if after.is_none() {
            return Ok(count);
        }
    }
}

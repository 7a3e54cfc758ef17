//! What the parts' tests start from. The parts do no I/O, so their JobDB is only a name.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use centrifuge_cluster::registry::Owned;
use centrifuge_schemas::control::Member;
use centrifuge_schemas::{Destination, Job, JobId, JobOutcome, QueueKey, StoredJob, Timestamp};
use centrifuge_storage::Result;
use centrifuge_storage::jobdb::{
    Batch, Claim, Cursor, Damage, Description, Filter, FinishedPage, JobDb, JobDbWriter, JobRef, Mark, Page, Place,
    Published,
};
use centrifuge_storage::sink::Sink;
use prometheus_client::registry::Registry;

use super::lifecycle::Lifecycle;
use super::owned_jobdb::OwnedJobDb;
use crate::clock::Offset;
use crate::metrics::Metrics;
use crate::options::DirectorOptions;
use crate::scheduler::{Entry, Generation, Scheduler};

pub const NOW: Timestamp = Timestamp::ZERO;

pub fn id(number: u128) -> JobId {
    JobId::new(NOW, number.to_be_bytes())
}

pub fn job(number: u128) -> Arc<Job> {
    let queue = QueueKey { source: "shop".into(), destination: Destination::Host("crm.test".into()) };
    Arc::new(Job::new(id(number), queue, "body".into()))
}

pub fn entry(number: u128) -> Entry {
    let (id, generation) = (id(number), Generation(1));
    Entry {
        id,
        place: Default::default(),
        generation,
        attempts: 0,
        size: 100,
        created_at: NOW,
        expire_at: Timestamp::NEVER,
        waiting_since: NOW,
    }
}

pub fn metrics() -> Metrics {
    Metrics::register(&mut Registry::default())
}

pub fn member() -> Member {
    Member { id: "test".into(), address: String::new(), accepting: false, has_share: false }
}

/// Of a Director that is alone.
pub fn scheduler() -> Scheduler {
    let mut scheduler = Scheduler::new(member().id, DirectorOptions::default().capacity(), Arc::default(), 0);
    scheduler.set_members(&[member()], NOW);
    scheduler
}

pub fn owned(adopted: bool) -> Owned {
    Owned { db: Arc::new(Unused), writer: Box::new(Unused), adopted, retiring: tokio::sync::watch::channel(false).1 }
}

pub fn jobdb() -> OwnedJobDb {
    OwnedJobDb::new(Generation(1), owned(false), &[], &metrics(), Timestamp::NEVER)
}

/// With one active JobDB.
pub fn jobdbs() -> Lifecycle {
    let mut jobdbs = Lifecycle::new(u64::MAX, Vec::new(), metrics());
    jobdbs.activate(owned(false), Timestamp::NEVER, NOW);
    jobdbs
}

/// A commit that passes at once.
pub fn commit(jobdb: &mut OwnedJobDb, now: Timestamp) {
    let commit = jobdb.journal.begin(Offset::default(), now).unwrap();
    jobdb.committed(*commit, now);
}

pub fn sink() -> Arc<dyn Sink> {
    Arc::new(Unused)
}

struct Unused;

#[async_trait]
impl Sink for Unused {
    fn mark(&self) -> Mark {
        Mark::History
    }

    fn describe(&self) -> String {
        "test".into()
    }

    fn delay(&self) -> Duration {
        Duration::from_secs(1)
    }

    async fn write(&self, _: &[Arc<JobOutcome>]) -> Result<()> {
        unreachable!()
    }
}

#[async_trait]
impl JobDbWriter for Unused {
    async fn commit(&mut self, _: &Batch) -> Result<Vec<Option<Place>>> {
        unreachable!()
    }

    fn cursor(&self) -> Cursor {
        Cursor::default()
    }
}

#[async_trait]
impl JobDb for Unused {
    fn name(&self) -> &str {
        "test"
    }

    async fn describe(&self) -> Result<Description> {
        unreachable!()
    }

    async fn last_commit(&self) -> Result<i64> {
        unreachable!()
    }

    async fn claim(&self, _: Claim) -> Result<Box<dyn JobDbWriter>> {
        unreachable!()
    }

    async fn scan(&self, _: &Filter, _: Option<JobId>, _: usize) -> Result<Page> {
        unreachable!()
    }

    async fn jobs(&self, _: &[JobRef]) -> Result<Vec<Job>> {
        unreachable!()
    }

    async fn histories(&self, _: &[JobId]) -> Result<Vec<StoredJob>> {
        unreachable!()
    }

    async fn finished(&self, _: Range<Cursor>) -> Result<FinishedPage> {
        unreachable!()
    }

    async fn outcomes(&self, _: &[JobId]) -> Result<Vec<JobOutcome>> {
        unreachable!()
    }

    async fn mark(&self, _: Mark) -> Result<Cursor> {
        unreachable!()
    }

    async fn handover(&self, _: Option<i64>) -> Result<Option<Published>> {
        unreachable!()
    }

    async fn orphans(&self) -> Result<Vec<Damage>> {
        unreachable!()
    }

    async fn raw_rows(&self, _: &Damage) -> Result<String> {
        unreachable!()
    }
}

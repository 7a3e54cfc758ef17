//! Making one archive object: reading its jobs from the JobDB, encoding them and storing it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use centrifuge_cluster::Tracer;
use centrifuge_schemas::archive::{ObjectWriter, object_key};
use centrifuge_schemas::{JobId, JobOutcome, Reason, State, StoredJob, Timestamp, Transition};
use centrifuge_storage::archive::Archive;
use centrifuge_storage::jobdb::{Damage, JobDb, JobRef, read_around_damage};
use centrifuge_storage::{Result as Stored, StorageError};
use tokio::sync::Mutex;

use super::outage::Outage;
use crate::clock::Clock;

/// An object that could not be stored for this long is made anew. Replay goes by the time in it and in its key.
const MAX_OBJECT_AGE: Duration = Duration::from_secs(30);

pub struct Upload {
    pub db: Arc<dyn JobDb>,
    pub archive: Arc<dyn Archive>,
    pub reading: Outage,
    pub writing: Outage,
    pub tracer: Tracer,
    pub clock: Clock,
    pub unique: [u8; 16],
}

pub struct Uploaded {
    /// Those that the object holds: each one's size and outcome, which ends now, in steady time.
    pub jobs: Vec<(JobRef, u32, JobOutcome)>,
    pub damaged: Vec<Damage>,
}

impl Upload {
    pub async fn run(self, asked: Vec<JobRef>) -> Stored<Uploaded> {
        let ids: Vec<JobId> = asked.iter().map(|job| job.id).collect();
        let refs: HashMap<JobId, JobRef> = asked.into_iter().map(|job| (job.id, job)).collect();
        let read = || read_around_damage(&*self.db, &ids, |ids| self.db.histories(ids));
        let (found, damaged) = self.reading.retry(read).await?;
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
            let end = Transition { reason: Some(*reason), ..step };
            let outcome = JobOutcome::new(&stored.job, stored.created_at, stored.history.clone(), end);
            Some((*refs.get(&stored.job.id)?, stored.job.size(), outcome))
        };
        Ok(Uploaded { jobs: jobs.iter().filter_map(finish).collect(), damaged })
    }

    /// Returns the object's key.
    async fn store(&self, jobs: &Arc<Vec<(Reason, StoredJob)>>) -> Stored<String> {
        let last = Mutex::new(None::<(Timestamp, String, Bytes)>);
        let put = || async {
            let mut last = last.lock().await;
            let (made, at) = (self.clock.now(), self.clock.wall());
            let (_, key, object) = match last.take().filter(|(then, ..)| made.since(*then) < MAX_OBJECT_AGE) {
                Some(fresh) => last.insert(fresh),
                None => last.insert((made, object_key(at, self.unique), encode(jobs.clone(), at).await?)),
            };
            // Whatever the archive objects to, the jobs are safe where they are and delivery goes on.
            let put = self.archive.put(key, object.clone()).await;
            put.map(|()| key.clone()).map_err(|error| StorageError::Unavailable(error.to_string()))
        };
        self.writing.retry(put).await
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

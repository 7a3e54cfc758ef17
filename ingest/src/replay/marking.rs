//! Leaves markers of what a replay publishes, so that the next one knows that those jobs are on their way.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::{Job, JobId, Timestamp};
use centrifuge_storage::archive::Archive;
use centrifuge_storage::markers::{FANNED_OUT, Markers, WAITING};
use tokio::time::Instant;

/// Each write is an object that stays. What a killed replay has published in this time is known only once it finishes.
const INTERVAL: Duration = Duration::from_secs(2);
/// After so many failures in a row, the run goes on without markers.
const TRIES: u32 = 5;

pub struct Marking {
    archive: Arc<dyn Archive>,
    /// Since the last write that passed.
    failures: u32,
    unwritten: Markers,
    /// When the first of those was published.
    since: Timestamp,
    due: Instant,
}

impl Marking {
    pub fn new(archive: Arc<dyn Archive>) -> Self {
        Self { archive, failures: 0, unwritten: Markers::default(), since: Timestamp::now(), due: Instant::now() }
    }

    /// The job has the id that it first had.
    pub fn add(&mut self, job: &Job, replay: JobId) {
        if self.failures < TRIES {
            self.unwritten.add(job.id, replay, if job.is_event() { FANNED_OUT } else { WAITING });
        }
    }

    /// Writes if that is due, or the run is at its `end`. Returns a warning if the archive refuses; the run goes on.
    pub async fn write(&mut self, end: bool) -> Option<String> {
        if self.unwritten.is_empty() || self.failures == TRIES || !(end || Instant::now() >= self.due) {
            return None;
        }
        let began = Timestamp::now();
        let written = self.unwritten.write(&*self.archive, self.since).await;
        self.due = Instant::now() + INTERVAL;
        let Err(error) = written else {
            (self.unwritten, self.since, self.failures) = (Markers::default(), began, 0);
            return None;
        };
        self.failures += 1;
        (end || self.failures == TRIES).then(|| {
            format!("cannot note what is published, so another replay sends it again until it is delivered: {error}")
        })
    }
}

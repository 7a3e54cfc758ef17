//! Leaves markers of what a replay publishes, so that the next one knows that those jobs are on their way.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::{JobId, Timestamp};
use centrifuge_storage::archive::Archive;
use centrifuge_storage::markers::{Markers, WAITING};
use tokio::time::Instant;

/// Each write is an object that stays. What a killed replay has published in this time is known only once it finishes.
const INTERVAL: Duration = Duration::from_secs(2);

pub struct Marking {
    /// `None` once it has refused a marker.
    archive: Option<Arc<dyn Archive>>,
    unwritten: Markers,
    /// When the first of those was published.
    since: Timestamp,
    due: Instant,
}

impl Marking {
    pub fn new(archive: Arc<dyn Archive>) -> Self {
        Self { archive: Some(archive), unwritten: Markers::default(), since: Timestamp::now(), due: Instant::now() }
    }

    pub fn add(&mut self, first_id: JobId, replay: JobId) {
        self.unwritten.add(first_id, replay, WAITING);
    }

    /// Writes if that is due, or the run is at its `end`. Returns a warning if the archive refuses; the run goes on.
    pub async fn write(&mut self, end: bool) -> Option<String> {
        if self.unwritten.is_empty() || !(end || Instant::now() >= self.due) {
            return None;
        }
        let (markers, since) =
            (std::mem::take(&mut self.unwritten), std::mem::replace(&mut self.since, Timestamp::now()));
        let written = markers.write(&**self.archive.as_ref()?, since).await;
        self.due = Instant::now() + INTERVAL;
        written.err().map(|error| {
            self.archive = None;
            format!("cannot note what is published, so another replay sends it again until it is delivered: {error}")
        })
    }
}

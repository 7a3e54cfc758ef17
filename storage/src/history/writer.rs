//! The sink that is the archive's store: the history's rows, and the markers of replays.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use centrifuge_schemas::sizing::Retention;
use centrifuge_schemas::{JobOutcome, Timestamp};

use super::encode::encode;
use super::object::{HOUR, Object};
use super::work;
use crate::archive::Archive;
use crate::jobdb::Mark;
use crate::markers::Markers;
use crate::sink::Sink;
use crate::{Result, StorageError};

/// Each write is a request that S3 charges for. Until it is made, the JobDB answers for its jobs.
const DELAY: Duration = Duration::from_secs(10);

pub struct HistorySink {
    store: Arc<dyn Archive>,
    is_kept: bool,
}

impl HistorySink {
    pub fn new(store: Arc<dyn Archive>, retention: Retention) -> Self {
        Self { store, is_kept: !retention.retain.is_zero() }
    }
}

#[async_trait]
impl Sink for HistorySink {
    fn mark(&self) -> Mark {
        Mark::History
    }

    fn describe(&self) -> String {
        "the history".to_owned()
    }

    fn delay(&self) -> Duration {
        DELAY
    }

    fn wants_all(&self) -> bool {
        self.is_kept
    }

    async fn write(&self, outcomes: &[Arc<JobOutcome>]) -> Result<()> {
        let (mut markers, mut latest) = (Markers::default(), Timestamp::ZERO);
        let mut hours = BTreeMap::<Timestamp, Vec<_>>::new();
        for outcome in outcomes {
            latest = latest.max(outcome.end.at);
            outcome.replay_of.inspect(|first_id| markers.add(*first_id, outcome.id, outcome.end.state));
            if self.is_kept {
                hours.entry(outcome.end.at.floor(HOUR)).or_default().push(outcome.clone());
            }
        }
        markers.write(&*self.store, latest).await?;
        for (hour, outcomes) in hours {
            put(&*self.store, hour, latest.min(hour + HOUR), outcomes).await?;
        }
        Ok(())
    }
}

/// Makes one object of jobs that finished in that hour. Its name is of the second that follows `after`.
pub(super) async fn put(
    store: &dyn Archive,
    hour: Timestamp,
    after: Timestamp,
    outcomes: Vec<Arc<JobOutcome>>,
) -> Result<()> {
    let content = work::run(outcomes.len(), move || encode(&outcomes)).await;
    let content = content.map_err(|error| StorageError::Invalid(format!("cannot make a history object: {error}")))?;
    store.put(&Object::new(hour, after + Duration::from_secs(1), &content).key, content).await
}

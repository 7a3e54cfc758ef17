//! What each ingest reports: that it is there, the Kafka lag of its own partitions, and its problems.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::Timestamp;
use centrifuge_storage::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::ToSchema;

use super::heartbeat::Heartbeat;
use super::view::View;
use super::{Registry, key};

/// An ingest reports at least this often.
pub const REPORT_INTERVAL: Duration = Duration::from_secs(2);
/// A killed ingest's report stays for up to 20 s. It is not believed once it has stood unchanged for this long.
const SILENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = LagView)]
pub struct PartitionLag {
    pub topic: String,
    pub partition: i32,
    /// Records that no Director has taken yet.
    pub lag: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct IngestInfo {
    pub id: String,
    pub reported_at: Timestamp,
    /// It has stopped reporting, so its partitions' lag is unknown.
    pub silent: bool,
    /// How many it reads.
    pub partitions: usize,
}

#[derive(Serialize, Deserialize)]
struct Report {
    at: Timestamp,
    partitions: Vec<PartitionLag>,
    #[serde(default)]
    problems: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Ingests {
    /// By id.
    pub all: Vec<IngestInfo>,
    /// By topic and partition. Of a partition that has changed hands, the newer report counts.
    pub lag: Vec<PartitionLag>,
    /// What keeps them from reading records, or has lost some. Each is named once, however many report it.
    pub problems: BTreeSet<String>,
}

pub struct IngestReports {
    registry: Arc<dyn Registry>,
    /// Holds this process's report.
    heartbeat: Heartbeat,
    /// The time in each ingest's report, and when that was first seen here. Their clocks may differ from this one.
    seen: Mutex<BTreeMap<String, (Timestamp, Instant)>>,
}

impl IngestReports {
    pub(super) fn new(registry: Arc<dyn Registry>) -> Self {
        Self { heartbeat: Heartbeat::new(registry.clone()), registry, seen: Mutex::default() }
    }

    pub async fn publish(&self, ingest: &str, partitions: Vec<PartitionLag>, problems: Vec<String>) -> Result<()> {
        let report = Report { at: Timestamp::now(), partitions, problems };
        self.heartbeat.beat(&format!("{}{ingest}", key::LAG), &report).await
    }

    /// For an ingest that has stopped in order, which would otherwise be missed.
    pub async fn withdraw(&self) -> Result<()> {
        self.heartbeat.end().await
    }

    pub async fn read(&self) -> Result<Ingests> {
        let view = View::new(self.registry.list(key::LAG, None).await?.entries);
        let mut reports: Vec<(&str, Report)> = view.held(key::LAG).map(|(id, report, _)| (id, report)).collect();
        reports.sort_by_key(|(_, report)| report.at);
        let (mut ingests, mut lag, mut seen) = (Ingests::default(), BTreeMap::new(), self.seen.lock());
        let before = std::mem::take(&mut *seen);
        for (id, Report { at, partitions, problems }) in reports {
            let since = before.get(id).filter(|(then, _)| *then == at).map_or_else(Instant::now, |(_, since)| *since);
            let silent = since.elapsed() > SILENCE;
            seen.insert(id.to_owned(), (at, since));
            ingests.all.push(IngestInfo { id: id.to_owned(), reported_at: at, silent, partitions: partitions.len() });
            ingests.problems.extend(problems);
            let believed = partitions.into_iter().filter(|_| !silent);
            lag.extend(believed.map(|part| ((part.topic.clone(), part.partition), part)));
        }
        ingests.all.sort_by(|one, other| one.id.cmp(&other.id));
        Ok(Ingests { lag: lag.into_values().collect(), ..ingests })
    }
}

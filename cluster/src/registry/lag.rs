//! Kafka lag, which each ingest reports for its own partitions, together with its problems.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use centrifuge_schemas::Timestamp;
use centrifuge_storage::{Result, StorageError};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use utoipa::ToSchema;

use super::key::{self, to_json};
use super::view::{View, mark_format};
use super::{Registry, SessionId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = LagView)]
pub struct PartitionLag {
    pub topic: String,
    pub partition: i32,
    /// Records that no Director has taken yet.
    pub lag: u64,
}

#[derive(Serialize, Deserialize)]
struct Report {
    at: Timestamp,
    partitions: Vec<PartitionLag>,
    #[serde(default)]
    problems: Vec<String>,
}

pub struct IngestReports {
    registry: Arc<dyn Registry>,
    /// Holds this process's report.
    session: Mutex<Option<SessionId>>,
}

impl IngestReports {
    pub(super) fn new(registry: Arc<dyn Registry>) -> Self {
        Self { registry, session: Mutex::default() }
    }

    /// Call it at least every 5 s: a report lapses with `SESSION_TTL`, so a dead ingest's does not linger.
    pub async fn publish(&self, ingest: &str, partitions: Vec<PartitionLag>, problems: Vec<String>) -> Result<()> {
        let mut current = self.session.lock().await;
        if let Some(session) = &*current {
            match self.registry.renew(session).await {
                Err(StorageError::Missing(_)) => *current = None,
                renewed => renewed?,
            }
        }
        let session = match &*current {
            Some(session) => session,
            None => {
                mark_format(&*self.registry).await?;
                current.insert(self.registry.open_session(ingest).await?)
            }
        };
        let report = to_json(&Report { at: Timestamp::now(), partitions, problems });
        self.registry.acquire(&format!("{}{ingest}", key::LAG), &report, session).await.map(drop)
    }

    /// By topic and partition. Of a partition that has changed hands, the newer report counts.
    pub async fn lag(&self) -> Result<Vec<PartitionLag>> {
        let reports = self.list().await?;
        let partitions = reports.into_iter().flat_map(|report| report.partitions);
        let latest: BTreeMap<_, _> = partitions.map(|lag| ((lag.topic.clone(), lag.partition), lag)).collect();
        Ok(latest.into_values().collect())
    }

    /// What keeps the ingests from reading records, or has lost some. Each is named once, however many report it.
    pub async fn problems(&self) -> Result<BTreeSet<String>> {
        Ok(self.list().await?.into_iter().flat_map(|report| report.problems).collect())
    }

    /// Oldest first.
    async fn list(&self) -> Result<Vec<Report>> {
        let view = View::new(self.registry.list(key::LAG, None).await?.entries);
        let mut reports: Vec<Report> = view.held(key::LAG).map(|(_, report, _)| report).collect();
        reports.sort_by_key(|report| report.at);
        Ok(reports)
    }
}

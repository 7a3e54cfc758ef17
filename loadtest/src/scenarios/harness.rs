use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;

use super::{Part, Settings};
use crate::{Cluster, Stack};

/// What every scenario works with.
#[derive(Clone)]
pub struct Harness<'a> {
    pub settings: &'a Settings,
    /// The command that its clusters run.
    pub binary: &'a Path,
    pub stack: Stack,
    pub names: Vec<&'static str>,
}

impl Harness<'_> {
    /// The same, but its clusters run the earlier build, if one was named.
    pub fn baseline(&self) -> Option<Self> {
        Some(Self { binary: self.settings.baseline.as_deref()?, ..self.clone() })
    }

    pub fn wants(&self, part: &str) -> bool {
        self.names.contains(&part)
    }

    pub fn count(&self, full: u64) -> u64 {
        (full as f64 * self.settings.scale).ceil() as u64
    }

    pub fn span(&self, full_seconds: u64) -> Duration {
        Duration::from_secs_f64(full_seconds as f64 * self.settings.scale)
    }

    pub fn rate(&self, full: u64) -> f64 {
        (full as f64 * self.settings.pace).ceil()
    }

    pub fn cluster(&self) -> Result<Cluster> {
        self.cluster_on(&self.stack)
    }

    pub fn cluster_on(&self, stack: &Stack) -> Result<Cluster> {
        let mut cluster = Cluster::new(stack, self.binary)?;
        cluster.echo_logs = false;
        Ok(cluster)
    }

    /// A cluster on MySQL that reads a new topic.
    pub async fn mysql_cluster(&self, partitions: i32) -> Result<Cluster> {
        let mut cluster = self.cluster()?;
        cluster.use_mysql()?;
        cluster.use_kafka(partitions).await?;
        Ok(cluster)
    }

    pub async fn each(&self, together: bool, run: impl AsyncFn(&Self, &mut Part) -> Result<()>) -> Vec<Part> {
        let runs = self.names.iter().map(|name| Part::record(name, async |part| run(self, part).await));
        if together {
            return join_all(runs).await;
        }
        let mut parts = Vec::new();
        for run in runs {
            parts.push(run.await);
        }
        parts
    }
}

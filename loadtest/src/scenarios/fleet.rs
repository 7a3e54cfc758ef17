//! Each role as processes of its own.

use anyhow::Result;

use crate::{Cluster, Node, Role};

pub struct Fleet {
    pub ingests: Vec<Node>,
    pub directors: Vec<Node>,
    pub managers: Vec<Node>,
}

impl Fleet {
    /// Ingest starts last, so that the first jobs are already spread over all the Directors.
    pub async fn start(cluster: &Cluster, ingests: usize, directors: usize, managers: usize) -> Result<Self> {
        let managers = start_all(cluster, Role::Manager, managers).await?;
        let directors = start_all(cluster, Role::Director, directors).await?;
        Ok(Self { ingests: start_all(cluster, Role::Ingest, ingests).await?, directors, managers })
    }

    pub fn into_nodes(self) -> Vec<Node> {
        [self.ingests, self.directors, self.managers].into_iter().flatten().collect()
    }
}

async fn start_all(cluster: &Cluster, role: Role, count: usize) -> Result<Vec<Node>> {
    let mut nodes = (0..count).map(|_| cluster.spawn(role)).collect::<Result<Vec<_>>>()?;
    for node in &mut nodes {
        node.ready().await?;
    }
    Ok(nodes)
}

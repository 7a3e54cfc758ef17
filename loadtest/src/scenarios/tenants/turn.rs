//! One turn of a new fleet at a topic that is already full.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::scenarios::measure::{self, MIB};
use crate::scenarios::pairs::{Change, Changes, Pairs};
use crate::{Cluster, Node, Role, Verdict, secs, wait_for};

const CYCLE_AFTER: &str = "CENTRIFUGE__JOBDB__CYCLE_AFTER";
/// In the order of [`Turn::cpu`].
pub const ROLES: [Role; 3] = [Role::Ingest, Role::Director, Role::Manager];

pub struct Turn {
    pub rate: f64,
    /// Microseconds a job, from the first arrival to the last.
    pub cpu: [f64; 3],
    /// Seconds from the Director's start.
    pub ready_after: f64,
    /// The Director's peak in MiB, when it is ready and at the end.
    pub memory_when_ready: f64,
    pub memory: f64,
    pub changes: Vec<Change>,
    /// Those that began between the first arrival and the last, and were acknowledged.
    pub changes_a_second: f64,
    pub verdict: Verdict,
}

impl Turn {
    /// Pairs change at `change_rate` throughout, if there is one.
    pub async fn take(cluster: &Cluster, pairs: &Pairs, jobs: u64, change_rate: Option<f64>) -> Result<Self> {
        pairs.endpoint.reset();
        cluster.generator(&pairs.layout.traffic())?.burst(jobs).await?;
        let manager = cluster.start(Role::Manager).await?;
        let changes = change_rate.map(|rate| Changes::start(pairs, vec![manager.api.clone()], rate));
        let started = Instant::now();
        let director = cluster.start(Role::Director).await?;
        let (ready_after, memory_when_ready) = (started.elapsed().as_secs_f64(), peak_memory(&director)?);
        let nodes = [cluster.start(Role::Ingest).await?, director, manager];

        pairs.endpoint.wait_delivered(1, secs(120)).await?;
        let (first, before, early) = (Instant::now(), cpu_times(&nodes)?, pairs.endpoint.delivered());
        pairs.settle(jobs).await;
        let (period, after, memory) = (first..Instant::now(), cpu_times(&nodes)?, peak_memory(&nodes[1])?);
        let cpu = std::array::from_fn(|role| (after[role] - before[role]).as_secs_f64() * 1e6 / (jobs - early) as f64);
        let changes = match changes {
            Some(changes) => changes.stop().await?,
            None => Vec::new(),
        };
        let counted = changes.iter().filter(|change| change.is_acknowledged() && period.contains(&change.began));
        let changes_a_second = counted.count() as f64 / (period.end - period.start).as_secs_f64();
        wind_down(cluster, nodes).await?;

        let rate = measure::rate(&measure::times(&pairs.endpoint.arrivals(), |_| true));
        let verdict = pairs.audit(cluster, jobs).await?;
        Ok(Self { rate, cpu, ready_after, memory_when_ready, memory, changes, changes_a_second, verdict })
    }
}

impl fmt::Display for Turn {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { rate, cpu, ready_after, memory, verdict, .. } = self;
        write!(out, "{rate:.0} jobs/s; µs of CPU a job: {cpu:.1?}; ")?;
        write!(out, "the Director is ready after {ready_after:.1} s, and peaks at {memory:.0} MiB; {verdict}")
    }
}

fn peak_memory(node: &Node) -> Result<f64> {
    Ok(node.usage()?.peak_rss_bytes as f64 / MIB)
}

fn cpu_times(nodes: &[Node]) -> Result<Vec<Duration>> {
    nodes.iter().map(|node| Ok(node.usage()?.cpu)).collect()
}

/// Leaves no JobDB with this turn's jobs, which the next turn's Director would have to read before it is ready.
async fn wind_down(cluster: &Cluster, [mut ingest, mut director, mut manager]: [Node; 3]) -> Result<()> {
    let unspared = async || -> Result<Vec<Value>> {
        let status = manager.api.get("/v1/status").await?;
        let jobdbs = status["jobdbs"].as_array().context("the status has no jobdbs")?;
        Ok(jobdbs.iter().filter(|jobdb| jobdb["state"] != "spare").map(|jobdb| jobdb["name"].clone()).collect())
    };
    let used = unspared().await?;
    ingest.stop().await?;
    director.stop().await?;
    // A Manager drains nothing without a Director, so one adopts the JobDB and soon lets it go.
    let mut heir = cluster.spawn_with(Role::Director, |command| _ = command.env(CYCLE_AFTER, "1s"))?;
    let are_dropped = async || Ok(!unspared().await?.iter().any(|name| used.contains(name)));
    wait_for("the used JobDBs to be dropped", secs(120), are_dropped).await?;
    heir.stop().await?;
    manager.stop().await
}

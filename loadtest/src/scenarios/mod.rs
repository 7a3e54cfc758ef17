//! The scenarios, each of which ends in a [`Report`]. `docs/performance.md` describes their methods.

mod backlog;
mod chaos;
mod chart;
mod fleet;
mod headless;
mod limits;
mod measure;
mod noisy_neighbour;
mod outage;
mod peer;
mod queues;
mod report;
mod soak;
mod throughput;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;
use futures_util::future::join_all;

pub use report::{Figure, Part, Report, Target};
pub use throughput::Relay;

use crate::{Cluster, Stack};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Scenario {
    /// A million jobs through a fleet, under 100 faults [parts: faults, calm, failover]
    Chaos,
    /// Resources over 30 cycles [parts: fleet, sqlite]
    Soak,
    /// Five minutes without a Manager, and without Consul [parts: no-manager, no-consul]
    Headless,
    /// One source's burst beside two quiet ones [parts: configured, unconfigured, peer]
    NoisyNeighbour,
    /// 88,000 queues, a tenth of which turn bad [parts: speed, isolation]
    Queues,
    /// 105 s of 503s, and the recovery [parts: one, many, one-weak, many-weak]
    Outage,
    /// Limits across a fleet whose Directors come and go
    Limits,
    /// A million waiting jobs [parts: million, payload, compressed]
    Backlog,
    /// Beside a bare relay and Apache Camel [parts: speed, peer, tracing, network, directors, slow, latency, idle]
    Throughput,
}

impl Scenario {
    pub fn parts(self) -> &'static [&'static str] {
        match self {
            Self::Chaos => &["faults", "calm", "failover"],
            Self::Soak => &["fleet", "sqlite"],
            Self::Headless => &["no-manager", "no-consul"],
            Self::NoisyNeighbour => &["configured", "unconfigured", "peer"],
            Self::Queues => &["speed", "isolation"],
            Self::Outage => &["one", "many", "one-weak", "many-weak"],
            Self::Limits => &["limits"],
            Self::Backlog => &["million", "payload", "compressed"],
            Self::Throughput => &["speed", "peer", "tracing", "network", "directors", "slow", "latency", "idle"],
        }
    }

    pub async fn run(self, settings: &Settings) -> Result<Report> {
        let started = Instant::now();
        let wanted = |name: &&str| settings.parts.is_empty() || settings.parts.iter().any(|part| part == name);
        let names = self.parts().iter().copied().filter(wanted).collect();
        let bench = Bench { settings, stack: Stack::shared().await?, names };
        let together = settings.together;
        let parts = match self {
            Self::Chaos => bench.each(together, chaos::run).await,
            // These two measure no speed, so their parts always share the time.
            Self::Soak => bench.each(true, soak::run).await,
            Self::Headless => bench.each(true, headless::run).await,
            Self::NoisyNeighbour => bench.each(together, noisy_neighbour::run).await,
            Self::Queues => queues::run(&bench).await,
            Self::Outage => bench.each(together, outage::run).await,
            Self::Limits => bench.each(together, limits::run).await,
            Self::Backlog => bench.each(together, backlog::run).await,
            Self::Throughput => throughput::run(&bench).await?,
        };
        let name = self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        Ok(Report::new(name, settings, started.elapsed(), parts))
    }
}

pub struct Settings {
    /// The `centrifuge` command.
    pub binary: PathBuf,
    /// Empty for all.
    pub parts: Vec<String>,
    /// Multiplies numbers of jobs and lengths of time.
    pub scale: f64,
    /// Multiplies rates.
    pub pace: f64,
    pub rounds: Option<u32>,
    pub together: bool,
    pub seed: u64,
    pub charts: Option<PathBuf>,
    /// The stack instance on which `chaos` kills services; `headless` takes the next.
    pub instance: u8,
}

impl Settings {
    /// Full size.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self {
            binary: binary.into(),
            parts: Vec::new(),
            scale: 1.0,
            pace: 1.0,
            rounds: None,
            together: false,
            seed: 1,
            charts: None,
            instance: 8,
        }
    }

    /// One part, small and slow enough for a debug build on a busy machine. `chaos` still has every kind of fault.
    pub fn short(binary: impl Into<PathBuf>, part: &str) -> Self {
        Self { parts: vec![part.to_owned()], scale: 0.07, pace: 0.1, ..Self::new(binary) }
    }
}

/// What every scenario works with.
struct Bench<'a> {
    settings: &'a Settings,
    stack: Stack,
    names: Vec<&'static str>,
}

impl Bench<'_> {
    fn wants(&self, part: &str) -> bool {
        self.names.contains(&part)
    }

    fn count(&self, full: u64) -> u64 {
        (full as f64 * self.settings.scale).ceil() as u64
    }

    fn span(&self, full_seconds: u64) -> Duration {
        Duration::from_secs_f64(full_seconds as f64 * self.settings.scale)
    }

    fn rate(&self, full: u64) -> f64 {
        (full as f64 * self.settings.pace).ceil()
    }

    fn cluster(&self) -> Result<Cluster> {
        self.cluster_on(&self.stack)
    }

    fn cluster_on(&self, stack: &Stack) -> Result<Cluster> {
        let mut cluster = Cluster::new(stack, &self.settings.binary)?;
        cluster.echo_logs = false;
        Ok(cluster)
    }

    /// A cluster on MySQL that reads a new topic.
    async fn mysql_cluster(&self, partitions: i32) -> Result<Cluster> {
        let mut cluster = self.cluster()?;
        cluster.use_mysql()?;
        cluster.use_kafka(partitions).await?;
        Ok(cluster)
    }

    async fn each(&self, together: bool, run: impl AsyncFn(&Self, &mut Part) -> Result<()>) -> Vec<Part> {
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

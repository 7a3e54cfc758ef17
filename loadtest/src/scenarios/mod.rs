//! The scenarios, each of which ends in a [`Report`]. `docs/performance.md` describes their methods.

mod absence;
mod backlog;
mod chaos;
mod chart;
mod fleet;
mod harness;
mod headless;
mod history;
mod limits;
mod measure;
mod noisy_neighbour;
mod order;
mod outage;
mod outcomes;
mod pairs;
mod peer;
mod queues;
mod report;
mod routes;
mod settings;
mod soak;
mod tenants;
mod throughput;

use std::time::Instant;

use anyhow::Result;
use clap::ValueEnum;

use harness::Harness;
pub use report::{Figure, Part, Report, Target};
pub use settings::Settings;
pub use throughput::Relay;

use crate::Stack;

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
    /// A million waiting jobs [parts: million, interleaved, keys, lookup, payload, compressed]
    Backlog,
    /// Ten million finished jobs; five minutes without a sink [parts: month, tenth, s3-down, kafka-down]
    History,
    /// 88,000 pairs with their own credentials, which keep changing [parts: speed, fresh, catalog-down]
    Tenants,
    /// Jobs with order keys [parts: isolation, speed, one-key, scaling, failover]
    Order,
    /// What batches gain, and what decoding and templates cost [parts: batches, batches-sqlite, batches-backlog, avro]
    Routes,
    /// Beside a bare relay, Apache Camel and Restate [parts: speed, peer, restate, json, https, tracing,
    /// outcomes, network, directors, slow, latency, idle]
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
            Self::Backlog => &["million", "interleaved", "keys", "lookup", "payload", "compressed"],
            Self::History => &["month", "tenth", "s3-down", "kafka-down"],
            Self::Tenants => &["speed", "fresh", "catalog-down"],
            Self::Order => &["isolation", "speed", "one-key", "scaling", "failover"],
            Self::Routes => &["batches", "batches-sqlite", "batches-backlog", "avro"],
            Self::Throughput => &[
                "speed",
                "peer",
                "restate",
                "json",
                "https",
                "tracing",
                "outcomes",
                "network",
                "directors",
                "slow",
                "latency",
                "idle",
            ],
        }
    }

    pub async fn run(self, settings: &Settings) -> Result<Report> {
        let started = Instant::now();
        let wanted = |name: &&str| settings.parts.is_empty() || settings.parts.iter().any(|part| part == name);
        let names = self.parts().iter().copied().filter(wanted).collect();
        let harness = Harness { settings, binary: &settings.binary, stack: Stack::shared().await?, names };
        let together = settings.together;
        let parts = match self {
            Self::Chaos => harness.each(together, chaos::run).await,
            // These two measure no speed, so their parts always share the time.
            Self::Soak => harness.each(true, soak::run).await,
            Self::Headless => harness.each(true, headless::run).await,
            Self::NoisyNeighbour => harness.each(together, noisy_neighbour::run).await,
            Self::Queues => queues::run(&harness).await,
            Self::Outage => harness.each(together, outage::run).await,
            Self::Limits => harness.each(together, limits::run).await,
            Self::Backlog => harness.each(together, backlog::run).await,
            Self::History => history::run(&harness).await,
            Self::Tenants => harness.each(together, tenants::run).await,
            Self::Order => harness.each(together, order::run).await,
            Self::Routes => harness.each(together, routes::run).await,
            Self::Throughput => throughput::run(&harness).await?,
        };
        let name = self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        Ok(Report::new(name, settings, started.elapsed(), parts))
    }
}

//! Tests Centrifuge from outside, through the `centrifuge` command, Kafka and HTTP, as a user would.
//!
//! ```no_run
//! # use centrifuge_loadtest::*;
//! # async fn example() -> anyhow::Result<()> {
//! let endpoint = Endpoint::start(|_| Reply::ok())?;
//! let mut cluster = Cluster::new(&Stack::shared().await?, "target/debug/centrifuge")?;
//! cluster.use_kafka(4).await?;
//! cluster.use_mysql()?;
//! cluster.add_destination("crm", &endpoint.url("/events"), "")?;
//! let _run = cluster.start(Role::Run).await?;
//!
//! let traffic = Traffic::spread(1_000, "crm", 500);
//! cluster.generator(&traffic)?.burst(100_000).await?;
//! endpoint.wait_delivered(100_000, secs(120)).await?;
//! cluster.audit(&traffic, 100_000, &[&endpoint]).await?.check_exactly_once()
//! # }
//! ```

mod archive;
mod audit;
mod cluster;
mod delay;
mod endpoint;
mod event;
mod generator;
mod kafka;
mod node;
mod outcomes;
mod process;
mod replication;
pub mod scenarios;
mod stack;
mod traffic;
mod wait;

pub use archive::Archive;
pub use audit::{Audit, OrderVerdict, Verdict};
pub use cluster::Cluster;
pub use delay::Delay;
pub use endpoint::{Arrival, Endpoint, EndpointOptions, Reply, Request, Signatures};
pub use generator::{Generator, Paced, Sent};
pub use kafka::{Kafka, Offsets, Record};
pub use node::{Api, Node, Role};
pub use outcomes::{Endings, Findings, Outcome};
pub use process::{Process, Usage, free_port};
pub use replication::Replication;
pub use stack::{Service, Stack};
pub use traffic::{Content, Form, Queue, Traffic};
pub use wait::{millis, secs, wait_for, wait_for_value};

//! Apache Camel as a Kafka-to-HTTP route: `loadtest/peer/`.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use reqwest::Method;

use crate::stack::checkout;
use crate::{Api, Cluster, Process, free_port, secs, wait_for};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    pub consumers: i32,
    /// Threads that send a batch's records concurrently; with 0, each consumer sends its records one by one.
    pub senders: u32,
    /// Records in a poll.
    pub batch: u32,
}

impl Tuning {
    pub const fn one_by_one(consumers: i32) -> Self {
        Self { consumers, senders: 0, batch: 500 }
    }
}

/// One JVM, which stays warm from route to route.
pub struct Peer {
    pub process: Process,
    control: Api,
}

impl Peer {
    pub async fn start(logs: &Cluster) -> Result<Self> {
        let (project, jars) = (checkout().join("loadtest/peer"), checkout().join("target/peer"));
        let fetched = jars.join("fetched");
        if !fetched.exists() {
            eprintln!("fetching Apache Camel with Maven");
            let mut maven = tokio::process::Command::new("mvn");
            maven.args(["-q", "-B", "dependency:copy-dependencies"]).current_dir(&project).kill_on_drop(true);
            maven.arg(format!("-DoutputDirectory={}", jars.join("libs").display()));
            let output = maven.output().await.context("the peer needs Maven, and a JDK of version 17 or later")?;
            ensure!(output.status.success(), "Maven failed: {}", String::from_utf8_lossy(&output.stdout));
            std::fs::write(fetched, "")?;
        }
        let port = free_port()?;
        let mut java = Command::new("java");
        java.args(["-XX:+UseParallelGC", "-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp"]);
        java.arg(jars.join("libs/*")).arg(project.join("Peer.java")).arg(port.to_string());
        let process = Process::spawn(java, &logs.log_path("peer")?)?;
        let peer = Self { process, control: Api::new(&format!("http://127.0.0.1:{port}"), None)? };
        let started = wait_for("the peer to start", secs(120), async || peer.stop().await.map(|()| true)).await;
        started.with_context(|| peer.process.log_tail())?;
        Ok(peer)
    }

    /// Delivers `cluster`'s topic to `url`, in its group.
    pub async fn route(&self, cluster: &Cluster, url: &str, tuning: Tuning) -> Result<()> {
        let (brokers, topic, group) = (&cluster.stack.kafka_brokers, cluster.topic(), cluster.group());
        let Tuning { consumers, senders, batch } = tuning;
        let source = format!("brokers={brokers}\ntopic={topic}\ngroup={group}\nconsumers={consumers}\nbatch={batch}");
        self.order(format!("{source}\nsenders={senders}\nurl={url}")).await
    }

    pub async fn stop(&self) -> Result<()> {
        self.order(String::new()).await
    }

    async fn order(&self, settings: String) -> Result<()> {
        let response = self.control.request(Method::POST, "/").timeout(secs(120)).body(settings).send().await?;
        ensure!(response.status().is_success(), "the peer says: {}", response.text().await?);
        Ok(())
    }
}

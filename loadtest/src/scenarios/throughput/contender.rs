//! Who takes part, and how each is started.

use std::ops::Range;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::Url;
use tokio_util::task::AbortOnDropHandle;

use super::restate::{self, Restate};
use crate::scenarios::Harness;
use crate::scenarios::fleet::Fleet;
use crate::scenarios::peer::{Peer, Tuning};
use crate::{Api, Cluster, Delay, Endpoint, Node, Process, Role, Verdict, millis, secs, wait_for};

pub const DESTINATION: &str = "sink";
pub const SIGNING_SECRET: &str = "whsec_dGhlLWxvYWQtdGVzdHMtc2lnbmluZy1zZWNyZXQh";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    Relay {
        threads: usize,
        in_flight: usize,
    },
    Peer(Tuning),
    Restate(restate::Tuning),
    Mysql,
    /// Like `Mysql`, with the earlier build.
    Baseline,
    /// Like `Mysql` and `Baseline`, on a topic of order events.
    Json,
    JsonBaseline,
    /// Like `Mysql`, over HTTPS and with signatures.
    Https,
    Sqlite,
    /// Ingest, this many Directors and a Manager.
    Separate(usize),
    /// Like `Mysql`, with tracing to Jaeger, and `/metrics` read every second.
    Traced,
    /// Like `Mysql`, without a history; and with the outcomes topic too.
    NoHistory,
    Topic,
    /// Like `Mysql`, with 5 ms added to each round trip.
    Distant,
}

impl Contender {
    pub fn label(self) -> &'static str {
        match self {
            Self::Relay { .. } => "bare relay",
            Self::Peer(_) => "Apache Camel",
            Self::Restate(_) => "Restate",
            Self::Mysql => "run on MySQL",
            Self::Baseline => "baseline",
            Self::Json => "run on MySQL, JSON",
            Self::JsonBaseline => "baseline, JSON",
            Self::Https => "run on MySQL, HTTPS, signed",
            Self::Sqlite => "run on SQLite",
            Self::Separate(1) => "separate processes",
            Self::Separate(_) => "four Directors",
            Self::Traced => "run on MySQL, traced",
            Self::NoHistory => "run on MySQL, no history",
            Self::Topic => "run on MySQL, outcomes topic",
            Self::Distant => "one queue, slow network",
        }
    }

    pub fn is_baseline(self) -> bool {
        matches!(self, Self::Baseline | Self::JsonBaseline)
    }

    pub fn uses_mysql(self) -> bool {
        !matches!(self, Self::Relay { .. } | Self::Peer(_) | Self::Restate(_) | Self::Sqlite)
    }

    /// Only the peers may repeat jobs, as Camel does while its consumers join one by one.
    pub fn check(self, verdict: &Verdict) -> Result<()> {
        match self {
            Self::Peer(_) | Self::Restate(_) => verdict.check_all_delivered(),
            _ => verdict.check_exactly_once(),
        }
    }

    /// Which of so many deliveries, in their order, make its rate.
    pub fn timed(self, deliveries: usize) -> Range<usize> {
        match self {
            // Its consumers join and finish one by one, which does not count against it.
            Self::Peer(_) => deliveries / 10..deliveries - deliveries / 10,
            // Nor does the time that Node takes to compile the handler, in so short a turn.
            Self::Restate(_) => deliveries / 3..deliveries - deliveries / 10,
            _ => 0..deliveries,
        }
    }
}

/// A contender at work. Its fields are dropped in this order.
pub struct Running<'a> {
    scraper: Option<AbortOnDropHandle<()>>,
    nodes: Vec<Node>,
    relay: Option<Process>,
    restate: Option<Restate>,
    peer: Option<&'a Peer>,
    _delay: Option<Delay>,
    pub cluster: Cluster,
}

impl<'a> Running<'a> {
    /// Delivers `topic` from its start to `endpoint`.
    pub async fn start(
        harness: &Harness<'_>,
        contender: Contender,
        peer: Option<&'a Peer>,
        topic: &str,
        endpoint: &Endpoint,
    ) -> Result<Self> {
        let url = &endpoint.url("/");
        let mut cluster = match contender.is_baseline() {
            true => harness.baseline().context("no baseline was named")?.cluster()?,
            false => harness.cluster()?,
        };
        cluster.use_topic(topic)?;
        cluster.add_destination(DESTINATION, url, "")?;
        let mut this =
            Self { scraper: None, nodes: Vec::new(), relay: None, restate: None, peer: None, _delay: None, cluster };
        match contender {
            Contender::Relay { threads, in_flight } => {
                let mut relay = Command::new(std::env::current_exe()?);
                relay.args(["relay", &harness.stack.kafka_brokers, topic, &this.cluster.group(), url]);
                relay.args([threads.to_string(), in_flight.to_string()]);
                this.relay = Some(Process::spawn(relay, &this.cluster.log_path("relay")?)?);
            }
            Contender::Peer(tuning) => {
                peer.context("the peer was not started")?.route(&this.cluster, url, tuning).await?;
                this.peer = peer;
            }
            Contender::Restate(tuning) => this.restate = Some(Restate::start(&this.cluster, url, tuning).await?),
            Contender::Separate(directors) => {
                this.cluster.use_mysql()?;
                this.cluster.use_consul()?;
                this.nodes = Fleet::start(&this.cluster, 1, directors, 1).await?.into_nodes();
            }
            _ => this.start_run(contender, endpoint).await?,
        }
        Ok(this)
    }

    async fn start_run(&mut self, contender: Contender, endpoint: &Endpoint) -> Result<()> {
        if contender.uses_mysql() {
            self.cluster.use_mysql()?;
        }
        match contender {
            Contender::Traced => self.cluster.use_jaeger()?,
            Contender::NoHistory => self.cluster.configure("history.retain = '0s'")?,
            Contender::Topic => self.cluster.use_outcomes_topic()?,
            Contender::Https => {
                let ca = endpoint.ca_pem().context("the endpoint has no certificate")?;
                std::fs::write(self.cluster.directory().join("ca.pem"), ca)?;
                self.cluster.configure("delivery.ca_file = 'ca.pem'")?;
                self.cluster
                    .configure(&format!("destinations.{DESTINATION}.signing_secrets = ['{SIGNING_SECRET}']"))?;
            }
            Contender::Distant => {
                let mut url = Url::parse(&self.cluster.stack.mysql_url)?;
                let server =
                    format!("{}:{}", url.host_str().context("MYSQL_URL has no host")?, url.port().unwrap_or(3306));
                let delay = Delay::start(server, millis(5)).await?;
                url.set_port(Some(delay.port)).map_err(|()| anyhow!("MYSQL_URL takes no port"))?;
                self.cluster.configure(&format!("jobdb.servers = ['{url}']"))?;
                self._delay = Some(delay);
            }
            _ => {}
        }
        let run = self.cluster.start(Role::Run).await?;
        if matches!(contender, Contender::Traced) {
            self.scraper = Some(AbortOnDropHandle::new(tokio::spawn(scrape(run.api.clone()))));
        }
        self.nodes.push(run);
        Ok(())
    }

    /// Its own processes, by what they are.
    pub fn processes(&self) -> Vec<(&'static str, u32)> {
        let nodes = self.nodes.iter().map(|node| (node.role.name(), node.pid()));
        let relay = self.relay.iter().map(|relay| ("relay", relay.pid()));
        let restate = self.restate.iter().flat_map(|it| [("server", it.server.pid()), ("handler", it.handler.pid())]);
        nodes.chain(relay).chain(restate).chain(self.peer.map(|peer| ("JVM", peer.process.pid()))).collect()
    }

    /// Waits until Centrifuge has written down and exported every outcome and span, so that their cost is counted.
    pub async fn finish(&self, contender: Contender, jobs: u64) -> Result<()> {
        let Some(Node { api, .. }) = self.nodes.last() else { return Ok(()) };
        wait_for("every outcome to be written", secs(30), async || Ok(api.jobs("succeeded").await? >= jobs)).await?;
        if !contender.is_baseline() {
            api.post("/v1/flush", &serde_json::json!({})).await?;
            for node in self.nodes.iter().filter(|node| matches!(node.role, Role::Run | Role::Director)) {
                let fetched = node.api.metric("centrifuge_jobdb_outcomes_fetched_total").await?;
                ensure!(fetched == 0.0, "{fetched} outcomes were read back from a JobDB");
            }
        }
        if contender == Contender::Topic {
            let topic = self.cluster.stack.kafka().offsets(&self.cluster.outcomes_topic(), "loadtest-reader")?;
            let has_all = async || Ok(topic.ends().await?.iter().sum::<i64>().unsigned_abs() == jobs);
            wait_for("every outcome to be on the topic once", secs(30), has_all).await?;
        }
        let directors: Vec<_> = self.nodes.iter().filter(|node| node.role == Role::Director).collect();
        for director in &directors {
            let share = director.api.metric("centrifuge_jobs_accepted_total").await? / jobs as f64;
            ensure!(share * directors.len() as f64 > 0.5, "a Director took only {share:.2} of the jobs");
        }
        if self.scraper.is_some() {
            let spans = api.metric("centrifuge_spans_total").await?;
            ensure!(spans > 0.0, "no job was traced");
            let exported = async || Ok(api.metric("centrifuge_spans_exported_total").await? >= spans);
            wait_for("Jaeger to take every span", secs(30), exported).await?;
        }
        Ok(())
    }

    /// Ends its work. What it has stored stays until it is dropped.
    pub async fn stop(&mut self) -> Result<()> {
        (self.scraper, self.relay, self.restate) = (None, None, None);
        self.nodes.clear();
        match self.peer {
            Some(peer) => peer.stop().await,
            None => Ok(()),
        }
    }
}

async fn scrape(api: Api) {
    loop {
        if let Err(error) = api.text("/metrics").await {
            eprintln!("cannot read the metrics: {error:#}");
        }
        tokio::time::sleep(secs(1)).await;
    }
}

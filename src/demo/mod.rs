//! `centrifuge demo`: the real thing, between an in-memory broker and endpoints on loopback.

mod endpoints;
mod story;
mod tenants;
mod webhooks;

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use centrifuge_schemas::parse;
use rdkafka::mocking::MockCluster;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use endpoints::Endpoints;
use story::Story;
use tenants::{TENANTS, TOPIC, Tenants};
use webhooks::{LINKED_TENANT, Webhooks};

use crate::config::{Config, Source, listen_address};
use crate::exit::Usage;
use crate::serve::{self, Process, Role};
use crate::terminal::{self, say};

const REJECTS_TOPIC: &str = "centrifuge.rejects";
const TICK: Duration = Duration::from_millis(200);
/// The noisy tenant sends this many jobs at once, at this second of every minute.
const FLOOD_JOBS: usize = 200;
const FLOOD_SECOND: u64 = 2;
/// For Centrifuge to accept the first jobs; it takes seconds only on a machine that is very busy.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(60);
/// For the last jobs before the tally. Some never come if the user has removed a webhook or erased a tenant.
const TALLY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Arguments {
    /// End after this long, such as 10s [default: at Ctrl-C]
    #[arg(long, value_parser = parse::duration)]
    duration: Option<Duration>,
    /// The dashboard's address, on loopback [default: 127.0.0.1:7070, or a free port if that is taken]
    #[arg(long, value_name = "ADDRESS", value_parser = listen_address, env = "CENTRIFUGE__API__LISTEN")]
    listen: Option<SocketAddr>,
}

pub async fn run(arguments: Arguments, mut source: Source) -> Result<()> {
    let stop = serve::stop_on_signal()?;
    let listener = listen(arguments.listen).await?;
    let api = listener.local_addr()?;
    let broker = MockCluster::new(1).context("cannot start the in-memory broker")?;
    broker.create_topic(TOPIC, 4, 1)?;
    broker.create_topic(REJECTS_TOPIC, 1, 1)?;
    let brokers = broker.bootstrap_servers();

    let endpoints = Arc::new(Endpoints::default());
    let endpoints_listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let endpoints_url = format!("http://{}", endpoints_listener.local_addr()?);
    let _endpoints =
        AbortOnDropHandle::new(tokio::spawn(axum::serve(endpoints_listener, endpoints.router()).into_future()));

    let folder =
        tempfile::Builder::new().prefix("centrifuge-demo-").tempdir().context("cannot make a temporary folder")?;
    let file = write_config(folder.path(), api, &brokers, &endpoints_url)?;
    // Settings meant for a real cluster must not point the demo's jobs at it.
    source.variables.retain(|name, _| name.starts_with("OTEL_") || name.starts_with("CENTRIFUGE__TRACING__"));
    let source = Source { file: Some(file.clone()), dev: true, ..source };
    let config = Config::read(&source)?;
    let mut process = Process::new(Role::All, source, config, listener)?;
    let outcome = async {
        let director = process.start().await?.context("the demo has no Director")?;
        let webhooks = Webhooks::make(api, &endpoints_url).await.context("cannot make the sample webhooks")?;
        introduce(api, &brokers, &endpoints_url, &webhooks.link);
        let story = Story::new(Arc::new(director), endpoints.clone(), webhooks, file);
        let mut show = Show { tenants: Tenants::new(&brokers)?, story, endpoints };
        tokio::select! {
            outcome = show.perform(arguments.duration, &stop) => outcome,
            failure = process.failure() => Err(failure),
        }
    };
    let outcome = outcome.await;
    process.stop(outcome).await
}

async fn listen(wanted: Option<SocketAddr>) -> Result<TcpListener> {
    let address = wanted.unwrap_or((Ipv4Addr::LOCALHOST, 7070).into());
    if !address.ip().is_loopback() {
        bail!(Usage(format!("the demo has no token, so it listens only on loopback, which {address} is not")));
    }
    let listener = match TcpListener::bind(address).await {
        Err(error) if error.kind() == ErrorKind::AddrInUse && wanted.is_none() => {
            TcpListener::bind((address.ip(), 0)).await
        }
        listener => listener,
    };
    listener.with_context(|| format!("cannot listen on {address}"))
}

fn write_config(folder: &Path, api: SocketAddr, brokers: &str, endpoints: &str) -> Result<PathBuf> {
    let template = include_str!("centrifuge.toml");
    let config =
        template.replace("{api}", &api.to_string()).replace("{brokers}", brokers).replace("{endpoints}", endpoints);
    let file = folder.join("centrifuge.toml");
    std::fs::write(&file, config).with_context(|| format!("cannot write {}", file.display()))?;
    Ok(file)
}

fn introduce(api: SocketAddr, brokers: &str, endpoints: &str, link: &str) {
    let job = r#"{"source": "me", "destination": "warehouse", "payload": {"hello": "world"}}"#;
    say!(
        "Centrifuge is delivering the events of {} tenants from Kafka to 5 endpoints. Ctrl-C ends it.\n",
        TENANTS.len()
    );
    say!("Dashboard  http://{api}");
    say!("A tenant   {link}  ({LINKED_TENANT}'s own page)");
    say!("Kafka      {brokers}  (in memory; the topic is {TOPIC})");
    say!("Endpoints  {endpoints}  (warehouse works, crm flaps, analytics throttles, two are broken)\n");
    say!("Send a job of your own:\n  curl {api}/v1/jobs -d '{job}'\n");
}

struct Show {
    tenants: Tenants,
    story: Story,
    endpoints: Arc<Endpoints>,
}

impl Show {
    async fn perform(&mut self, duration: Option<Duration>, stop: &CancellationToken) -> Result<()> {
        self.tenants.greet().await?;
        // The broker makes a new consumer group wait 3 s, which is no part of the story.
        let Some(greeted) = stop.run_until_cancelled(timeout(ACCEPT_TIMEOUT, self.all_accepted())).await else {
            return Ok(());
        };
        greeted.context("the sample jobs were not accepted in time")??;
        let began = *self.endpoints.began.get_or_init(Instant::now);
        self.story.begin();
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut next_flood = FLOOD_SECOND;
        while !stop.is_cancelled() && !terminal::reader_left() && duration.is_none_or(|end| began.elapsed() < end) {
            ticks.tick().await;
            self.tenants.trade(TICK).await?;
            if self.endpoints.second() >= next_flood {
                next_flood = self.endpoints.second() + 60;
                self.story.flood(FLOOD_JOBS);
                self.tenants.flood(FLOOD_JOBS).await?;
            }
            self.story.go_on().await?;
        }
        timeout(TALLY_TIMEOUT, self.all_accepted()).await.unwrap_or(Ok(()))?;
        self.story.end(self.tenants.produced, self.tenants.jobs).await
    }

    async fn all_accepted(&self) -> Result<()> {
        while self.story.tally().await?.accepted < self.tenants.jobs {
            tokio::time::sleep(TICK / 4).await;
        }
        Ok(())
    }
}

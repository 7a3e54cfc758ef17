//! A process that serves: `run`, `ingest`, `director` and `manager`, and the demo's Centrifuge.

mod connections;
mod former;
pub mod https;
mod places;
mod roles;
mod signals;
pub mod storage;
mod tasks;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use centrifuge_api::App;
use centrifuge_director::Director;
use futures_util::FutureExt;
use opentelemetry::KeyValue;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

pub use signals::stop_on_signal;
use tasks::{Stage, Tasks};

use crate::config::{Config, Live, Reloader, Source};
use crate::exit::Usage;
use crate::telemetry::logs;
use crate::telemetry::process::ProcessMetrics;
use crate::telemetry::spans::Spans;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Linux's own default ceiling. Some containers allow a billion, which no pool should be sized from.
const MOST_DESCRIPTORS: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    All,
    Ingest,
    Director,
    Manager,
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::All => "run",
            Self::Ingest => "ingest",
            Self::Director => "director",
            Self::Manager => "manager",
        }
    }

    fn includes(self, role: Self) -> bool {
        self == role || self == Self::All
    }
}

pub async fn run(role: Role, source: Source) -> Result<()> {
    let stop = stop_on_signal()?;
    let config = Config::read(&source)?;
    if role != Role::All && config.consul.is_none() {
        let advice = "set consul.url and jobdb.servers, or use `centrifuge run` for one process";
        return Err(Usage(format!("`centrifuge {}` is a part of a fleet; {advice}", role.name())).into());
    }
    logs::start(config.log);
    let listener = bind("api.listen", config.api.listen).await?;
    let mut process = Process::new(role, source, config, listener)?;
    let life = async {
        process.start().await?;
        Err(process.failure().await)
    };
    let outcome = stop.run_until_cancelled(life).await.unwrap_or(Ok(()));
    process.stop(outcome).await
}

async fn bind(key: &str, address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} ({key})"))
}

pub struct Process {
    role: Role,
    /// Unique to this run.
    id: String,
    config: Config,
    dev: bool,
    descriptors: u64,
    app: Arc<App>,
    spans: Spans,
    live: Live,
    tasks: Tasks,
}

impl Process {
    /// Answers health checks from now on.
    pub fn new(role: Role, source: Source, config: Config, listener: TcpListener) -> Result<Self> {
        let (id, descriptors, dev) = (unique_id(), raise_descriptor_limit(), source.dev);
        let file = source.path().map_or("none".into(), |path| path.display().to_string());
        info!(version = VERSION, role = role.name(), cluster = config.cluster, id, config = file, "starting");

        let app = App::new();
        let mut registry = app.metrics.write();
        registry.register_collector(Box::new(ProcessMetrics::new(descriptors)));
        let metrics = registry.sub_registry_with_prefix("centrifuge");
        metrics.register("build_info", "The release and the role", build_info(role));
        let described = vec![
            KeyValue::new("service.instance.id", id.clone()),
            KeyValue::new("centrifuge.cluster", config.cluster.clone()),
            KeyValue::new("centrifuge.role", role.name()),
        ];
        let spans = Spans::start(&config.tracing, described, metrics)?;
        let (reloader, live) = Reloader::new(source, &config, metrics);
        drop(registry);

        let mut tasks = Tasks::default();
        let reloading = reloader.run(signal(SignalKind::hangup())?);
        tasks.spawn_background("the config's reloader", async move {
            reloading.await;
            Ok(())
        });
        info!(url = format!("{}://{}", config.api.scheme(), listener.local_addr()?), "listening for HTTP");
        let (routes, stop) = (app.clone().router(live.tokens.clone()), tasks.stop_of(Stage::Servers));
        let serving = connections::serve(listener, routes, live.tls.clone(), descriptors, stop);
        tasks.spawn(Stage::Servers, "the HTTP server", serving.map(Ok));
        Ok(Self { role, id, config, dev, descriptors, app, spans, live, tasks })
    }

    /// Waits for the services that the roles cannot start without, and starts them. It may be cancelled.
    pub async fn start(&mut self) -> Result<Option<Director>> {
        roles::start(self).await
    }

    /// Waits for a task to die.
    pub async fn failure(&mut self) -> anyhow::Error {
        self.tasks.failure().await
    }

    /// Stops in order, whatever `outcome` was, and returns the first failure.
    pub async fn stop(self, outcome: Result<()>) -> Result<()> {
        // A stop can take minutes, and the cause should not wait for it.
        info!(cause = outcome.as_ref().err().map(|error| format!("{error:#}")), "stopping");
        self.app.not_ready("stopping".into());
        let stopped = self.tasks.stop().await;
        self.spans.flush().await;
        if let (Err(_), Err(later)) = (&outcome, &stopped) {
            warn!(cause = format!("{later:#}"), "the stop was not clean");
        }
        outcome.and(stopped).inspect(|()| info!("stopped"))
    }
}

/// A gauge, because parsers of Prometheus's older text format refuse the type `info`.
fn build_info(role: Role) -> Family<[(&'static str, &'static str); 2], Gauge> {
    let info = Family::<_, Gauge>::default();
    info.get_or_create(&[("version", VERSION), ("role", role.name())]).set(1);
    info
}

fn unique_id() -> String {
    let host = nix::unistd::gethostname().unwrap_or_default();
    let host = host.to_string_lossy();
    let name: String = host.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '-').collect();
    format!("{}-{:08x}", if name.is_empty() { "centrifuge" } else { &name }, rand::random::<u32>())
}

fn raise_descriptor_limit() -> u64 {
    /// What most systems give a process that does not ask.
    const USUAL: u64 = 1024;
    let limit = rlimit::increase_nofile_limit(MOST_DESCRIPTORS).unwrap_or_else(|error| {
        warn!(%error, "cannot raise the limit on open files");
        rlimit::Resource::NOFILE.get_soft().unwrap_or(USUAL)
    });
    limit.min(MOST_DESCRIPTORS)
}

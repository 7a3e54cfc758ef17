//! A process's life: it answers health checks at once, starts its roles, and stops them in order.

use std::sync::Arc;

use anyhow::Result;
use centrifuge_api::App;
use centrifuge_director::Director;
use futures_util::FutureExt;
use opentelemetry::KeyValue;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use super::tasks::{Stage, Tasks};
use super::wiring::Wiring;
use super::{Role, connections};
use crate::config::{Config, Reloader, Source};
use crate::telemetry::process::ProcessMetrics;
use crate::telemetry::spans::Spans;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Linux's own default ceiling. Some containers allow a billion, which no pool should be sized from.
const MOST_DESCRIPTORS: u64 = 1 << 20;

pub struct Process {
    role: Role,
    app: Arc<App>,
    spans: Spans,
    wiring: Wiring,
}

impl Process {
    /// Answers health checks from now on.
    pub fn new(role: Role, source: Source, config: Config, listener: TcpListener) -> Result<Self> {
        let (id, descriptors, dev) = (unique_id(), raise_descriptor_limit(), source.dev);
        let file = source.path().map_or("none".into(), |path| path.display().to_string());
        info!(version = VERSION, role = role.to_string(), cluster = config.cluster, id, config = file, "starting");

        let app = App::new();
        let mut registry = app.metrics.write();
        registry.register_collector(Box::new(ProcessMetrics::new(descriptors)));
        let metrics = registry.sub_registry_with_prefix("centrifuge");
        metrics.register("build_info", "The release and the role", build_info(role));
        let described = vec![
            KeyValue::new("service.instance.id", id.clone()),
            KeyValue::new("centrifuge.cluster", config.cluster.clone()),
            KeyValue::new("centrifuge.role", role.to_string()),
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
        let (routes, stop) = (app.clone().router(live.tokens.subscribe()), tasks.stop_of(Stage::Servers));
        let serving = connections::serve(listener, routes, live.tls.subscribe(), descriptors, stop);
        tasks.spawn(Stage::Servers, "the HTTP server", serving.map(Ok));
        let wiring = Wiring { id, config, dev, descriptors, live, tracer: spans.tracer.clone(), tasks };
        Ok(Self { role, app, spans, wiring })
    }

    /// Waits for the services that the roles cannot start without, and starts them. It may be cancelled.
    pub async fn start(&mut self) -> Result<Option<Director>> {
        self.wiring.start(self.role, &self.app).await
    }

    /// Waits for a task to die.
    pub async fn failure(&mut self) -> anyhow::Error {
        self.wiring.tasks.failure().await
    }

    /// Stops in order, whatever `outcome` was, and returns the first failure.
    pub async fn stop(self, outcome: Result<()>) -> Result<()> {
        // A stop can take minutes, and the cause should not wait for it.
        info!(cause = outcome.as_ref().err().map(|error| format!("{error:#}")), "stopping");
        self.app.not_ready("stopping".into());
        let stopped = self.wiring.tasks.stop().await;
        self.spans.flush().await;
        if let (Err(_), Err(later)) = (&outcome, &stopped) {
            warn!(cause = format!("{later:#}"), "the stop was not clean");
        }
        outcome.and(stopped).inspect(|()| info!("stopped"))
    }
}

/// A gauge, because parsers of Prometheus's older text format refuse the type `info`.
fn build_info(role: Role) -> Family<[(&'static str, String); 2], Gauge> {
    let info = Family::<_, Gauge>::default();
    info.get_or_create(&[("version", VERSION.to_owned()), ("role", role.to_string())]).set(1);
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

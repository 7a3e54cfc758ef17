//! Puts a process's roles together.

use std::sync::Arc;

use anyhow::Result;
use centrifuge_api::operator::{Operator, sample_rates};
use centrifuge_api::{App, Intake, routes};
use centrifuge_cluster::registry::{Fleet, REPORT_INTERVAL};
use centrifuge_cluster::sources::Sources;
use centrifuge_cluster::{FanOut, Router, Tracer, rpc};
use centrifuge_director::{Director, DirectorOptions, DirectorParts, HttpTransport};
use centrifuge_ingest::{ConsumerParts, Readiness};
use centrifuge_manager::{Manager, ManagerOptions};
use centrifuge_schemas::Timestamp;
use centrifuge_storage::archive::Archive;
use centrifuge_storage::history::History;
use centrifuge_storage::retry::within;
use centrifuge_storage::sink::Sink;
use futures_util::{FutureExt, TryFutureExt};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::storage::{self, Storage};
use super::tasks::{Stage, Tasks};
use super::{Role, connections, sources};
use crate::config::{Config, Live};
use crate::exit::Usage;

/// What the roles of a process share.
pub struct Wiring {
    /// Unique to this run.
    pub id: String,
    pub config: Config,
    pub dev: bool,
    pub descriptors: u64,
    pub live: Live,
    pub tracer: Tracer,
    pub tasks: Tasks,
}

impl Wiring {
    pub async fn start(&mut self, role: Role, app: &App) -> Result<Option<Director>> {
        let config = &self.config;
        let listener = if role.includes(Role::Director) { rpc_listener(config).await? } else { None };
        let Storage { fleet, former, membership } = Storage::open(role, config, app).await?;
        let sources = sources::follow(role, config, &self.live, &fleet, &mut self.tasks, app).await?;
        let archive = storage::open_archive(role, config).await?;
        let sinks = if role == Role::Ingest { Vec::new() } else { storage::sinks(config, &archive)? };
        if let Some(membership) = membership {
            // The cluster stays locked until the last stage has stopped.
            self.tasks.spawn_background("the check of MySQL", membership.keep());
        }

        let mut registry = app.metrics.write();
        let metrics = registry.sub_registry_with_prefix("centrifuge");
        let director =
            role.includes(Role::Director).then(|| self.director(&fleet, &sources, &archive, &sinks, listener, metrics));
        let local = director.clone().map(|director| (director.id().to_owned(), Arc::new(director) as _));
        let dialer = rpc::GrpcDialer::new(self.security(), local);
        let router = Router::new(fleet.watch_members(), Arc::new(dialer));
        if let Some(former) = former {
            let moving = former.carry_over(router.clone(), sinks.clone(), self.tasks.stop_of(Stage::Feeders));
            self.tasks.spawn(Stage::Feeders, "the move from SQLite", moving.map(Ok));
        }
        let fan_out = FanOut { router: router.clone(), sources: sources.clone() };
        let (mut routes, mut consumer) = (axum::Router::new(), None);
        if role.includes(Role::Manager) {
            routes = routes.merge(self.manager(&fleet, &fan_out, archive, sinks, metrics));
        }
        if role.includes(Role::Ingest) {
            let (settings, tracer) = (self.live.settings.subscribe(), self.tracer.clone());
            routes = routes.merge(routes::of_ingest(Intake::new(fan_out.clone(), settings, tracer, metrics)));
            consumer = self.consumer(&fleet, &fan_out, metrics)?;
        }

        let own = director.clone();
        app.open(routes, sources, move || {
            own.as_ref().map_or(Ok(()), Director::ready)?;
            if role.includes(Role::Ingest) && !router.has_director() {
                return Err("no Director takes jobs".into());
            }
            consumer.as_ref().map_or(Ok(()), Readiness::ready)
        });
        Ok(director)
    }

    fn security(&self) -> rpc::Security {
        let director = &self.config.director;
        rpc::Security {
            tokens: self.live.tokens.subscribe(),
            identity: director.identity.clone(),
            ca: director.ca.clone(),
        }
    }

    fn director(
        &mut self,
        fleet: &Fleet,
        sources: &Sources,
        archive: &Arc<dyn Archive>,
        sinks: &[Arc<dyn Sink>],
        listener: Option<(TcpListener, String)>,
        metrics: &mut Registry,
    ) -> Director {
        let (listener, address) = listener.unzip();
        let mut options = DirectorOptions {
            id: self.id.clone(),
            address: address.unwrap_or_default(),
            limits: self.config.director.limits,
            jobdb_folder: self.config.jobdb.servers.is_empty().then(|| self.config.sqlite_folder()),
            cycling: self.config.jobdb.cycling,
            descriptors: self.descriptors,
            ..DirectorOptions::default()
        };
        if self.dev {
            options.archive_delay = std::time::Duration::ZERO;
        }
        let parts = DirectorParts {
            fleet: fleet.clone(),
            sources: sources.clone(),
            archive: archive.clone(),
            sinks: sinks.to_vec(),
            settings: self.live.settings.subscribe(),
            tracer: self.tracer.clone(),
            transport: Arc::new(HttpTransport::new(self.descriptors)),
        };
        let (director, running) = Director::new(options, parts, self.tasks.stop_of(Stage::Director), metrics);
        self.tasks.spawn(Stage::Director, "the Director", running.err_into());
        if let Some(listener) = listener {
            let stop = self.tasks.stop_of(Stage::Servers);
            let serving =
                rpc::serve(listener, director.id().to_owned(), Arc::new(director.clone()), self.security(), stop);
            self.tasks.spawn(Stage::Servers, "the RPC server", serving.err_into());
        }
        director
    }

    fn manager(
        &mut self,
        fleet: &Fleet,
        FanOut { router, sources }: &FanOut,
        archive: Arc<dyn Archive>,
        sinks: Vec<Arc<dyn Sink>>,
        metrics: &mut Registry,
    ) -> axum::Router {
        let history = Arc::new(History::new(archive, self.config.history));
        let options = ManagerOptions {
            id: self.id.clone(),
            spares: self.config.jobdb.spares.0,
            retiring: self.live.retiring.subscribe(),
            sinks,
            history: history.clone(),
            sources: sources.clone(),
            wall_clock: Arc::new(Timestamp::now),
        };
        let stop = self.tasks.stop_of(Stage::Feeders);
        let (manager, running) = Manager::new(options, fleet.clone(), router.clone(), stop.clone(), metrics);
        self.tasks.spawn(Stage::Feeders, "the Manager", running.map(Ok));
        let operator = Arc::new(Operator {
            id: self.id.clone(),
            cluster: self.config.cluster.clone(),
            fleet: fleet.clone(),
            router: router.clone(),
            sources: sources.clone(),
            manager: Box::new(manager),
            settings: self.live.settings.subscribe(),
            history,
            tracer: self.tracer.clone(),
            uses_kafka: self.config.kafka.is_some(),
            config_refusal: self.live.refusal.subscribe(),
            jaeger_url: self.config.tracing.jaeger_url.clone().map(String::from),
            rates: Default::default(),
            counts: Default::default(),
            counting: Semaphore::new(Operator::COUNTS_AT_ONCE),
            reloads: Default::default(),
            sources_turn: Default::default(),
            testing: Default::default(),
            starting_replay: Default::default(),
            replays: Default::default(),
            stop: stop.clone(),
        });
        let replays = operator.replays.clone();
        self.tasks.spawn(Stage::Feeders, "the replays", async move {
            stop.cancelled().await;
            replays.close();
            replays.wait().await;
            Ok(())
        });
        let sampling = self.tasks.stop_of(Stage::Servers).run_until_cancelled_owned(sample_rates(operator.clone()));
        self.tasks.spawn(Stage::Servers, "the charts' sampler", sampling.map(|_| Ok(())));
        routes::of_manager(operator)
    }

    fn consumer(&mut self, fleet: &Fleet, fan_out: &FanOut, metrics: &mut Registry) -> Result<Option<Readiness>> {
        let leaving = withdraw_report(fleet.clone(), self.tasks.stop_of(Stage::Servers));
        self.tasks.spawn(Stage::Servers, "the ingest's last report", leaving);
        let Some(kafka) = self.config.kafka.clone() else {
            let reports = report_presence(fleet.clone(), self.id.clone());
            let reports = self.tasks.stop_of(Stage::Feeders).run_until_cancelled_owned(reports);
            self.tasks.spawn(Stage::Feeders, "the ingest's reports", reports.map(|_| Ok(())));
            return Ok(None);
        };
        let parts = ConsumerParts {
            id: self.id.clone(),
            shapers: self.config.shapers()?,
            settings: self.live.settings.subscribe(),
            fan_out: fan_out.clone(),
            tracer: self.tracer.clone(),
            fleet: fleet.clone(),
        };
        let (readiness, running) =
            centrifuge_ingest::consume(kafka, parts, self.tasks.stop_of(Stage::Feeders), metrics)?;
        self.tasks.spawn(Stage::Feeders, "the Kafka consumer", running.err_into());
        Ok(Some(readiness))
    }
}

/// An ingest without Kafka has no lag to report, and is a part of the fleet all the same.
async fn report_presence(fleet: Fleet, id: String) {
    loop {
        if let Err(error) = fleet.ingest_reports().publish(&id, Vec::new(), Vec::new()).await {
            tracing::debug!(%error, "cannot report to the registry");
        }
        tokio::time::sleep(REPORT_INTERVAL).await;
    }
}

/// It lapses by itself if the registry is away.
async fn withdraw_report(fleet: Fleet, stop: CancellationToken) -> Result<()> {
    stop.cancelled().await;
    if let Err(error) = within(REPORT_INTERVAL, "the registry", fleet.ingest_reports().withdraw()).await {
        tracing::debug!(%error, "cannot withdraw the ingest's report");
    }
    Ok(())
}

/// The listener and the URL that others reach it by. Without Consul there are no others.
async fn rpc_listener(config: &Config) -> Result<Option<(TcpListener, String)>> {
    if config.consul.is_none() {
        return Ok(None);
    }
    let listener = connections::bind("director.listen", config.director.listen.0).await?;
    let bound = listener.local_addr()?;
    let address = config.director.address(bound).ok_or_else(|| {
        Usage(format!("director.advertise is required: others cannot reach a Director at {bound}, its director.listen"))
    })?;
    info!(listen = %bound, advertise = address, "listening for RPC");
    Ok(Some((listener, address)))
}

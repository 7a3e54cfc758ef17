//! Real Directors, Managers and Routers, wired to the simulated services.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::ManagerStatus;
use centrifuge_cluster::registry::Fleet;
use centrifuge_cluster::sources::Sources;
use centrifuge_cluster::{FanOut, Router, Tracer};
use centrifuge_director::{Director, DirectorError, DirectorOptions, DirectorParts};
use centrifuge_manager::{Manager, ManagerOptions};
use centrifuge_schemas::batch::{Batch, BatchFormat};
use centrifuge_schemas::control::Request;
use centrifuge_schemas::settings::{DestinationSettings, Limits, Rate, Settings};
use centrifuge_schemas::sizing::{Cycling, DirectorLimits, Retention};
use centrifuge_schemas::{Selector, Submission, Timestamp};
use centrifuge_storage::catalog::Catalog;
use centrifuge_storage::history::{self, CountQuery, History, HistorySink};
use centrifuge_storage::sink::Sink;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::consul::{self, Consul};
use crate::jobdb::{self, Server};
use crate::ledger::{Fate, HELD_SOURCE, Ledger};
use crate::outside::{self, Outside};
use crate::world::{Process, World, secs};
use crate::{catalog, sources};

pub const SPARES: usize = 2;
pub const PACED_RATE: f64 = 20.0;
pub const NARROW_SLOTS: u32 = 2;

pub struct Cluster {
    pub world: Arc<World>,
    pub ledger: Arc<Ledger>,
    pub consul: Arc<Consul>,
    pub catalog: Arc<catalog::Server>,
    pub servers: [Arc<Server>; 2],
    pub outside: Arc<Outside>,
    pub retiring: watch::Sender<BTreeSet<String>>,
    pub cycle_after: Duration,
    pub directors: Vec<Node>,
    pub managers: Vec<(Node, Manager)>,
    pub settings: watch::Sender<Arc<Settings>>,
    /// Ingest's, which never fails: Kafka would hand its records to another.
    pub fan_out: FanOut,
    fleet: Fleet,
    /// That of an API, in another process than ingest.
    pub writer: Sources,
    /// Ends those two.
    outsider: Arc<Process>,
    started: u32,
}

/// A running process.
#[derive(Clone)]
pub struct Node {
    pub process: Arc<Process>,
    /// SIGTERM.
    pub stop: CancellationToken,
    pub address: String,
}

impl Node {
    fn run(&self, role: impl Future<Output = ()> + Send + 'static) {
        let process = self.process.clone();
        tokio::spawn(async move {
            process.dead.run_until_cancelled(role).await;
            process.world.note(format_args!("{} has ended", process.id));
            process.dead.cancel();
        });
    }

    pub fn is_running(&self) -> bool {
        !self.process.dead.is_cancelled() && !self.stop.is_cancelled()
    }
}

fn settings() -> Settings {
    let destination = |fate: Fate| {
        let limits = Limits {
            rate: (fate == Fate::Paced).then_some(Rate(PACED_RATE)),
            rate_per_source: (fate == Fate::Paced).then_some(Rate(PACED_RATE / 4.0)),
            max_concurrency: (fate == Fate::Narrow).then_some(NARROW_SLOTS),
            ..Limits::default()
        };
        let url = Some(format!("https://{}.example/", fate.destination()));
        let batch = (fate == Fate::Batched)
            .then(|| Batch { max_jobs: 8, format: BatchFormat::Lines, ..Batch::default() }.into());
        (
            fate.destination().into(),
            Arc::new(DestinationSettings { url, limits, batch, ..DestinationSettings::default() }),
        )
    };
    Settings { destinations: Fate::ALL.map(destination).into(), ..Settings::default() }
}

fn sinks(client: &Arc<outside::Client>) -> Vec<Arc<dyn Sink>> {
    vec![Arc::new(HistorySink::new(client.clone(), Retention::default())), client.clone()]
}

pub fn connect(
    process: &Arc<Process>,
    consul: &Arc<Consul>,
    catalog: &Arc<catalog::Server>,
    servers: &[Arc<Server>],
) -> Fleet {
    let server =
        |server: &Arc<Server>| Arc::new(jobdb::Client { server: server.clone(), process: process.clone() }) as _;
    let registry = consul::Client { consul: consul.clone(), process: process.clone() };
    let catalog = catalog::Client::new(catalog, process);
    Fleet::new(Arc::new(registry), servers.iter().map(server).collect(), Catalog::among(vec![Arc::new(catalog)]))
}

impl Cluster {
    pub fn new(seed: u64, cycle_after: Duration) -> Self {
        let world = World::new(seed);
        let ledger = Ledger::new(world.clone());
        let (consul, servers) = (Consul::start(), ["east", "west"].map(|name| Server::new(name, ledger.clone())));
        let (archive_outage, objects, topic_outage, listening, narrow) = Default::default();
        let outside =
            Arc::new(Outside { ledger: ledger.clone(), archive_outage, objects, topic_outage, listening, narrow });
        let process = Process::new(&world, "ingest".into());
        let catalog = Arc::default();
        let fleet = connect(&process, &consul, &catalog, &servers);
        let router = Router::new(
            fleet.watch_members(),
            Arc::new(outside::Client { outside: outside.clone(), process: process.clone() }),
        );
        let [sources, writer] = [(); 2].map(|()| sources::follow(&process, &fleet, &catalog, false));
        let (retiring, directors, managers, started) = Default::default();
        let (settings, fan_out) = (watch::Sender::new(Arc::new(settings())), FanOut { router, sources });
        Self {
            world,
            ledger,
            consul,
            catalog,
            servers,
            outside,
            retiring,
            cycle_after,
            directors,
            managers,
            settings,
            fan_out,
            fleet,
            writer,
            outsider: process,
            started,
        }
    }

    fn node(&mut self, role: &str, address: Option<String>) -> (Node, Fleet, Arc<outside::Client>) {
        self.started += 1;
        let id = format!("{role}-{}", self.started);
        self.world.note(format_args!("{id} starts"));
        let process = Process::new(&self.world, id.clone());
        let fleet = connect(&process, &self.consul, &self.catalog, &self.servers);
        let client = Arc::new(outside::Client { outside: self.outside.clone(), process: process.clone() });
        (Node { process, stop: CancellationToken::new(), address: address.unwrap_or(id) }, fleet, client)
    }

    fn wall_clock(&self) -> Arc<dyn Fn() -> Timestamp + Send + Sync> {
        let world = self.world.clone();
        Arc::new(move || world.now())
    }

    /// At a new address, unless it is given a predecessor's.
    pub fn start_director(&mut self, address: Option<String>) -> Node {
        let (node, fleet, client) = self.node("director", address);
        let options = DirectorOptions {
            id: node.process.id.clone(),
            address: node.address.clone(),
            cycling: Cycling { cycle_after: self.cycle_after, ..Cycling::default() },
            // A few jobs' worth, so that payloads are also read back from the JobDB.
            limits: DirectorLimits { payload_cache: 64 << 10, ..DirectorLimits::default() },
            seed: self.world.pick(0..u64::MAX),
            wall_clock: self.wall_clock(),
            ..DirectorOptions::default()
        };
        let (settings, tracer) = (self.settings.subscribe(), Tracer::off());
        let parts = DirectorParts {
            sources: sources::follow(&node.process, &fleet, &self.catalog, true),
            fleet,
            archive: client.clone(),
            sinks: sinks(&client),
            settings,
            tracer,
            transport: client,
        };
        let (director, run) = Director::new(options, parts, node.stop.clone(), &mut Registry::default());
        self.outside.listening.lock().insert(node.address.clone(), (node.process.clone(), director));
        let (outside, process) = (self.outside.clone(), node.process.clone());
        tokio::spawn(async move {
            process.dead.cancelled().await;
            outside.listening.lock().retain(|_, (listener, _)| listener.id != process.id);
        });
        let ledger = self.ledger.clone();
        node.run(async move {
            match run.await {
                // It was stopped while its server was down.
                Err(DirectorError::Unwritten(_)) if !ledger.is_strict() => {}
                ended => ended.expect("no fault ends a Director"),
            }
        });
        self.directors.push(node.clone());
        node
    }

    /// One more, which may fail.
    pub fn start_ingest(&mut self) -> (Arc<Process>, FanOut) {
        let (node, fleet, client) = self.node("ingest", None);
        let router = Router::new(fleet.watch_members(), client);
        (node.process, FanOut { router, sources: self.fan_out.sources.clone() })
    }

    pub fn start_manager(&mut self) -> Node {
        let (node, fleet, client) = self.node("manager", None);
        let options = ManagerOptions {
            sources: sources::follow(&node.process, &fleet, &self.catalog, false),
            id: node.process.id.clone(),
            spares: SPARES,
            retiring: self.retiring.subscribe(),
            sinks: sinks(&client),
            history: Arc::new(History::new(client.clone(), Retention::default())),
            wall_clock: self.wall_clock(),
        };
        let router = Router::new(fleet.watch_members(), client);
        let (manager, run) = Manager::new(options, fleet, router, node.stop.clone(), &mut Registry::default());
        node.run(run);
        self.managers.push((node.clone(), manager));
        node
    }

    /// Ends every process, so that the next cluster has the runtime to itself.
    pub fn end(self) {
        self.outsider.dead.cancel();
        let managers = self.managers.iter().map(|(node, _)| node);
        self.directors.iter().chain(managers).for_each(|node| node.process.dead.cancel());
    }

    pub fn running_directors(&self) -> Vec<Node> {
        self.directors.iter().filter(|node| node.is_running()).cloned().collect()
    }

    /// The leader comes first.
    pub fn running_managers(&self) -> Vec<Node> {
        let mut managers: Vec<_> = self.managers.iter().filter(|(node, _)| node.is_running()).collect();
        managers.sort_by_key(|(_, manager)| !manager.is_leader());
        managers.into_iter().map(|(node, _)| node.clone()).collect()
    }

    /// Gives the cluster its identity, as its first process does.
    pub async fn join(&self) {
        self.fleet.join().await.unwrap();
    }

    /// Pauses or resumes `HELD_SOURCE` as the API does, and tries until that has worked.
    pub async fn hold(&self, paused: bool) {
        let (router, fleet) = (&self.fan_out.router, &self.fleet);
        let selector = Selector { source: Some(HELD_SOURCE.into()), destination: None };
        self.ledger.set_held(false);
        while if paused { fleet.pause(&selector).await } else { fleet.resume(&selector).await }.is_err() {
            sleep(secs(1)).await;
        }
        for (_, link) in router.links() {
            // One that is away reads the pauses before it takes a JobDB.
            link.control(Request::ReloadPauses).await.ok();
        }
        self.ledger.set_held(paused);
    }

    /// Returns once Directors have taken all.
    pub async fn send(&self, fates: impl IntoIterator<Item = Fate>) {
        self.send_padded(fates, 0).await;
    }

    pub async fn send_padded(&self, fates: impl IntoIterator<Item = Fate>, padding: usize) {
        let jobs = fates.into_iter().map(|fate| Submission::New(self.ledger.new_job(fate, padding))).collect();
        submit(self.fan_out.clone(), jobs).await;
    }

    /// A few jobs of every kind, every so often, until it is dropped.
    pub fn traffic(&self, every: Duration) -> AbortOnDropHandle<()> {
        let (world, ledger, fan_out) = (self.world.clone(), self.ledger.clone(), self.fan_out.clone());
        AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                let job = |_| Submission::New(ledger.new_job(Fate::ALL[world.pick(0..7) as usize], 0));
                tokio::spawn(submit(fan_out.clone(), (0..world.pick(1..8)).map(job).collect()));
                sleep(every).await;
            }
        }))
    }

    pub async fn until(&self, what: &str, within: Duration, condition: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + within;
        while !condition(self) {
            assert!(Instant::now() < deadline, "waited {within:?} in vain until {what}; {}", self.describe());
            sleep(Duration::from_millis(100)).await;
        }
    }

    fn describe(&self) -> String {
        let mut jobdbs = Vec::new();
        for server in &self.servers {
            let describe = |(name, db): (&String, &jobdb::Contents)| {
                format!("{name} ({} claims, {} live, sealed: {})", db.claims, db.live(), db.sealed)
            };
            jobdbs.extend(server.jobdbs.lock().iter().map(describe));
        }
        let accounts = self.ledger.accounts.lock();
        let open = accounts.values().filter(|account| !account.is_done());
        let open: Vec<_> = open.map(|account| (account.job.id, account.fate)).collect();
        let (count, some) = (open.len(), &open[..open.len().min(5)]);
        let running = self.managers.iter().filter(|(node, _)| node.is_running());
        let problems: Vec<_> = running.flat_map(|(_, manager)| manager.problems()).collect();
        format!("{count} jobs are open, such as {some:?}; JobDBs: {jobdbs:?}; problems: {problems:?}")
    }

    pub fn count_jobdbs(&self, matches: impl Fn(&jobdb::Contents) -> bool) -> usize {
        self.servers.iter().map(|server| server.jobdbs.lock().values().filter(|db| matches(db)).count()).sum()
    }

    /// Every job has ended as it should, and there is nothing but a JobDB for each Director, and the spares.
    pub async fn converge(&self) {
        let done = |cluster: &Self| cluster.ledger.count(|account| !account.is_done()) == 0;
        self.until("every job has ended", secs(900), done).await;
        let tidy = |cluster: &Self| {
            cluster.count_jobdbs(|db| db.live() > 0 || db.sealed || !db.complete) == 0
                && cluster.count_jobdbs(|db| db.claims > 0) == cluster.running_directors().len()
                && cluster.count_jobdbs(|db| db.claims == 0) == SPARES
                && cluster.managers.iter().all(|(node, manager)| !node.is_running() || manager.problems().is_empty())
        };
        self.until("the JobDBs are tidy", secs(900), tidy).await;
        assert_eq!(self.ledger.keys.lock().violations(), [""; 0]);
        self.audit_outcomes().await;
        let (jobs, digest) = (self.ledger.count(|_| true), self.world.digest());
        let moved = self.ledger.count(|account| account.moves > 0);
        let repeated = self.ledger.count(|account| account.succeeded + account.archived > 1);
        println!(
            "converged at {}: {jobs} jobs, {moved} moved, {repeated} repeated, digest {digest:x}",
            self.world.now()
        );
    }

    /// Every job is on the topic, and counts once in the history, by what its endpoint answered.
    async fn audit_outcomes(&self) {
        let published = |cluster: &Self| cluster.ledger.count(|account| account.on_topic.is_empty()) == 0;
        self.until("every outcome is on the topic", secs(60), published).await;
        let store =
            outside::Client { outside: self.outside.clone(), process: Process::new(&self.world, "audit".into()) };
        let (history, deadline) = (History::new(Arc::new(store), Retention::default()), Instant::now() + secs(60));
        let (selector, replaying) = Default::default();
        let window = Timestamp::ZERO..Timestamp::NEVER;
        let query = CountQuery { selector, window, late_after: secs(60), group_by: None, replaying };
        let [refused, all] = [self.ledger.count(|account| account.fate.is_refused()), self.ledger.count(|_| true)];
        loop {
            let counted = history::count(&history, &query, self.world.now()).await;
            let counted =
                counted.map(|(total, _)| [total.succeeded, total.discarded, total.archived].map(|it| it as usize));
            if counted == Ok([all - refused, refused, 0]) {
                return;
            }
            assert!(
                Instant::now() < deadline,
                "the history has {counted:?} of {all} jobs, of which {refused} were refused"
            );
            sleep(secs(5)).await;
        }
    }
}

pub async fn submit(fan_out: FanOut, mut jobs: Vec<Submission>) {
    while let Err(untaken) = fan_out.submit(jobs).await {
        jobs = untaken.jobs;
        sleep(Duration::from_millis(250)).await;
    }
}

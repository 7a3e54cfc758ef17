//! The registry, the catalog and the JobDB servers, as the roles use them.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use centrifuge_schemas::Selector;
use centrifuge_schemas::control::{Action, Member};
use centrifuge_storage::catalog::Catalog;
use centrifuge_storage::jobdb::{JobDb, JobDbServer};
use centrifuge_storage::{Result, StorageError};
use tokio::sync::watch;

use super::controls::{action_key, pause_key};
use super::inventory::ask;
use super::key::{self, to_json, values};
use super::mirror::Mirror;
use super::view::{self, View};
use super::{Controls, DirectorRecord, IngestReports, Inventory, JobDbInfo, Placement, Readers, Records, Registry};

/// Clones share one watch on the registry, which starts at its first use and ends with the last clone or receiver.
#[derive(Clone)]
pub struct Fleet(Arc<Shared>);

struct Shared {
    mirror: Arc<Mirror>,
    former_server: OnceLock<Arc<dyn JobDbServer>>,
    watcher: OnceLock<Watcher>,
    ingest_reports: IngestReports,
}

struct Watcher {
    view: watch::Receiver<View>,
    members: watch::Receiver<Vec<Member>>,
}

impl Fleet {
    pub fn new(registry: Arc<dyn Registry>, servers: Vec<Arc<dyn JobDbServer>>, catalog: Catalog) -> Self {
        let ingest_reports = IngestReports::new(registry.clone());
        let mirror = Arc::new(Mirror::new(registry, catalog, servers));
        let (former_server, watcher) = Default::default();
        Self(Arc::new(Shared { mirror, former_server, watcher, ingest_reports }))
    }

    pub fn servers(&self) -> &[Arc<dyn JobDbServer>] {
        &self.0.mirror.servers
    }

    /// Has this process count and search the jobs of a server that it is emptying, and that nobody else can reach.
    pub fn add_former_server(&self, server: Arc<dyn JobDbServer>) {
        self.0.former_server.get_or_init(|| server);
    }

    fn servers_with_jobs(&self) -> Vec<&dyn JobDbServer> {
        self.servers().iter().chain(self.0.former_server.get()).map(|server| &**server).collect()
    }

    /// While the registry is out of reach, the owners are those that it named last.
    pub async fn jobdbs(&self) -> Inventory {
        let mut view = self.watch().borrow().clone();
        if view.entries.is_empty() {
            // The watch may only just have begun.
            view = self.look().await.unwrap_or(view);
        }
        Inventory::take(&self.servers_with_jobs(), &view).await
    }

    pub async fn open_jobdb(&self, jobdb: &JobDbInfo) -> Result<Arc<dyn JobDb>> {
        let server = self.servers_with_jobs().into_iter().find(|server| server.name() == jobdb.server);
        let server = server.ok_or_else(|| StorageError::Missing(jobdb.server.clone()))?;
        ask(server, server.open(&jobdb.name)).await
    }

    /// Readers on every JobDB that may hold jobs. It needs no registry.
    pub async fn open_jobdbs(&self) -> Readers {
        Readers::open(&self.servers_with_jobs()).await
    }

    pub fn catalog(&self) -> &Catalog {
        &self.0.mirror.catalog
    }

    pub(super) fn registry(&self) -> &dyn Registry {
        &*self.0.mirror.registry
    }

    pub fn ingest_reports(&self) -> &IngestReports {
        &self.0.ingest_reports
    }

    pub fn records(&self) -> Records {
        Records(self.0.mirror.registry.clone())
    }

    /// Whether the registry answers, in a format that this release knows. Writes nothing.
    pub async fn check(&self) -> Result<()> {
        self.look().await.map(drop)
    }

    /// The registry as it is now, where `watch` may be a moment behind.
    pub async fn look(&self) -> Result<View> {
        View::read(self.registry()).await
    }

    fn watcher(&self) -> &Watcher {
        self.0.watcher.get_or_init(|| {
            let (view_sender, view) = watch::channel(View::unread());
            let (member_sender, members) = watch::channel(Vec::new());
            tokio::spawn(view::follow(self.0.mirror.registry.clone(), view_sender, member_sender));
            Watcher { view, members }
        })
    }

    /// Its `problem` is set until the registry has answered.
    pub fn watch(&self) -> watch::Receiver<View> {
        self.watcher().view.clone()
    }

    /// The Directors, sorted by id. The list stands through an outage, and until they have had time to come back.
    pub fn watch_members(&self) -> watch::Receiver<Vec<Member>> {
        self.watcher().members.clone()
    }

    /// Comes before any use of a JobDB, and fails with `Invalid` if the cluster is another's. A registry that knows
    /// the JobDBs is taken at its word while the catalog is down.
    pub async fn join(&self) -> Result<()> {
        match self.0.mirror.read().await {
            Err(StorageError::Unavailable(_)) if self.0.mirror.admission().is_new_cluster().await => {
                self.catalog().begin().await?;
                self.0.mirror.read().await.map(drop)
            }
            read => read.map(drop),
        }
    }

    /// Whether `join` would be refused. Writes nothing.
    pub async fn check_identity(&self) -> Result<()> {
        self.0.mirror.admission().rehearse().await?.map_err(StorageError::Invalid)
    }

    /// Makes this registry the cluster's, unless the cluster is running with another.
    pub async fn adopt(&self) -> Result<()> {
        self.0.mirror.admission().enter(true).await?.map_err(StorageError::Invalid)?;
        self.sync().await
    }

    /// Waits until the cluster turns out to be another's after all.
    pub async fn refusal(&self) -> StorageError {
        let mut refusals = self.0.mirror.refusal.subscribe();
        let cause = refusals.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        StorageError::Invalid(cause.unwrap_or_default())
    }

    /// Gives the catalog and the registry each what only the other has.
    pub async fn sync(&self) -> Result<()> {
        self.0.mirror.sync().await.map(drop)
    }

    /// Takes over the pauses of a registry that the cluster had before.
    pub async fn inherit(&self, former: &dyn Registry) -> Result<()> {
        self.0.mirror.inherit(former).await
    }

    pub async fn controls(&self) -> Result<Controls> {
        Controls::parse(&self.0.mirror.read().await?)
    }

    /// From the catalog if the registry is out of reach, which it may be for this process alone.
    pub async fn latest_controls(&self) -> Result<Controls> {
        match self.0.mirror.read().await {
            Err(error) => Controls::parse(&self.0.mirror.read_catalog().await.ok_or(error)?),
            Ok(facts) => Controls::parse(&facts),
        }
    }

    /// Sorted.
    pub async fn pauses(&self) -> Result<Vec<Selector>> {
        Ok(self.controls().await?.pauses)
    }

    pub async fn pause(&self, selector: &Selector) -> Result<()> {
        view::mark_format(self.registry()).await?;
        self.0.mirror.change(self.controls().await?.adding_pause(selector)?).await
    }

    /// Lifts the pause with exactly this selector, if there is one.
    pub async fn resume(&self, selector: &Selector) -> Result<()> {
        view::mark_format(self.registry()).await?;
        self.0.mirror.change([(pause_key(selector), None)].into()).await
    }

    pub async fn add_action(&self, action: &Action) -> Result<()> {
        view::mark_format(self.registry()).await?;
        self.0.mirror.change(self.controls().await?.adding_action(action)?).await
    }

    pub async fn remove_actions(&self, actions: &[Action]) -> Result<()> {
        self.0.mirror.change(actions.iter().map(|action| (action_key(action), None)).collect()).await
    }

    /// Comes before the sources' log is begun. A process that cannot read the catalog then knows what it lacks.
    pub(crate) async fn mark_sources(&self) -> Result<()> {
        self.0.mirror.change([(key::HAS_SOURCES.to_owned(), Some(true.to_string()))].into()).await
    }

    /// `None` if the registry cannot say.
    pub(crate) async fn has_sources(&self) -> Result<Option<bool>> {
        self.0.mirror.has(key::HAS_SOURCES).await
    }

    pub async fn placements(&self) -> Result<Vec<Placement>> {
        Ok(values(&self.0.mirror.read().await?, key::PLACEMENTS))
    }

    /// One without a JobDB is forgotten.
    pub async fn set_placement(&self, placement: &Placement) -> Result<()> {
        let value = (!placement.used.is_empty() || !placement.spares.is_empty()).then(|| to_json(placement));
        self.0.mirror.change([(Placement::key(&placement.server), value)].into()).await
    }

    /// Ends the sessions of a process that is known to be dead, so that nobody waits for them to lapse. One that lives
    /// after all takes its keys back.
    pub async fn evict(&self, id: &str) -> Result<()> {
        let view = self.look().await?;
        let member = view.entries.get(&format!("{}{id}", key::MEMBERS)).and_then(|entry| entry.session.as_ref());
        let leader = view.entries.get(key::LEADER).filter(|_| view.leader().as_deref() == Some(id));
        // The member goes last, since whoever evicts it stops once it is gone.
        if let Some(session) = leader.and_then(|entry| entry.session.as_ref()) {
            self.registry().close_session(session).await?;
        }
        self.registry().delete(&DirectorRecord::key(id)).await?;
        match member {
            Some(session) => self.registry().close_session(session).await,
            None => Ok(()),
        }
    }

    /// Speaks for a Director that has no session.
    pub async fn set_record(&self, record: &DirectorRecord) -> Result<()> {
        self.registry().put(&DirectorRecord::key(&record.member.id), &to_json(record)).await
    }

    /// Tells the Directors which servers to leave.
    pub async fn set_retiring(&self, servers: &BTreeSet<String>) -> Result<()> {
        self.registry().put(key::RETIRING, &to_json(servers)).await
    }
}

//! Opens the registry, the catalog, the JobDB servers and the archive that a config names.

use std::sync::Arc;

use anyhow::Result;
use centrifuge_api::App;
use centrifuge_cluster::registry::{ConsulRegistry, Fleet, LocalRegistry, Registry};
use centrifuge_ingest::TopicSink;
use centrifuge_storage::archive::Archive;
use centrifuge_storage::catalog::{Catalog, CatalogStore, SqlCatalog};
use centrifuge_storage::history::HistorySink;
use centrifuge_storage::jobdb::{ClusterLock, JobDbServer, MysqlServer, SqliteFolder};
use centrifuge_storage::permissions;
use centrifuge_storage::sink::Sink;
use futures_util::future::try_join_all;

use super::Role;
use super::availability::{probe, until_available};
use super::carry_over::{self, FormerJobDbs};
use crate::config::Config;

pub struct Storage {
    pub fleet: Fleet,
    pub former: Option<FormerJobDbs>,
    pub membership: Option<Membership>,
}

/// A process's right to the cluster's JobDBs.
pub struct Membership {
    fleet: Fleet,
    /// The MySQL servers that have not answered yet, so their settings are unchecked.
    unchecked: Vec<Arc<MysqlServer>>,
    _locks: Vec<ClusterLock>,
}

impl Storage {
    /// Waits for what says who owns a JobDB. The roles themselves ride out an outage of anything else.
    pub async fn open(role: Role, config: &Config, app: &App) -> Result<Self> {
        let (data_dir, cluster) = (config.data_dir.clone(), config.cluster.clone());
        tokio::task::spawn_blocking(move || permissions::restrict_data_dir(&data_dir, &cluster)).await?;
        let mysql = mysql_servers(config)?;
        let registry: Arc<dyn Registry> = match consul(config)? {
            Some(consul) => {
                until_available("the registry", || consul.check(), |cause| app.not_ready(cause)).await?;
                consul
            }
            None => Arc::new(LocalRegistry::open(&config.data_dir, &config.cluster)?),
        };
        let fleet = Fleet::new(registry, jobdb_servers(config, &mysql)?, catalog(config)?);
        let report = |cause| app.not_ready(cause);
        until_available("the registry", || fleet.check(), report).await?;
        if role == Role::Ingest {
            return Ok(Self { fleet, former: None, membership: None });
        }
        let locks = if config.consul.is_none() { lock_cluster(config, &mysql, report).await? } else { Vec::new() };
        let answered = try_join_all(mysql.iter().map(|server| probe(server.name(), server.check()))).await?;
        let unchecked = mysql.into_iter().zip(answered).filter(|(_, answered)| !answered);
        until_available("the catalog", || fleet.join(), report).await?;
        let former = carry_over::take_over(config, &fleet, &sources_catalog(config)?, report).await?;
        let membership = Membership {
            fleet: fleet.clone(),
            unchecked: unchecked.map(|(server, _)| server).collect(),
            _locks: locks,
        };
        Ok(Self { fleet, former, membership: Some(membership) })
    }
}

impl Membership {
    /// Fails if a server that answers late turns out to be unfit, or the cluster to be another's.
    pub async fn keep(self) -> Result<()> {
        let checks = self.unchecked.iter().map(|server| until_available("MySQL", || server.check(), drop));
        let identity = async {
            until_available("the catalog", || self.fleet.sync(), drop).await?;
            Err::<(), _>(self.fleet.refusal().await.into())
        };
        tokio::try_join!(try_join_all(checks), identity).map(drop)
    }
}

/// On the first server for certain, and on every other that answers: another config may list them in another order.
async fn lock_cluster(
    config: &Config,
    mysql: &[Arc<MysqlServer>],
    report: impl Fn(String),
) -> Result<Vec<ClusterLock>> {
    let catalog = catalog_server(config)?.filter(|_| mysql.is_empty());
    let mut locks = Vec::new();
    if let Some(first) = mysql.first() {
        locks.push(until_available("MySQL", || first.lock_cluster(), report).await?);
    }
    for server in mysql.iter().skip(1).chain(&catalog) {
        probe(server.name(), async { server.lock_cluster().await.map(|lock| locks.push(lock)) }).await?;
    }
    Ok(locks)
}

/// For a command beside the cluster's processes, so it leaves `data_dir` and its lock alone.
pub fn fleet_to_inspect(config: &Config) -> Result<Fleet> {
    let registry: Arc<dyn Registry> = match consul(config)? {
        Some(consul) => consul,
        None => Arc::new(LocalRegistry::default()),
    };
    Ok(Fleet::new(registry, jobdb_servers(config, &mysql_servers(config)?)?, catalog(config)?))
}

fn jobdb_servers(config: &Config, mysql: &[Arc<MysqlServer>]) -> Result<Vec<Arc<dyn JobDbServer>>> {
    Ok(match mysql {
        [] => vec![Arc::new(SqliteFolder::new(config.sqlite_folder(), &config.cluster)?)],
        mysql => mysql.iter().map(|server| server.clone() as Arc<dyn JobDbServer>).collect(),
    })
}

pub fn catalog_server(config: &Config) -> Result<Option<Arc<MysqlServer>>> {
    config.catalog_url.as_ref().map(|url| Ok(Arc::new(MysqlServer::new(url, &config.cluster)?))).transpose()
}

pub fn mysql_servers(config: &Config) -> Result<Vec<Arc<MysqlServer>>> {
    config.jobdb.servers.iter().map(|url| Ok(Arc::new(MysqlServer::new(url, &config.cluster)?))).collect()
}

fn catalog(config: &Config) -> Result<Catalog> {
    catalog_with(config, |store| store)
}

/// The part of the catalog that has the sources' pairs and tokens.
pub fn sources_catalog(config: &Config) -> Result<Catalog> {
    catalog_with(config, SqlCatalog::of_sources)
}

fn catalog_with(config: &Config, part: fn(SqlCatalog) -> SqlCatalog) -> Result<Catalog> {
    let on = |url: &String| -> Result<Arc<dyn CatalogStore>> {
        Ok(Arc::new(part(SqlCatalog::mysql(&MysqlServer::new(url, &config.cluster)?))))
    };
    let servers = config.jobdb.servers.iter().map(on).collect::<Result<Vec<_>>>()?;
    Ok(match &config.catalog_url {
        Some(url) => Catalog::on(on(url)?, servers),
        None if servers.is_empty() => {
            Catalog::among(vec![Arc::new(part(SqlCatalog::sqlite(&config.data_dir, &config.cluster)?))])
        }
        None => Catalog::among(servers),
    })
}

pub fn consul(config: &Config) -> Result<Option<Arc<ConsulRegistry>>> {
    let Some(consul) = &config.consul else { return Ok(None) };
    Ok(Some(Arc::new(consul.open(&config.cluster)?)))
}

/// A Manager starts whatever the store answers: the JobDBs need it all the same, and `status` names the problem.
pub async fn open_archive(role: Role, config: &Config) -> Result<Arc<dyn Archive>> {
    let archive = config.archive.open()?;
    if role.includes(Role::Director) {
        probe(archive.location(), archive.prepare()).await?;
    }
    Ok(archive)
}

/// Where outcomes go.
pub fn sinks(config: &Config, archive: &Arc<dyn Archive>) -> Result<Vec<Arc<dyn Sink>>> {
    let history: Arc<dyn Sink> = Arc::new(HistorySink::new(archive.clone(), config.history));
    let topic = config.kafka.as_ref().map(TopicSink::new).transpose()?.flatten();
    Ok([history].into_iter().chain(topic.map(|topic| Arc::new(topic) as _)).collect())
}

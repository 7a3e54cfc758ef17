//! Opens the registry, the JobDB servers and the archive that a config names.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use centrifuge_storage::StorageError;
use centrifuge_storage::archive::{self, Archive};
use centrifuge_storage::catalog::{Catalog, CatalogStore, SqlCatalog};
use centrifuge_storage::jobdb::{ClusterLock, JobDbServer, MysqlServer, SqliteFolder};
use centrifuge_storage::registry::{ConsulRegistry, Fleet, LocalRegistry, Registry};
use futures_util::future::try_join_all;
use tracing::{info, warn};

use super::Role;
use super::front::Front;
use crate::config::Config;

/// How long the start waits to hear from a service that it can go on without.
const FIRST_LOOK: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);

pub struct Storage {
    pub fleet: Fleet,
    /// The MySQL servers that have not answered yet, so their settings are unchecked.
    pub unchecked: Vec<Arc<MysqlServer>>,
    pub lock: Option<ClusterLock>,
}

impl Storage {
    /// Waits for what says who owns a JobDB. The roles themselves ride out an outage of anything else.
    pub async fn open(role: Role, config: &Config, front: &Front) -> Result<Self> {
        let mysql = if role == Role::Ingest { Vec::new() } else { mysql_servers(config)? };
        let mut servers: Vec<_> = mysql.iter().map(|server| server.clone() as Arc<dyn JobDbServer>).collect();
        if config.jobdb.servers.is_empty() {
            servers.push(Arc::new(SqliteFolder::new(config.data_dir.join("jobdbs"), &config.cluster)?));
        }
        let registry: Arc<dyn Registry> = match consul(config)? {
            Some(consul) => consul,
            None => Arc::new(LocalRegistry::open(&config.data_dir, &config.cluster)?),
        };
        let fleet = Fleet::new(registry, servers, catalog(config)?);
        let report = |cause| front.not_ready(cause);
        until_available("the registry", || fleet.check(), report).await?;
        let lock = match mysql.first().filter(|_| config.consul.is_none()) {
            Some(server) => Some(until_available("MySQL", || server.lock_cluster(), report).await?),
            None => None,
        };
        let answered = try_join_all(mysql.iter().map(|server| first_look(server.name(), server.check()))).await?;
        let unchecked = mysql.into_iter().zip(answered).filter(|(_, answered)| !answered);
        Ok(Self { fleet, unchecked: unchecked.map(|(server, _)| server).collect(), lock })
    }
}

pub fn mysql_servers(config: &Config) -> Result<Vec<Arc<MysqlServer>>> {
    config.jobdb.servers.iter().map(|url| Ok(Arc::new(MysqlServer::new(url, &config.cluster)?))).collect()
}

pub fn catalog(config: &Config) -> Result<Catalog> {
    let on = |url: &String| -> Result<Arc<dyn CatalogStore>> {
        Ok(Arc::new(SqlCatalog::mysql(&MysqlServer::new(url, &config.cluster)?)))
    };
    let servers = config.jobdb.servers.iter().map(on).collect::<Result<Vec<_>>>()?;
    Ok(match &config.catalog_url {
        Some(url) => Catalog::on(on(url)?, servers),
        None if servers.is_empty() => {
            Catalog::among(vec![Arc::new(SqlCatalog::sqlite(&config.data_dir, &config.cluster)?)])
        }
        None => Catalog::among(servers),
    })
}

pub fn consul(config: &Config) -> Result<Option<Arc<ConsulRegistry>>> {
    let Some(consul) = &config.consul else { return Ok(None) };
    Ok(Some(Arc::new(ConsulRegistry::new(consul.url.as_str(), consul.token.as_deref(), &config.cluster)?)))
}

pub async fn open_archive(config: &Config) -> Result<Arc<dyn Archive>> {
    let archive = config.archive.open().await?;
    first_look(archive.location(), archive::check(&*archive)).await?;
    Ok(archive)
}

/// Fails if a server turns out to be unfit once it answers.
pub async fn check_later(servers: Vec<Arc<MysqlServer>>) -> Result<()> {
    try_join_all(servers.iter().map(|server| until_available("MySQL", || server.check(), drop))).await.map(drop)
}

/// Whether the service answered. An answer that a person must act on is an error.
async fn first_look(service: &str, check: impl Future<Output = centrifuge_storage::Result<()>>) -> Result<bool> {
    let cause = match tokio::time::timeout(FIRST_LOOK, check).await {
        Ok(Ok(())) => return Ok(true),
        Ok(Err(StorageError::Unavailable(cause))) => cause,
        Ok(Err(error)) => return Err(error.into()),
        Err(_) => format!("no answer within {} s", FIRST_LOOK.as_secs()),
    };
    warn!(service, cause, "a service is not available yet; starting without it");
    Ok(false)
}

async fn until_available<T, F: Future<Output = centrifuge_storage::Result<T>>>(
    service: &str,
    attempt: impl Fn() -> F,
    report: impl Fn(String),
) -> Result<T> {
    let mut reported = None;
    loop {
        match attempt().await {
            Err(StorageError::Unavailable(cause)) if reported.as_ref() == Some(&cause) => {}
            Err(StorageError::Unavailable(cause)) => {
                warn!(cause, "waiting for {service}");
                report(format!("waiting for {service}: {cause}"));
                reported = Some(cause);
            }
            Ok(value) if reported.is_some() => {
                info!("{service} is available");
                return Ok(value);
            }
            outcome => return Ok(outcome?),
        }
        tokio::time::sleep(RETRY).await;
    }
}

//! What `data_dir` still holds from before the config named MySQL or Consul.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use centrifuge_cluster::Router;
use centrifuge_cluster::registry::{Fleet, LocalRegistry};
use centrifuge_storage::catalog::{Catalog, CatalogStore, SqlCatalog};
use centrifuge_storage::jobdb::{JobDbServer, SqliteFolder};
use centrifuge_storage::sink::Sink;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::availability::until_available;
use crate::config::Config;
use crate::exit::Usage;

/// SQLite JobDBs whose jobs are to move to MySQL.
pub struct FormerJobDbs {
    folder: Arc<SqliteFolder>,
    /// In a fleet, for its lock on `data_dir`. Otherwise the process's own registry has that.
    _registry: Option<LocalRegistry>,
}

impl FormerJobDbs {
    /// Runs until `stop`.
    pub async fn carry_over(self, router: Router, sinks: Vec<Arc<dyn Sink>>, stop: CancellationToken) {
        info!(folder = self.folder.name(), "moving the jobs in SQLite to MySQL");
        centrifuge_manager::carry_over(&*self.folder, router, &sinks, stop.clone()).await;
        drop(self);
        stop.cancelled().await;
    }
}

/// Takes over the pauses and the catalog at once. The jobs need a Director, so they are left to the caller.
pub async fn take_over(
    config: &Config,
    fleet: &Fleet,
    sources: &Catalog,
    report: impl Fn(String),
) -> Result<Option<FormerJobDbs>> {
    warn_of_archive(config);
    let Config { data_dir, cluster, .. } = config;
    let moved = data_dir.join(format!("{cluster}.moved"));
    if config.jobdb.servers.is_empty() && moved.exists() {
        let advice = format!("set jobdb.servers and consul.url again, or delete {} to start afresh", moved.display());
        bail!(Usage(format!("this cluster's jobs and pauses have moved from data_dir to a fleet; {advice}")));
    }
    let folder = Arc::new(SqliteFolder::new(config.sqlite_folder(), cluster)?);
    let has_jobdbs = match folder.list().await {
        Ok(names) => !config.jobdb.servers.is_empty() && !names.is_empty(),
        // A fleet needs no data_dir, and may be started in any folder.
        Err(error) if config.consul.is_some() => {
            warn!(%error, "cannot see whether data_dir has jobs from before the fleet");
            return Ok(None);
        }
        Err(error) => return Err(error.into()),
    };
    let pauses = LocalRegistry::file(data_dir, cluster);
    let registry = match config.consul {
        None => None,
        Some(_) if !has_jobdbs && !pauses.exists() => return Ok(None),
        Some(_) => match LocalRegistry::open(data_dir, cluster) {
            Ok(registry) => Some(registry),
            Err(error) => {
                warn!(%error, "leaving what is in data_dir to another process");
                return Ok(None);
            }
        },
    };
    if config.has_catalog_on_mysql() {
        let pairs: Arc<dyn CatalogStore> = Arc::new(SqlCatalog::sqlite(data_dir, cluster)?.of_sources());
        if !pairs.logs().await?.is_empty() {
            until_available("the catalog", || sources.merge_from(&pairs), &report).await?;
        }
        let catalog: Arc<dyn CatalogStore> = Arc::new(SqlCatalog::sqlite(data_dir, cluster)?);
        if !catalog.logs().await?.is_empty() {
            until_available("the catalog", || fleet.catalog().merge_from(&catalog), &report).await?;
            until_available("the catalog", || fleet.sync(), &report).await?;
            info!(from = catalog.name(), "moved the catalog to MySQL");
        }
    }
    if let Some(registry) = registry.as_ref().filter(|_| pauses.exists()) {
        until_available("the catalog", || fleet.inherit(registry), &report).await?;
        // What is left tells a config that is rolled back that this is no empty cluster.
        std::fs::rename(&pauses, &moved).with_context(|| format!("cannot rename {}", pauses.display()))?;
    }
    Ok(has_jobdbs.then(|| {
        fleet.add_former_server(folder.clone());
        FormerJobDbs { folder, _registry: registry }
    }))
}

fn warn_of_archive(config: &Config) {
    let folder = config.data_dir.join("archive").join(&config.cluster);
    let named = config.archive.url.strip_prefix("file://").unwrap_or(&config.archive.url);
    let is_current = std::fs::canonicalize(named).ok() == folder.canonicalize().ok();
    if !is_current && folder.join(centrifuge_schemas::archive::PREFIX).exists() {
        let advice = "archived jobs are still in a folder that is no longer archive.url; to replay them, copy its files \
                      to the new archive, or set CENTRIFUGE__ARCHIVE__URL to it for `centrifuge replay`";
        warn!(folder = %folder.display(), "{advice}");
    }
}

//! The config file. `docs/configuration.md` describes every key.

mod certificates;
mod delivery;
mod document;
mod expand;
mod files;
mod kafka;
mod keys;
mod listeners;
mod observability;
mod otel;
mod overrides;
mod reader;
mod reload;
mod services;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use centrifuge_ingest::KafkaOptions;
use centrifuge_schemas::route::Route;
use centrifuge_schemas::settings::Settings;

use document::Digests;
pub use document::Source;
use files::Files;
pub use listeners::{Api, listen_address};
pub use observability::{Log, Tracing};
use reader::Section;
pub use reload::{Live, Reloader};
pub use services::{Archive, service_url};

/// Names the key and the cause, and holds no secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

/// It holds secrets, so it is not `Debug`.
pub struct Config {
    pub cluster: String,
    pub data_dir: PathBuf,
    pub api: Api,
    pub access: listeners::Access,
    pub kafka: Option<KafkaOptions>,
    pub jobdb: services::JobDbs,
    pub catalog_url: Option<String>,
    pub consul: Option<services::Consul>,
    pub director: listeners::Director,
    pub archive: Archive,
    pub tracing: Tracing,
    pub log: Log,
    pub settings: Arc<Settings>,
    pub routes: Vec<Route>,
    files: Files,
    digests: Digests,
}

impl Config {
    pub fn read(root: &Section) -> Result<Self, ConfigError> {
        let (cluster, data_dir) = (cluster(root)?, data_dir(root)?);
        let settings = delivery::settings(root)?;
        let kafka = kafka::options(root, &cluster)?;
        let config = Self {
            access: listeners::Access::read(root)?,
            api: Api::read(root)?,
            jobdb: services::JobDbs::read(root, &cluster)?,
            catalog_url: services::catalog_url(root, &cluster)?,
            consul: services::Consul::read(root)?,
            director: listeners::Director::read(root)?,
            archive: Archive::read(root, &data_dir, &cluster)?,
            tracing: Tracing::read(root)?,
            log: Log::read(root)?,
            routes: kafka::routes(root, kafka.as_ref(), &settings)?,
            settings: Arc::new(settings),
            kafka,
            cluster,
            data_dir,
            files: root.document.files.borrow().clone(),
            digests: root.document.digests.take(),
        };
        config.check_across_sections(root)?;
        Ok(config)
    }

    /// Where the JobDBs are, or were, without `jobdb.servers`.
    pub fn sqlite_folder(&self) -> PathBuf {
        self.data_dir.join("jobdbs")
    }

    pub fn has_catalog_on_mysql(&self) -> bool {
        !self.jobdb.servers.is_empty() || self.catalog_url.is_some()
    }

    /// A listener that is not on loopback, and its key.
    fn exposed_listener(&self) -> Option<(&'static str, SocketAddr)> {
        let listeners = [("api.listen", self.api.listen), ("director.listen", self.director.listen)];
        listeners.into_iter().find(|(_, address)| !address.ip().to_canonical().is_loopback())
    }

    fn check_across_sections(&self, root: &Section) -> Result<(), ConfigError> {
        let refuse = |key, cause: &str| Err(root.document.error(key, cause));
        if let (Some((key, address)), None) = (self.exposed_listener(), &self.api.token) {
            return refuse("api.token", &format!("it is required, because {key} ({address}) is not on loopback"));
        }
        if !self.jobdb.servers.is_empty() && root.section("archive")?.item("url").is_none() {
            let cause = "it is required with jobdb.servers: an archive on this machine's disk would be lost with it";
            return refuse("archive.url", cause);
        }
        if self.consul.is_some() && self.jobdb.servers.is_empty() {
            return refuse("jobdb.servers", "it is required with consul.url: a fleet cannot share SQLite files");
        }
        Ok(())
    }
}

/// What `send` needs: where jobs go.
pub struct Outlet {
    pub api: Api,
    pub kafka: Option<KafkaOptions>,
}

impl Outlet {
    pub fn read(root: &Section) -> Result<Self, ConfigError> {
        Ok(Self { api: Api::read(root)?, kafka: kafka::options(root, &cluster(root)?)? })
    }
}

/// What `replay` needs besides an [`Outlet`].
pub fn archive(root: &Section) -> Result<Archive, ConfigError> {
    Archive::read(root, &data_dir(root)?, &cluster(root)?)
}

fn data_dir(root: &Section) -> Result<PathBuf, ConfigError> {
    Ok(root.get("data_dir", |item| item.path())?.unwrap_or_else(|| root.document.locate("centrifuge-data")))
}

/// The name becomes a part of databases' and topics' names, of Consul's keys and of paths.
fn cluster(root: &Section) -> Result<String, ConfigError> {
    let name = root.parse("cluster", |text| {
        let legal = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        let fits = legal && (1..=64).contains(&text.len()) && !text.starts_with('.');
        fits.then(|| text.to_owned())
            .ok_or("a cluster's name has 1 to 64 ASCII letters, digits, '_', '-' and '.', but no '.' first")
    })?;
    Ok(name.unwrap_or_else(|| "centrifuge".to_owned()))
}

//! The top level of the config, and the parts of it that each command reads.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use centrifuge_cluster::sources::Keyring;
use centrifuge_ingest::KafkaOptions;
use centrifuge_ingest::shape::{RegistryOptions, Shapers};
use centrifuge_schemas::destination::DestinationKeys;
use centrifuge_schemas::keys::{KeyError, ensure};
use centrifuge_schemas::route::Route;
use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::sizing::Retention;
use centrifuge_schemas::{Secrets, parsed_types};
use serde::Deserialize;

use super::delivery;
use super::document::{Digests, Document, filled};
use super::files::Files;
use super::kafka::KafkaKeys;
use super::listeners::{Access, Api, Director};
use super::observability::{Log, Tracing, TracingKeys};
use super::routes::{self, RegistryKeys};
use super::services::{Archive, Catalog, Consul, JobDbs};
use super::source::{ConfigError, Source};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RootKeys {
    cluster: Cluster,
    data_dir: DataDir,
    api: Api,
    catalog: Catalog,
    kafka: Option<KafkaKeys>,
    schema_registry: Option<RegistryKeys>,
    jobdb: JobDbs,
    consul: Option<Consul>,
    director: Director,
    archive: Archive,
    history: Retention,
    tracing: TracingKeys,
    log: Log,
    delivery: delivery::Defaults,
    destinations: BTreeMap<String, DestinationKeys>,
    routes: Vec<Route>,
}

parsed_types! {
    Cluster(String) = cluster, default "centrifuge".into();
    DataDir(String) = filled, default "centrifuge-data".into();
}

/// The name becomes a part of databases' and topics' names, of Consul's keys and of paths.
fn cluster(text: &str) -> Result<String, &'static str> {
    let legal = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    let fits = legal && (1..=64).contains(&text.len()) && !text.starts_with('.');
    fits.then(|| text.to_owned())
        .ok_or("a cluster's name has 1 to 64 ASCII letters, digits, '_', '-' and '.', but no '.' first")
}

/// It holds secrets, so it is not `Debug`.
pub struct Config {
    pub cluster: String,
    pub data_dir: PathBuf,
    pub api: Api,
    pub access: Access,
    pub kafka: Option<KafkaOptions>,
    pub jobdb: JobDbs,
    pub catalog_url: Option<String>,
    pub catalog_keys: Keyring,
    pub consul: Option<Consul>,
    pub director: Director,
    pub archive: Archive,
    pub history: Retention,
    pub tracing: Tracing,
    pub log: Log,
    pub settings: Arc<Settings>,
    pub routes: Vec<Route>,
    pub schema_registry: Option<RegistryOptions>,
    /// What `${…}` has put into the routes.
    pub route_secrets: Secrets,
    pub(super) files: Files,
    pub(super) digests: Digests,
}

impl Config {
    pub fn read(source: &Source) -> Result<Self, ConfigError> {
        Self::from_document(&mut Document::new(source))
    }

    pub(super) fn from_document(document: &mut Document) -> Result<Self, ConfigError> {
        document.read(&[""], Self::validate)
    }

    fn validate(keys: RootKeys, document: &mut Document) -> Result<Self, KeyError> {
        let source = document.source;
        let (cluster, data_dir) = (keys.cluster.0, source.locate(&keys.data_dir.0));
        let settings = delivery::settings(keys.delivery, &keys.catalog.allow_networks, keys.destinations, document)?;
        let kafka = keys.kafka.map(|kafka| kafka.validate(&cluster, source)).transpose()?;
        routes::validate(&keys.routes, kafka.as_ref(), keys.schema_registry.is_some(), &settings)?;
        let has_archive = !keys.archive.url.is_empty();
        let config = Self {
            access: keys.api.access(document)?,
            api: keys.api.validate(document)?,
            jobdb: keys.jobdb.validate(&cluster)?,
            catalog_url: keys.catalog.url(&cluster)?,
            catalog_keys: keys.catalog.keys(),
            consul: keys.consul.map(|consul| consul.validate(document)).transpose()?,
            director: keys.director.validate(document)?,
            archive: keys.archive.validate(&data_dir, &cluster, source)?,
            history: keys.history,
            tracing: keys.tracing.validate(source),
            log: keys.log,
            routes: keys.routes,
            schema_registry: keys.schema_registry.map(|registry| registry.validate(document)).transpose()?,
            route_secrets: document.secrets_in("routes"),
            settings: Arc::new(settings),
            kafka,
            cluster,
            data_dir,
            files: document.files.clone(),
            digests: std::mem::take(&mut document.digests),
        };
        if let (Some((key, address)), None) = (config.exposed_listener(), &config.api.token) {
            let cause = format!("it is required, because {key} ({address}) is not on loopback");
            return Err(KeyError::new("api.token", cause));
        }
        let on_mysql = !config.jobdb.servers.is_empty();
        let cause = "it is required with jobdb.servers: an archive on this machine's disk would be lost with it";
        ensure(!on_mysql || has_archive, "archive.url", cause)?;
        let cause = "it is required with consul.url: a fleet cannot share SQLite files";
        ensure(on_mysql || config.consul.is_none(), "jobdb.servers", cause)?;
        Ok(config)
    }

    pub fn shapers(&self) -> Result<Shapers, centrifuge_ingest::Error> {
        Shapers::new(&self.routes, self.schema_registry.clone(), &self.settings)
    }

    /// Where the JobDBs are, or were, without `jobdb.servers`.
    pub fn sqlite_folder(&self) -> PathBuf {
        self.data_dir.join("jobdbs")
    }

    pub fn has_catalog_on_mysql(&self) -> bool {
        !self.jobdb.servers.is_empty() || self.catalog_url.is_some()
    }

    /// A listener that is not on loopback, and its key.
    pub(super) fn exposed_listener(&self) -> Option<(&'static str, SocketAddr)> {
        let listeners = [("api.listen", self.api.listen.0), ("director.listen", self.director.listen.0)];
        listeners.into_iter().find(|(_, address)| !address.ip().to_canonical().is_loopback())
    }
}

/// The keys that make an [`Api`].
const API_CLIENT: &[&str] = &["api.listen", "api.token", "api.tls_cert"];

/// What a command that calls the API needs.
pub fn api(source: &Source) -> Result<Api, ConfigError> {
    Document::new(source).read(API_CLIENT, |keys: RootKeys, document| keys.api.validate(document))
}

/// What `send` and `replay` need to publish jobs.
pub struct Publishing {
    pub api: Api,
    pub kafka: Option<KafkaOptions>,
}

impl Publishing {
    pub fn read(source: &Source) -> Result<Self, ConfigError> {
        Document::new(source).read(&[API_CLIENT, &["cluster", "kafka"]].concat(), |keys: RootKeys, document| {
            let kafka = keys.kafka.map(|kafka| kafka.validate(&keys.cluster.0, source)).transpose()?;
            Ok(Self { api: keys.api.validate(document)?, kafka })
        })
    }
}

/// What `replay` needs to read jobs.
pub fn archive(source: &Source) -> Result<Archive, ConfigError> {
    Document::new(source).read(&["cluster", "data_dir", "archive"], |keys: RootKeys, _| {
        keys.archive.validate(&source.locate(&keys.data_dir.0), &keys.cluster.0, source)
    })
}

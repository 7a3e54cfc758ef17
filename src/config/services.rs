//! `[jobdb]`, `[catalog]`, `[consul]` and `[archive]`.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::registry::ConsulRegistry;
use centrifuge_cluster::tls::Trust;
use centrifuge_schemas::parse;
use centrifuge_storage::archive;
use centrifuge_storage::jobdb::{JobDbServer, MysqlServer};
use rustls::ClientConfig;
use url::Url;

use super::reader::{Section, filled, size, whole};
use super::{ConfigError, certificates, listeners};

pub fn http_url(text: &str) -> Result<Url, String> {
    parse::endpoint(text).map_err(|cause| cause.to_string())
}

/// As Consul's tools and curl take it: the scheme may be left out.
pub fn service_url(text: &str) -> Result<Url, String> {
    if text.contains("://") { http_url(text) } else { http_url(&format!("http://{text}")) }
}

pub struct JobDbs {
    /// MySQL URLs, with their passwords. None means SQLite.
    pub servers: Vec<String>,
    /// The `host:port` of servers that are being emptied.
    pub retiring: BTreeSet<String>,
    pub cycle_after: Duration,
    pub cycle_size: u64,
    pub spares: usize,
}

impl JobDbs {
    pub fn read(root: &Section, cluster: &str) -> Result<Self, ConfigError> {
        let section = root.section("jobdb")?;
        let name = |url: &str| MysqlServer::new(url, cluster).map(|server| server.name().to_owned());
        let servers = section.list("servers", |url| name(url).map(|name| (name, url.to_owned())))?.unwrap_or_default();
        let (names, servers): (Vec<_>, Vec<_>) = servers.into_iter().unzip();
        if let Some(twice) = names.iter().find(|name| names.iter().filter(|other| other == name).count() > 1) {
            return Err(section.error("servers", format!("{twice} is listed twice")));
        }
        let retiring = section.list("retiring", |text| {
            let url = if text.contains("://") { text.to_owned() } else { format!("mysql://{text}") };
            name(&url).ok().filter(|name| names.contains(name)).ok_or_else(|| match names.join(", ").as_str() {
                "" => "it is not in jobdb.servers, which is empty".to_owned(),
                all => format!("it is not one of jobdb.servers ({all}); a server stays there until it is empty"),
            })
        })?;
        let retiring: BTreeSet<_> = retiring.into_iter().flatten().collect();
        if !retiring.is_empty() && retiring.len() == names.len() {
            return Err(section.error("retiring", "every server is retiring; add another to jobdb.servers first"));
        }
        Ok(Self {
            servers,
            retiring,
            cycle_after: section.parse("cycle_after", cycle_after)?.unwrap_or(Duration::from_mins(30)),
            cycle_size: section.parse("cycle_size", size)?.unwrap_or(4 << 30),
            // Each is a database; no fleet starts this many Directors at once.
            spares: section.parse("spares", whole(1..=100))?.unwrap_or(2),
        })
    }
}

fn cycle_after(text: &str) -> Result<Duration, String> {
    match parse::duration(text).map_err(|cause| cause.to_string())? {
        age if age < Duration::from_secs(1) => Err("must be at least 1s".into()),
        age => Ok(age),
    }
}

/// The MySQL URL, with its password, of the server that is to hold the catalog.
pub fn catalog_url(root: &Section, cluster: &str) -> Result<Option<String>, ConfigError> {
    root.section("catalog")?.parse("url", |url| MysqlServer::new(url, cluster).map(|_| url.to_owned()))
}

pub struct Consul {
    pub url: Url,
    token: Option<String>,
    /// `None` for plain HTTP.
    tls: Option<ClientConfig>,
}

impl Consul {
    pub fn read(root: &Section) -> Result<Option<Self>, ConfigError> {
        let section = root.section("consul")?;
        let url = match section.parse("url", service_url)? {
            Some(url) => url,
            None if section.is_empty() => return Ok(None),
            None => return Err(section.error("url", "it is required with the other keys of [consul]")),
        };
        let tls = (url.scheme() == "https").then(|| client_tls(&section)).transpose()?;
        if tls.is_none() && ["ca_file", "client_cert", "client_key"].iter().any(|key| section.item(key).is_some()) {
            return Err(section.error("url", "with ca_file or client_cert it must start with https://"));
        }
        Ok(Some(Self { url, token: section.parse("token", listeners::token)?, tls }))
    }

    pub fn open(&self, cluster: &str) -> centrifuge_storage::Result<ConsulRegistry> {
        ConsulRegistry::new(self.url.as_str(), self.token.as_deref(), cluster, self.tls.clone())
    }
}

fn client_tls(section: &Section) -> Result<ClientConfig, ConfigError> {
    let roots = section.get("ca_file", certificates::file)?;
    let trust = roots.map_or_else(|| Trust::system_and(&[]), |roots| Trust::only(&roots));
    let mut tls = trust.and_then(Trust::http1_client).map_err(|cause| section.error("ca_file", cause))?;
    if let Some((certificate, key)) = certificates::identity(section, "client_cert", "client_key")? {
        let identity = certificates::client(&certificate, &key).map_err(|cause| section.invalid(cause))?;
        tls.client_auth_cert_resolver = Arc::new(identity);
    }
    Ok(tls)
}

pub struct Archive {
    /// An `s3://` or `file://` URL, or a folder.
    pub url: String,
    pub endpoint: Option<String>,
}

impl Archive {
    pub fn read(root: &Section, data_dir: &Path, cluster: &str) -> Result<Self, ConfigError> {
        let section = root.section("archive")?;
        let url = section.parse("url", |text| match text.split_once("://") {
            None => filled(text).map(|folder| root.document.locate(&folder).display().to_string()),
            Some(("s3", rest)) if rest.is_empty() || rest.starts_with('/') => Err("the URL names no bucket"),
            Some(("s3" | "file", _)) => Ok(text.to_owned()),
            Some(_) => Err("it is s3://BUCKET/PREFIX or a folder; a store's own address goes in archive.endpoint"),
        })?;
        let endpoint = section.parse("endpoint", |text| http_url(text).map(|_| text.to_owned()))?;
        if endpoint.is_some() && !url.as_ref().is_some_and(|url| url.starts_with("s3://")) {
            return Err(section.error("url", "with archive.endpoint it must be s3://BUCKET/PREFIX"));
        }
        let url = url.unwrap_or_else(|| data_dir.join("archive").join(cluster).display().to_string());
        Ok(Self { url, endpoint })
    }

    pub async fn open(&self) -> centrifuge_storage::Result<Arc<dyn archive::Archive>> {
        archive::open(&self.url, self.endpoint.as_deref())
    }
}

//! `[jobdb]`, `[catalog]`, `[consul]` and `[archive]`.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use centrifuge_cluster::registry::ConsulRegistry;
use centrifuge_cluster::tls::Trust;
use centrifuge_schemas::destination::UrlText;
use centrifuge_schemas::keys::KeyError;
use centrifuge_schemas::parse::{self, Invalid};
use centrifuge_schemas::parsed_types;
use centrifuge_schemas::sizing::Cycling;
use centrifuge_storage::archive;
use centrifuge_storage::jobdb::{JobDbServer, MysqlServer};
use rustls::ClientConfig;
use serde::Deserialize;
use url::Url;

use super::certificates;
use super::document::{Document, filled};
use super::listeners::Token;
use super::source::Source;

parsed_types! {
    /// Each is a database; no fleet starts more Directors at once.
    Spares(usize) = parse::whole(1..=100), default 2;
    ServiceUrl(Url) = service_url;
}

/// As Consul's tools and curl take it: the scheme may be left out.
pub fn service_url(text: &str) -> Result<Url, Invalid> {
    if text.contains("://") { parse::endpoint(text) } else { parse::endpoint(&format!("http://{text}")) }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobDbKeys {
    servers: Vec<String>,
    retiring: Vec<String>,
    spares: Spares,
    #[serde(rename = "..")]
    cycling: Cycling,
}

impl JobDbKeys {
    pub fn validate(self, cluster: &str) -> Result<JobDbs, KeyError> {
        let name = |url: &str| MysqlServer::new(url, cluster).map(|server| server.name().to_owned());
        let mut names = Vec::new();
        for (index, url) in self.servers.iter().enumerate() {
            let name = name(url).map_err(|cause| KeyError::new(format!("jobdb.servers[{index}]"), cause))?;
            if names.contains(&name) {
                return Err(KeyError::new("jobdb.servers", format!("{name} is listed twice")));
            }
            names.push(name);
        }
        let mut retiring = BTreeSet::new();
        for (index, text) in self.retiring.into_iter().enumerate() {
            let url = if text.contains("://") { text } else { format!("mysql://{text}") };
            let Some(name) = name(&url).ok().filter(|name| names.contains(name)) else {
                let cause = match names.join(", ").as_str() {
                    "" => "it is not in jobdb.servers, which is empty".to_owned(),
                    all => format!("it is not one of jobdb.servers ({all}); a server stays there until it is empty"),
                };
                return Err(KeyError::new(format!("jobdb.retiring[{index}]"), cause));
            };
            retiring.insert(name);
        }
        if !retiring.is_empty() && retiring.len() == names.len() {
            let cause = "every server is retiring; add another to jobdb.servers first";
            return Err(KeyError::new("jobdb.retiring", cause));
        }
        Ok(JobDbs { servers: self.servers, retiring, cycling: self.cycling, spares: self.spares.0 })
    }
}

pub struct JobDbs {
    /// MySQL URLs, with their passwords. None means SQLite.
    pub servers: Vec<String>,
    /// The `host:port` of servers that are being emptied.
    pub retiring: BTreeSet<String>,
    pub cycling: Cycling,
    pub spares: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CatalogKeys {
    url: Option<String>,
}

impl CatalogKeys {
    /// The MySQL URL, with its password, of the server that is to hold the catalog.
    pub fn validate(self, cluster: &str) -> Result<Option<String>, KeyError> {
        let checked = self.url.map(|url| MysqlServer::new(&url, cluster).map(|_| url));
        checked.transpose().map_err(|cause| KeyError::new("catalog.url", cause))
    }
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct ConsulKeys {
    url: Option<ServiceUrl>,
    token: Option<Token>,
    ca_file: Option<String>,
    client_cert: Option<String>,
    client_key: Option<String>,
}

impl ConsulKeys {
    /// `None` if the section has no keys.
    pub fn validate(self, document: &mut Document) -> Result<Option<Consul>, KeyError> {
        let url = match &self.url {
            Some(url) => url.0.clone(),
            None if self == Self::default() => return Ok(None),
            None => return Err(KeyError::new("consul.url", "it is required with the other keys of [consul]")),
        };
        let tls = (url.scheme() == "https").then(|| self.tls(document)).transpose()?;
        if tls.is_none() && self.ca_file.or(self.client_cert).or(self.client_key).is_some() {
            return Err(KeyError::new("consul.url", "with ca_file or client_cert it must start with https://"));
        }
        Ok(Some(Consul { url, token: self.token.map(|token| token.0), tls }))
    }

    fn tls(&self, document: &mut Document) -> Result<ClientConfig, KeyError> {
        let roots = certificates::file(document, "consul.ca_file", self.ca_file.as_deref())?;
        let trust = roots.map_or_else(|| Trust::system_and(&[]), |roots| Trust::only(&roots));
        let mut tls = trust.and_then(Trust::http1_client).map_err(|cause| KeyError::new("consul.ca_file", cause))?;
        let pair = [("client_cert", self.client_cert.as_deref()), ("client_key", self.client_key.as_deref())];
        if let Some((certificate, key)) = certificates::identity(document, "consul", pair)? {
            let identity = certificates::client(&certificate, &key).map_err(|cause| KeyError::new("consul", cause))?;
            tls.client_auth_cert_resolver = Arc::new(identity);
        }
        Ok(tls)
    }
}

pub struct Consul {
    pub url: Url,
    token: Option<String>,
    /// `None` for plain HTTP.
    tls: Option<ClientConfig>,
}

impl Consul {
    pub fn open(&self, cluster: &str) -> centrifuge_storage::Result<ConsulRegistry> {
        ConsulRegistry::new(self.url.as_str(), self.token.as_deref(), cluster, self.tls.clone())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ArchiveKeys {
    pub url: Option<String>,
    endpoint: Option<UrlText>,
}

impl ArchiveKeys {
    pub fn validate(self, data_dir: &Path, cluster: &str, source: &Source) -> Result<Archive, KeyError> {
        let url = match self.url {
            None => data_dir.join("archive").join(cluster).display().to_string(),
            Some(url) if url.contains("://") => url,
            Some(folder) => {
                let folder = filled(&folder).map_err(|cause| KeyError::new("archive.url", cause))?;
                source.locate(&folder).display().to_string()
            }
        };
        let archive = Archive { url, endpoint: self.endpoint.map(|endpoint| endpoint.0) };
        archive.open().map_err(|cause| KeyError::new("archive.url", cause))?;
        Ok(archive)
    }
}

pub struct Archive {
    /// A store's URL, or a folder.
    pub url: String,
    pub endpoint: Option<String>,
}

impl Archive {
    pub fn open(&self) -> centrifuge_storage::Result<Arc<dyn archive::Archive>> {
        archive::open(&self.url, self.endpoint.as_deref())
    }
}

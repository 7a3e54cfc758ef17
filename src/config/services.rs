//! `[jobdb]`, `[catalog]`, `[consul]` and `[archive]`.

use std::path::Path;
use std::sync::Arc;

use centrifuge_cluster::registry::ConsulRegistry;
use centrifuge_cluster::sources::{Key, Keyring};
use centrifuge_cluster::tls::{Trust, client_certificate};
use centrifuge_schemas::destination::{Network, UrlText};
use centrifuge_schemas::keys::{Result, at, ensure};
use centrifuge_schemas::parse::{self, Invalid};
use centrifuge_schemas::parsed_types;
use centrifuge_schemas::sizing::Cycling;
use centrifuge_storage::archive;
use centrifuge_storage::jobdb::{JobDbServer, MysqlServer};
use rustls::ClientConfig;
use serde::Deserialize;
use url::Url;

use super::certificates;
use super::document::{Document, Filled};
use super::listeners::Token;
use super::source::Source;

parsed_types! {
    /// Each is a database; no fleet starts more Directors at once.
    pub Spares(usize) = parse::whole(1..=100), default 2;
    KeyText(Key) = Key::parse;
    pub(super) ServiceUrl(Url) = service_url;
}

/// As Consul's tools and curl take it: the scheme may be left out.
pub fn service_url(text: &str) -> Result<Url, Invalid> {
    if text.contains("://") { parse::endpoint(text) } else { parse::endpoint(&format!("http://{text}")) }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobDbs {
    /// MySQL URLs, with their passwords. None means SQLite.
    pub servers: Vec<String>,
    /// The `host:port` of servers that are being emptied.
    pub retiring: Vec<String>,
    pub spares: Spares,
    #[serde(rename = "..")]
    pub cycling: Cycling,
}

impl JobDbs {
    pub(super) fn validate(mut self, cluster: &str) -> Result<Self> {
        let name = |url: &str| MysqlServer::new(url, cluster).map(|server| server.name().to_owned());
        let mut names = Vec::new();
        for (index, url) in self.servers.iter().enumerate() {
            let name = name(url).map_err(at(&format!("jobdb.servers[{index}]")))?;
            ensure(!names.contains(&name), "jobdb.servers", format!("{name} is listed twice"))?;
            names.push(name);
        }
        let unlisted = match names.join(", ").as_str() {
            "" => "it is not in jobdb.servers, which is empty".to_owned(),
            all => format!("it is not one of jobdb.servers ({all}); a server stays there until it is empty"),
        };
        for (index, text) in self.retiring.iter_mut().enumerate() {
            let url = if text.contains("://") { text.clone() } else { format!("mysql://{text}") };
            let listed = name(&url).ok().filter(|name| names.contains(name));
            *text = listed.ok_or(&unlisted).map_err(at(&format!("jobdb.retiring[{index}]")))?;
        }
        let one_stays = names.is_empty() || names.iter().any(|name| !self.retiring.contains(name));
        ensure(one_stays, "jobdb.retiring", "every server is retiring; add another to jobdb.servers first")?;
        Ok(self)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Catalog {
    url: Option<String>,
    pub allow_networks: Vec<Network>,
    keys: Vec<KeyText>,
}

impl Catalog {
    pub fn keys(&self) -> Keyring {
        Keyring(self.keys.iter().map(|key| key.0.clone()).collect())
    }

    /// The MySQL URL, with its password, of the server that is to hold the catalog.
    pub fn url(&self, cluster: &str) -> Result<Option<String>> {
        self.url.clone().map(|url| MysqlServer::new(&url, cluster).map(|_| url)).transpose().map_err(at("catalog.url"))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Consul {
    #[serde(deserialize_with = "ServiceUrl::inner")]
    pub url: Url,
    #[serde(default, deserialize_with = "Token::inner")]
    token: Option<String>,
    ca_file: Option<String>,
    client_cert: Option<String>,
    client_key: Option<String>,
    /// `None` for plain HTTP.
    #[serde(skip)]
    tls: Option<ClientConfig>,
}

impl Consul {
    pub(super) fn validate(self, document: &mut Document) -> Result<Self> {
        let pair = [("client_cert", self.client_cert.as_deref()), ("client_key", self.client_key.as_deref())];
        if self.url.scheme() != "https" {
            let has_no_files = self.ca_file.is_none() && pair.iter().all(|(_, path)| path.is_none());
            ensure(has_no_files, "consul.url", "with ca_file or client_cert it must start with https://")?;
            return Ok(self);
        }
        let roots = certificates::file(document, "consul.ca_file", self.ca_file.as_deref())?;
        let trust = roots.map_or_else(|| Trust::system_and(&[]), |roots| Trust::only(&roots));
        let mut tls = trust.and_then(Trust::http1_client).map_err(at("consul.ca_file"))?;
        if let Some((certificate, key)) = certificates::identity(document, "consul", pair)? {
            tls.client_auth_cert_resolver = Arc::new(client_certificate(&certificate, &key).map_err(at("consul"))?);
        }
        Ok(Self { tls: Some(tls), ..self })
    }

    pub fn open(&self, cluster: &str) -> centrifuge_storage::Result<ConsulRegistry> {
        ConsulRegistry::new(self.url.clone(), self.token.as_deref(), cluster, self.tls.clone())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Archive {
    /// A store's URL, or a folder. If it is left out, it is empty until it is validated.
    #[serde(deserialize_with = "Filled::inner")]
    pub url: String,
    #[serde(deserialize_with = "UrlText::inner")]
    endpoint: Option<String>,
}

impl Archive {
    pub(super) fn validate(mut self, data_dir: &Path, cluster: &str, source: &Source) -> Result<Self> {
        if self.url.is_empty() {
            self.url = data_dir.join("archive").join(cluster).display().to_string();
        } else if !self.url.contains("://") {
            self.url = source.locate(&self.url).display().to_string();
        }
        self.open().map_err(at("archive.url"))?;
        Ok(self)
    }

    pub fn open(&self) -> centrifuge_storage::Result<Arc<dyn archive::Archive>> {
        archive::open(&self.url, self.endpoint.as_deref())
    }
}

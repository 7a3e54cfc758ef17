//! `[api]` and `[director]`: where a process listens, and who may call it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use centrifuge_cluster::Tokens;
use centrifuge_schemas::keys::KeyError;
use centrifuge_schemas::parsed_types;
use centrifuge_schemas::sizing::DirectorLimits;
use rustls::ServerConfig;
use serde::Deserialize;

use super::certificates::{self, Identity};
use super::document::Document;

parsed_types! {
    ApiListener(SocketAddr) = listen_address, default (Ipv4Addr::LOCALHOST, 7070).into();
    RpcListener(SocketAddr) = listen_address, default (Ipv4Addr::LOCALHOST, 7071).into();
    pub Token(String) = token;
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ApiKeys {
    listen: ApiListener,
    token: Option<Token>,
    accepted_tokens: Vec<Token>,
    tls_cert: Option<String>,
    tls_key: Option<String>,
}

impl ApiKeys {
    pub fn validate(self, document: &mut Document) -> Result<Api, KeyError> {
        let certificates = certificates::file(document, "api.tls_cert", self.tls_cert.as_deref())?.unwrap_or_default();
        Ok(Api { listen: self.listen.0, token: self.token.map(|token| token.0), certificates })
    }

    pub fn access(&self, document: &mut Document) -> Result<Access, KeyError> {
        let others: Vec<_> = self.accepted_tokens.iter().map(|token| token.0.clone()).collect();
        let tokens = match &self.token {
            Some(own) => Tokens::new(own.0.clone(), &others),
            None if others.is_empty() => Tokens::default(),
            None => return Err(KeyError::new("api.token", "it is required with accepted_tokens")),
        };
        let identity = identity(document, "api", self.tls_cert.as_deref(), self.tls_key.as_deref())?;
        Ok(Access { tokens, tls: identity.map(|(_, server)| Arc::new(server)) })
    }
}

/// What a caller of the API needs.
#[derive(Clone)]
pub struct Api {
    pub listen: SocketAddr,
    pub token: Option<String>,
    /// Those of `tls_cert`, as DER. With any, the listener speaks HTTPS.
    pub certificates: Vec<Vec<u8>>,
}

impl Api {
    pub fn scheme(&self) -> &'static str {
        scheme(!self.certificates.is_empty())
    }

    /// How a client on this machine reaches it.
    pub fn url(&self) -> String {
        let host = match self.listen.ip() {
            IpAddr::V4(any) if any.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(any) if any.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
            host => host,
        };
        format!("{}://{}", self.scheme(), SocketAddr::new(host, self.listen.port()))
    }
}

/// The rest of `[api]`, which only a process that listens needs.
#[derive(Clone)]
pub struct Access {
    pub tokens: Tokens,
    pub tls: Option<Arc<ServerConfig>>,
}

pub fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let address = match text.rsplit_once(':') {
        None => format!("127.0.0.1:{text}"),
        Some((host, port)) if host.eq_ignore_ascii_case("localhost") => format!("127.0.0.1:{port}"),
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(_) => text.to_owned(),
    };
    address.parse().map_err(|_| format!("{text:?} is not an IP address and port such as \"127.0.0.1:7070\""))
}

fn token(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("it is empty; give a token or leave the key out"),
        _ if !text.bytes().all(|byte| byte.is_ascii_graphic()) => Err("a token is printable ASCII without spaces"),
        _ => Ok(text.to_owned()),
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DirectorKeys {
    listen: RpcListener,
    advertise: Option<String>,
    tls_cert: Option<String>,
    tls_key: Option<String>,
    tls_ca: Option<String>,
    #[serde(rename = "..")]
    limits: DirectorLimits,
}

impl DirectorKeys {
    pub fn validate(self, document: &mut Document) -> Result<Director, KeyError> {
        let identity = identity(document, "director", self.tls_cert.as_deref(), self.tls_key.as_deref())?;
        let advertise = self.advertise.map(|text| advertised(&text, scheme(identity.is_some()))).transpose();
        Ok(Director {
            listen: self.listen.0,
            advertise: advertise.map_err(|cause| KeyError::new("director.advertise", cause))?,
            limits: self.limits,
            identity: identity.map(|(pem, _)| pem),
            ca: certificates::file(document, "director.tls_ca", self.tls_ca.as_deref())?,
        })
    }
}

pub struct Director {
    pub listen: SocketAddr,
    advertise: Option<(String, Option<u16>)>,
    pub limits: DirectorLimits,
    pub identity: Option<Identity>,
    /// The certificates of `tls_ca`, as DER.
    pub ca: Option<Vec<Vec<u8>>>,
}

impl Director {
    /// The URL at which others reach a Director that is bound to `bound`; `None` if that cannot be told.
    pub fn address(&self, bound: SocketAddr) -> Option<String> {
        let scheme = scheme(self.identity.is_some());
        match &self.advertise {
            Some((host, port)) => Some(format!("{scheme}://{host}:{}", port.unwrap_or(bound.port()))),
            None => (!bound.ip().is_unspecified()).then(|| format!("{scheme}://{bound}")),
        }
    }
}

fn scheme(tls: bool) -> &'static str {
    if tls { "https" } else { "http" }
}

fn identity(
    document: &mut Document,
    table: &str,
    tls_cert: Option<&str>,
    tls_key: Option<&str>,
) -> Result<Option<(Identity, ServerConfig)>, KeyError> {
    let pair = [("tls_cert", tls_cert), ("tls_key", tls_key)];
    let Some((certificate, key)) = certificates::identity(document, table, pair)? else { return Ok(None) };
    let server = certificates::server(&certificate, &key).map_err(|cause| KeyError::new(table, cause))?;
    Ok(Some(((certificate, key), server)))
}

fn advertised(text: &str, scheme: &str) -> Result<(String, Option<u16>), String> {
    let rest = match text.split_once("://") {
        Some((given, _)) if given != scheme => return Err("it is https with tls_cert, and http without".into()),
        Some((_, rest)) => rest.trim_end_matches('/'),
        None => text,
    };
    let wrong = || format!("{text:?} is not a host and port that other machines can reach, such as \"10.0.0.5:7071\"");
    // Kubernetes' `$(POD_IP):7071` leaves an IPv6 address without its brackets.
    let (host, port) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
        Some((host, port)) => (host, Some(port.parse().ok().filter(|port| *port != 0).ok_or_else(wrong)?)),
        None => (rest, None),
    };
    let host = host.parse().map(url::Host::Ipv6).or_else(|_| url::Host::parse(host)).map_err(|_| wrong())?;
    match host {
        url::Host::Ipv4(Ipv4Addr::UNSPECIFIED) | url::Host::Ipv6(Ipv6Addr::UNSPECIFIED) => Err(wrong()),
        host => Ok((host.to_string(), port)),
    }
}

//! `[api]` and `[director]`: where a process listens, and who may call it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use centrifuge_cluster::Tokens;
use rustls::ServerConfig;

use super::certificates::Identity;
use super::reader::{Section, size, whole};
use super::{ConfigError, certificates};

/// What a caller of the API needs.
#[derive(Clone)]
pub struct Api {
    pub listen: SocketAddr,
    pub token: Option<String>,
    /// Those of `tls_cert`, as DER. With any, the listener speaks HTTPS.
    pub certificates: Vec<Vec<u8>>,
}

impl Api {
    pub fn read(root: &Section) -> Result<Self, ConfigError> {
        let section = root.section("api")?;
        let listen = section.parse("listen", listen_address)?.unwrap_or((Ipv4Addr::LOCALHOST, 7070).into());
        let certificates = section.get("tls_cert", certificates::file)?.unwrap_or_default();
        Ok(Self { listen, token: section.parse("token", token)?, certificates })
    }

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

impl Access {
    pub fn read(root: &Section) -> Result<Self, ConfigError> {
        let section = root.section("api")?;
        let others = section.list("accepted_tokens", token)?.unwrap_or_default();
        let tokens = match section.parse("token", token)? {
            Some(own) => Tokens::new(own, &others),
            None if others.is_empty() => Tokens::default(),
            None => return Err(section.error("token", "it is required with accepted_tokens")),
        };
        Ok(Self { tokens, tls: identity(&section)?.map(|(_, server)| Arc::new(server)) })
    }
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

pub fn token(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("it is empty; give a token or leave the key out"),
        _ if !text.bytes().all(|byte| byte.is_ascii_graphic()) => Err("a token is printable ASCII without spaces"),
        _ => Ok(text.to_owned()),
    }
}

pub struct Director {
    pub listen: SocketAddr,
    advertise: Option<(String, Option<u16>)>,
    pub payload_cache: u64,
    pub max_jobs: u64,
    pub max_bytes: u64,
    pub identity: Option<Identity>,
    /// The certificates of `tls_ca`, as DER.
    pub ca: Option<Vec<Vec<u8>>>,
}

impl Director {
    pub fn read(root: &Section) -> Result<Self, ConfigError> {
        let section = root.section("director")?;
        let identity = identity(&section)?.map(|(pem, _)| pem);
        let ca = section.get("tls_ca", certificates::file)?;
        Ok(Self {
            listen: section.parse("listen", listen_address)?.unwrap_or((Ipv4Addr::LOCALHOST, 7071).into()),
            advertise: section.parse("advertise", |text| advertised(text, scheme(identity.is_some())))?,
            payload_cache: section.parse("payload_cache", size)?.unwrap_or(128 << 20),
            max_jobs: section.parse("max_jobs", whole(1..=u32::MAX.into()))?.unwrap_or(5_000_000),
            max_bytes: section.parse("max_bytes", size)?.unwrap_or(16 << 30),
            identity,
            ca,
        })
    }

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

fn identity(section: &Section) -> Result<Option<(Identity, ServerConfig)>, ConfigError> {
    let Some((certificate, key)) = certificates::identity(section, "tls_cert", "tls_key")? else { return Ok(None) };
    let server = certificates::server(&certificate, &key).map_err(|cause| section.invalid(cause))?;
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

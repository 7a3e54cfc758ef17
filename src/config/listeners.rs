//! `[api]` and `[director]`: where a process listens, and who may call it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use centrifuge_cluster::{Bearer, TokenRole, Tokens};
use centrifuge_schemas::keys::{Result, at, ensure};
use centrifuge_schemas::parsed_types;
use centrifuge_schemas::sizing::DirectorLimits;
use rustls::ServerConfig;
use serde::Deserialize;

use super::certificates::{self, Identity};
use super::document::{Document, Filled};

parsed_types! {
    pub ApiListener(SocketAddr) = listen_address, default (Ipv4Addr::LOCALHOST, 7070).into();
    pub RpcListener(SocketAddr) = listen_address, default (Ipv4Addr::LOCALHOST, 7071).into();
    pub Token(String) = token;
    RoleText(TokenRole) = role;
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Api {
    pub listen: ApiListener,
    #[serde(deserialize_with = "Token::inner")]
    pub token: Option<String>,
    accepted_tokens: Vec<Token>,
    tokens: Vec<NamedToken>,
    tls_cert: Option<String>,
    tls_key: Option<String>,
    /// Those of `tls_cert`, as DER. With any, the listener speaks HTTPS.
    #[serde(skip)]
    pub certificates: Vec<Vec<u8>>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct NamedToken {
    name: Filled,
    token: Token,
    role: RoleText,
}

impl Api {
    /// Checks as much as a caller of the API needs.
    pub(super) fn validate(self, document: &mut Document) -> Result<Self> {
        let certificates = certificates::file(document, "api.tls_cert", self.tls_cert.as_deref())?;
        Ok(Self { certificates: certificates.unwrap_or_default(), ..self })
    }

    pub(super) fn access(&self, document: &mut Document) -> Result<Access> {
        let tokens = self.tokens()?;
        let tls = tls(document, "api", [&self.tls_cert, &self.tls_key])?.map(|(_, server)| Arc::new(server));
        Ok(Access { tokens, tls })
    }

    fn tokens(&self) -> Result<Tokens> {
        let Some(own) = self.token.clone() else {
            ensure(self.accepted_tokens.is_empty(), "api.token", "it is required with accepted_tokens")?;
            return ensure(self.tokens.is_empty(), "api.token", "it is required with api.tokens")
                .map(|()| Tokens::default());
        };
        let admin = Bearer { name: "api.accepted_tokens".to_owned(), role: TokenRole::Admin };
        let mut others: Vec<_> = self.accepted_tokens.iter().map(|token| (token.0.clone(), admin.clone())).collect();
        for (index, NamedToken { name, token, role }) in self.tokens.iter().enumerate() {
            let is_new = token.0 != own && others.iter().all(|(other, _)| *other != token.0);
            ensure(
                is_new,
                &format!("api.tokens[{index}].token"),
                "another token is the same, so it would have two roles",
            )?;
            others.push((token.0.clone(), Bearer { name: name.0.clone(), role: role.0 }));
        }
        Ok(Tokens::new(own, others))
    }

    pub fn scheme(&self) -> &'static str {
        scheme(!self.certificates.is_empty())
    }

    /// How a client on this machine reaches it.
    pub fn url(&self) -> String {
        let host = match self.listen.0.ip() {
            IpAddr::V4(any) if any.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(any) if any.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
            host => host,
        };
        format!("{}://{}", self.scheme(), SocketAddr::new(host, self.listen.0.port()))
    }
}

/// What only a process that listens needs of `[api]`.
pub struct Access {
    pub tokens: Tokens,
    pub tls: Option<Arc<ServerConfig>>,
}

/// The error does not repeat the text, which may be a URL with a password.
pub fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = match text.rsplit_once(':') {
        None => format!("127.0.0.1:{text}"),
        Some((host, port)) if host.eq_ignore_ascii_case("localhost") => format!("127.0.0.1:{port}"),
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(_) => text.to_owned(),
    };
    address.parse().map_err(|_| "it is not an IP address and port such as \"127.0.0.1:7070\"")
}

fn role(text: &str) -> Result<TokenRole, String> {
    let roles = [TokenRole::Produce, TokenRole::Read, TokenRole::Operate, TokenRole::Admin];
    let found = roles.into_iter().find(|role| text.eq_ignore_ascii_case(&role.to_string()));
    found.ok_or_else(|| format!("{text:?} is not one of produce, read, operate and admin"))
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
pub struct Director {
    pub listen: RpcListener,
    advertise: Option<String>,
    tls_cert: Option<String>,
    tls_key: Option<String>,
    tls_ca: Option<String>,
    #[serde(rename = "..")]
    pub limits: DirectorLimits,
    #[serde(skip)]
    advertised: Option<(String, Option<u16>)>,
    #[serde(skip)]
    pub identity: Option<Identity>,
    /// The certificates of `tls_ca`, as DER.
    #[serde(skip)]
    pub ca: Option<Vec<Vec<u8>>>,
}

impl Director {
    pub(super) fn validate(self, document: &mut Document) -> Result<Self> {
        let identity = tls(document, "director", [&self.tls_cert, &self.tls_key])?.map(|(pem, _)| pem);
        let ca = certificates::file(document, "director.tls_ca", self.tls_ca.as_deref())?;
        let advertised = self.advertise.as_ref().map(|text| advertised(text, scheme(identity.is_some())));
        Ok(Self { advertised: advertised.transpose().map_err(at("director.advertise"))?, identity, ca, ..self })
    }

    /// The URL at which others reach a Director that is bound to `bound`; `None` if that cannot be told.
    pub fn address(&self, bound: SocketAddr) -> Option<String> {
        let scheme = scheme(self.identity.is_some());
        match &self.advertised {
            Some((host, port)) => Some(format!("{scheme}://{host}:{}", port.unwrap_or(bound.port()))),
            None => (!bound.ip().is_unspecified()).then(|| format!("{scheme}://{bound}")),
        }
    }
}

fn scheme(tls: bool) -> &'static str {
    if tls { "https" } else { "http" }
}

/// Reads a listener's `tls_cert` and `tls_key`.
fn tls(document: &mut Document, table: &str, paths: [&Option<String>; 2]) -> Result<Option<(Identity, ServerConfig)>> {
    let pair = [("tls_cert", paths[0].as_deref()), ("tls_key", paths[1].as_deref())];
    let Some((certificate, key)) = certificates::identity(document, table, pair)? else { return Ok(None) };
    let server = certificates::server(&certificate, &key).map_err(at(table))?;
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

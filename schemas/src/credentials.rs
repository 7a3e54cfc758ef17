//! What an attempt needs to get to its endpoint and be let in, beside headers. All of it is secret.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::Url;

use crate::keys::{KeyError, ensure, join};
use crate::parse::{self, Invalid, quoted, refuse};
use crate::{mask, parsed_types};

/// A destination's `oauth2`: the client-credentials grant. [`crate::keys::read`] fills it.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OAuth2 {
    #[serde(deserialize_with = "TokenUrl::inner")]
    pub token_url: Url,
    pub client_id: String,
    /// A client with a certificate needs none.
    pub client_secret: Option<String>,
    #[serde(default)]
    pub scopes: Vec<String>,
    pub audience: Option<String>,
    /// Absent: in the header, and in the body if the server refuses that.
    #[serde(default, deserialize_with = "ClientAuthText::inner")]
    pub client_auth: Option<ClientAuth>,
    /// Further fields of the token request, such as `resource`.
    #[serde(default)]
    pub params: BTreeMap<String, String>,
}

/// Where a token request has the client's id and secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    Basic,
    Body,
}

parsed_types! {
    TokenUrl(Url) = parse::endpoint;
    ClientAuthText(ClientAuth) = client_auth;
    /// `None` for "none", with which a destination leaves out the proxy of `[delivery]`.
    pub(crate) ProxyText(Option<Proxy>) = proxy;
}

impl OAuth2 {
    pub(crate) fn validate(&self) -> Result<(), KeyError> {
        ensure(!self.client_id.is_empty(), "client_id", "it is empty")?;
        let own = [("client_id", "client_id"), ("client_secret", "client_secret"), ("scope", "scopes")];
        own.into_iter().chain([("audience", "audience")]).try_for_each(|(field, key)| {
            ensure(!self.params.contains_key(field), &join("params", field), format!("give it as oauth2.{key}"))
        })
    }
}

fn client_auth(text: &str) -> Result<ClientAuth, Invalid> {
    match text.to_ascii_lowercase().as_str() {
        "basic" | "client_secret_basic" => Ok(ClientAuth::Basic),
        "body" | "client_secret_post" => Ok(ClientAuth::Body),
        _ => refuse!("{} is neither \"basic\" nor \"body\"", quoted(text)),
    }
}

/// A certificate chain and its key, as PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct ClientIdentity {
    pub chain: Vec<u8>,
    pub key: Vec<u8>,
}

/// An egress proxy that takes CONNECT.
#[derive(Clone, PartialEq, Eq, derive_more::Debug, derive_more::Display)]
#[debug("{self}")]
#[display("{}", mask::origin(url))]
pub struct Proxy {
    pub url: Url,
}

fn proxy(text: &str) -> Result<Option<Proxy>, Invalid> {
    if text.is_empty() || text.eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    let url = if text.contains("://") { parse::endpoint(text) } else { parse::endpoint(&format!("http://{text}")) }?;
    if url.path() != "/" || url.query().is_some() || url.fragment().is_some() {
        refuse!("a proxy's URL ends with its port; in a password, write / as %2F, ? as %3F and # as %23");
    }
    Ok(Some(Proxy { url }))
}

/// The value of an `Authorization` header for the URL's user name and password, if it has either.
pub fn basic(url: &Url) -> Option<String> {
    (!url.username().is_empty() || url.password().is_some()).then(|| {
        let written = [url.username(), url.password().unwrap_or_default()].join(":");
        format!("Basic {}", STANDARD.encode(percent_decode_str(&written).collect::<Vec<u8>>()))
    })
}

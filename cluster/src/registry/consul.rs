//! The registry on Consul's HTTP API.

use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use centrifuge_schemas::{mask, root_cause};
use centrifuge_storage::{Result, StorageError};
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use url::Url;

use super::{Entry, Listing, Registry, SESSION_TTL, SessionId, WATCH_WAIT};
use crate::http::{self, Proxy};
use crate::tls::Trust;

/// Short enough that a renewal can be tried several times within a session's TTL.
const TIMEOUT: Duration = Duration::from_secs(3);
/// How much of a reply an error quotes, in characters.
const QUOTED: usize = 200;

pub struct ConsulRegistry {
    client: Client,
    url: Url,
    /// `centrifuge/CLUSTER/`
    root: String,
}

struct Reply {
    status: StatusCode,
    index: Option<u64>,
    body: Bytes,
}

#[derive(Deserialize)]
struct Created {
    #[serde(rename = "ID")]
    id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Pair {
    key: String,
    value: Option<String>,
    session: Option<String>,
}

impl ConsulRegistry {
    /// Does no I/O. Without `tls`, the system's roots are trusted.
    pub fn new(url: Url, token: Option<&str>, cluster: &str, tls: Option<rustls::ClientConfig>) -> Result<Self> {
        let mut headers = HeaderMap::new();
        if let Some(token) = token.map(str::trim).filter(|token| !token.is_empty()) {
            let mut value = HeaderValue::from_str(token)
                .map_err(|_| StorageError::Invalid("consul.token has a character that a header cannot hold".into()))?;
            value.set_sensitive(true);
            headers.insert("x-consul-token", value);
        }
        let unusable = |cause: String| StorageError::Invalid(format!("cannot make a client for Consul: {cause}"));
        let trust = || tls.map_or_else(|| Trust::system_and(&[])?.http1_client(), Ok);
        let builder = http::client(&url, Proxy::Never, trust).map_err(unusable)?.default_headers(headers);
        let client = builder.build().map_err(|error| unusable(root_cause(&error).to_string()))?;
        Ok(Self { client, url, root: format!("centrifuge/{cluster}/") })
    }

    /// Does what every role does, with a key that goes with its session. Reading alone proves nothing: Consul shows
    /// a token without rights an empty list.
    pub async fn check(&self) -> Result<()> {
        let session = self.open_session("check").await?;
        let held = self.acquire(&format!("checks/{:016x}", rand::random::<u64>()), "", &session).await;
        let outcome = held.and(self.close_session(&session).await);
        outcome.map_err(|error| match error {
            StorageError::Missing(_) => StorageError::Unavailable(format!("{} ended a new session", self.name())),
            other => other,
        })
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path.split('/'));
        }
        self.client.request(method, url).timeout(TIMEOUT)
    }

    fn key_request(&self, method: Method, key: &str) -> RequestBuilder {
        self.request(method, &format!("kv/{}{key}", self.root))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Reply> {
        let failed = |error: reqwest::Error| {
            let cause = root_cause(&error.without_url()).to_string();
            let advice = match self.url.scheme() {
                "https" if cause.contains("UnknownIssuer") || cause.contains("CaUsedAsEndEntity") => {
                    "; its certificate is not trusted, so name it or its CA in consul.ca_file"
                }
                "https" if is_hang_up(&cause) => "; it may want consul.client_cert and client_key",
                _ => "",
            };
            StorageError::Unavailable(format!("cannot reach {}: {cause}{advice}", self.name()))
        };
        let response = request.send().await.map_err(failed)?;
        let index = response.headers().get("x-consul-index").and_then(|index| index.to_str().ok()?.parse().ok());
        Ok(Reply { status: response.status(), index, body: response.bytes().await.map_err(failed)? })
    }

    fn name(&self) -> String {
        format!("Consul at {}", mask::origin(&self.url))
    }

    fn decode<T: DeserializeOwned>(&self, reply: &Reply) -> Result<T> {
        let decoded = reply.status.is_success().then(|| serde_json::from_slice(&reply.body).ok());
        decoded.flatten().ok_or_else(|| self.refusal(reply))
    }

    fn accept(&self, reply: &Reply) -> Result<()> {
        if reply.status.is_success() { Ok(()) } else { Err(self.refusal(reply)) }
    }

    fn refusal(&self, reply: &Reply) -> StorageError {
        let (name, status) = (self.name(), reply.status);
        if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return StorageError::Invalid(format!(
                "{name} answered {status}; consul.token must be allowed to write sessions, and keys under {}",
                self.root
            ));
        }
        let text: String = String::from_utf8_lossy(&reply.body).trim().chars().take(QUOTED).collect();
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            StorageError::Unavailable(format!("{name} answered {status}: {text:?}"))
        } else {
            StorageError::Invalid(format!("{name} answered {status}: {text:?}; is consul.url its HTTP API?"))
        }
    }

    fn entry(&self, pair: Pair) -> Option<(String, Entry)> {
        let value = BASE64_STANDARD.decode(pair.value.unwrap_or_default()).ok()?;
        let session = pair.session.filter(|id| !id.is_empty()).map(SessionId);
        let entry = Entry { value: String::from_utf8_lossy(&value).into_owned(), session };
        Some((pair.key.strip_prefix(&self.root)?.to_owned(), entry))
    }
}

/// With TLS 1.3 a server refuses a client's certificate after the handshake, so its alert may be lost in the close.
fn is_hang_up(cause: &str) -> bool {
    ["alert", "closed", "reset", "pipe", "not ready"].iter().any(|word| cause.contains(word))
}

fn ended() -> StorageError {
    StorageError::Missing("the Consul session".into())
}

#[async_trait]
impl Registry for ConsulRegistry {
    async fn open_session(&self, holder: &str) -> Result<SessionId> {
        // No lock-delay, since the JobDB fences; no health checks, since they watch the agent and not this process.
        let session = json!({
            "Name": format!("{}{holder}", self.root),
            "TTL": format!("{}s", SESSION_TTL.as_secs()),
            "LockDelay": "0s",
            "Behavior": "delete",
            "NodeChecks": [],
        });
        let reply = self.send(self.request(Method::PUT, "session/create").json(&session)).await?;
        Ok(SessionId(self.decode::<Created>(&reply)?.id))
    }

    async fn renew(&self, session: &SessionId) -> Result<()> {
        let reply = self.send(self.request(Method::PUT, &format!("session/renew/{}", session.0))).await?;
        if reply.status == StatusCode::NOT_FOUND { Err(ended()) } else { self.accept(&reply) }
    }

    async fn close_session(&self, session: &SessionId) -> Result<()> {
        self.accept(&self.send(self.request(Method::PUT, &format!("session/destroy/{}", session.0))).await?)
    }

    async fn acquire(&self, key: &str, value: &str, session: &SessionId) -> Result<bool> {
        let request = self.key_request(Method::PUT, key).query(&[("acquire", &session.0)]).body(value.to_owned());
        let reply = self.send(request).await?;
        if reply.status == StatusCode::INTERNAL_SERVER_ERROR {
            // That is also the answer for a session that has ended; a renewal tells which it is.
            self.renew(session).await?;
        }
        self.decode(&reply)
    }

    async fn release(&self, key: &str, session: &SessionId) -> Result<()> {
        let key = format!("{}{key}", self.root);
        let steps = json!([
            {"KV": {"Verb": "check-session", "Key": key, "Session": session.0}},
            {"KV": {"Verb": "delete", "Key": key}},
        ]);
        let reply = self.send(self.request(Method::PUT, "txn").json(&steps)).await?;
        if reply.status == StatusCode::CONFLICT { Ok(()) } else { self.accept(&reply) }
    }

    async fn put(&self, key: &str, value: &str) -> Result<()> {
        self.accept(&self.send(self.key_request(Method::PUT, key).body(value.to_owned())).await?)
    }

    async fn delete(&self, key: &str) -> Result<()> {
        self.accept(&self.send(self.key_request(Method::DELETE, key)).await?)
    }

    async fn list(&self, prefix: &str, after: Option<u64>) -> Result<Listing> {
        let mut request = self.key_request(Method::GET, prefix).query(&[("recurse", ""), ("consistent", "")]);
        if let Some(index) = after {
            let wait = format!("{}s", WATCH_WAIT.as_secs());
            request = request.query(&[("index", index.max(1).to_string()), ("wait", wait)]);
            request = request.timeout(WATCH_WAIT + TIMEOUT);
        }
        let reply = self.send(request).await?;
        // An empty prefix is a 404 too, but only Consul's own carries an index.
        let index = reply.index.ok_or_else(|| self.refusal(&reply))?;
        let pairs: Vec<Pair> = if reply.status == StatusCode::NOT_FOUND { Vec::new() } else { self.decode(&reply)? };
        Ok(Listing { index, entries: pairs.into_iter().filter_map(|pair| self.entry(pair)).collect() })
    }
}

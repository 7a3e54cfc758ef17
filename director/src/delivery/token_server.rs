//! The client-credentials grant of OAuth2 (RFC 6749, section 4.4).

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use centrifuge_schemas::credentials::{ClientAuth, OAuth2};
use centrifuge_schemas::{Name, Secrets, mask};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, USER_AGENT};
use http::{HeaderValue, Request, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};
use tower::BoxError;
use url::{Position, form_urlencoded};

use super::dialer::{Dialer, Means};
use super::lookups::Lookups;
use super::{reply, request};

const TIMEOUT: Duration = Duration::from_secs(10);
const REPLY_BYTES: usize = 256 << 10;
const ERROR_BYTES: usize = 300;
/// For a token that does not say. If it lasts less, the first 401 renews it.
const USUAL_LIFE: Duration = Duration::from_mins(15);
const LONGEST_LIFE: Duration = Duration::from_hours(24);

/// It is reached as its destination's endpoint is: by the same proxy, and with the same certificates.
pub struct TokenServer {
    pub oauth2: OAuth2,
    pub means: Means,
    dialer: Dialer,
    lookups: Lookups,
    /// Where the credentials went when a token last came.
    in_body: AtomicBool,
}

pub struct Granted {
    /// The value of `Authorization`.
    pub header: HeaderValue,
    pub life: Duration,
}

impl TokenServer {
    pub fn new(oauth2: OAuth2, means: Means) -> Result<Self, String> {
        let dialer = Dialer::new(&mask::origin(&oauth2.token_url), None, &means, means.tls()?)?;
        let in_body = AtomicBool::new(oauth2.client_auth == Some(ClientAuth::Body) || oauth2.client_secret.is_none());
        Ok(Self { oauth2, means, dialer, lookups: Lookups::system(1), in_body })
    }

    pub async fn grant(&self) -> Result<Granted, String> {
        let deadline = Instant::now() + TIMEOUT;
        let granted = timeout_at(deadline, self.ask_both_ways(deadline)).await;
        let granted = granted.unwrap_or_else(|_| Err(format!("no reply within {TIMEOUT:?}")));
        granted.map_err(|cause| format!("cannot get a token from {}: {cause}", mask::origin(&self.oauth2.token_url)))
    }

    /// Servers differ in where they want the credentials, and refuse them in both places at once.
    async fn ask_both_ways(&self, deadline: Instant) -> Result<Granted, String> {
        let (in_body, may_choose) =
            (self.in_body.load(Relaxed), self.oauth2.client_auth.is_none() && self.oauth2.client_secret.is_some());
        let (mut status, mut reply) = self.ask(in_body, deadline).await?;
        if may_choose && matches!(status.as_u16(), 400 | 401 | 403) {
            let other = self.ask(!in_body, deadline).await?;
            self.in_body.store(in_body ^ other.0.is_success(), Relaxed);
            if other.0.is_success() || reply["error"] == "invalid_client" {
                (status, reply) = other;
            }
        }
        let Some(token) = reply["access_token"].as_str().filter(|token| status.is_success() && !token.is_empty())
        else {
            return Err(self.refusal(status, &reply));
        };
        let mut header =
            HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| "the token does not fit in a header")?;
        header.set_sensitive(true);
        let seconds = reply["expires_in"].as_f64().or_else(|| reply["expires_in"].as_str()?.parse().ok());
        let life = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).filter(|life| !life.is_zero());
        Ok(Granted { header, life: life.unwrap_or(USUAL_LIFE).min(LONGEST_LIFE) })
    }

    /// A reply that is not JSON is null.
    async fn ask(&self, in_body: bool, deadline: Instant) -> Result<(StatusCode, Value), String> {
        let exchange = async {
            let addresses = self.dialer.addresses(&self.lookups, &Name::default()).await?;
            let mut connection = self.dialer.dial(addresses, &Semaphore::new(1), deadline).await?;
            let (head, body) = connection.sender.send_request(self.request(in_body)?).await?.into_parts();
            let body = Limited::new(body, REPLY_BYTES).collect().await?.to_bytes();
            Ok::<_, BoxError>((head.status, serde_json::from_slice(&body).unwrap_or_default()))
        };
        exchange.await.map_err(|error| reply::explain("the connection failed", &*error).error.unwrap_or_default())
    }

    fn request(&self, in_body: bool) -> http::Result<Request<Full<Bytes>>> {
        let OAuth2 { token_url: url, client_id, client_secret, scopes, audience, params, .. } = &self.oauth2;
        let scope = scopes.join(" ");
        let fields = [
            ("grant_type", Some("client_credentials").filter(|_| !params.contains_key("grant_type"))),
            ("scope", Some(&*scope).filter(|scope| !scope.is_empty())),
            ("audience", audience.as_deref()),
            ("client_id", in_body.then_some(client_id)),
            ("client_secret", client_secret.as_deref().filter(|_| in_body)),
        ];
        let fields = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).extend_pairs(params).finish();
        let request = Request::post(&url[Position::BeforePath..Position::AfterQuery])
            .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(ACCEPT, "application/json")
            .header(USER_AGENT, request::AGENT);
        if in_body { request } else { request.header(AUTHORIZATION, format!("Basic {}", self.basic())) }
            .body(form.into())
    }

    fn basic(&self) -> String {
        let parts = [&*self.oauth2.client_id, self.oauth2.client_secret.as_deref().unwrap_or_default()];
        STANDARD.encode(parts.map(|part| String::from_iter(form_urlencoded::byte_serialize(part.as_bytes()))).join(":"))
    }

    fn refusal(&self, status: StatusCode, reply: &Value) -> String {
        let said = Vec::from_iter(["error", "error_description"].into_iter().filter_map(|name| reply[name].as_str()));
        let basic = self.basic();
        let secrets = self.oauth2.client_secret.iter().chain(self.oauth2.params.values()).chain([&basic]);
        let said =
            Secrets::among(secrets.map(String::as_str)).cut_from(&said.join(": ")).replace(char::is_control, " ");
        match &said[..said.floor_char_boundary(ERROR_BYTES)] {
            "" if status.is_success() => format!("it answered {status}, with no access_token; check oauth2.token_url"),
            "" => format!("it answered {status}"),
            said => format!("it answered {status} ({said})"),
        }
    }
}

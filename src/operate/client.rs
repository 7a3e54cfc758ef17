//! Calls to the operator API.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use centrifuge_cluster::tls;
use centrifuge_manager::api::Problem;
use reqwest::{RequestBuilder, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::config::Api;

const CONNECTING: Duration = Duration::from_secs(10);
/// Longer than the API waits for any Director.
const PATIENCE: Duration = Duration::from_secs(60);

/// The API answered, with an error.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Refusal {
    pub status: StatusCode,
    detail: String,
}

/// Takes `HOST:PORT` too, as `api.listen` is written.
pub fn parse_url(text: &str) -> Result<Url, String> {
    let full = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    let url = Url::parse(&full).map_err(|error| error.to_string())?;
    if matches!(url.scheme(), "http" | "https") { Ok(url) } else { Err("it must be an http or https URL".to_owned()) }
}

pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: Option<String>,
}

impl Client {
    pub fn new(url: &str, api: &Api) -> Result<Self> {
        let base = Url::parse(url).context("the API's address is no URL")?;
        let mut builder = reqwest::Client::builder().connect_timeout(CONNECTING).timeout(PATIENCE);
        if base.scheme() == "http" {
            // The token must not cross a proxy in the clear, and plain HTTP needs none of the system's roots.
            builder = builder.no_proxy().tls_certs_only([]);
        } else {
            builder =
                builder.tls_backend_preconfigured(tls::api_client(&api.certificates).map_err(anyhow::Error::msg)?);
            // A proxy has a loopback of its own.
            if url == api.url() {
                builder = builder.no_proxy();
            }
        }
        let http = builder.redirect(reqwest::redirect::Policy::none()).build()?;
        Ok(Self { http, base, token: api.token.clone() })
    }

    /// Parameters without a value are left out.
    pub async fn get<T: DeserializeOwned>(&self, path: &str, query: &[(&str, Option<String>)]) -> Result<T> {
        self.call(self.http.get(self.url(path)).query(query)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.call(self.http.post(self.url(path)).json(body)).await
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/v1/{path}", self.base.path().trim_end_matches('/')));
        url
    }

    async fn call<T: DeserializeOwned>(&self, mut request: RequestBuilder) -> Result<T> {
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let origin = self.base.origin().ascii_serialization();
        let unreachable = |error: reqwest::Error| {
            if let Some(words) = tls::explain(&error, tls::API_SETTING) {
                return anyhow!("no answer from {origin}: {words}");
            }
            let cause = anyhow!(error.without_url()).root_cause().to_string();
            anyhow!("no answer from {origin} ({cause}); is `centrifuge run` or a Manager there? --url names another")
        };
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let body = response.bytes().await.map_err(unreachable)?;
        if status.is_success() {
            return serde_json::from_slice(&body)
                .with_context(|| format!("{origin} does not answer as Centrifuge does"));
        }
        let problem = serde_json::from_slice::<Problem>(&body);
        let mut detail = problem.map_or_else(|_| format!("{origin} answered {status}"), |problem| problem.detail);
        if status == StatusCode::UNAUTHORIZED {
            detail += "; this command takes it from its own config, or from CENTRIFUGE__API__TOKEN";
        }
        Err(Refusal { status, detail }.into())
    }
}

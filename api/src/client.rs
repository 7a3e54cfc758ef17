//! The commands' client of this API.

use std::time::Duration;

use async_trait::async_trait;
use centrifuge_cluster::http::{self, Proxy};
use centrifuge_cluster::tls;
use centrifuge_ingest::{Outcome, Publisher};
use centrifuge_schemas::form::JsonForm;
use centrifuge_schemas::{Job, mask, root_cause};
use reqwest::RequestBuilder;
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::intake::Accepted;
use crate::problem::Problem;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API waits for any Director.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// Longer than the intake takes to give up on a batch.
const SUBMIT_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The API answered, with an error.
    #[error("{}", .0.detail)]
    Refused(Problem),
    #[error("{0}")]
    Failed(String),
}

pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: Option<String>,
}

impl Client {
    /// `base` is such as `http://127.0.0.1:7070`. `certificates` are those of `api.tls_cert`.
    pub fn new(base: Url, proxy: Proxy, token: Option<String>, certificates: &[Vec<u8>]) -> Result<Self, ClientError> {
        // The token must not cross a proxy in the clear.
        let proxy = if base.scheme() == "http" { Proxy::Never } else { proxy };
        let builder = http::client(&base, proxy, || tls::api_client(certificates)).map_err(ClientError::Failed)?;
        let http = builder.connect_timeout(CONNECT_TIMEOUT).timeout(REQUEST_TIMEOUT).build();
        Ok(Self { http: http.map_err(|error| ClientError::Failed(root_cause(&error).to_string()))?, base, token })
    }

    /// The address without its path or any password, for messages.
    pub fn origin(&self) -> String {
        mask::origin(&self.base)
    }

    /// Parameters without a value are left out.
    pub async fn get<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> Result<T, ClientError> {
        self.call(self.http.get(self.url(path)).query(query), "a Manager").await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, ClientError> {
        self.call(self.http.post(self.url(path)).json(body), "a Manager").await
    }

    pub async fn put<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, ClientError> {
        self.call(self.http.put(self.url(path)).json(body), "a Manager").await
    }

    pub async fn patch<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, ClientError> {
        self.call(self.http.patch(self.url(path)).json(body), "a Manager").await
    }

    pub async fn delete<T: DeserializeOwned>(&self, path: &str) -> Result<T, ClientError> {
        self.call(self.http.delete(self.url(path)), "a Manager").await
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/v1/{path}", self.base.path().trim_end_matches('/')));
        url
    }

    /// `role` is the one that serves the route.
    async fn call<T: DeserializeOwned>(&self, mut request: RequestBuilder, role: &str) -> Result<T, ClientError> {
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let origin = self.origin();
        let unreachable = |error: reqwest::Error| {
            ClientError::Failed(match tls::explain(&error, tls::API_SETTING) {
                Some(words) => format!("no answer from {origin}: {words}"),
                None => format!(
                    "no answer from {origin} ({}); is `centrifuge run` or {role} there? --url names another",
                    root_cause(&error.without_url())
                ),
            })
        };
        let response = request.send().await.map_err(unreachable)?;
        let (status, body) = (response.status(), response.bytes().await.map_err(unreachable)?);
        if status.is_success() {
            return serde_json::from_slice(&body)
                .map_err(|error| ClientError::Failed(format!("{origin} does not answer as Centrifuge does: {error}")));
        }
        let mut problem = serde_json::from_slice(&body)
            .unwrap_or_else(|_| Problem::new(status, format!("{origin} answered {status}")));
        if status == reqwest::StatusCode::UNAUTHORIZED {
            problem.detail += "; this command takes it from its own config, or from CENTRIFUGE__API__TOKEN";
        }
        Err(ClientError::Refused(problem))
    }
}

#[async_trait]
impl Publisher for Client {
    /// The intake takes a batch whole or not at all.
    async fn publish(&self, jobs: &[Job]) -> Vec<Outcome> {
        let request = self.http.post(self.url("jobs")).timeout(SUBMIT_TIMEOUT);
        let request = request.json(&jobs.iter().map(JsonForm::base64).collect::<Vec<_>>());
        let cause = match self.call(request, "an ingest").await {
            Ok(Accepted { ids }) if ids.len() == jobs.len() => {
                return ids.into_iter().map(Outcome::Published).collect();
            }
            Ok(_) => format!("{} does not answer as Centrifuge does", self.origin()),
            Err(ClientError::Refused(Problem { errors, detail, status, .. })) => {
                let outcome = |number| match errors.iter().find(|invalid| invalid.job == number) {
                    Some(invalid) => Outcome::Refused(invalid.detail.clone()),
                    None => Outcome::Withheld,
                };
                let outcomes: Vec<_> = (1..=jobs.len()).map(outcome).collect();
                if outcomes.iter().any(|outcome| *outcome != Outcome::Withheld) {
                    return outcomes;
                }
                format!("{} answered {status}: {detail}", self.origin())
            }
            Err(ClientError::Failed(cause)) => cause,
        };
        vec![Outcome::Failed(cause); jobs.len()]
    }
}

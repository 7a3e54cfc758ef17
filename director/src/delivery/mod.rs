//! One attempt: from a job to a request, and from the reply to an outcome.

mod connections;
mod dialer;
mod guard;
mod location;
mod lookups;
mod reply;
mod request;
mod scope;
mod signature;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use centrifuge_schemas::settings::{Delivery, Settings, Timing};
use centrifuge_schemas::{Job, TraceContext};
use http::{Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use tokio::time::{Instant, timeout_at};

use connections::{Connections, Lease};
use dialer::Connection;
use lookups::Lookups;

/// How long a connection may take to become usable again after a reply that is no success.
const LINGER: Duration = Duration::from_millis(10);

/// Makes attempts. It is a trait so that a simulation can stand in for the network.
#[async_trait]
pub trait Transport: Send + Sync {
    /// Ends within the job's timeout.
    async fn deliver(&self, attempt: Attempt) -> Outcome;
}

#[derive(Clone)]
pub struct Attempt {
    pub job: Arc<Job>,
    /// From 1.
    pub number: u32,
    pub settings: Arc<Settings>,
    /// What the endpoint gets as `traceparent`.
    pub trace: Option<TraceContext>,
}

impl Attempt {
    pub fn timing(&self) -> Timing {
        self.settings.delivery(&self.job.queue.destination).timing.with(&self.job.overrides)
    }

    pub fn method(&self) -> Method {
        let configured = || self.settings.destination(&self.job.queue.destination)?.method.clone();
        self.job.method.clone().or_else(configured).unwrap_or(Method::POST)
    }

    /// It may hold a secret.
    pub fn url(&self) -> Option<&str> {
        let configured = || self.settings.destination(&self.job.queue.destination)?.url.as_deref();
        self.job.endpoint.as_deref().or_else(configured)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Succeeded,
    Retry,
    Refused,
    Blocked,
}

/// Why an attempt got no reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Timeout,
    Dns,
    Connection,
    Tls,
    Blocked,
    /// The settings do not allow a request to be made.
    Config,
}

impl Failure {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::Dns => "dns",
            Self::Connection => "connection",
            Self::Tls => "tls",
            Self::Blocked => "blocked",
            Self::Config => "config",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub verdict: Verdict,
    pub status: Option<u16>,
    pub failure: Option<Failure>,
    /// Set unless it succeeded. Like `excerpt`, it holds no secret.
    pub error: Option<String>,
    pub excerpt: Option<String>,
    pub retry_after: Option<Duration>,
    /// Until the reply's head.
    pub latency: Duration,
}

impl Outcome {
    /// What a status means by default.
    pub fn from_status(status: u16) -> Self {
        Self::judge(status, &Delivery::default())
    }

    fn judge(status: u16, delivery: &Delivery) -> Self {
        let verdict = match status {
            200..=299 => Verdict::Succeeded,
            _ if delivery.discard_statuses.contains(&status) => Verdict::Refused,
            _ if delivery.retry_statuses.contains(&status) => Verdict::Retry,
            408 | 429 => Verdict::Retry,
            300..=499 => Verdict::Refused,
            _ => Verdict::Retry,
        };
        let error = (verdict != Verdict::Succeeded).then(|| {
            let phrase = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
            let note = if (300..400).contains(&status) { "; redirects are not followed" } else { "" };
            format!(
                "the endpoint answered {status}{}{note}",
                phrase.map(|phrase| format!(" {phrase}")).unwrap_or_default()
            )
        });
        let status = Some(status);
        Self { verdict, status, failure: None, error, excerpt: None, retry_after: None, latency: Duration::ZERO }
    }

    fn from_config(error: impl ToString) -> Self {
        Self::from_failure(Failure::Config, error.to_string())
    }

    pub fn from_failure(failure: Failure, error: String) -> Self {
        Self {
            verdict: if failure == Failure::Blocked { Verdict::Blocked } else { Verdict::Retry },
            status: None,
            failure: Some(failure),
            error: Some(error),
            excerpt: None,
            retry_after: None,
            latency: Duration::ZERO,
        }
    }
}

/// Delivers over HTTP/1.1, with its connections bounded by the descriptor limit.
pub struct HttpTransport {
    connections: Arc<Connections>,
}

impl HttpTransport {
    pub fn new(descriptors: u64) -> Self {
        let (slots, idle) = crate::options::connections(descriptors);
        // As many as can start hanging at their endpoints without harm to the others.
        Self { connections: Connections::new(idle, Lookups::system(slots.div_ceil(4))) }
    }

    async fn send(&self, attempt: &Attempt) -> Result<Outcome, Outcome> {
        let lease = self.connections.lease(attempt)?;
        let request = request::build(attempt, &lease.location, request::body(&attempt.job).await?)?;
        let (started, timeout) = (Instant::now(), attempt.timing().timeout);
        let deadline = started + timeout;
        let timed_out = |_| Outcome::from_failure(Failure::Timeout, format!("timed out: no reply within {timeout:?}"));
        let mut asked = None;
        let replied = timeout_at(deadline, self.exchange(&lease, request, deadline, &mut asked)).await;
        let replied = replied.map_err(timed_out).flatten();
        if let (Err(_), Some(address)) = (&replied, asked) {
            lease.dialer.note_silent(address);
        }
        let (response, mut connection) = replied.map_err(|failed| Outcome { latency: started.elapsed(), ..failed })?;
        let outcome = reply::read(response, attempt, started, deadline).await;
        // An endpoint may answer before it has read the body. Only one that accepts the job needs the rest.
        let until = if outcome.verdict == Verdict::Succeeded { deadline } else { Instant::now() + LINGER };
        match if connection.sender.is_ready() { Ok(true) } else { timeout_at(until, connection.settle()).await } {
            Ok(true) => self.connections.keep(&lease, connection),
            Ok(false) => {}
            Err(_) => tracing::debug!(job = %attempt.job.id, "the endpoint answered, and did not read the whole body"),
        }
        Ok(outcome)
    }

    /// A request moves on from a used connection that turns out closed, but only if no byte of it was written.
    async fn exchange(
        &self,
        lease: &Lease,
        mut request: Request<Full<Bytes>>,
        deadline: Instant,
        asked: &mut Option<IpAddr>,
    ) -> Result<(Response<Incoming>, Connection), Outcome> {
        loop {
            let got = self.connections.get(lease, deadline).await;
            let (mut connection, is_new) = got.map_err(|error| reply::explain("cannot connect", &*error))?;
            *asked = Some(connection.address);
            let mut error = match connection.sender.try_send_request(request).await {
                Ok(response) => return Ok((response, connection)),
                Err(error) => error,
            };
            let unsent = error.take_message().filter(|_| !is_new);
            request = unsent.ok_or_else(|| reply::explain("the connection failed", &error.into_error()))?;
        }
    }
}

#[async_trait]
impl Transport for HttpTransport {
    async fn deliver(&self, attempt: Attempt) -> Outcome {
        let (Ok(outcome) | Err(outcome)) = self.send(&attempt).await;
        outcome
    }
}

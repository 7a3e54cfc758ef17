//! One attempt: from a job to a request, and from the reply to an outcome.

pub mod batch;

mod attempt;
mod connections;
mod dialer;
mod excerpt;
mod guarded;
mod location;
mod lookups;
mod proxy;
mod reply;
mod request;
mod scope;
mod signature;
#[cfg(test)]
mod tests;
mod token_server;
mod tokens;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use tokio::time::{Instant, timeout_at};

pub use attempt::{Attempt, Failure, Outcome, Transport, Verdict};
pub use tokens::check_token;

use crate::JobDbLease;
use connections::{Connections, Lease};
use dialer::Connection;
use lookups::Lookups;
use tokens::{TokenSource, Tokens};

/// Descriptors left for everything but deliveries: Kafka, MySQL, the API's clients.
const OTHER_DESCRIPTORS: u64 = 256;
/// Each open attempt also takes some 30 KiB of buffers.
const MAX_SLOTS: u64 = 8192;
const MAX_IDLE_CONNECTIONS: u64 = 4096;
/// How long a connection may take to become usable again after a reply that is no success.
const LINGER: Duration = Duration::from_millis(10);

/// How many connections may be in use, and how many idle. A quarter of the descriptors stays free for those that are
/// being opened or closed.
pub fn connection_limits(descriptors: u64) -> (usize, usize) {
    let usable = descriptors.saturating_sub(OTHER_DESCRIPTORS).max(32);
    ((usable / 2).min(MAX_SLOTS) as usize, (usable / 4).min(MAX_IDLE_CONNECTIONS) as usize)
}

/// Delivers over HTTP/1.1, with its connections bounded by the descriptor limit.
pub struct HttpTransport {
    connections: Arc<Connections>,
    tokens: Tokens,
}

impl HttpTransport {
    pub fn new(descriptors: u64) -> Self {
        let (slots, idle) = connection_limits(descriptors);
        // As many as can start hanging at their endpoints without harm to the others.
        Self { connections: Connections::new(idle, Lookups::system(slots.div_ceil(4))), tokens: Tokens::default() }
    }

    async fn send(&self, attempt: &Attempt) -> Result<Outcome, Outcome> {
        let mut lease = self.connections.lease(attempt)?;
        if let Some(path) = attempt.path() {
            lease.location = lease.location.join(path, attempt)?.into();
        }
        let body = request::body(&attempt.job).await.map_err(Outcome::from_config)?;
        let deadline = Instant::now() + attempt.timing().timeout;
        match self.tokens.source(attempt).map_err(Outcome::from_config)? {
            None => self.send_once(attempt, &lease, body, None, deadline).await,
            // Boxed, or every attempt would take the room of three requests.
            Some(source) => Box::pin(self.send_with_token(attempt, &lease, body, &source, deadline)).await,
        }
    }

    /// Once more with a new token, if the first may be why it was refused.
    async fn send_with_token(
        &self,
        attempt: &Attempt,
        lease: &Lease,
        body: Bytes,
        source: &Arc<TokenSource>,
        deadline: Instant,
    ) -> Result<Outcome, Outcome> {
        let (token, sent) = (source.get(None, deadline).await?, Instant::now());
        let outcome = self.send_once(attempt, lease, body.clone(), Some(&token.header), deadline).await?;
        if !source.blames(&token, sent, outcome.status).await {
            return Ok(outcome);
        }
        let token = source.get(Some(&token), deadline).await?;
        let outcome = self.send_once(attempt, lease, body, Some(&token.header), deadline).await?;
        source.note_resent(outcome.status);
        Ok(outcome)
    }

    async fn send_once(
        &self,
        attempt: &Attempt,
        lease: &Lease,
        body: Bytes,
        token: Option<&HeaderValue>,
        deadline: Instant,
    ) -> Result<Outcome, Outcome> {
        let mut request = request::build(attempt, &lease.location, body).map_err(Outcome::from_config)?;
        if let Some(token) = token {
            request.headers_mut().insert(AUTHORIZATION, token.clone());
        }
        let (started, mut asked) = (Instant::now(), None);
        let replied = timeout_at(deadline, self.exchange(attempt, lease, request, deadline, &mut asked)).await;
        let replied = replied.unwrap_or_else(|_| {
            let (failure, what) = match asked.is_none() && lease.dialer.tunnel.is_some() {
                true => (Failure::Proxy, "connection through the egress proxy"),
                false => (Failure::Timeout, "reply"),
            };
            Err(Outcome::from_failure(failure, format!("timed out: no {what} within {:?}", attempt.timing().timeout)))
        });
        if let (Err(_), Some(address)) = (&replied, asked) {
            lease.dialer.note_silent(address);
        }
        let (response, mut connection) = replied.map_err(|failed| Outcome { latency: started.elapsed(), ..failed })?;
        let outcome = reply::read(response, attempt, token, started, deadline).await;
        // An endpoint may answer before it has read the body. Only one that accepts the job needs the rest.
        let until = if outcome.verdict == Verdict::Succeeded { deadline } else { Instant::now() + LINGER };
        match if connection.sender.is_ready() { Ok(true) } else { timeout_at(until, connection.settle()).await } {
            Ok(true) => self.connections.keep(lease, connection),
            Ok(false) => {}
            Err(_) => tracing::debug!(job = %attempt.job.id, "the endpoint answered, and did not read the whole body"),
        }
        Ok(outcome)
    }

    /// A request moves on from a used connection that turns out closed, but only if no byte of it was written.
    async fn exchange(
        &self,
        attempt: &Attempt,
        lease: &Lease,
        mut request: Request<Full<Bytes>>,
        deadline: Instant,
        asked: &mut Option<IpAddr>,
    ) -> Result<(Response<Incoming>, Connection), Outcome> {
        loop {
            let got = self.connections.get(lease, deadline).await;
            let (mut connection, is_new) = got.map_err(|error| match error.downcast_ref() {
                Some(blocked) => Outcome::from_blocked(blocked, lease.is_own()),
                None => reply::explain("cannot connect", &*error),
            })?;
            *asked = Some(connection.address);
            connection.next_lease.lock().clone_from(&attempt.lease);
            let mut error = match connection.sender.try_send_request(request).await {
                Ok(response) => return Ok((response, connection)),
                Err(error) => error,
            };
            if connection.next_lease.lock().as_ref().is_some_and(JobDbLease::has_lapsed) {
                return Err(Outcome::from_failure(
                    Failure::Lease,
                    "not sent, as the JobDB may have another owner".into(),
                ));
            }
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

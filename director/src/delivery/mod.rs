//! One attempt: from a job to a request, and from the reply to an outcome.

mod attempt;
mod connections;
mod dialer;
mod excerpt;
mod guarded;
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
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use tokio::time::{Instant, timeout_at};

pub use attempt::{Attempt, Failure, Outcome, Transport, Verdict};

use crate::JobDbLease;
use connections::{Connections, Lease};
use dialer::Connection;
use lookups::Lookups;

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
}

impl HttpTransport {
    pub fn new(descriptors: u64) -> Self {
        let (slots, idle) = connection_limits(descriptors);
        // As many as can start hanging at their endpoints without harm to the others.
        Self { connections: Connections::new(idle, Lookups::system(slots.div_ceil(4))) }
    }

    async fn send(&self, attempt: &Attempt) -> Result<Outcome, Outcome> {
        let lease = self.connections.lease(attempt)?;
        let body = request::body(&attempt.job).await.map_err(Outcome::from_config)?;
        let request = request::build(attempt, &lease.location, body).map_err(Outcome::from_config)?;
        let (started, timeout) = (Instant::now(), attempt.timing().timeout);
        let deadline = started + timeout;
        let timed_out = |_| Outcome::from_failure(Failure::Timeout, format!("timed out: no reply within {timeout:?}"));
        let mut asked = None;
        let replied = timeout_at(deadline, self.exchange(attempt, &lease, request, deadline, &mut asked)).await;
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

//! A scripted HTTP endpoint on loopback, which records what arrives.

mod script;
mod server;
mod tls;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

pub use script::{Reply, Request};

use crate::{free_port, wait_for};

/// Bounds the table of delivered jobs, whatever number a damaged body claims.
const MOST_JOBS: u64 = 1 << 28;

#[derive(Clone, Copy, Debug)]
pub struct EndpointOptions {
    /// How many ports it listens on. All share one script and one record.
    pub origins: usize,
    /// The first origin's port, for an endpoint that comes up where none was; 0 takes any.
    pub port: u16,
    /// HTTPS, with HTTP/2, under a CA of its own.
    pub tls: bool,
    /// Whether whole requests are kept, beside the small [`Arrival`]s.
    pub keep_requests: bool,
}

impl Default for EndpointOptions {
    fn default() -> Self {
        Self { origins: 1, port: 0, tls: false, keep_requests: true }
    }
}

/// What the audit and the scenarios need to know of a request.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub at: Instant,
    /// The generated job that the body claims to be.
    pub job: Option<u64>,
    /// 0 if the script gave no answer.
    pub status: u16,
    pub body_hash: u64,
    /// 0 without an `Idempotency-Key`.
    pub key_hash: u64,
}

impl Arrival {
    pub fn succeeded(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

#[derive(Default)]
struct Log {
    arrivals: Vec<Arrival>,
    requests: Vec<Request>,
    delivered: Vec<bool>,
    delivered_count: u64,
    connections: u64,
}

impl Log {
    fn note(&mut self, arrival: Arrival) {
        if let Some(job) = arrival.job.filter(|job| arrival.succeeded() && *job < MOST_JOBS) {
            let job = job as usize;
            if self.delivered.len() <= job {
                self.delivered.resize(job + 1, false);
            }
            self.delivered_count += u64::from(!std::mem::replace(&mut self.delivered[job], true));
        }
        self.arrivals.push(arrival);
    }
}

type Script = Box<dyn FnMut(&Request) -> Reply + Send>;

struct Shared {
    script: Mutex<Script>,
    log: Mutex<Log>,
    keep_requests: bool,
}

impl Shared {
    fn answer(&self, mut request: Request) -> Reply {
        let reply = (self.script.lock())(&request);
        request.status = reply.status_sent();
        let arrival = Arrival {
            at: request.at,
            job: request.job(),
            status: request.status,
            body_hash: xxh3_64(&request.body),
            key_hash: request.headers.get("idempotency-key").map_or(0, |key| xxh3_64(key.as_bytes())),
        };
        let mut log = self.log.lock();
        log.note(arrival);
        if self.keep_requests {
            log.requests.push(request);
        }
        reply
    }
}

/// Runs on a thread of its own. Dropping it closes its ports and connections.
pub struct Endpoint {
    shared: Arc<Shared>,
    ports: Vec<u16>,
    ca_pem: Option<String>,
    acceptor: Option<tokio_rustls::TlsAcceptor>,
    server: Mutex<Option<server::Server>>,
}

impl Endpoint {
    /// One plain origin, on which `script` decides each reply.
    pub fn start(script: impl FnMut(&Request) -> Reply + Send + 'static) -> Result<Self> {
        Self::start_with(EndpointOptions::default(), script)
    }

    pub fn start_with(
        options: EndpointOptions,
        script: impl FnMut(&Request) -> Reply + Send + 'static,
    ) -> Result<Self> {
        rlimit::increase_nofile_limit(u64::MAX)?;
        let port = |origin| if origin == 0 && options.port != 0 { Ok(options.port) } else { free_port() };
        let ports = (0..options.origins).map(port).collect::<Result<_>>()?;
        let (acceptor, ca_pem) = options.tls.then(tls::acceptor_and_ca).transpose()?.unzip();
        let shared = Arc::new(Shared {
            script: Mutex::new(Box::new(script)),
            log: Mutex::default(),
            keep_requests: options.keep_requests,
        });
        let endpoint = Self { server: Mutex::default(), shared, ports, acceptor, ca_pem };
        endpoint.reopen()?;
        Ok(endpoint)
    }

    /// Drops its connections and refuses new ones, until [`Self::reopen`]. The record stays.
    pub fn close(&self) {
        *self.server.lock() = None;
    }

    pub fn reopen(&self) -> Result<()> {
        self.close();
        *self.server.lock() = Some(server::Server::start(&self.ports, self.acceptor.as_ref(), &self.shared)?);
        Ok(())
    }

    /// Replaces the script, from the next request on.
    pub fn set_script(&self, script: impl FnMut(&Request) -> Reply + Send + 'static) {
        *self.shared.script.lock() = Box::new(script);
    }

    pub fn port(&self) -> u16 {
        self.ports[0]
    }

    /// `path` starts with a slash.
    pub fn url(&self, path: &str) -> String {
        self.origin_url(0, path)
    }

    pub fn origin_url(&self, origin: usize, path: &str) -> String {
        let scheme = if self.ca_pem.is_some() { "https" } else { "http" };
        format!("{scheme}://127.0.0.1:{}{path}", self.ports[origin])
    }

    /// The CA that signed its certificate, which is for `127.0.0.1` and `localhost`.
    pub fn ca_pem(&self) -> Option<&str> {
        self.ca_pem.as_deref()
    }

    /// How many requests have arrived.
    pub fn calls(&self) -> usize {
        self.shared.log.lock().arrivals.len()
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> u64 {
        self.shared.log.lock().connections
    }

    /// How many different generated jobs it has answered with 2xx.
    pub fn delivered(&self) -> u64 {
        self.shared.log.lock().delivered_count
    }

    pub fn has_delivered(&self, job: u64) -> bool {
        self.shared.log.lock().delivered.get(job as usize) == Some(&true)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.log.lock().requests.clone()
    }

    /// In the order of arrival.
    pub fn arrivals(&self) -> Vec<Arrival> {
        self.shared.log.lock().arrivals.clone()
    }

    /// Forgets what has arrived.
    pub fn reset(&self) {
        *self.shared.log.lock() = Log::default();
    }

    pub async fn wait_delivered(&self, jobs: u64, deadline: Duration) -> Result<()> {
        wait_for(&format!("{jobs} jobs to be delivered"), deadline, async || Ok(self.delivered() >= jobs))
            .await
            .with_context(|| format!("{} jobs were delivered, in {} calls", self.delivered(), self.calls()))
    }

    /// Waits until at least `calls` requests have arrived, and returns all that have.
    pub async fn wait_requests(&self, calls: usize, deadline: Duration) -> Result<Vec<Request>> {
        wait_for(&format!("{calls} requests to arrive"), deadline, async || Ok(self.calls() >= calls))
            .await
            .with_context(|| format!("{} requests arrived", self.calls()))?;
        Ok(self.requests())
    }
}

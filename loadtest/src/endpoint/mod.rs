//! A scripted HTTP endpoint on loopback, which records what arrives.

mod log;
mod script;
mod server;
mod signatures;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;

pub use log::Arrival;
use log::{Log, Shared};
pub use script::{Reply, Request};
pub use signatures::Signatures;

use crate::{free_port, wait_for};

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

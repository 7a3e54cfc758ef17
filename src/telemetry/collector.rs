//! The OTLP collector, such as Jaeger.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use centrifuge_cluster::http::{Proxy, client};
use centrifuge_cluster::tls::{self, Trust};
use centrifuge_schemas::{mask, root_cause};
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tracing::{info, warn};
use url::{Host, Url};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Counts what it took, and logs an outage once, not at every batch.
#[derive(Debug)]
pub struct Collector {
    exporter: opentelemetry_otlp::SpanExporter,
    client: Arc<Client>,
    /// Without the path and query, which can hold a key.
    origin: String,
    exported: Counter,
    failing: AtomicBool,
}

impl Collector {
    pub fn new(endpoint: &Url, exported: Counter) -> Result<Self> {
        let url = endpoint.clone();
        // A blocking client cannot be built on a thread of the async runtime.
        let client = std::thread::spawn(move || Client::new(&url)).join().ok().context("no client for spans")?;
        let client = Arc::new(client.context("cannot make a client for spans")?);
        let exporter = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .with_shared_http_client(client.clone())
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(endpoint.as_str())
            .build()
            .context("cannot start the span exporter")?;
        Ok(Self { exporter, client, origin: mask::origin(endpoint), exported, failing: false.into() })
    }

    async fn post(&self, batch: Vec<SpanData>) -> Result<(), String> {
        let outcome = self.exporter.export(batch).await;
        outcome.map_err(|error| self.client.fault.lock().take().unwrap_or_else(|| error.to_string()))
    }
}

impl SpanExporter for Collector {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let (spans, collector) = (batch.len() as u64, &self.origin);
        let outcome = self.post(batch).await.inspect(|()| _ = self.exported.inc_by(spans));
        match (&outcome, self.failing.swap(outcome.is_err(), Ordering::Relaxed)) {
            (Err(cause), false) => warn!(collector, cause, "dropping spans until the collector takes them"),
            (Ok(()), true) => info!(collector, "the collector takes spans again"),
            _ => {}
        }
        outcome.map_err(opentelemetry_sdk::error::OTelSdkError::InternalFailure)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

/// Posts no spans, to learn whether the collector would take some.
pub async fn check(endpoint: &Url) -> Result<()> {
    let collector = Collector::new(endpoint, Counter::default())?;
    let (sender, outcome) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || sender.send(futures_executor::block_on(collector.post(Vec::new()))));
    outcome.await.context("the span exporter died")?.map_err(|cause| anyhow!(cause))
}

/// Keeps why its last request failed, which the exporter reduces to "network error".
#[derive(Debug)]
struct Client {
    http: reqwest::blocking::Client,
    fault: Mutex<Option<String>>,
}

impl Client {
    fn new(endpoint: &Url) -> Result<Self> {
        let local = match endpoint.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        let proxy = if local { Proxy::Never } else { Proxy::FromEnvironment };
        let http = client(endpoint, proxy, || Trust::system_and(&[])?.http1_client()).map_err(anyhow::Error::msg)?;
        Ok(Self {
            http: reqwest::blocking::ClientBuilder::from(http).timeout(TIMEOUT).build()?,
            fault: Mutex::default(),
        })
    }
}

#[async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let reply = self.http.send_bytes(request).await.and_then(refuse_web_page);
        *self.fault.lock() = match &reply {
            Ok(reply) => Some(reply.status()).filter(|status| !status.is_success()).map(|s| format!("it answered {s}")),
            Err(error) => tls::explain(&**error, "the file that SSL_CERT_FILE names")
                .or_else(|| Some(root_cause(&**error).to_string())),
        };
        reply
    }
}

/// Jaeger's own page answers 200 to anything, and its port is the one that people know.
fn refuse_web_page(reply: Response<Bytes>) -> Result<Response<Bytes>, HttpError> {
    let kind = reply.headers().get(http::header::CONTENT_TYPE);
    if reply.status().is_success() && kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/html")) {
        return Err("that is a web page, not an OTLP collector, whose port is usually 4318".into());
    }
    Ok(reply)
}

//! Opening a connection to one origin: the guarded lookup, TCP, TLS and HTTP/1.1.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::client::conn::http1;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tower::{BoxError, ServiceExt};

use super::guard::Resolver;

const REPLY_HEADERS: usize = 256;
/// TCP probes a silent peer this often, and gives up after `PROBES`.
const PROBE_EVERY: Duration = Duration::from_secs(15);
const PROBES: u32 = 3;
const SPARES: usize = 8;

/// Dropping it closes it, and cuts off what the kernel has not yet taken of a request.
pub struct Connection {
    pub sender: http1::SendRequest<Full<Bytes>>,
    driver: JoinHandle<()>,
}

impl Connection {
    /// Waits until its request is out, and says whether it can take another.
    pub async fn settle(&mut self) -> bool {
        let ready = self.sender.ready().await.is_ok();
        if !ready && let Err(error) = (&mut self.driver).await {
            tracing::debug!(%error, "the task of a connection died");
        }
        ready
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // An idle one ends by itself, and says goodbye in TLS.
        if !self.sender.is_ready() {
            self.driver.abort();
        }
    }
}

pub struct Dialer {
    connector: HttpsConnector<HttpConnector<Resolver>>,
    /// For dials that go on though their attempts have got other connections.
    pub spares: Arc<Semaphore>,
}

impl Dialer {
    pub fn new(resolver: Resolver, tls: Arc<ClientConfig>) -> Self {
        let mut tcp = HttpConnector::new_with_resolver(resolver);
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(PROBE_EVERY));
        tcp.set_keepalive_interval(Some(PROBE_EVERY));
        tcp.set_keepalive_retries(Some(PROBES));
        // Ends a connection whose peer has stopped taking what is written.
        #[cfg(target_os = "linux")]
        tcp.set_tcp_user_timeout(Some(2 * PROBE_EVERY));
        Self { connector: (tcp, tls).into(), spares: Arc::new(Semaphore::new(SPARES)) }
    }

    pub async fn dial(&self, origin: &str) -> Result<Connection, BoxError> {
        let stream = self.connector.clone().oneshot(origin.parse()?).await?;
        // A 200 with an untidy head is still a success, and must not be sent again.
        let (sender, driver) = http1::Builder::new()
            .ignore_invalid_headers_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .max_headers(REPLY_HEADERS)
            .handshake(stream)
            .await?;
        let driver = tokio::spawn(async {
            // An error that comes before a reply has gone to its attempt.
            if let Err(error) = driver.await {
                tracing::debug!(%error, "a connection to an endpoint broke after a reply");
            }
        });
        Ok(Connection { sender, driver })
    }
}

/// Trusts the system's roots, and these.
pub fn tls(extra_roots: &[Vec<u8>]) -> Result<ClientConfig, String> {
    let mut roots = system_roots().clone();
    for root in extra_roots {
        roots.add(root.as_slice().into()).map_err(|error| format!("ca_file has an unusable certificate: {error}"))?;
    }
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let mut config = builder.map_err(|error| error.to_string())?.with_root_certificates(roots).with_no_client_auth();
    // On HTTP/2 one source's hanging requests would use up the streams that all sources share.
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

fn system_roots() -> &'static RootCertStore {
    static ROOTS: OnceLock<RootCertStore> = OnceLock::new();
    ROOTS.get_or_init(|| {
        let found = rustls_native_certs::load_native_certs();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(found.certs);
        if roots.is_empty() {
            tracing::warn!(errors = ?found.errors, "the system has no root certificates; only ca_file is trusted");
        }
        roots
    })
}

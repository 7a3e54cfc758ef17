//! Opening a connection to one origin: the guarded lookup, TCP, any proxy, TLS and HTTP/1.1.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use centrifuge_cluster::tls::{Trust, client_certificate};
use centrifuge_schemas::credentials::{ClientIdentity, Proxy};
use centrifuge_schemas::{Name, Target, guard};
use futures_util::future::select_all;
use http_body_util::Full;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use ipnet::IpNet;
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tokio_rustls::TlsConnector;
use tower::BoxError;
use url::{Host, Url};

use super::guarded::{Guarded, NextLease};
use super::lookups::Lookups;
use super::proxy::{ProxyError, Tunnel};

const REPLY_HEADERS: usize = 256;
/// TCP probes a silent peer this often, and gives up after `PROBES`.
const PROBE_EVERY: Duration = Duration::from_secs(15);
const PROBES: u32 = 3;
const SPARES: usize = 8;
/// A connection takes no request after this, so that a name that has moved is looked up again. Those that were opened
/// together do not all end together.
const LIFETIME: Range<Duration> = Duration::from_secs(45)..Duration::from_secs(60);
/// How long an address has to itself before the next is tried beside it (RFC 8305, section 5).
const HEAD_START: Duration = Duration::from_millis(250);
/// How much longer it has once TCP is up, as a handshake with a distant host is slow without being stuck.
const HANDSHAKE_START: Duration = Duration::from_millis(750);
/// Addresses that one dial tries at once.
const MAX_PARALLEL: usize = 3;
/// For this long, an address that gave no answer is tried after the others.
const SILENT_FOR: Duration = Duration::from_secs(60);
const MAX_SILENT: usize = 8;

#[derive(Debug, thiserror::Error)]
#[error("the TLS handshake failed")]
pub struct Handshake(#[source] io::Error);

/// Dropping it closes it, and cuts off what the kernel has not yet taken of a request.
pub struct Connection {
    pub sender: http1::SendRequest<Full<Bytes>>,
    pub address: IpAddr,
    pub retire_at: Instant,
    pub next_lease: NextLease,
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

/// What connections are made with, beside their origin.
#[derive(Clone, PartialEq)]
pub struct Means {
    roots: Vec<Vec<u8>>,
    identity: Option<ClientIdentity>,
    proxy: Option<Proxy>,
}

impl Means {
    pub fn of(target: Target) -> Self {
        Self {
            roots: target.extra_roots().to_vec(),
            identity: target.identity().cloned(),
            proxy: target.proxy().cloned(),
        }
    }

    pub fn tls(&self) -> Result<Arc<ClientConfig>, String> {
        let mut tls = Trust::system_and(&self.roots)?.http1_client()?;
        if let Some(ClientIdentity { chain, key }) = &self.identity {
            tls.client_auth_cert_resolver = Arc::new(client_certificate(chain, key)?);
        }
        Ok(tls.into())
    }
}

pub struct Dialer {
    host: Host,
    port: u16,
    /// `None` for the operator's own URLs, which may lead anywhere.
    allowed: Option<Vec<IpNet>>,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    /// The proxy is asked for an operator's host by its name, and for any other by the address that the guard has
    /// passed: were it to look the name up itself, it could get another.
    pub tunnel: Option<Tunnel>,
    /// Addresses that gave no answer, and when; the latest is last.
    silent: Mutex<VecDeque<(IpAddr, Instant)>>,
    /// For dials that go on though their attempts have got other connections.
    pub spares: Arc<Semaphore>,
}

impl Dialer {
    /// `tls` is that of `means`.
    pub fn new(
        origin: &str,
        allowed: Option<Vec<IpNet>>,
        means: &Means,
        tls: Arc<ClientConfig>,
    ) -> Result<Self, String> {
        let tunnel =
            means.proxy.as_ref().map(|proxy| Tunnel::new(proxy, tls.clone(), allowed.is_none())).transpose()?;
        let url = Url::parse(origin).map_err(|error| error.to_string())?;
        let (host, port) = url.host().zip(url.port_or_known_default()).ok_or("the URL has no host")?;
        let name = || match host {
            Host::Domain(name) => ServerName::try_from(name.to_owned()).map_err(|_| "TLS cannot name such a host"),
            Host::Ipv4(address) => Ok(address.into()),
            Host::Ipv6(address) => Ok(address.into()),
        };
        let tls = if url.scheme() == "https" { Some((tls.into(), name()?)) } else { None };
        let spares = Arc::new(Semaphore::new(SPARES));
        Ok(Self { host: host.to_owned(), port, allowed, tls, tunnel, silent: Mutex::default(), spares })
    }

    /// In the order to try them. The guard checks these very addresses, so a name cannot change its answer in between.
    pub async fn addresses(&self, lookups: &Lookups, source: &Name) -> Result<Vec<IpAddr>, BoxError> {
        let mut found = match &self.host {
            _ if let (Some(tunnel), None) = (&self.tunnel, &self.allowed) => {
                lookups.find(&tunnel.host, None).await.map_err(ProxyError::unreachable)?
            }
            Host::Domain(name) => lookups.find(name, self.allowed.as_ref().map(|_| source)).await?,
            Host::Ipv4(address) => vec![(*address).into()],
            Host::Ipv6(address) => vec![(*address).into()],
        };
        if let Some(allowed) = &self.allowed {
            found = guard::permitted(found, allowed)?;
        }
        let (mut found, silent) = (alternate_families(found), self.silent.lock());
        found.sort_by_key(|address| {
            silent.iter().position(|(other, since)| other == address && since.elapsed() < SILENT_FOR)
        });
        Ok(found)
    }

    pub fn note_silent(&self, address: IpAddr) {
        let mut silent = self.silent.lock();
        silent.retain(|(other, _)| *other != address);
        if silent.len() == MAX_SILENT {
            silent.pop_front();
        }
        silent.push_back((address, Instant::now()));
    }

    /// Starts on one address after another, and takes the first connection that comes about. Each one that is tried
    /// beside another needs one of `sockets`; without it, the oldest is given up.
    pub async fn dial(
        &self,
        addresses: Vec<IpAddr>,
        sockets: &Semaphore,
        deadline: Instant,
    ) -> Result<Connection, BoxError> {
        let (mut tries, mut permits, mut failure) = (VecDeque::new(), Vec::new(), None::<BoxError>);
        let mut untried = addresses.into_iter();
        loop {
            let connected = Arc::new(AtomicBool::new(false));
            if let Some(address) = untried.next() {
                if tries.len() > permits.len() {
                    match sockets.try_acquire().ok().filter(|_| tries.len() < MAX_PARALLEL) {
                        Some(permit) => permits.push(permit),
                        None => drop(tries.pop_front()),
                    }
                }
                tries.push_back((address, Box::pin(self.connect(address, connected.clone()))));
            } else if tries.is_empty() {
                return Err(failure.unwrap_or_else(|| "the host has no address".into()));
            }
            // A short timeout is shared among the addresses.
            let part = deadline.duration_since(Instant::now()) / (2 * untried.len().min(MAX_PARALLEL) as u32 + 1);
            let head_start = async {
                sleep(HEAD_START.min(part)).await;
                if connected.load(Relaxed) {
                    sleep(HANDSHAKE_START.min(part)).await;
                }
            };
            let (ended, index) = tokio::select! {
                biased;
                (ended, index, _) = select_all(tries.iter_mut().map(|(_, trying)| trying)) => (ended, index),
                () = head_start, if untried.len() > 0 => continue,
            };
            match ended {
                Ok(connection) => {
                    tries.iter().take(index).for_each(|(overtaken, _)| self.note_silent(*overtaken));
                    return Ok(connection);
                }
                // What a server said tells more than that another address cannot be reached.
                Err(error) if failure.is_none() || error.is::<Handshake>() => failure = Some(error),
                Err(_) => {}
            }
            tries.remove(index);
        }
    }

    async fn connect(&self, address: IpAddr, connected: Arc<AtomicBool>) -> Result<Connection, BoxError> {
        let stream = match &self.tunnel {
            Some(tunnel) => tunnel.connect(self.allowed.is_none().then_some(address)).await?,
            None => TcpStream::connect((address, self.port)).await?,
        };
        connected.store(true, Relaxed);
        tune(&stream).unwrap_or_else(|error| tracing::debug!(%error, "cannot set a connection's TCP options"));
        let Some(tunnel) = &self.tunnel else { return self.speak(stream, address).await };
        let target = match self.allowed {
            Some(_) => SocketAddr::from((address, self.port)).to_string(),
            None => format!("{}:{}", self.host, self.port),
        };
        self.speak(tunnel.open(stream, &target).await?, address).await
    }

    async fn speak(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        address: IpAddr,
    ) -> Result<Connection, BoxError> {
        match &self.tls {
            Some((tls, name)) => speak_http(tls.connect(name.clone(), stream).await.map_err(Handshake)?, address).await,
            None => speak_http(stream, address).await,
        }
    }
}

/// So that a family that is broken as a whole costs one head start.
fn alternate_families(addresses: Vec<IpAddr>) -> Vec<IpAddr> {
    let (preferred, mut seen) = (addresses.first().map(IpAddr::is_ipv4), [0, 0]);
    let rank = |address: IpAddr| {
        let family = usize::from(Some(address.is_ipv4()) != preferred);
        seen[family] += 1;
        ((seen[family], family), address)
    };
    let mut ranked: Vec<_> = addresses.into_iter().map(rank).collect();
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, address)| address).collect()
}

fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let socket = SockRef::from(stream);
    // Ends a connection whose peer has stopped taking what is written.
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(2 * PROBE_EVERY))?;
    socket
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE_EVERY).with_interval(PROBE_EVERY).with_retries(PROBES))
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    address: IpAddr,
) -> Result<Connection, BoxError> {
    let next_lease = NextLease::default();
    // A 200 with an untidy head is still a success, and must not be sent again.
    let (sender, driver) = http1::Builder::new()
        .ignore_invalid_headers_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true)
        .max_headers(REPLY_HEADERS)
        .handshake(TokioIo::new(Guarded { stream, lease: next_lease.clone() }))
        .await?;
    let driver = tokio::spawn(async {
        // An error that comes before a reply has gone to its attempt.
        if let Err(error) = driver.await {
            tracing::debug!(%error, "a connection to an endpoint broke after a reply");
        }
    });
    Ok(Connection { sender, address, retire_at: Instant::now() + rand::random_range(LIFETIME), next_lease, driver })
}

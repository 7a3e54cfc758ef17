//! A tunnel through an egress proxy.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use centrifuge_cluster::tls;
use centrifuge_schemas::credentials::{self, Proxy};
use centrifuge_schemas::{Secrets, root_cause};
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Empty;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tower::BoxError;

/// Where Smokescreen and Squid say why they refuse.
const REASONS: [&str; 2] = ["x-smokescreen-error", "x-squid-error"];
const REASON_BYTES: usize = 200;

/// It names neither the proxy nor an address, as a source may be shown it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ProxyError(String);

impl ProxyError {
    pub fn unreachable(error: impl Into<BoxError>) -> Self {
        let error = error.into();
        let cause = tls::explain(&*error, "ca_file").unwrap_or_else(|| root_cause(&*error).to_string());
        Self(format!("cannot reach the egress proxy: {cause}"))
    }
}

pub struct Tunnel {
    pub host: String,
    pub port: u16,
    tls: Option<TlsConnector>,
    authorization: Option<HeaderValue>,
    /// Whether the proxy's reasons may be shown. They can name the address behind a source's URL.
    tells_reasons: bool,
}

impl Tunnel {
    pub fn new(Proxy { url }: &Proxy, tls: Arc<ClientConfig>, tells_reasons: bool) -> Result<Self, String> {
        let (host, port) = url.host_str().zip(url.port_or_known_default()).ok_or("the proxy's URL has no host")?;
        let authorization =
            credentials::basic(url).map(HeaderValue::try_from).transpose().map_err(|it| it.to_string())?;
        let tls = (url.scheme() == "https").then(|| tls.into());
        Ok(Self { host: host.trim_matches(['[', ']']).to_owned(), port, tls, authorization, tells_reasons })
    }

    /// To the proxy, at this address of it or at any.
    pub async fn connect(&self, address: Option<IpAddr>) -> Result<TcpStream, ProxyError> {
        let connected = match address {
            Some(address) => TcpStream::connect((address, self.port)).await,
            None => TcpStream::connect((&*self.host, self.port)).await,
        };
        connected.map_err(ProxyError::unreachable)
    }

    /// `target` is a host and a port.
    pub async fn open(&self, stream: TcpStream, target: &str) -> Result<TokioIo<Upgraded>, ProxyError> {
        let Some(tls) = &self.tls else { return self.ask(stream, target).await };
        let name = ServerName::try_from(self.host.clone()).map_err(ProxyError::unreachable)?;
        self.ask(tls.connect(name, stream).await.map_err(ProxyError::unreachable)?, target).await
    }

    async fn ask(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        target: &str,
    ) -> Result<TokioIo<Upgraded>, ProxyError> {
        let mut request = Request::connect(target)
            .header(HOST, target)
            .body(Empty::<Bytes>::new())
            .map_err(ProxyError::unreachable)?;
        request.headers_mut().extend(self.authorization.clone().map(|value| (PROXY_AUTHORIZATION, value)));
        let handshake = http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream)).await;
        let (mut sender, driver) = handshake.map_err(ProxyError::unreachable)?;
        let exchange = async {
            let response = sender.send_request(request).await.map_err(ProxyError::unreachable)?;
            if !response.status().is_success() {
                return Err(self.refusal(&response));
            }
            hyper::upgrade::on(response).await.map(TokioIo::new).map_err(ProxyError::unreachable)
        };
        // The exchange gets whatever error ends the connection.
        let driver = async {
            drop(driver.with_upgrades().await);
            std::future::pending().await
        };
        tokio::select! {
            opened = exchange => opened,
            never = driver => never,
        }
    }

    fn refusal(&self, response: &Response<Incoming>) -> ProxyError {
        let (status, secrets) = (response.status(), Secrets::default().and_authorizations(&self.authorization));
        let reason = REASONS.iter().find_map(|name| response.headers().get(*name)?.to_str().ok());
        let detail = match reason.map(|reason| secrets.cut_from(reason)) {
            Some(reason) if self.tells_reasons => format!(": {}", &reason[..reason.floor_char_boundary(REASON_BYTES)]),
            _ => String::new(),
        };
        let is_denial = response.headers().contains_key(REASONS[0]);
        let advice = match status {
            StatusCode::PROXY_AUTHENTICATION_REQUIRED if !is_denial => "; check the user and password in proxy",
            StatusCode::FORBIDDEN => "; it must allow CONNECT to the endpoint's host and port",
            _ => "",
        };
        ProxyError(format!("the egress proxy answered {status}{detail}{advice}"))
    }
}

//! The HTTP listener's side of TLS.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use centrifuge_cluster::tls;
use rustls::ServerConfig;
use tokio::io::{AsyncWriteExt, duplex, sink};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 0x16;
const NOT_HTTPS: &str = "HTTP/1.1 400 Bad Request\r\ncontent-type: application/problem+json\r\nconnection: close\r\n\r\n\
    {\"title\":\"Bad Request\",\"status\":400,\"detail\":\"this listener speaks HTTPS; call it with https://\"}\n";

/// A client that speaks plain HTTP is told so in a way that it can read.
pub(super) async fn accept(mut stream: TcpStream, config: Arc<ServerConfig>) -> io::Result<TlsStream<TcpStream>> {
    let mut first = [HANDSHAKE];
    stream.peek(&mut first).await?;
    if first == [HANDSHAKE] {
        return TlsAcceptor::from(config).accept(stream).await;
    }
    stream.write_all(NOT_HTTPS.as_bytes()).await?;
    stream.shutdown().await?;
    // Closing with its request unread would reset the connection, and lose the reply.
    tokio::io::copy(&mut stream, &mut sink()).await?;
    Err(io::Error::other("the client speaks plain HTTP"))
}

/// Shakes hands in memory as a command would, which finds a certificate that has expired or is not meant for a server.
pub async fn check(config: Arc<ServerConfig>, certificates: Vec<Vec<u8>>) -> Result<()> {
    let client = TlsConnector::from(Arc::new(tls::api_client(&certificates).map_err(anyhow::Error::msg)?));
    let (near, far) = duplex(1 << 16);
    let server = TlsAcceptor::from(config);
    let (connected, accepted) = tokio::join!(client.connect(Ipv4Addr::LOCALHOST.into(), near), server.accept(far));
    let words = |error: io::Error| tls::explain(&error, "api.tls_cert").unwrap_or_else(|| error.to_string());
    connected.and(accepted).map(drop).map_err(|error| anyhow!("api.tls_cert: {}", words(error)))
}

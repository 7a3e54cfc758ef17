//! The HTTP listener's connections: what each may hold, and for how long.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::serve::Listener;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tower::{BoxError, ServiceExt};
use tracing::debug;

use super::https;
use super::slots::{Client, Slot, Slots};

/// For requests in flight at a stop. A client that stalls must not hold up the exit.
const GRACE: Duration = Duration::from_secs(5);
/// For a request's headers, so that clients that are idle or gone give their slot back.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// For a client that reads no reply, or leaves HTTP/2 idle. It is longer than the intake waits for a body.
const STALL_TIMEOUT: Duration = Duration::from_secs(90);
/// Connections get an eighth of the descriptors, which deliveries need too, and at most this many, for their buffers.
const MOST_CONNECTIONS: u32 = 4_096;
/// What one request may have sent that has not been read, and so also the most for its headers.
const BUFFER_BYTES: u32 = 128 << 10;
const STREAMS: u32 = 200;

pub async fn bind(key: &str, address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} ({key})"))
}

/// Serves until `stop`.
pub async fn serve(
    mut listener: TcpListener,
    routes: Router,
    tls: watch::Receiver<Option<Arc<ServerConfig>>>,
    descriptors: u64,
    stop: CancellationToken,
) {
    let slots = Slots::new(u32::try_from(descriptors / 8).unwrap_or(u32::MAX).clamp(1, MOST_CONNECTIONS));
    let accepting = async {
        loop {
            // axum's accept, which outlasts errors such as a lack of descriptors.
            let (stream, _) = Listener::accept(&mut listener).await;
            let slot = slots.take(stop.child_token()).await;
            tokio::spawn(serve_one(stream, routes.clone(), tls.borrow().clone(), slot));
        }
    };
    stop.run_until_cancelled(accepting).await;
    drop(listener);
    if tokio::time::timeout(GRACE, slots.all_free()).await.is_err() {
        debug!("stopping with HTTP requests in flight");
    }
}

async fn serve_one(stream: TcpStream, routes: Router, tls: Option<Arc<ServerConfig>>, slot: Slot) {
    let client = &slot.client;
    stream.set_nodelay(true).unwrap_or_else(|error| debug!(%error, "cannot set TCP_NODELAY"));
    let serving = async {
        let Some(tls) = tls else { return speak_http(stream, routes, client).await };
        match client.leave.run_until_cancelled(https::accept(stream, tls)).await {
            Some(stream) => speak_http(stream?, routes, client).await,
            None => Ok(()),
        }
    };
    // hyper's timeout starts only once the first bytes have told it the protocol.
    let overdue = async {
        sleep(HEADER_TIMEOUT).await;
        if client.has_asked() {
            client.stalled_for(STALL_TIMEOUT).await;
            client.leave.cancel();
            client.stalled_for(STALL_TIMEOUT + GRACE).await;
        }
    };
    tokio::select! {
        served = serving => served.unwrap_or_else(|error| debug!(%error, "an HTTP connection failed")),
        () = overdue => {}
        () = client.evicted.cancelled() => debug!("closed a slow HTTP connection to make room for a new one"),
    }
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    routes: Router,
    client: &Arc<Client>,
) -> Result<(), BoxError> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(BUFFER_BYTES as usize);
    // With a window for each, streams that wait for the intake's memory hold up no other stream.
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(HEADER_TIMEOUT)
        .max_concurrent_streams(STREAMS)
        .initial_stream_window_size(BUFFER_BYTES)
        .initial_connection_window_size(STREAMS * BUFFER_BYTES);
    let service = service_fn(|request: http::Request<Incoming>| {
        let (head, body) = request.into_parts();
        let (unanswered, body) = client.follow(body);
        let reply = routes.clone().oneshot(http::Request::from_parts(head, body));
        async move { reply.await.inspect(|_| drop(unanswered)) }
    });
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        served = connection.as_mut() => served,
        () = client.leave.cancelled() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use anyhow::Result;
    use axum::routing::{get, post};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::sync::Notify;
    use tokio::time::timeout;

    use super::*;

    /// Well within the time after which a slow client is closed in any case.
    const SOON: Duration = Duration::from_secs(20);

    /// With one slot.
    async fn listen(routes: Router) -> Result<SocketAddr> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, routes) = (listener.local_addr()?, routes.fallback(async || "here"));
        tokio::spawn(serve(listener, routes, watch::channel(None).1, 8, CancellationToken::new()));
        Ok(address)
    }

    async fn send(address: SocketAddr, bytes: &str) -> Result<TcpStream> {
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(bytes.as_bytes()).await?;
        Ok(stream)
    }

    async fn reply(stream: &mut TcpStream) -> Result<String> {
        let mut reply = String::new();
        timeout(SOON, stream.read_to_string(&mut reply)).await??;
        Ok(reply)
    }

    #[tokio::test]
    async fn a_client_that_stalls_at_any_step_makes_way_for_a_new_one() -> Result<()> {
        let stall = async |start: &str| {
            let routes = Router::new()
                .route("/in", post(async |_: String| ()))
                .route("/out", get(async || vec![0_u8; 32 << 20]));
            let address = listen(routes).await?;
            let _slow = send(address, start).await?;
            let reply = reply(&mut send(address, "GET / HTTP/1.0\r\n\r\n").await?).await?;
            assert!(reply.ends_with("here"), "after {start:?}: {reply}");
            anyhow::Ok(())
        };
        let starts = [
            "",
            "GET / HTTP/1.1\r\nhost:",
            "GET / HTTP/1.1\r\n\r\n",
            "POST /in HTTP/1.1\r\ncontent-length: 9\r\n\r\nhalf",
            "GET /out HTTP/1.1\r\n\r\n",
            "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        ];
        futures_util::future::try_join_all(starts.map(stall)).await.map(drop)
    }

    #[tokio::test]
    async fn a_request_that_is_being_served_is_answered_before_it_makes_way() -> Result<()> {
        let (began, done) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
        let (begin, finished) = (began.clone(), done.clone());
        let work = async move || {
            begin.notify_one();
            finished.notified().await;
            "done"
        };
        let address = listen(Router::new().route("/work", get(work))).await?;
        let mut first = send(address, "GET /work HTTP/1.1\r\n\r\n").await?;
        began.notified().await;
        let mut second = send(address, "GET / HTTP/1.0\r\n\r\n").await?;
        assert!(timeout(Duration::from_secs(1), second.readable()).await.is_err());
        done.notify_one();
        assert!(reply(&mut first).await?.ends_with("done") && reply(&mut second).await?.ends_with("here"));
        Ok(())
    }

    #[tokio::test]
    async fn a_mute_connection_is_closed_though_nobody_needs_its_place() -> Result<()> {
        let mut mute = send(listen(Router::new()).await?, "").await?;
        assert!(timeout(Duration::from_millis(300), mute.readable()).await.is_err());
        tokio::time::pause();
        tokio::time::advance(HEADER_TIMEOUT).await;
        tokio::time::resume();
        assert_eq!(timeout(2 * HEADER_TIMEOUT, mute.read(&mut [0])).await??, 0);
        Ok(())
    }
}

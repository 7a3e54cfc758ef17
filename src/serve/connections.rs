//! The HTTP listener's connections: how many there may be, and for how long one may say nothing.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;
use tracing::debug;

/// For requests in flight at a stop. A client that stalls must not hold up the exit.
const GRACE: Duration = Duration::from_secs(5);
/// For a request's headers, so that clients that are idle or gone give their place back.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// Connections get an eighth of the descriptors, which deliveries need too, and at most this many, for their buffers.
const MOST_CONNECTIONS: u32 = 4_096;

/// Serves until `stop`. Connections past the limit wait in the kernel's backlog.
pub async fn serve(mut listener: TcpListener, routes: Router, descriptors: u64, stop: CancellationToken) {
    let most = u32::try_from(descriptors / 8).unwrap_or(u32::MAX).clamp(1, MOST_CONNECTIONS);
    let places = Arc::new(Semaphore::new(most as usize));
    let accepting = async {
        while let Ok(place) = places.clone().acquire_owned().await {
            // axum's accept, which outlasts errors such as a lack of descriptors.
            let (stream, _) = Listener::accept(&mut listener).await;
            let serving = serve_one(stream, routes.clone(), stop.clone());
            tokio::spawn(async move {
                serving.await;
                drop(place);
            });
        }
    };
    stop.run_until_cancelled(accepting).await;
    drop(listener);
    if tokio::time::timeout(GRACE, places.acquire_many(most)).await.is_err() {
        debug!("stopping with HTTP requests in flight");
    }
}

async fn serve_one(stream: TcpStream, routes: Router, stop: CancellationToken) {
    stream.set_nodelay(true).unwrap_or_else(|error| debug!(%error, "cannot set TCP_NODELAY"));
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(HEADER_TIMEOUT);
    let asked = AtomicBool::new(false);
    let service = service_fn(|request: http::Request<Incoming>| {
        asked.store(true, Relaxed);
        routes.clone().oneshot(request)
    });
    // hyper's timeout starts only once the first bytes have told it the protocol.
    let mute = async {
        tokio::time::sleep(HEADER_TIMEOUT).await;
        if asked.load(Relaxed) {
            std::future::pending::<()>().await;
        }
    };
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    let served = tokio::select! {
        served = connection.as_mut() => served,
        () = mute => return,
        () = stop.cancelled() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    served.unwrap_or_else(|error| debug!(%error, "an HTTP connection failed"));
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_connection_past_the_limit_waits_until_a_mute_one_is_closed() -> anyhow::Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let routes = Router::new().fallback(async || "here");
        tokio::spawn(serve(listener, routes, 8, CancellationToken::new()));
        let mut mute = TcpStream::connect(address).await?;
        let mut second = TcpStream::connect(address).await?;
        second.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
        assert!(tokio::time::timeout(Duration::from_millis(300), second.readable()).await.is_err());

        tokio::time::pause();
        tokio::time::advance(HEADER_TIMEOUT).await;
        tokio::time::resume();
        let mut reply = String::new();
        tokio::time::timeout(2 * HEADER_TIMEOUT, second.read_to_string(&mut reply)).await??;
        assert!(reply.ends_with("here"), "{reply}");
        assert_eq!(mute.read(&mut [0]).await?, 0);
        Ok(())
    }
}

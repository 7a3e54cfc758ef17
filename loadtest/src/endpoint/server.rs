//! The sockets behind an endpoint. One thread serves them all: it shares its cores with what is being measured.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::script::Action;
use super::{Request, Shared};
use crate::millis;

/// A sender may open thousands of connections at once; the usual 128 would add SYN retransmits to its latency.
const BACKLOG: u32 = 4096;

pub(super) struct Server {
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    pub(super) fn start(ports: &[u16], tls: Option<&TlsAcceptor>, shared: &Arc<Shared>) -> Result<Self> {
        // Bound before the runtime exists: on an error, it could not be dropped inside the caller's.
        let sockets = ports.iter().map(|port| bind(*port).with_context(|| format!("cannot listen on port {port}")));
        let sockets = sockets.collect::<Result<Vec<_>>>()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        for (origin, socket) in sockets.into_iter().enumerate() {
            let _entered = runtime.enter();
            runtime.spawn(accept(socket.listen(BACKLOG)?, origin, tls.cloned(), Arc::clone(shared)));
        }
        let stop = CancellationToken::new();
        let stopped = stop.clone().cancelled_owned();
        let thread = std::thread::Builder::new().name("endpoint".into()).spawn(move || runtime.block_on(stopped))?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.cancel();
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            eprintln!("an endpoint's thread panicked");
        }
    }
}

fn bind(port: u16) -> std::io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(([127, 0, 0, 1], port).into())?;
    Ok(socket)
}

async fn accept(listener: TcpListener, origin: usize, tls: Option<TlsAcceptor>, shared: Arc<Shared>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                shared.log.lock().connections += 1;
                // A connection's error is the caller giving up, or the script closing it: both are the test's to judge.
                tokio::spawn(serve(stream, origin, tls.clone(), Arc::clone(&shared)));
            }
            Err(error) => {
                eprintln!("an endpoint cannot accept a connection: {error}");
                tokio::time::sleep(millis(100)).await;
            }
        }
    }
}

async fn serve(stream: TcpStream, origin: usize, tls: Option<TlsAcceptor>, shared: Arc<Shared>) -> Result<()> {
    stream.set_nodelay(true)?;
    let service = |tls| service_fn(move |request| respond(request, origin, tls, Arc::clone(&shared)));
    match tls {
        None => Ok(http1::Builder::new()
            .auto_date_header(false)
            .serve_connection(TokioIo::new(stream), service(false))
            .await?),
        Some(tls) => auto::Builder::new(TokioExecutor::new())
            .serve_connection(TokioIo::new(tls.accept(stream).await?), service(true))
            .await
            .map_err(anyhow::Error::from_boxed),
    }
}

async fn respond(
    request: http::Request<Incoming>,
    origin: usize,
    tls: bool,
    shared: Arc<Shared>,
) -> Result<http::Response<Full<Bytes>>> {
    let (http::request::Parts { method, uri, version, headers, .. }, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let reply =
        shared.answer(Request { at: Instant::now(), origin, tls, version, method, uri, headers, body, status: 0 });
    if !reply.delay.is_zero() {
        tokio::time::sleep(reply.delay).await;
    }
    match reply.action {
        Action::Hang => std::future::pending().await,
        Action::Close => bail!("the script closes the connection"),
        Action::Answer(status) => {
            let response = http::Response::builder().status(status);
            let response =
                reply.headers.into_iter().fold(response, |response, (name, value)| response.header(name, value));
            Ok(response.body(Full::new(reply.body))?)
        }
    }
}

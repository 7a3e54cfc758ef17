//! A process's HTTP listener. It answers health checks from the start, and the role's routes once they exist.

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use centrifuge_cluster::Tokens;
use centrifuge_manager::api;
use parking_lot::RwLock;
use prometheus_client::registry::Registry;
use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::connections;

type Readiness = Box<dyn Fn() -> Result<(), String> + Send + Sync>;

pub struct Front {
    pub metrics: RwLock<Registry>,
    routes: OnceLock<Router>,
    readiness: RwLock<Readiness>,
}

impl Front {
    pub fn new() -> Arc<Self> {
        let readiness = RwLock::<Readiness>::new(Box::new(|| Err("starting".into())));
        Arc::new(Self { metrics: RwLock::default(), routes: OnceLock::new(), readiness })
    }

    pub fn not_ready(&self, cause: String) {
        *self.readiness.write() = Box::new(move || Err(cause.clone()));
    }

    pub fn open(&self, routes: Router, readiness: impl Fn() -> Result<(), String> + Send + Sync + 'static) {
        self.routes.get_or_init(|| routes);
        *self.readiness.write() = Box::new(readiness);
    }

    pub async fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        tokens: watch::Receiver<Tokens>,
        tls: watch::Receiver<Option<Arc<ServerConfig>>>,
        descriptors: u64,
        stop: CancellationToken,
    ) -> Result<()> {
        let own =
            Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).route("/metrics", get(metrics));
        let routes = own.fallback(role_routes).with_state(self);
        connections::serve(listener, api::guard(routes, tokens), tls, descriptors, stop).await;
        Ok(())
    }
}

fn unavailable(cause: String) -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, [(header::RETRY_AFTER, "1")], cause).into_response()
}

async fn ready(State(front): State<Arc<Front>>) -> Response {
    (front.readiness.read())().map_or_else(unavailable, |()| "ready\n".into_response())
}

async fn metrics(State(front): State<Arc<Front>>) -> Response {
    let mut text = String::new();
    match prometheus_client::encoding::text::encode(&mut text, &front.metrics.read()) {
        Ok(()) => ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
            .into_response(),
        Err(error) => {
            (StatusCode::INTERNAL_SERVER_ERROR, format!("cannot encode the metrics: {error}")).into_response()
        }
    }
}

async fn role_routes(State(front): State<Arc<Front>>, request: Request) -> Response {
    match front.routes.get() {
        Some(routes) => routes.clone().oneshot(request).await.into_response(),
        None => unavailable((front.readiness.read())().err().unwrap_or_else(|| "starting".into())),
    }
}

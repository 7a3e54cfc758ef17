//! What a process's HTTP listener serves: health checks and metrics from the start, and its roles' routes once they exist.

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderName, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use centrifuge_cluster::Tokens;
use parking_lot::RwLock;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tower::ServiceExt;

use crate::access;
use crate::problem::{Problem, as_problem};

const REPLY_HEADERS: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

type Readiness = Box<dyn Fn() -> Result<(), String> + Send + Sync>;

pub struct App {
    pub metrics: RwLock<Registry>,
    routes: OnceLock<Router>,
    readiness: RwLock<Readiness>,
}

impl App {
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

    pub fn router(self: Arc<Self>, tokens: watch::Receiver<Tokens>) -> Router {
        Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics))
            .fallback(role_routes)
            .with_state(self)
            .layer(middleware::from_fn_with_state(tokens, guard))
    }
}

/// Every request passes here, so no route can lack the access check, or fail with anything but a [`Problem`].
async fn guard(State(tokens): State<watch::Receiver<Tokens>>, request: Request, next: Next) -> impl IntoResponse {
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let admitted = access::admit(&tokens.borrow(), &request);
    let response = match admitted {
        Ok(()) => as_problem(next.run(request).await, &method, uri.path()).await,
        Err(problem) => problem.into_response(),
    };
    (REPLY_HEADERS, response)
}

async fn ready(State(app): State<Arc<App>>) -> Result<&'static str, Problem> {
    (app.readiness.read())().map(|()| "ready\n").map_err(Problem::unavailable)
}

async fn metrics(State(app): State<Arc<App>>) -> Result<impl IntoResponse, Problem> {
    let mut text = String::new();
    encode(&mut text, &app.metrics.read())
        .map_err(|error| Problem::internal(format!("cannot encode the metrics: {error}")))?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

async fn role_routes(State(app): State<Arc<App>>, request: Request) -> Response {
    match app.routes.get() {
        Some(routes) => routes.clone().oneshot(request).await.into_response(),
        None => Problem::unavailable((app.readiness.read())().err().as_deref().unwrap_or("starting")).into_response(),
    }
}

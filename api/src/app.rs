//! What a process's HTTP listener serves: health checks and metrics from the start, and its roles' routes once they exist.

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderName, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use centrifuge_cluster::Tokens;
use centrifuge_cluster::sources::Sources;
use parking_lot::RwLock;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tower::ServiceExt;

use crate::access;
use crate::caller::{Access, Caller};
use crate::problem::{Problem, as_problem, without_cause};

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
    sources: OnceLock<Sources>,
    readiness: RwLock<Readiness>,
}

impl App {
    pub fn new() -> Arc<Self> {
        let readiness = RwLock::<Readiness>::new(Box::new(|| Err("starting".into())));
        Arc::new(Self { metrics: RwLock::default(), routes: OnceLock::new(), sources: OnceLock::new(), readiness })
    }

    pub fn not_ready(&self, cause: String) {
        *self.readiness.write() = Box::new(move || Err(cause.clone()));
    }

    pub fn open(
        &self,
        routes: Router,
        sources: Sources,
        readiness: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) {
        self.sources.get_or_init(|| sources);
        self.routes.get_or_init(|| routes);
        *self.readiness.write() = Box::new(readiness);
    }

    pub fn router(self: Arc<Self>, tokens: watch::Receiver<Tokens>) -> Router {
        Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics))
            .fallback(role_routes)
            .with_state(self.clone())
            .layer(middleware::from_fn_with_state((self, tokens), guard))
    }
}

/// Every request passes here, so no route can lack the access check, or fail with anything but a [`Problem`].
async fn guard(
    State((app, tokens)): State<(Arc<App>, watch::Receiver<Tokens>)>,
    request: Request,
    next: Next,
) -> impl IntoResponse {
    let ((mut head, body), tokens) = (request.into_parts(), tokens.borrow().clone());
    let (method, uri, mut is_source) = (head.method.clone(), head.uri.clone(), false);
    if !access::is_public(&head) {
        match access::identify(&tokens, app.sources.get(), &head).await {
            Ok(caller) => {
                is_source = caller.source().is_some();
                head.extensions.insert(caller);
            }
            Err(problem) => return (REPLY_HEADERS, problem.into_response()),
        }
    }
    let response = as_problem(next.run(Request::from_parts(head, body)).await, &method, uri.path()).await;
    (REPLY_HEADERS, if is_source { without_cause(response).await } else { response })
}

async fn ready(State(app): State<Arc<App>>) -> Result<&'static str, Problem> {
    (app.readiness.read())().map(|()| "ready\n").map_err(Problem::unavailable)
}

async fn metrics(State(app): State<Arc<App>>, caller: Caller) -> Result<impl IntoResponse, Problem> {
    Access::READ.check(&caller)?;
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

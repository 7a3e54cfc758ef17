//! The operator API, which the dashboard and the commands share. When a part of the fleet does not answer, a reply
//! shows the rest and names that part.

mod actions;
mod apply;
mod census;
mod dashboard;
mod gather;
mod guard;
mod history;
mod job;
mod moving;
mod openapi;
mod problem;
mod query;
mod queues;
mod search;
mod status;
#[cfg(test)]
mod tests;
mod whereabouts;

use std::sync::Arc;

use axum::Json;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};
use centrifuge_cluster::Router;
use centrifuge_cluster::registry::Fleet;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use utoipa::openapi::OpenApi;

pub use actions::{Outcome, describe};
pub use gather::Unanswered;
pub use guard::guard;
pub use job::{HeaderView, JobView};
pub use problem::Problem;
pub use query::{MAX_PAGE, without_parameters};
pub use queues::{DestinationView, Destinations, Health, QueueView, Queues};
pub use search::{JobRow, Jobs};
pub use status::{DirectorView, JobDbView, LagView, Status};

use crate::Manager;

/// An action's body is two names.
const BODY_BYTES: usize = 16 << 10;

pub struct ApiParts {
    pub cluster: String,
    pub fleet: Fleet,
    pub router: Router,
    pub manager: Manager,
    /// Whether the config names Kafka, so that some ingest should report a lag.
    pub uses_kafka: bool,
    /// Why this process refused its config file, while it does.
    pub config_refusal: watch::Receiver<Option<String>>,
    /// Jaeger's user interface, for links to traces.
    pub jaeger_url: Option<String>,
    /// The description of the HTTP intake, which becomes a part of `/openapi.json`.
    pub intake: Option<OpenApi>,
}

struct Shared {
    cluster: String,
    fleet: Fleet,
    router: Router,
    manager: Manager,
    uses_kafka: bool,
    config_refusal: watch::Receiver<Option<String>>,
    jaeger_url: Option<String>,
    history: Mutex<history::History>,
    census: census::Census,
}

type Api = State<Arc<Shared>>;

/// The routes, still to be wrapped in [`guard`]; and the task that samples for the charts until `stop`.
pub fn router(parts: ApiParts, stop: CancellationToken) -> (axum::Router, impl Future<Output = ()> + Send + 'static) {
    let ApiParts { cluster, fleet, router, manager, uses_kafka, config_refusal, jaeger_url, intake } = parts;
    let shared = Arc::new(Shared {
        cluster,
        fleet,
        router,
        manager,
        uses_kafka,
        config_refusal,
        jaeger_url,
        history: Mutex::default(),
        census: census::Census::default(),
    });
    let description = Arc::new(openapi::document(intake));
    let plain = axum::Router::new()
        .route("/openapi.json", get(async move || Json(description)))
        .route("/v1/status", get(status::show_status))
        .route("/v1/jobs/{id}", get(job::show_job))
        .route("/v1/pauses", get(actions::list_pauses))
        .route("/v1/pause", post(actions::pause))
        .route("/v1/resume", post(actions::resume))
        .route("/v1/retry", post(actions::retry))
        .route("/v1/cancel", post(actions::cancel));
    let routes = without_parameters(plain)
        .route("/v1/history", get(history::show_history))
        .route("/v1/queues", get(queues::list_queues))
        .route("/v1/destinations", get(queues::list_destinations))
        .route("/v1/jobs", get(search::search_jobs))
        .merge(dashboard::routes())
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .with_state(shared.clone());
    let sampler = async move {
        stop.run_until_cancelled(history::sample(shared)).await;
    };
    (routes, sampler)
}

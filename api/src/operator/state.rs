//! What the operator API's handlers work with.

use std::sync::Arc;

use centrifuge_cluster::registry::Fleet;
use centrifuge_cluster::{ManagerStatus, Router};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::counts::CountCache;
use super::rates::RateHistory;

pub(crate) type Api = axum::extract::State<Arc<Operator>>;

pub struct Operator {
    pub cluster: String,
    pub fleet: Fleet,
    pub router: Router,
    pub manager: Box<dyn ManagerStatus>,
    /// Whether the config names Kafka, so that some ingest should report a lag.
    pub uses_kafka: bool,
    /// Why this process refused its config file, while it does.
    pub config_refusal: watch::Receiver<Option<String>>,
    /// Jaeger's user interface, for links to traces.
    pub jaeger_url: Option<String>,
    pub rates: Mutex<RateHistory>,
    pub counts: CountCache,
}

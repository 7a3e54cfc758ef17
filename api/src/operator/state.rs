//! What the operator API's handlers work with.

use std::sync::Arc;

use centrifuge_cluster::registry::Fleet;
use centrifuge_cluster::sources::Sources;
use centrifuge_cluster::{ManagerStatus, Router, Tracer};
use centrifuge_schemas::QueueKey;
use centrifuge_schemas::settings::Settings;
use centrifuge_storage::history::History;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::claims::{Claims, SourcesTurn};
use super::counts::CountCache;
use super::rates::RateHistory;
use super::reloads::Reloads;

pub(crate) type Api = axum::extract::State<Arc<Operator>>;

pub struct Operator {
    /// Its Manager's.
    pub id: String,
    pub cluster: String,
    pub fleet: Fleet,
    pub sources: Sources,
    pub router: Router,
    pub manager: Box<dyn ManagerStatus>,
    pub settings: watch::Receiver<Arc<Settings>>,
    /// Its store is the archive.
    pub history: Arc<History>,
    pub tracer: Tracer,
    /// Whether the config names Kafka, so that some ingest should report a lag.
    pub uses_kafka: bool,
    /// Why this process refused its config file, while it does.
    pub config_refusal: watch::Receiver<Option<String>>,
    /// Jaeger's user interface, for links to traces.
    pub jaeger_url: Option<String>,
    pub rates: Mutex<RateHistory>,
    pub counts: CountCache,
    /// Turns at counting the history, which can take a core for many seconds.
    pub counting: Semaphore,
    pub reloads: Arc<Reloads>,
    pub sources_turn: SourcesTurn,
    /// The pairs whose test event is under way.
    pub testing: Claims<QueueKey>,
    pub starting_replay: tokio::sync::Mutex<()>,
    /// The replays that run here. They end soon after `stop`.
    pub replays: TaskTracker,
    pub stop: CancellationToken,
}

impl Operator {
    pub const COUNTS_AT_ONCE: usize = 2;
}

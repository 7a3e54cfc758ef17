//! One stretch as the leader. Its tasks share this, and end when it is over.

use std::collections::BTreeSet;
use std::sync::Arc;

use centrifuge_cluster::Router;
use centrifuge_cluster::registry::{Fleet, Session};
use centrifuge_cluster::sources::Sources;
use centrifuge_schemas::Timestamp;
use centrifuge_storage::history::History;
use centrifuge_storage::sink::Sink;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use crate::events::Events;
use crate::metrics::Metrics;
use crate::problems::Problems;

#[derive(Clone)]
pub(crate) struct Term {
    pub fleet: Fleet,
    pub sources: Sources,
    pub router: Router,
    pub session: Arc<Session>,
    pub metrics: Metrics,
    pub problems: Problems,
    pub events: Events,
    pub sinks: Vec<Arc<dyn Sink>>,
    pub history: Arc<History>,
    /// Held while the history's objects are merged or erased from, or a merge could bring erased rows back.
    pub rewriting: Arc<Mutex<()>>,
    pub wall_clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    pub spares: usize,
    pub retiring: watch::Receiver<BTreeSet<String>>,
    pub over: CancellationToken,
}

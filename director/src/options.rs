use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::Tracer;
use centrifuge_cluster::registry::Fleet;
use centrifuge_cluster::sources::Sources;
use centrifuge_schemas::Timestamp;
use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::sizing::{Cycling, DirectorLimits};
use centrifuge_storage::archive::Archive;
use centrifuge_storage::sink::Sink;
use tokio::sync::watch;

use crate::delivery::{Transport, connection_limits};
use crate::scheduler::Capacity;

/// Enough to keep a core busy.
const ADMISSION_WINDOW_PER_CORE: usize = 128;

#[derive(Clone)]
pub struct DirectorOptions {
    pub id: String,
    /// The URL of its RPC server, or empty.
    pub address: String,
    pub limits: DirectorLimits,
    /// Where its JobDBs are, if they are files.
    pub jobdb_folder: Option<PathBuf>,
    pub cycling: Cycling,
    /// How long a job waits for others to share its archive object.
    pub archive_delay: Duration,
    /// The process's limit on open descriptors.
    pub descriptors: u64,
    /// With `wall_clock`, all that a simulation must fix for a run to repeat.
    pub seed: u64,
    pub wall_clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

impl Default for DirectorOptions {
    #[expect(clippy::disallowed_methods, reason = "this is where they come in")]
    fn default() -> Self {
        Self {
            id: "director".to_owned(),
            address: String::new(),
            limits: DirectorLimits::default(),
            jobdb_folder: None,
            cycling: Cycling::default(),
            archive_delay: Duration::from_secs(5),
            descriptors: 1024,
            seed: rand::random(),
            wall_clock: Arc::new(Timestamp::now),
        }
    }
}

impl DirectorOptions {
    pub(crate) fn capacity(&self) -> Capacity {
        Capacity {
            slots: connection_limits(self.descriptors).0,
            // Room for a few jobs of the largest size, however small the cache.
            bytes: (self.limits.payload_cache / 2).max(64 << 20),
            window: ADMISSION_WINDOW_PER_CORE
                * std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2)),
            jobs: usize::try_from(self.limits.max_jobs).unwrap_or(usize::MAX),
        }
    }
}

/// What a Director works with.
pub struct DirectorParts {
    pub fleet: Fleet,
    pub sources: Sources,
    pub archive: Arc<dyn Archive>,
    /// Where outcomes go.
    pub sinks: Vec<Arc<dyn Sink>>,
    pub settings: watch::Receiver<Arc<Settings>>,
    pub tracer: Tracer,
    pub transport: Arc<dyn Transport>,
}

//! The registry: locks, members, pauses and lag.
//!
//! Its locks are advisory. They keep processes out of each other's way; what keeps jobs safe is the JobDB's fence. The
//! JobDB servers say which JobDBs exist, and the catalog has the pauses, so a registry that loses its data loses nothing.

mod backend;
mod consul;
mod controls;
mod fleet;
mod heartbeat;
mod identity;
mod inventory;
mod key;
mod lag;
mod local;
mod mirror;
mod ownership;
mod placement;
mod records;
mod session;
mod view;

pub use backend::{Entry, Listing, Registry, SESSION_TTL, SessionId, WATCH_WAIT};
pub use consul::ConsulRegistry;
pub use controls::Controls;
pub use fleet::Fleet;
pub use heartbeat::Heartbeat;
pub use inventory::{Condition, Inventory, JobDbInfo, JobDbState, Readers, Unreachable};
pub use key::{HEALTH_KEY, REPLAYS_KEY};
pub use lag::{IngestInfo, IngestReports, Ingests, PartitionLag, REPORT_INTERVAL};
pub use local::LocalRegistry;
pub use ownership::{Owned, Ownership, Want};
pub use placement::Placement;
pub use records::{EventLog, FleetEvent, Records};
pub use session::{Lock, Session};
pub use view::{DirectorRecord, Holder, Role, View};

//! The registry: locks, members, pauses and lag.
//!
//! Its locks are advisory. They keep processes out of each other's way; what keeps jobs safe is the JobDB's fence. The
//! JobDB servers, not the registry, say which JobDBs exist, so a registry that loses its data loses only the pauses.

mod consul;
mod fleet;
mod inventory;
mod lag;
mod local;
mod ownership;
mod session;
mod view;

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;

pub use consul::ConsulRegistry;
pub use fleet::{Controls, Fleet};
pub use inventory::{Condition, Inventory, JobDbInfo, JobDbState, Readers, Unreachable};
pub use lag::PartitionLag;
pub use local::LocalRegistry;
pub use ownership::{Owned, Ownership, Want};
pub use session::{Lock, Session};
pub use view::{Holder, Role, View};

use crate::Result;

/// The least that Consul allows. It may take twice as long to end a session.
pub const SESSION_TTL: Duration = Duration::from_secs(10);
/// How long a blocking `list` waits for a change. An outage that can end a session is longer, so every watcher
/// notices it, even when the registry only hangs.
pub const WATCH_WAIT: Duration = Duration::from_secs(5);

/// Sessions, locks and keys. Keys are relative to the cluster, and every call returns within bounded time.
#[async_trait]
pub trait Registry: Send + Sync {
    /// Whether other processes can use it too.
    fn is_shared(&self) -> bool {
        true
    }

    /// `holder` is only for people to read.
    async fn open_session(&self, holder: &str) -> Result<SessionId>;

    /// `Missing` once the session has ended.
    async fn renew(&self, session: &SessionId) -> Result<()>;

    /// Ends the session, if it has not ended, and deletes the keys that it holds.
    async fn close_session(&self, session: &SessionId) -> Result<()>;

    /// Holds the key and sets its value, unless another session holds it. `Missing` once the session has ended.
    async fn acquire(&self, key: &str, value: &str, session: &SessionId) -> Result<bool>;

    /// Deletes the key if the session holds it.
    async fn release(&self, key: &str, session: &SessionId) -> Result<()>;

    /// Sets a key that outlives every session and process.
    async fn put(&self, key: &str, value: &str) -> Result<()>;

    async fn delete(&self, key: &str) -> Result<()>;

    /// The keys that start with `prefix`. Given an earlier listing's index, it first waits for a change, for about
    /// `WATCH_WAIT` at most; it may also return without one.
    async fn list(&self, prefix: &str, after: Option<u64>) -> Result<Listing>;
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionId(pub String);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    pub index: u64,
    pub entries: BTreeMap<String, Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub value: String,
    pub session: Option<SessionId>,
}

/// The keys. Everything under `FLEET` is in a `View`.
mod key {
    pub const FLEET: &str = "fleet/";
    pub const FORMAT: &str = "fleet/format";
    pub const LEADER: &str = "fleet/leader";
    pub const PROBLEMS: &str = "fleet/problems/";
    pub const RETIRING: &str = "fleet/retiring";
    pub const MEMBERS: &str = "fleet/members/";
    pub const JOBDBS: &str = "fleet/jobdbs/";
    pub const PAUSES: &str = "pauses/";
    pub const LAG: &str = "lag/";
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("the registry's values have only string keys")
}

//! The registry: locks, members, pauses and lag.
//!
//! Its locks are advisory. They keep processes out of each other's way; what keeps jobs safe is the JobDB's fence. The
//! JobDB servers say which JobDBs exist, and the catalog has the pauses, so a registry that loses its data loses nothing.

mod consul;
mod controls;
mod fleet;
mod identity;
mod inventory;
mod lag;
mod local;
mod mirror;
mod ownership;
mod placement;
mod session;
mod view;

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

pub use consul::ConsulRegistry;
pub use controls::Controls;
pub use fleet::Fleet;
pub use inventory::{Condition, Inventory, JobDbInfo, JobDbState, Readers, Unreachable};
pub use lag::PartitionLag;
pub use local::LocalRegistry;
pub use ownership::{Owned, Ownership, Want};
pub use placement::Placement;
pub use session::{Lock, Session};
pub use view::{DirectorRecord, Holder, Role, View};

use centrifuge_storage::Result;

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
    pub const DIRECTORS: &str = "fleet/directors/";
    pub const IDENTITIES: &str = "fleet/identities/";
    pub const PAUSES: &str = "pauses/";
    pub const ACTIONS: &str = "actions/";
    pub const PLACEMENTS: &str = "placements/";
    pub const NOTES: &str = "unsaved/";
    pub const LAG: &str = "lag/";
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("the registry's values have only string keys")
}

/// Names are users' text, and a key is part of a URL's path.
fn key_for(prefix: &str, names: &impl serde::Serialize) -> String {
    format!("{prefix}{}", BASE64_URL_SAFE_NO_PAD.encode(to_json(names)))
}

/// The values under `prefix`. One that someone else wrote there is passed over.
fn values<T: serde::de::DeserializeOwned>(facts: &mirror::Facts, prefix: &str) -> Vec<T> {
    let under = facts.iter().filter(|(key, _)| key.starts_with(prefix));
    under.filter_map(|(_, value)| serde_json::from_str(value).ok()).collect()
}

//! What a registry must offer. `consul.rs` and `local.rs` implement it.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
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

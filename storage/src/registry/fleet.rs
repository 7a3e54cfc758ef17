//! The registry and the JobDB servers, in the design's words.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use centrifuge_schemas::Selector;
use centrifuge_schemas::control::{Action, Member};
use tokio::sync::{Mutex, watch};

use super::view::{self, View};
use super::{Registry, SessionId, key, to_json};
use crate::catalog::Catalog;
use crate::jobdb::JobDbServer;
use crate::{Result, StorageError};

/// Every Director reads all of them in one reply.
const MAX_PAUSES: usize = 10_000;

/// Clones share one watch on the registry, which starts at its first use and ends with the last clone or receiver.
#[derive(Clone)]
pub struct Fleet(Arc<Shared>);

/// What operators have asked of the Directors.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Controls {
    pub pauses: Vec<Selector>,
    pub actions: Vec<Action>,
}

struct Shared {
    registry: Arc<dyn Registry>,
    servers: Vec<Arc<dyn JobDbServer>>,
    catalog: Catalog,
    watcher: OnceLock<Watcher>,
    lag_session: Mutex<Option<SessionId>>,
}

struct Watcher {
    view: watch::Receiver<View>,
    members: watch::Receiver<Vec<Member>>,
}

impl Fleet {
    pub fn new(registry: Arc<dyn Registry>, servers: Vec<Arc<dyn JobDbServer>>, catalog: Catalog) -> Self {
        Self(Arc::new(Shared { registry, servers, catalog, watcher: OnceLock::new(), lag_session: Mutex::default() }))
    }

    pub fn servers(&self) -> &[Arc<dyn JobDbServer>] {
        &self.0.servers
    }

    pub fn catalog(&self) -> &Catalog {
        &self.0.catalog
    }

    pub(super) fn registry(&self) -> &dyn Registry {
        &*self.0.registry
    }

    pub(super) fn lag_session(&self) -> &Mutex<Option<SessionId>> {
        &self.0.lag_session
    }

    /// Whether the registry answers, in a format that this release knows. Writes nothing.
    pub async fn check(&self) -> Result<()> {
        self.look().await.map(drop)
    }

    /// The registry as it is now, where `watch` may be a moment behind.
    pub async fn look(&self) -> Result<View> {
        let entries = self.registry().list(key::FLEET, None).await?.entries;
        view::check_format(&entries)?;
        Ok(View::new(entries))
    }

    /// Comes before a write: refuses a newer format, and marks a new registry with this one.
    pub(super) async fn prepare(&self) -> Result<()> {
        if self.look().await?.entries.contains_key(key::FORMAT) {
            return Ok(());
        }
        self.registry().put(key::FORMAT, &view::FORMAT.to_string()).await
    }

    fn watcher(&self) -> &Watcher {
        self.0.watcher.get_or_init(|| {
            let (view_sender, view) = watch::channel(View::unread());
            let (member_sender, members) = watch::channel(Vec::new());
            tokio::spawn(view::follow(self.0.registry.clone(), view_sender, member_sender));
            Watcher { view, members }
        })
    }

    /// Its `problem` is set until the registry has answered.
    pub fn watch(&self) -> watch::Receiver<View> {
        self.watcher().view.clone()
    }

    /// The Directors, sorted by id. The list stands through an outage, and until they have had time to come back.
    pub fn watch_members(&self) -> watch::Receiver<Vec<Member>> {
        self.watcher().members.clone()
    }

    /// Sorted.
    pub async fn pauses(&self) -> Result<Vec<Selector>> {
        let listing = self.registry().list(key::PAUSES, None).await?;
        let pauses = listing.entries.iter().map(|(key, entry)| {
            serde_json::from_str(&entry.value).map_err(|error| {
                StorageError::Invalid(format!("the registry's key {key:?} is not a pause ({error}); delete it"))
            })
        });
        Ok(pauses.collect::<Result<BTreeSet<_>>>()?.into_iter().collect())
    }

    pub async fn latest_controls(&self) -> Result<Controls> {
        Ok(Controls { pauses: self.pauses().await?, actions: Vec::new() })
    }

    pub async fn pause(&self, selector: &Selector) -> Result<()> {
        self.prepare().await?;
        let pauses = self.pauses().await?;
        if pauses.len() >= MAX_PAUSES && !pauses.contains(selector) {
            return Err(StorageError::Invalid(format!("there are {MAX_PAUSES} pauses already; resume some first")));
        }
        self.registry().put(&pause_key(selector), &to_json(selector)).await
    }

    /// Lifts the pause with exactly this selector, if there is one.
    pub async fn resume(&self, selector: &Selector) -> Result<()> {
        self.prepare().await?;
        self.registry().delete(&pause_key(selector)).await
    }

    /// Tells the Directors which servers to leave.
    pub async fn set_retiring(&self, servers: &BTreeSet<String>) -> Result<()> {
        self.registry().put(key::RETIRING, &to_json(servers)).await
    }
}

/// Names are users' text, and a key is part of a URL's path.
fn pause_key(selector: &Selector) -> String {
    format!("{}{}", key::PAUSES, BASE64_URL_SAFE_NO_PAD.encode(to_json(&(&selector.source, &selector.destination))))
}

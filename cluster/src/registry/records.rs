//! What the registry may lose without harm to any job: recent events, destinations' health, replays' progress, and the
//! notices of changed pairs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use centrifuge_schemas::Timestamp;
use centrifuge_storage::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::Registry;
use super::heartbeat::Heartbeat;
use super::key::{self, to_json};
use super::view::RETRY;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FleetEvent {
    pub at: Timestamp,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventLog {
    /// Newest first.
    pub events: Vec<FleetEvent>,
    /// The processes that were there last, so that the next leader can tell which have come and gone.
    pub present: BTreeSet<String>,
}

#[derive(Clone)]
pub struct Records(pub(super) Arc<dyn Registry>);

impl Records {
    pub async fn events(&self) -> Result<EventLog> {
        self.read(key::EVENTS).await
    }

    pub async fn set_events(&self, log: &EventLog) -> Result<()> {
        self.write(key::EVENTS, log).await
    }

    /// The default, if the key is missing or someone else wrote it.
    pub async fn read<T: DeserializeOwned + Default>(&self, key: &str) -> Result<T> {
        Ok(self.list(key).await?.remove("").unwrap_or_default())
    }

    /// By what follows `prefix` in their keys.
    pub async fn list<T: DeserializeOwned>(&self, prefix: &str) -> Result<BTreeMap<String, T>> {
        let entries = self.0.list(prefix, None).await?.entries.into_iter();
        let read = |(key, entry): (String, super::Entry)| {
            Some((key.strip_prefix(prefix)?.to_owned(), serde_json::from_str(&entry.value).ok()?))
        };
        Ok(entries.filter_map(read).collect())
    }

    pub async fn write(&self, key: &str, value: &(impl Serialize + Sync)) -> Result<()> {
        self.0.put(key, &to_json(value)).await
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        self.0.delete(key).await
    }

    /// Deletes what may have a source's data: the replays that name it, or have ended and name only a key; and the
    /// destinations' health, which has their last replies and is made again from what the Directors know.
    pub async fn erase(&self, source: &str) -> Result<()> {
        let concerns_it = |replay: &Value| match replay["request"]["source"].as_array() {
            Some(names) if !names.is_empty() => names.contains(&source.into()),
            _ => replay["state"] != "running" && replay["request"]["idempotency_key"].get(0).is_some(),
        };
        for (name, _) in self.list(key::REPLAYS_KEY).await?.into_iter().filter(|(_, replay)| concerns_it(replay)) {
            self.delete(&format!("{}{name}", key::REPLAYS_KEY)).await?;
        }
        self.delete(key::HEALTH_KEY).await
    }

    /// Whether other processes can read and write them too.
    pub fn is_shared(&self) -> bool {
        self.0.is_shared()
    }

    /// Returns once the key exists.
    pub async fn await_key(&self, key: &str) -> Result<()> {
        let mut listing = self.0.list(key, None).await?;
        while listing.entries.is_empty() {
            tokio::time::sleep(RETRY).await;
            listing = self.0.list(key, Some(listing.index)).await?;
        }
        Ok(())
    }

    pub fn heartbeat(&self) -> Heartbeat {
        Heartbeat::new(self.0.clone())
    }
}

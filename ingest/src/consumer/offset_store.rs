//! How far each topic has been read, kept in the catalog for when Kafka forgets the group's offsets or is down.

use std::collections::BTreeMap;
use std::time::Duration;

use centrifuge_schemas::{JobId, Name};
use centrifuge_storage::StorageError;
use centrifuge_storage::catalog::{Catalog, Snapshot};
use centrifuge_storage::retry::within;
use serde::{Deserialize, Serialize};

use super::pass::Progress;
use crate::Error;
use crate::kafka::TopicId;

/// Longer than the catalog waits for one of its servers.
const TIMEOUT: Duration = Duration::from_secs(5);

/// The next offset to read in partitions of one topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicOffsets {
    /// Brokers have one from Kafka 2.8. Without it, `offsets` has only a route's starts that are not yet taken up.
    pub topic_id: Option<TopicId>,
    pub offsets: BTreeMap<i32, i64>,
    /// The partitions whose offsets in Kafka were behind these.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub behind: BTreeMap<i32, Behind>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub progress: BTreeMap<i32, Progress>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Behind {
    /// The group's offset in Kafka.
    pub committed: i64,
    pub last_read: Landmark,
}

/// A record. While its partition still has it, Kafka has not lost those before it and given their offsets to others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Landmark {
    pub offset: i64,
    /// `Record::job_id`, which depends on all of the record.
    pub id: JobId,
}

impl TopicOffsets {
    /// Whether the offsets are those of an earlier topic of the same name.
    pub fn is_outdated_by(&self, topic_id: Option<TopicId>) -> bool {
        self.topic_id.zip(topic_id).is_some_and(|(own, other)| own != other)
    }

    /// Where to read on in a partition whose offset in Kafka is `committed`, if that is still the one that could not be
    /// moved. Any other has been set since, perhaps by an operator who wants the records again.
    pub fn ahead_of(&self, partition: i32, committed: i64) -> Option<(i64, Landmark)> {
        let behind = self.behind.get(&partition).filter(|behind| behind.committed == committed)?;
        Some((behind.last_read.offset.saturating_add(1).min(*self.offsets.get(&partition)?), behind.last_read))
    }

    /// Keeps the partitions that other ingests read.
    fn update(&mut self, newer: Self) {
        if self.is_outdated_by(newer.topic_id) {
            *self = Self::default();
        }
        self.behind.retain(|id, _| !newer.offsets.contains_key(id));
        self.progress.retain(|id, _| !newer.offsets.contains_key(id));
        self.topic_id = newer.topic_id.or(self.topic_id);
        match self.topic_id {
            Some(_) => {
                self.offsets.extend(newer.offsets);
                self.behind.extend(newer.behind);
                self.progress.extend(newer.progress);
            }
            // Nothing would tell that the topic was made again, and an old offset would skip its first records.
            None => self.offsets.retain(|id, _| !newer.offsets.contains_key(id)),
        }
    }
}

/// A topic is one entry, so that a write adds one row to the catalog however many partitions have moved.
#[derive(Clone)]
pub struct OffsetStore {
    catalog: Catalog,
    /// Another group starts afresh, as it does in Kafka.
    group: String,
}

impl OffsetStore {
    pub fn new(catalog: Catalog, group: String) -> Self {
        Self { catalog, group }
    }

    /// The prefix is part of the catalog's format.
    fn key(&self, topic: &str) -> String {
        format!("places/{topic}/{}", self.group)
    }

    /// `None` if this group has never read the topic.
    pub async fn get(&self, topic: &str) -> Result<Option<TopicOffsets>, Error> {
        let (snapshot, key) = (in_time(self.catalog.load()).await?, self.key(topic));
        snapshot.get(&key).map(serde_json::from_str).transpose().map_err(|error| {
            Error(format!("the catalog's {key:?} holds no offsets ({error}); set the group's offsets in Kafka"))
        })
    }

    /// Records where a topic starts, unless it has saved offsets.
    pub async fn begin(&self, topic: &str, start: &TopicOffsets) -> Result<(), Error> {
        let key = self.key(topic);
        self.change(|seen| seen.get(&key).is_none().then(|| (key.clone(), start.clone())).into_iter().collect()).await
    }

    /// Writes what differs from the catalog. `current` is asked at each try, so that a slow write moves no offset back.
    pub async fn save(&self, current: impl Fn() -> BTreeMap<Name, TopicOffsets>) -> Result<(), Error> {
        self.change(|seen| {
            let updated = |(topic, newer): (Name, TopicOffsets)| {
                let key = self.key(&topic);
                let stored: Option<TopicOffsets> = seen.get(&key).and_then(|text| serde_json::from_str(text).ok());
                let mut saved = stored.clone().unwrap_or_default();
                saved.update(newer);
                (stored.as_ref() != Some(&saved)).then_some((key, saved))
            };
            current().into_iter().filter_map(updated).collect()
        })
        .await
    }

    async fn change(&self, changes: impl Fn(&Snapshot) -> Vec<(String, TopicOffsets)>) -> Result<(), Error> {
        let entry = |(key, saved)| (key, Some(serde_json::json!(saved).to_string()));
        in_time(self.catalog.update(|seen| changes(seen).into_iter().map(entry).collect())).await
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, StorageError>>) -> Result<T, Error> {
    within(TIMEOUT, "it", call).await.map_err(|error| Error(format!("the catalog is not available: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn saved(id: i64, offsets: &[(i32, i64)]) -> TopicOffsets {
        TopicOffsets { topic_id: Some((id, id)), offsets: offsets.iter().copied().collect(), ..TopicOffsets::default() }
    }

    #[tokio::test]
    async fn the_first_start_stands_and_ingests_share_an_entry_until_its_topic_is_made_again() {
        let catalog = Catalog::in_memory();
        let store = OffsetStore::new(catalog.clone(), "group".into());
        let save = async |saved: TopicOffsets| store.save(|| [("orders".into(), saved.clone())].into()).await.unwrap();
        store.begin("orders", &saved(1, &[(0, 5), (1, 6)])).await.unwrap();
        store.begin("orders", &saved(1, &[(0, 8), (1, 8)])).await.unwrap();
        save(saved(1, &[(1, 9)])).await;
        assert_eq!(store.get("orders").await, Ok(Some(saved(1, &[(0, 5), (1, 9)]))));
        assert_eq!(OffsetStore::new(catalog, "other".into()).get("orders").await, Ok(None));
        save(saved(2, &[(1, 1)])).await;
        assert_eq!(store.get("orders").await, Ok(Some(saved(2, &[(1, 1)]))));
    }

    #[test]
    fn a_saved_offset_passes_only_the_committed_one_that_it_was_ahead_of() {
        let mut stored = saved(1, &[(1, 7)]);
        let last_read = Landmark { offset: 8, id: JobId::from_bytes([1; 20]) };
        stored.update(TopicOffsets { behind: [(0, Behind { committed: 5, last_read })].into(), ..saved(1, &[(0, 9)]) });
        assert_eq!(
            [(0, 5), (0, 4), (0, 6), (1, 5)].map(|(id, at)| stored.ahead_of(id, at)),
            [Some((9, last_read)), None, None, None]
        );
        stored.update(saved(1, &[(0, 12)]));
        assert_eq!(stored.ahead_of(0, 5), None);
    }

    #[tokio::test]
    async fn a_topic_without_an_id_keeps_a_start_until_it_is_read_and_then_no_offset() {
        let store = OffsetStore::new(Catalog::in_memory(), "group".into());
        let saved = |offsets| TopicOffsets { topic_id: None, ..saved(0, offsets) };
        store.begin("orders", &saved(&[(0, 5), (1, 6)])).await.unwrap();
        store.save(|| [("orders".into(), saved(&[(1, 9), (2, 3)]))].into()).await.unwrap();
        store.begin("orders", &saved(&[(0, 20), (1, 20)])).await.unwrap();
        assert_eq!(store.get("orders").await, Ok(Some(saved(&[(0, 5)]))));
    }
}

//! Where an assigned partition starts: at the group's offset in Kafka, else at the one saved in the catalog, else at
//! its beginning. These calls block.

use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;

use super::group::GroupConsumer;
use super::offset_store::OffsetStore;
use super::pass::Progress;
use super::tracker::Partition;
use crate::Error;
use crate::kafka::topics;

/// Starts the partitions that had no offset when they were assigned. One topic's problem keeps no other waiting.
pub fn find(consumer: &GroupConsumer, store: &OffsetStore) -> Result<(), Error> {
    let without_start = consumer.context().dispatcher.tracker.lock().without_start();
    let find = |partitions: &[Partition]| {
        let topic = &partitions[0].0;
        let ids: Vec<_> = partitions.iter().map(|(_, id)| *id).collect();
        find_in(consumer, store, topic, &ids)
            .map_err(|cause| Error(format!("the topic {topic:?} waits until it is known where to go on: {cause}")))
    };
    without_start.chunk_by(|a, b| a.0 == b.0).map(find).collect::<Vec<_>>().into_iter().collect()
}

fn find_in(consumer: &GroupConsumer, store: &OffsetStore, topic: &str, ids: &[i32]) -> Result<(), Error> {
    let group = consumer.context();
    let failed = |error: KafkaError| Error(group.context.explain(&error));
    let start = |id: i32, offset: i64, progress: Option<Progress>| {
        let (partition, mut tracker) = ((topic.into(), id), group.dispatcher.tracker.lock());
        tracker.start_at(&partition, offset);
        tracker.set_progress(&partition, progress);
    };

    let mut unknown = ids.to_vec();
    let committed = topics::committed(consumer, ids.iter().map(|id| (topic, *id))).map_err(failed)?;
    for (_, id, offset) in topics::offsets(&committed).map_err(failed)? {
        start(
            id,
            offset,
            committed.find_partition(topic, id).and_then(|found| Progress::from_metadata(found.metadata())),
        );
        unknown.retain(|other| *other != id);
    }
    if unknown.is_empty() {
        return Ok(());
    }

    let saved = group.dispatcher.runtime.block_on(store.get(topic))?.unwrap_or_default();
    let topic_id = group.topic_id(consumer, topic).map_err(failed)?;
    if saved.topic_id.is_some() && topic_id.is_none() {
        return Err(Error("Kafka gives no id for it, so it may have been made again".to_owned()));
    }
    if !saved.is_outdated_by(topic_id) {
        for (&partition, &offset) in saved.offsets.iter().filter(|(id, _)| unknown.contains(id)) {
            tracing::info!(topic, partition, offset, "Kafka has no offset; starting at the one saved in the catalog");
            start(partition, offset, saved.progress.get(&partition).copied());
        }
        unknown.retain(|id| !saved.offsets.contains_key(id));
    }
    let beginnings = topics::bounds(consumer, unknown.iter().map(|id| (topic, *id)), Offset::Beginning);
    beginnings.map_err(failed)?.into_iter().for_each(|(_, id, offset)| start(id, offset, None));
    Ok(())
}

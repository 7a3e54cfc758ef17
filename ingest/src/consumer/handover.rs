//! What a reader has handed to the Directors but could not commit, as while Kafka was down. It leaves word of that in the
//! catalog, so that a partition's next reader does not repeat those jobs. These calls block; if one fails, the records
//! are read again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use centrifuge_schemas::Name;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Message, Offset};
use tokio::runtime::Handle;

use super::offset_store::{Landmark, OffsetStore, TopicOffsets};
use super::tracker::Partition;
use crate::kafka::{Context, topics, with_record};
use crate::{Error, KafkaOptions};

/// How long a rebalance waits for the catalog, and for the records that confirm what it says.
const CATALOG_TIMEOUT: Duration = Duration::from_secs(1);
const KAFKA_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Handover {
    pub options: KafkaOptions,
    pub store: OffsetStore,
    pub runtime: Handle,
}

impl Handover {
    pub fn leave(&self, read: &BTreeMap<Name, TopicOffsets>) -> Result<(), Error> {
        let is_behind = read.values().any(|topic| !topic.behind.is_empty());
        if is_behind { self.ask_catalog(self.store.save(|| read.clone())) } else { Ok(()) }
    }

    /// Where to read on, in those partitions in which that is past the `committed` offset.
    pub fn take_up(&self, committed: &BTreeMap<Partition, i64>) -> Result<BTreeMap<Partition, i64>, Error> {
        let mut ahead = BTreeMap::new();
        for topic in committed.keys().map(|(topic, _)| topic).collect::<BTreeSet<_>>() {
            let saved = self.ask_catalog(self.store.get(topic))?.unwrap_or_default();
            for (partition, offset) in committed.iter().filter(|((name, _), _)| name == topic) {
                ahead.extend(saved.ahead_of(partition.1, *offset).map(|found| (partition.clone(), found)));
            }
        }
        if ahead.is_empty() {
            return Ok(BTreeMap::new());
        }
        let reader: BaseConsumer<Context> = self.options.consumer(&[], Context::default())?;
        confirmed(&reader, ahead).map_err(|error| Error(reader.context().explain(&error)))
    }

    fn ask_catalog<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let answer = self.runtime.block_on(async { tokio::time::timeout(CATALOG_TIMEOUT, call).await });
        answer.map_err(|_| Error("the catalog did not answer in time".into()))?
    }
}

/// The offsets in the partitions that still have their landmarks. A broker that has crashed may have lost the end of one.
fn confirmed(
    reader: &BaseConsumer<Context>,
    mut unchecked: BTreeMap<Partition, (i64, Landmark)>,
) -> KafkaResult<BTreeMap<Partition, i64>> {
    let wanted = unchecked.iter().map(|((topic, id), (_, landmark))| (&**topic, *id, Offset::Offset(landmark.offset)));
    reader.assign(&topics::list(wanted)?)?;
    let (deadline, mut confirmed) = (Instant::now() + KAFKA_TIMEOUT, BTreeMap::new());
    while !unchecked.is_empty()
        && let Some(message) = deadline.checked_duration_since(Instant::now()).and_then(|left| reader.poll(left))
    {
        let message = message?;
        let partition = (Name::from(message.topic()), message.partition());
        if let Some((next, landmark)) = unchecked.remove(&partition) {
            reader.pause(&topics::list([(message.topic(), message.partition(), Offset::Invalid)])?)?;
            if with_record(&partition.0, &message, |record| record.job_id() == landmark.id) {
                confirmed.insert(partition, next);
            }
        }
    }
    Ok(confirmed)
}

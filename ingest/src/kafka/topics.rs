//! Finding topics, and offsets in them. These calls block.

use std::time::Duration;

use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use crate::Error;

/// How long a broker may take over a question.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// The same for a new client, whose TLS and SASL handshakes come first.
pub const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

/// A topic, a partition and an offset.
pub type Position = (String, i32, i64);

/// The topic's partitions, or `None` if it does not exist. Asking never creates it.
pub fn partitions<C: ClientContext>(client: &Client<C>, topic: &str) -> KafkaResult<Option<Vec<i32>>> {
    let metadata = client.fetch_metadata(Some(topic), REQUEST_TIMEOUT)?;
    let Some(found) = metadata.topics().first() else { return Ok(None) };
    match found.error().map(RDKafkaErrorCode::from) {
        None => Ok(Some(found.partitions().iter().map(|partition| partition.id()).collect())),
        Some(RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::UnknownTopic) => Ok(None),
        Some(code) => Err(KafkaError::MetadataFetch(code)),
    }
}

pub fn list<'a>(partitions: impl IntoIterator<Item = (&'a str, i32, Offset)>) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (topic, partition, offset) in partitions {
        list.add_partition(topic, partition).set_offset(offset)?;
    }
    Ok(list)
}

/// The partitions of an answer that have an offset.
pub fn offsets(list: &TopicPartitionList) -> KafkaResult<Vec<Position>> {
    let mut found = Vec::new();
    for element in list.elements() {
        element.error()?;
        if let Offset::Offset(offset) = element.offset() {
            found.push((element.topic().to_owned(), element.partition(), offset));
        }
    }
    Ok(found)
}

/// The offsets of the consumer's group, for [`offsets`].
pub fn committed<'a, C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    partitions: impl IntoIterator<Item = (&'a str, i32)>,
) -> KafkaResult<TopicPartitionList> {
    let wanted = list(partitions.into_iter().map(|(topic, partition)| (topic, partition, Offset::Invalid)))?;
    consumer.committed_offsets(wanted, REQUEST_TIMEOUT)
}

/// The same for partitions of one topic, leaving out those that have none.
pub fn committed_in<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    topic: &str,
    ids: &[i32],
) -> KafkaResult<Vec<Position>> {
    offsets(&committed(consumer, ids.iter().map(|id| (topic, *id)))?)
}

/// Asks for the `Offset::Beginning` or `Offset::End` of many partitions at once.
pub fn bounds<'a, C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    partitions: impl IntoIterator<Item = (&'a str, i32)>,
    bound: Offset,
) -> KafkaResult<Vec<Position>> {
    let wanted = list(partitions.into_iter().map(|(topic, partition)| (topic, partition, bound)))?;
    if wanted.count() == 0 {
        return Ok(Vec::new());
    }
    offsets(&consumer.offsets_for_times(wanted, REQUEST_TIMEOUT)?)
}

/// Runs one of librdkafka's blocking calls off the async threads.
pub async fn blocking<T: Send + 'static>(call: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(call).await.map_err(|error| Error(error.to_string()))?
}

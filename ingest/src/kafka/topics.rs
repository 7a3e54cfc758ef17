//! Finding topics, and creating Centrifuge's own two. These calls block.

use std::time::{Duration, Instant};

use centrifuge_schemas::limits;
use centrifuge_schemas::route::Route;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use tokio::runtime::Handle;

use super::{Context, KafkaOptions, Producer, blocking};
use crate::Error;

/// How long a broker may take over a question.
pub const ANSWER: Duration = Duration::from_secs(5);
/// The same for a new client, whose TLS and SASL handshakes come first.
pub const FIRST_ANSWER: Duration = Duration::from_secs(20);
/// Room for the largest job in the JSON form, as in an intake request.
const JOB_BYTES: usize = limits::INTAKE_BYTES;
/// Room for a copy of the largest record, with its cause.
pub const REJECT_BYTES: usize = JOB_BYTES + (1 << 20);
/// The record that `send` and `replay` make of the largest job.
const RAW_JOB_BYTES: usize = limits::PAYLOAD_BYTES + 2 * limits::HEADER_BYTES;
/// Ingests can share the jobs topic up to this number. Directors do not depend on it.
const JOB_PARTITIONS: i32 = 6;

/// The topic's partitions, or `None` if it does not exist. Asking never creates it.
pub fn partitions<C: ClientContext>(client: &Client<C>, topic: &str) -> KafkaResult<Option<Vec<i32>>> {
    let metadata = client.fetch_metadata(Some(topic), ANSWER)?;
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
pub fn offsets(list: &TopicPartitionList) -> KafkaResult<Vec<(String, i32, i64)>> {
    let mut found = Vec::new();
    for element in list.elements() {
        element.error()?;
        if let Offset::Offset(offset) = element.offset() {
            found.push((element.topic().to_owned(), element.partition(), offset));
        }
    }
    Ok(found)
}

/// Asks for the `Offset::Beginning` or `Offset::End` of many partitions at once.
pub fn bounds<'a, C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    partitions: impl IntoIterator<Item = (&'a str, i32)>,
    bound: Offset,
) -> KafkaResult<Vec<(String, i32, i64)>> {
    let wanted = list(partitions.into_iter().map(|(topic, partition)| (topic, partition, bound)))?;
    if wanted.count() == 0 {
        return Ok(Vec::new());
    }
    offsets(&consumer.offsets_for_times(wanted, ANSWER)?)
}

impl KafkaOptions {
    pub(crate) fn unanswered(&self, topic: &str, cause: &str) -> Error {
        Error(format!("cannot look up the topic {topic:?} in Kafka at {}: {cause}", self.brokers))
    }

    fn missing(topic: &str) -> Error {
        Error(format!("the Kafka topic {topic:?} does not exist; create it, or set kafka.create_topics = true"))
    }

    /// Makes sure that the jobs topic or the rejects topic exists.
    pub(crate) fn ensure_topic(&self, topic: &str, exists: impl Fn(&str) -> Result<bool, Error>) -> Result<(), Error> {
        if exists(topic)? {
            return Ok(());
        }
        if !self.create_topics {
            return Err(Self::missing(topic));
        }
        self.create_topic(topic)?;
        // Brokers learn of a new topic a moment after the controller has made it.
        let deadline = Instant::now() + ANSWER;
        while !matches!(exists(topic), Ok(true)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    fn create_topic(&self, topic: &str) -> Result<(), Error> {
        let (count, bytes) = if topic == self.topic { (JOB_PARTITIONS, JOB_BYTES) } else { (1, REJECT_BYTES) };
        let bytes = bytes.to_string();
        let wanted = NewTopic::new(topic, count, TopicReplication::Fixed(-1)).set("max.message.bytes", &bytes);
        let admin: AdminClient<Context> = self.client(&[], &[], Context::default())?;
        let options = AdminOptions::new().request_timeout(Some(FIRST_ANSWER)).operation_timeout(Some(2 * ANSWER));
        let cause = match Handle::current().block_on(admin.create_topics([&wanted], &options)).as_deref() {
            Ok([Err((_, RDKafkaErrorCode::TopicAlreadyExists))]) => return Ok(()),
            Ok([Err((_, code))]) => code.to_string(),
            Err(error) => error.to_string(),
            Ok(_) => {
                tracing::info!(topic, partitions = count, "created the Kafka topic");
                return Ok(());
            }
        };
        Err(Error(format!(
            "cannot create the Kafka topic {topic:?}: {cause}; create it with max.message.bytes={bytes}"
        )))
    }

    /// Tries the brokers and every topic, and changes nothing. Returns what is worth a warning.
    pub async fn check(&self, routes: &[Route]) -> Result<Vec<String>, Error> {
        let (options, routes) = (self.clone(), routes.to_vec());
        blocking(move || options.check_topics(&routes)).await
    }

    fn check_topics(&self, routes: &[Route]) -> Result<Vec<String>, Error> {
        let producer = Producer::new(self.clone(), false);
        let mut warnings = Vec::new();
        for topic in [&self.topic, &self.rejects_topic] {
            match producer.has_topic(topic)? {
                true => warnings.extend(self.too_small(topic)),
                false if self.create_topics => {}
                false => return Err(Self::missing(topic)),
            }
        }
        for route in routes {
            if !producer.has_topic(&route.topic)? {
                return Err(Error(format!("the routed Kafka topic {:?} does not exist", route.topic)));
            }
        }
        Ok(warnings)
    }

    /// Says nothing where the topic's settings may not be read.
    fn too_small(&self, topic: &str) -> Option<String> {
        let admin: AdminClient<Context> = self.client(&[], &[], Context::default()).ok()?;
        let options = AdminOptions::new().request_timeout(Some(ANSWER));
        let described =
            Handle::current().block_on(admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options));
        let limit: usize = described.ok()?.pop()?.ok()?.get("max.message.bytes")?.value.as_ref()?.parse().ok()?;
        (limit < RAW_JOB_BYTES).then(|| {
            format!("the topic {topic:?} takes records of up to {limit} bytes; the largest jobs need max.message.bytes={JOB_BYTES}")
        })
    }
}

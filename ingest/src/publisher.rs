//! Where `send` and `replay` put jobs: the jobs topic, or the HTTP intake, through the API's client.

use async_trait::async_trait;
use centrifuge_schemas::form::{Record, raw_headers};
use centrifuge_schemas::{Job, JobId, Name, Timestamp};
use futures_util::future::join_all;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::FutureRecord;

use crate::kafka::{OwnTopic, Producer, blocking, is_too_large};
use crate::{Error, KafkaOptions};

/// May 2014. The in-memory broker answers with a made-up time before it.
const EARLIEST_APPEND_TIME: i64 = 1_400_000_000_000;

#[async_trait]
pub trait Publisher: Send + Sync {
    /// One outcome for each job of a batch, in order.
    async fn publish(&self, jobs: &[Job]) -> Vec<Outcome>;
}

/// What became of one job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Acknowledged, and known from now on by this id.
    Published(JobId),
    /// This job will not be taken; others may.
    Refused(String),
    /// Not taken, only because another job of the batch was refused.
    Withheld,
    /// Nothing more can be published.
    Failed(String),
}

/// Publishes to the jobs topic.
pub struct TopicPublisher {
    producer: Producer,
    topic: Name,
}

impl TopicPublisher {
    /// Fails unless Kafka answers and has the jobs topic, which is created if the options allow it.
    pub async fn open(options: &KafkaOptions) -> Result<Self, Error> {
        let (options, producer) = (options.clone(), Producer::new(options.clone(), true));
        blocking(move || {
            OwnTopic::jobs(&options).ensure(|topic| producer.has_topic(topic))?;
            Ok(Self { producer, topic: options.topic.into() })
        })
        .await
    }
}

#[async_trait]
impl Publisher for TopicPublisher {
    async fn publish(&self, jobs: &[Job]) -> Vec<Outcome> {
        join_all(jobs.iter().map(|job| produce(&self.producer, &self.topic, job))).await
    }
}

/// Only an ordered job's record has a key, so that the others of one source spread over the partitions.
async fn produce(producer: &Producer, topic: &Name, job: &Job) -> Outcome {
    let (headers, sent_at) = (raw_headers(job), Timestamp::now().as_micros() / 1000);
    let key = job.order_key().map(|key| key.as_bytes());
    let record = || {
        let add = |all: OwnedHeaders, (key, value): &(String, _)| {
            all.insert(Header { key, value: Some(AsRef::<[u8]>::as_ref(value)) })
        };
        let headers = headers.iter().fold(OwnedHeaders::new_with_capacity(headers.len()), add);
        FutureRecord { key, ..FutureRecord::to(topic).payload(&job.payload[..]).timestamp(sent_at).headers(headers) }
    };
    match producer.send(record).await {
        Ok(delivery) => {
            // The job's id follows from the record as the consumer will read it.
            let headers: Vec<_> = headers.iter().map(|(name, value)| (name.as_bytes(), Some(&**value))).collect();
            let timestamp = delivery.timestamp.to_millis().filter(|at| *at > EARLIEST_APPEND_TIME).unwrap_or(sent_at);
            let (partition, offset, value) = (delivery.partition, delivery.offset, Some(&job.payload[..]));
            Outcome::Published(Record { topic, partition, offset, timestamp, key, value, headers: &headers }.job_id())
        }
        Err(error) if is_too_large(&error) => Outcome::Refused(format!(
            "Kafka refuses it as too large (its body has {} bytes); raise max.message.bytes of the topic {topic:?}",
            job.payload.len()
        )),
        Err(error) => {
            let cause = producer.context.explain(&error);
            match error.rdkafka_error_code() {
                Some(RDKafkaErrorCode::InvalidRecord) => Outcome::Refused(format!("Kafka refuses it: {cause}")),
                _ => Outcome::Failed(format!("cannot publish to the Kafka topic {topic:?}: {cause}")),
            }
        }
    }
}

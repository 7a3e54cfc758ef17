//! The sink that is `kafka.outcomes_topic`.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use centrifuge_schemas::{JobId, JobOutcome};
use centrifuge_storage::StorageError;
use centrifuge_storage::jobdb::Mark;
use centrifuge_storage::sink::Sink;
use parking_lot::Mutex;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};

use crate::kafka::{Context, OwnTopic, Producer, blocking};
use crate::{Error, KafkaOptions};

/// Readers want outcomes soon, and each write costs the JobDB a row.
const DELAY: Duration = Duration::from_millis(200);
/// A few batches' worth.
const MAX_REMEMBERED: usize = 200_000;

const PROPERTIES: &[(&str, &str)] = &[
    ("acks", "all"),
    ("compression.type", "lz4"),
    // As Java's clients do, so that the topic can be joined with others that are keyed by the source.
    ("partitioner", "murmur2_random"),
    // A write hands over all its records within this time.
    ("linger.ms", "20"),
    // The caller tries again, and says meanwhile what is wrong.
    ("message.timeout.ms", "10000"),
];

pub struct TopicSink(Arc<Topic>);

struct Topic {
    name: String,
    options: KafkaOptions,
    producer: FutureProducer<Context>,
    context: Context,
    /// It was there at the last look, and no write has failed since.
    exists: AtomicBool,
    /// Of writes that failed in part. While one partition is down, the others would get the same records again and again.
    acknowledged: Mutex<HashSet<JobId>>,
}

impl TopicSink {
    /// `None` unless the options name a topic. It waits for no broker.
    pub fn new(options: &KafkaOptions) -> Result<Option<Self>, Error> {
        let Some(name) = options.outcomes_topic.clone() else { return Ok(None) };
        let (context, exists, acknowledged): (Context, _, _) = Default::default();
        let producer = options.client(PROPERTIES, &[], context.clone())?;
        Ok(Some(Self(Arc::new(Topic { name, options: options.clone(), producer, context, exists, acknowledged }))))
    }
}

impl Topic {
    /// Hands the records to the producer. It blocks.
    fn enqueue(&self, outcomes: &[Arc<JobOutcome>]) -> Result<Vec<(JobId, KafkaResult<DeliveryFuture>)>, Error> {
        if !self.exists.load(Ordering::Relaxed) {
            let asker = Producer::new(self.options.clone(), false);
            OwnTopic::outcomes(&self.options).map_or(Ok(()), |topic| topic.ensure(|name| asker.has_topic(name)))?;
            self.exists.store(true, Ordering::Relaxed);
        }
        let (acknowledged, mut json) = (self.acknowledged.lock(), Vec::new());
        let send = |outcome: &Arc<JobOutcome>| {
            json.clear();
            outcome.write_event(&mut json).map_err(|error| Error(error.to_string()))?;
            let record = FutureRecord::to(&self.name).key(&*outcome.source).payload(&json);
            let record = record.timestamp(outcome.end.at.as_micros() / 1000);
            Ok((outcome.id, self.producer.send_result(record).map_err(|(error, _)| error)))
        };
        outcomes.iter().filter(|outcome| !acknowledged.contains(&outcome.id)).map(send).collect()
    }
}

async fn acknowledgement(delivery: KafkaResult<DeliveryFuture>) -> KafkaResult<()> {
    delivery?.await.map_err(|_| KafkaError::Canceled)?.map(drop).map_err(|(error, _)| error)
}

#[async_trait]
impl Sink for TopicSink {
    fn mark(&self) -> Mark {
        Mark::Topic
    }

    fn describe(&self) -> String {
        format!("the Kafka topic {:?}", self.0.name)
    }

    fn delay(&self) -> Duration {
        DELAY
    }

    async fn write(&self, outcomes: &[Arc<JobOutcome>]) -> Result<(), StorageError> {
        let (topic, batch) = (self.0.clone(), outcomes.to_vec());
        let deliveries = blocking(move || topic.enqueue(&batch)).await;
        let (mut written, mut failure) = (Vec::new(), None);
        // The last record is acknowledged about last, so there is one wait and not one for each.
        for (id, delivery) in deliveries.map_err(|error| StorageError::Unavailable(error.0))?.into_iter().rev() {
            match acknowledgement(delivery).await {
                Ok(()) => written.push(id),
                Err(error) => failure = Some(error),
            }
        }
        let mut acknowledged = self.0.acknowledged.lock();
        let Some(error) = failure else {
            if !acknowledged.is_empty() {
                outcomes.iter().for_each(|outcome| _ = acknowledged.remove(&outcome.id));
            }
            return Ok(());
        };
        if acknowledged.len() > MAX_REMEMBERED {
            acknowledged.clear();
        }
        acknowledged.extend(written);
        self.0.exists.store(false, Ordering::Relaxed);
        Err(StorageError::Unavailable(self.0.context.explain(&error)))
    }
}

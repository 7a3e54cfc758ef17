//! The sink that is `kafka.outcomes_topic`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use centrifuge_schemas::pair::PairEvent;
use centrifuge_schemas::{JobId, JobOutcome, RecordWriter, Timestamp};
use centrifuge_storage::StorageError;
use centrifuge_storage::jobdb::Mark;
use centrifuge_storage::sink::Sink;
use parking_lot::Mutex;
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseRecord, ThreadedProducer};
use tokio::sync::mpsc::unbounded_channel;

use crate::kafka::receipts::{Failures, Receipt, Receipts};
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
    producer: ThreadedProducer<Receipts>,
    context: Context,
    /// It was there at the last look, and no write has failed since.
    exists: AtomicBool,
    /// Of writes that failed in part. While one partition is down, the others would get the same records again and again.
    acknowledged: Mutex<HashSet<Ending>>,
}

impl TopicSink {
    /// `None` unless the options name a topic. It waits for no broker.
    pub fn new(options: &KafkaOptions) -> Result<Option<Self>, Error> {
        let Some(name) = options.outcomes_topic.clone() else { return Ok(None) };
        let (context, exists, acknowledged): (Context, _, _) = Default::default();
        let producer =
            options.client(PROPERTIES, &[("delivery.report.only.error", "false")], Receipts(context.clone()))?;
        Ok(Some(Self(Arc::new(Topic { name, options: options.clone(), producer, context, exists, acknowledged }))))
    }
}

impl Topic {
    /// It blocks.
    fn ensure(&self) -> Result<(), Error> {
        if !self.exists.load(Ordering::Relaxed) {
            let asker = Producer::new(self.options.clone(), false);
            OwnTopic::outcomes(&self.options).map_or(Ok(()), |topic| topic.ensure(|name| asker.has_topic(name)))?;
            self.exists.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    fn send(&self, source: &str, json: &[u8], at: Timestamp, receipt: Box<Receipt>) {
        let record = BaseRecord::with_opaque_to(&self.name, receipt).key(source).payload(json);
        if let Err((error, record)) = self.producer.send(record.timestamp(at.as_micros() / 1000)) {
            record.delivery_opaque.fail(error);
        }
    }

    fn failure(&self, error: &KafkaError) -> StorageError {
        self.exists.store(false, Ordering::Relaxed);
        StorageError::Unavailable(self.context.explain(error))
    }

    /// Hands the records to the producer, and returns the indices of the outcomes that it has sent. It blocks.
    fn enqueue(&self, outcomes: &[Arc<JobOutcome>], failures: &Failures) -> Result<Vec<usize>, Error> {
        self.ensure()?;
        let (acknowledged, mut writer) = (self.acknowledged.lock(), RecordWriter::default());
        let send = |(index, outcome): (usize, &Arc<JobOutcome>)| {
            let json = writer.write(outcome).map_err(|error| Error(error.to_string()))?;
            self.send(&outcome.source, json, outcome.end.at, Receipt::new(index, failures));
            Ok(index)
        };
        outcomes.iter().enumerate().filter(|(_, outcome)| !acknowledged.contains(&ending(outcome))).map(send).collect()
    }
}

/// A job that was sent twice has two.
type Ending = (JobId, Timestamp);

fn ending(outcome: &JobOutcome) -> Ending {
    (outcome.id, outcome.end.at)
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
        let (topic, batch, (failures, mut reports)) = (self.0.clone(), outcomes.to_vec(), unbounded_channel());
        let sent = blocking(move || topic.enqueue(&batch, &failures)).await;
        let sent = sent.map_err(|error| StorageError::Unavailable(error.0))?;
        let mut failed = HashMap::new();
        while let Some((index, error)) = reports.recv().await {
            failed.insert(index, error);
        }
        let mut acknowledged = self.0.acknowledged.lock();
        let Some(error) = failed.values().next() else {
            if !acknowledged.is_empty() {
                outcomes.iter().for_each(|outcome| _ = acknowledged.remove(&ending(outcome)));
            }
            return Ok(());
        };
        if acknowledged.len() > MAX_REMEMBERED {
            acknowledged.clear();
        }
        acknowledged
            .extend(sent.iter().filter(|index| !failed.contains_key(index)).map(|index| ending(&outcomes[*index])));
        Err(self.0.failure(error))
    }

    async fn write_events(&self, events: &[PairEvent]) -> Result<(), StorageError> {
        let (topic, events, (failures, mut reports)) = (self.0.clone(), events.to_vec(), unbounded_channel());
        let enqueue = move || {
            topic.ensure()?;
            events.iter().enumerate().try_for_each(|(index, event)| {
                let json = serde_json::to_vec(event).map_err(|error| Error(error.to_string()))?;
                topic.send(&event.source, &json, event.at, Receipt::new(index, &failures));
                Ok(())
            })
        };
        blocking(enqueue).await.map_err(|error| StorageError::Unavailable(error.0))?;
        reports.recv().await.map_or(Ok(()), |(_, error)| Err(self.0.failure(&error)))
    }
}

//! Topics, records and group offsets, seen through a stock client.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tokio::task::spawn_blocking;

use crate::wait_for;

const TIMEOUT: Duration = Duration::from_secs(30);
/// Room for the largest job, base64-encoded.
const LARGEST_RECORD: &str = "33554432";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub key: Option<Vec<u8>>,
    /// `None` is a tombstone.
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Record {
    pub fn new(value: impl Into<Vec<u8>>) -> Self {
        Self { value: Some(value.into()), ..Self::default() }
    }

    pub fn with_key(self, key: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    pub fn with_header(mut self, name: &str, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.to_owned(), Some(value.into())));
        self
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().find(|(key, _)| key == name)?;
        str::from_utf8(value.as_ref()?).ok()
    }

    fn from_message(message: &BorrowedMessage) -> Self {
        let headers = message.headers().into_iter().flat_map(|headers| headers.iter());
        Self {
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers: headers.map(|header| (header.key.to_owned(), header.value.map(Vec::from))).collect(),
        }
    }
}

#[derive(Clone)]
pub struct Kafka {
    brokers: String,
}

impl Kafka {
    pub fn new(brokers: &str) -> Self {
        Self { brokers: brokers.to_owned() }
    }

    /// The start of any client's settings.
    pub fn client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("message.max.bytes", LARGEST_RECORD);
        config.set("reconnect.backoff.max.ms", "1000");
        config
    }

    fn admin(&self) -> Result<AdminClient<DefaultClientContext>> {
        Ok(self.client_config().create()?)
    }

    /// Returns once every partition has a leader.
    pub async fn create_topic(&self, topic: &str, partitions: i32) -> Result<()> {
        let new = NewTopic::new(topic, partitions, TopicReplication::Fixed(1)).set("max.message.bytes", LARGEST_RECORD);
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
        let admin = self.admin()?;
        let outcomes = admin.create_topics([&new], &options).await;
        for outcome in outcomes.context("cannot reach Kafka; is `compose/stack up` done?")? {
            outcome.map_err(|(topic, code)| anyhow!("cannot create topic {topic}: {code}"))?;
        }
        let offsets = self.offsets(topic, "loadtest-reader")?;
        wait_for("the new topic's leaders", TIMEOUT, async || Ok(offsets.ends().await?.len() == partitions as usize))
            .await
    }

    /// Deletes the topics whose name starts with `prefix`.
    pub async fn delete_topics(&self, prefix: &str) -> Result<()> {
        let admin = self.admin()?;
        let metadata = admin.inner().fetch_metadata(None, TIMEOUT)?;
        let names: Vec<_> =
            metadata.topics().iter().map(|topic| topic.name()).filter(|name| name.starts_with(prefix)).collect();
        if !names.is_empty() {
            for outcome in admin.delete_topics(&names, &AdminOptions::new().request_timeout(Some(TIMEOUT))).await? {
                outcome.map_err(|(topic, code)| anyhow!("cannot delete topic {topic}: {code}"))?;
            }
        }
        Ok(())
    }

    /// Deletes a group and its offsets, as Kafka does when it has been idle for long. Fails while it has a member.
    pub async fn delete_group(&self, group: &str) -> Result<()> {
        let (admin, options) = (self.admin()?, AdminOptions::new().request_timeout(Some(TIMEOUT)));
        for outcome in admin.delete_groups(&[group], &options).await? {
            match outcome {
                Ok(_) | Err((_, RDKafkaErrorCode::GroupIdNotFound)) => {}
                Err((group, code)) => return Err(anyhow!("cannot delete group {group}: {code}")),
            }
        }
        Ok(())
    }

    /// Publishes `records` in order, and waits for their acknowledgements.
    pub async fn produce(&self, topic: &str, records: &[Record]) -> Result<()> {
        let producer: FutureProducer = self.client_config().set("enable.idempotence", "true").create()?;
        for chunk in records.chunks(10_000) {
            let mut deliveries = Vec::new();
            for record in chunk {
                let headers = record.headers.iter().fold(OwnedHeaders::new(), |headers, (key, value)| {
                    headers.insert(Header { key, value: value.as_ref() })
                });
                let mut outgoing = FutureRecord::<[u8], [u8]>::to(topic).headers(headers);
                (outgoing.key, outgoing.payload) = (record.key.as_deref(), record.value.as_deref());
                deliveries.push(producer.send_result(outgoing).map_err(|(error, _)| error)?);
            }
            for delivery in deliveries {
                delivery.await?.map_err(|(error, _)| error)?;
            }
        }
        Ok(())
    }

    /// Every record that the topic has now; none if there is no such topic.
    pub async fn read(&self, topic: &str) -> Result<Vec<Record>> {
        let offsets = self.offsets(topic, "loadtest-reader")?;
        spawn_blocking(move || offsets.read_all()).await?
    }

    /// A view of `group`'s progress, which does not join it.
    pub fn offsets(&self, topic: &str, group: &str) -> Result<Offsets> {
        let mut config = self.client_config();
        config.set("group.id", group).set("enable.auto.commit", "false").set("enable.partition.eof", "true");
        Ok(Offsets { consumer: Arc::new(config.set("fetch.wait.max.ms", "20").create()?), topic: topic.to_owned() })
    }
}

#[derive(Clone)]
pub struct Offsets {
    consumer: Arc<BaseConsumer>,
    topic: String,
}

impl Offsets {
    /// The end of each partition.
    pub async fn ends(&self) -> Result<Vec<i64>> {
        let this = self.clone();
        let end = move |partition| Ok(this.consumer.fetch_watermarks(&this.topic, partition, TIMEOUT)?.1);
        let this = self.clone();
        spawn_blocking(move || (0..this.partitions()?.count() as i32).map(end).collect()).await?
    }

    /// The group's offset in each partition; 0 where it has none.
    pub async fn committed(&self) -> Result<Vec<i64>> {
        let this = self.clone();
        spawn_blocking(move || {
            let list = this.consumer.committed_offsets(this.partitions()?, TIMEOUT)?;
            Ok(list.elements().iter().map(|element| element.offset().to_raw().unwrap_or(0).max(0)).collect())
        })
        .await?
    }

    /// Records that the group has not committed.
    pub async fn lag(&self) -> Result<u64> {
        let committed: i64 = self.committed().await?.iter().sum();
        Ok((self.ends().await?.iter().sum::<i64>() - committed).max(0) as u64)
    }

    pub async fn wait_caught_up(&self, deadline: Duration) -> Result<()> {
        wait_for(&format!("the group to reach the end of {}", self.topic), deadline, async || {
            let lag = self.lag().await?;
            ensure!(lag == 0, "it is {lag} records behind");
            Ok(true)
        })
        .await
    }

    fn partitions(&self) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for topic in self.consumer.fetch_metadata(Some(&self.topic), TIMEOUT)?.topics() {
            match topic.error().map(RDKafkaErrorCode::from) {
                None | Some(RDKafkaErrorCode::UnknownTopicOrPartition) => {}
                Some(code) => return Err(anyhow!("topic {}: {code}", self.topic)),
            }
            for partition in 0..topic.partitions().len() {
                list.add_partition_offset(&self.topic, partition as i32, Offset::Beginning)?;
            }
        }
        Ok(list)
    }

    fn read_all(&self) -> Result<Vec<Record>> {
        let partitions = self.partitions()?;
        self.consumer.assign(&partitions)?;
        let (mut records, mut unfinished, started) = (Vec::new(), partitions.count(), Instant::now());
        while unfinished > 0 {
            ensure!(started.elapsed() < TIMEOUT * 4, "could not read {} to its end", self.topic);
            match self.consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => records.push(Record::from_message(&message)),
                Some(Err(KafkaError::PartitionEOF(_))) => unfinished -= 1,
                Some(Err(error)) => return Err(error.into()),
                None => {}
            }
        }
        Ok(records)
    }
}

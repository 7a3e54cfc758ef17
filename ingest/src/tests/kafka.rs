use std::collections::BTreeMap;
use std::sync::Arc;

use centrifuge_cluster::Tracer;
use centrifuge_cluster::registry::{Fleet, LocalRegistry};
use centrifuge_schemas::route::Route;
use centrifuge_storage::catalog::Catalog;
use futures_util::future::join_all;
use prometheus_client::registry::Registry;
use rdkafka::Offset;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::FutureRecord;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::directors::{Directors, until};
use crate::kafka::{Context, Producer, topics};
use crate::{ConsumerParts, Error, KafkaOptions, Readiness, consume};

/// Topics and a group of one test's own.
pub struct Kafka {
    pub options: KafkaOptions,
    pub admin: AdminClient<Context>,
    producer: Producer,
    observer: BaseConsumer<Context>,
}

pub fn options(brokers: String) -> KafkaOptions {
    let group = format!("ingest-test-{:x}", rand::random::<u64>());
    let (topic, rejects_topic) = (format!("{group}.jobs"), format!("{group}.rejects"));
    KafkaOptions {
        msk_iam: None,
        brokers,
        topic,
        rejects_topic,
        outcomes_topic: None,
        group,
        create_topics: true,
        properties: BTreeMap::new(),
    }
}

impl Kafka {
    /// With a jobs topic of this many partitions, which takes records of up to `bytes`.
    pub async fn new(partitions: i32, bytes: usize) -> Self {
        let options = options(std::env::var("KAFKA_BROKERS").expect("run the tests with compose/stack test"));
        let kafka = Self {
            admin: options.client(&[], &[], Context::default()).unwrap(),
            producer: Producer::new(options.clone(), true),
            observer: options.consumer(&[], Context::default()).unwrap(),
            options,
        };
        kafka.create(&kafka.options.topic, partitions, bytes).await;
        kafka
    }

    pub async fn create(&self, topic: &str, partitions: i32, bytes: usize) {
        let bytes = bytes.to_string();
        let wanted = NewTopic::new(topic, partitions, TopicReplication::Fixed(1)).set("max.message.bytes", &bytes);
        self.admin.create_topics([&wanted], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    }

    pub async fn produce(&self, topic: &str, records: impl IntoIterator<Item = (i32, String)>) {
        let send = async |(partition, value): (i32, String)| {
            self.producer.send(|| FutureRecord::to(topic).partition(partition).payload(value.as_bytes())).await.unwrap()
        };
        join_all(records.into_iter().map(send)).await;
    }

    /// The sum of the group's offsets in the jobs topic.
    pub fn committed(&self, partitions: i32) -> i64 {
        let wanted =
            topics::list((0..partitions).map(|id| (self.options.topic.as_str(), id, Offset::Invalid))).unwrap();
        let answer = self.observer.committed_offsets(wanted, 6 * topics::REQUEST_TIMEOUT).unwrap();
        topics::offsets(&answer).unwrap().iter().map(|(.., offset)| offset).sum()
    }
}

pub struct Ingest {
    pub fleet: Fleet,
    pub readiness: Readiness,
    metrics: Registry,
    stop: CancellationToken,
    running: JoinHandle<Result<(), Error>>,
    _data: tempfile::TempDir,
}

impl Ingest {
    pub fn start(options: &KafkaOptions, routes: &[Route], directors: &Directors) -> Self {
        Self::start_on(Catalog::in_memory(), options, routes, directors)
    }

    pub fn start_on(catalog: Catalog, options: &KafkaOptions, routes: &[Route], directors: &Directors) -> Self {
        let (data, stop, mut metrics) = (tempfile::tempdir().unwrap(), CancellationToken::new(), Registry::default());
        let fleet = Fleet::new(Arc::new(LocalRegistry::open(data.path(), "test").unwrap()), Vec::new(), catalog);
        let (shapers, settings, fan_out) = (
            crate::shape::Shapers::new(routes, None, &Default::default()).unwrap(),
            watch::channel(Arc::default()).1,
            directors.fan_out(),
        );
        let parts = ConsumerParts {
            id: "ingest".into(),
            shapers,
            settings,
            fan_out,
            tracer: Tracer::off(),
            fleet: fleet.clone(),
        };
        let (readiness, running) = consume(options.clone(), parts, stop.clone(), &mut metrics).unwrap();
        Self { fleet, readiness, metrics, stop, running: tokio::spawn(running), _data: data }
    }

    pub async fn ready(&self) {
        until("ingest is ready", async || self.readiness.ready().is_ok()).await;
    }

    pub fn metric(&self, name: &str) -> f64 {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.metrics).unwrap();
        text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).expect(name)
    }

    pub async fn lag(&self) -> u64 {
        self.fleet.ingest_reports().read().await.unwrap().lag.iter().map(|partition| partition.lag).sum()
    }

    pub async fn stop(self) {
        self.stop.cancel();
        self.running.await.unwrap().unwrap();
    }
}

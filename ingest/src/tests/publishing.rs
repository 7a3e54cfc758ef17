use std::collections::HashSet;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use serde_json::json;

use super::directors::{Directors, job_line, numbers, until};
use super::kafka::{Ingest, Kafka, options};
use crate::kafka::{Context, TopicIds};
use crate::send::Jobs;
use crate::{KafkaOptions, TopicPublisher};

fn jobs(text: &str) -> Jobs {
    Jobs::read(text.as_bytes()).unwrap()
}

async fn send_knows_the_ids_that_ingest_gives(options: &KafkaOptions) {
    let (directors, publisher) = (Directors::new(1), TopicPublisher::open(options).await.unwrap());
    let ingest = Ingest::start(options, &[], &directors);
    let text = job_line("s", 1) + r#"{"source":"s","destination":"d","payload_text":"","headers":{"X-Empty":""}}"#;
    let mut ids = HashSet::new();
    let report = jobs(&text).publish(&publisher, |id, _| assert!(ids.insert(id))).await;
    assert_eq!((report.published, report.problems), (2, vec![]));
    until("both jobs arrive", async || directors.count() == 2).await;
    assert_eq!(directors.jobs().iter().map(|job| job.id).collect::<HashSet<_>>(), ids);
    ingest.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn ids_are_known_on_kafka() {
    send_knows_the_ids_that_ingest_gives(&Kafka::new(2, 1 << 20).await.options).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn ids_are_known_on_the_in_memory_broker() {
    let broker = MockCluster::new(1).unwrap();
    let options = KafkaOptions { create_topics: false, ..options(broker.bootstrap_servers()) };
    for topic in [&options.topic, &options.rejects_topic] {
        broker.create_topic(topic, 2, 1).unwrap();
    }
    let client: BaseConsumer<Context> = options.consumer(&[], Context::default()).unwrap();
    assert_eq!(TopicIds::default().read(client.client(), &[&options.topic]).unwrap().len(), 1);
    send_knows_the_ids_that_ingest_gives(&options).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_job_that_is_too_large_for_the_topic_is_refused() {
    let (kafka, directors) = (Kafka::new(1, 5000).await, Directors::new(1));
    let large = format!("{}\n", json!({"source": "s", "destination": "d", "payload": "x".repeat(6000)}));
    let text: String = (0..200).map(|number| job_line("s", number)).chain([large]).collect();
    let report = jobs(&text).publish(&TopicPublisher::open(&kafka.options).await.unwrap(), |_, _| ()).await;
    assert_eq!((report.published, report.problems.len()), (200, 1), "{report:?}");
    assert!(report.problems[0].starts_with("line 201 (job 201): Kafka refuses it as too large"), "{report:?}");
    let ingest = Ingest::start(&kafka.options, &[], &directors);
    until("the offset reaches the end", async || kafka.committed(1) >= 200).await;
    assert_eq!(numbers(&directors.jobs()), (0..200).collect::<Vec<_>>());
    assert!(crate::check_kafka(&kafka.options, &[]).await.unwrap()[0].contains("up to 5000 bytes"));
    ingest.stop().await;
}

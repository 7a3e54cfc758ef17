use std::collections::HashSet;

use centrifuge_schemas::limits;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use serde_json::{Value, json};

use super::directors::{Directors, Mood};
use super::kafka::{Ingest, Kafka, options};
use super::{job_line, numbers, until};
use crate::kafka::{Context, TopicIds};
use crate::send::Jobs;
use crate::{KafkaOptions, Publisher};

fn jobs(text: &str) -> Jobs {
    Jobs::read(text.as_bytes()).unwrap()
}

async fn send_knows_the_ids_that_ingest_gives(options: &KafkaOptions) {
    let (directors, publisher) = (Directors::new(1), Publisher::kafka(options).await.unwrap());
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
    let report = jobs(&text).publish(&Publisher::kafka(&kafka.options).await.unwrap(), |_, _| ()).await;
    assert_eq!((report.published, report.problems.len()), (200, 1), "{report:?}");
    assert!(report.problems[0].starts_with("line 201 (job 201): Kafka refuses it as too large"), "{report:?}");
    let ingest = Ingest::start(&kafka.options, &[], &directors);
    until("the offset reaches the end", async || kafka.committed(1) >= 200).await;
    assert_eq!(numbers(&directors.jobs()), (0..200).collect::<Vec<_>>());
    assert!(kafka.options.check(&[]).await.unwrap()[0].contains("up to 5000 bytes"));
    ingest.stop().await;
}

async fn post(url: &str, body: String) -> (u16, Value) {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let response = client.post(format!("{url}/v1/jobs")).body(body).send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

#[tokio::test]
async fn the_intake_takes_all_jobs_of_a_request_or_none() {
    let directors = Directors::new(2);
    let url = directors.intake().await;
    let good: String = (0..2500).map(|number| job_line(&format!("s{number}"), number)).collect();
    let (status, problem) = post(&url, format!(r#"{good}{{"source":"s","destination":"crm","payload":1}}"#)).await;
    assert_eq!((status, &problem["errors"][0]["line"], directors.count()), (400, &json!(2501), 0), "{problem}");
    assert_eq!(post(&url, " ".into()).await.0, 400);
    assert!(Jobs::read(&b"\n"[..]).is_err() && jobs("[]").count() == 0);

    let (status, accepted) = post(&url, good).await;
    let mut jobs = directors.jobs();
    jobs.sort_by_key(|job| numbers(std::slice::from_ref(job)));
    assert_eq!((status, jobs.len()), (202, 2500));
    assert_eq!(accepted["ids"], json!(jobs.iter().map(|job| job.id).collect::<Vec<_>>()));
}

#[tokio::test(start_paused = true)]
async fn the_intake_gives_up_when_no_director_takes_jobs() {
    for mood in [Mood::Refusing, Mood::Hanging] {
        let directors = Directors::new(1);
        directors.get(0).mood.send_replace(mood);
        let (status, problem) = post(&directors.intake().await, job_line("s", 1)).await;
        assert_eq!(status, 503, "{problem}");
    }
}

#[tokio::test]
async fn a_binary_body_at_the_limit_fits_through_the_intake() {
    let directors = Directors::new(1);
    // Zero bytes are valid UTF-8, and would grow sixfold as text.
    let body = "AAAA".repeat(limits::PAYLOAD_BYTES / 3) + "AA==";
    let text = format!(r#"{{"source":"s","endpoint":"http://example.com/","payload_base64":"{body}"}}"#);
    assert_eq!(jobs(&text).publish(&directors.publisher().await, |_, _| ()).await.published, 1);
    assert!(directors.jobs()[0].payload == vec![0; limits::PAYLOAD_BYTES]);
}

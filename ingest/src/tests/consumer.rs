use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use centrifuge_schemas::route::{Route, Start};
use centrifuge_schemas::settings::Settings;
use centrifuge_storage::catalog::{Catalog, SqlCatalog};
use rdkafka::admin::{AdminOptions, NewPartitions};
use serde_json::{Value, json};

use super::directors::{Directors, Mood, job_line, numbers, until};
use super::kafka::{Ingest, Kafka};
use crate::replay::{Event, Options, from_rejects};
use crate::shape::Shapers;
use crate::{KafkaOptions, check_properties};

const ROOMY: usize = 1 << 20;

/// One source for each job, spread over the partitions.
async fn produce(kafka: &Kafka, numbers: Range<usize>, partitions: usize) {
    let records = numbers.map(|number| ((number % partitions) as i32, job_line(&format!("s{number}"), number)));
    kafka.produce(&kafka.options.topic, records).await;
}

async fn all_arrive_once(directors: &Directors, expected: Range<usize>) {
    until("every job arrives", async || directors.count() >= expected.len()).await;
    assert_eq!(numbers(&directors.jobs()), expected.collect::<Vec<_>>());
}

fn route(topic: &str, start: Start) -> Route {
    centrifuge_schemas::keys::read(serde_json::json!({"topic": topic, "destinations": "d", "start": start.to_string()}))
        .unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_skips_and_repeats_nothing_that_was_prefetched() {
    let (kafka, directors) = (Kafka::new(4, ROOMY).await, Directors::new(1));
    produce(&kafka, 0..12_000, 4).await;
    directors.get(0).mood.send_replace(Mood::Refusing);
    let ingest = Ingest::start(&kafka.options, &[], &directors);
    until("the partitions are paused", async || ingest.metric("ingest_paused") == 1.0).await;
    produce(&kafka, 12_000..12_100, 4).await;
    until("lag grows during the pause", async || ingest.lag().await == 12_100).await;
    until("readiness names the cause", async || {
        ingest.readiness.ready().is_err_and(|why| why.contains("cannot write"))
    })
    .await;
    assert!(ingest.metric("ingest_backpressure_seconds_total{reason=\"no_director\"}") > 0.0);
    assert_eq!(kafka.committed(4), 0);

    directors.get(0).mood.send_replace(Mood::Taking);
    until("the offsets reach the end", async || kafka.committed(4) == 12_100).await;
    all_arrive_once(&directors, 0..12_100).await;
    until("the lag is gone", async || ingest.lag().await == 0).await;
    ingest.ready().await;
    ingest.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hanging_director_holds_back_the_offset_but_not_the_others_jobs() {
    let (kafka, directors) = (Kafka::new(1, ROOMY).await, Directors::new(2));
    let ingest = Ingest::start(&kafka.options, &[], &directors);
    produce(&kafka, 0..40, 1).await;
    until("the first jobs are committed", async || kafka.committed(1) == 40).await;
    directors.get(0).mood.send_replace(Mood::Hanging);
    for round in 1..12 {
        let before = directors.count();
        produce(&kafka, round * 40..(round + 1) * 40, 1).await;
        until("the other Director gets jobs", async || directors.count() > before).await;
    }
    let taken = numbers(&directors.jobs());
    let first_missing = (0..).find(|number| !taken.contains(number)).unwrap();
    until("the lag shows", async || ingest.lag().await >= (480 - first_missing) as u64).await;
    assert!(kafka.committed(1) <= first_missing as i64);

    // The stop comes first, and must wait for the batches.
    let stopped = ingest.stop();
    tokio::join!(stopped, async { directors.get(0).mood.send_replace(Mood::Taking) });
    assert_eq!(kafka.committed(1), directors.count() as i64);
    all_arrive_once(&directors, 0..directors.count()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn partitions_change_hands_under_load_without_a_repeat() {
    let (kafka, directors) = (Kafka::new(4, ROOMY).await, Directors::new(1));
    let mut produced = 0;
    let mut load = async || {
        produce(&kafka, produced..produced + 20, 4).await;
        produced += 20;
    };
    let accepted = |ingest: &Ingest| ingest.metric("ingest_records_total{outcome=\"accepted\"}");
    let mut old = Ingest::start(&kafka.options, &[], &directors);
    for _ in 0..3 {
        let new = Ingest::start(&kafka.options, &[], &directors);
        until("both ingests read", async || {
            load().await;
            accepted(&old) > 0.0 && accepted(&new) > 0.0
        })
        .await;
        tokio::join!(std::mem::replace(&mut old, new).stop(), load());
    }
    until("the offsets reach the end", async || kafka.committed(4) == produced as i64).await;
    all_arrive_once(&directors, 0..produced).await;
    old.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_latest_route_that_joins_a_running_group_reads_new_partitions_from_their_start() {
    let (kafka, directors) = (Kafka::new(1, ROOMY).await, Directors::new(1));
    let topic = format!("{}.orders", kafka.options.group);
    kafka.create(&topic, 2, ROOMY).await;
    kafka.produce(&topic, [(0, "900".into()), (1, "901".into())]).await;
    let (routes, catalog) = ([route(&topic, Start::Latest)], Catalog::in_memory());
    let without_route = Ingest::start(&kafka.options, &[], &directors);
    without_route.ready().await;
    let ingest = Ingest::start_on(catalog.clone(), &kafka.options, &routes, &directors);
    ingest.ready().await;
    tokio::join!(ingest.stop(), without_route.stop());

    kafka.admin.create_partitions([&NewPartitions::new(&topic, 3)], &AdminOptions::new()).await.unwrap();
    let client = kafka.admin.inner();
    until("the partition exists", async || {
        crate::kafka::topics::partitions(client, &topic).unwrap().unwrap().len() == 3
    })
    .await;
    let fresh = Kafka::new(1, ROOMY).await;
    fresh.produce(&topic, (0..3).map(|partition| (partition, partition.to_string()))).await;
    let ingest = Ingest::start_on(catalog, &kafka.options, &routes, &directors);
    all_arrive_once(&directors, 0..3).await;
    ingest.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn without_the_catalog_only_a_partition_that_has_no_offset_waits() {
    let (kafka, directors) = (Kafka::new(1, ROOMY).await, Directors::new(1));
    let ingest = Ingest::start(&kafka.options, &[], &directors);
    produce(&kafka, 0..1, 1).await;
    until("the jobs topic has an offset", async || kafka.committed(1) == 1).await;
    ingest.stop().await;

    let (topic, folder) = (format!("{}.orders", kafka.options.group), tempfile::tempdir().unwrap());
    kafka.create(&topic, 1, ROOMY).await;
    kafka.produce(&topic, [(0, "2".into())]).await;
    produce(&kafka, 1..2, 1).await;
    // A file stands where the catalog's folder should be.
    let data = folder.path().join("data");
    std::fs::write(&data, "").unwrap();
    let catalog = Catalog::among(vec![Arc::new(SqlCatalog::sqlite(&data, "test").unwrap())]);
    let ingest = Ingest::start_on(catalog, &kafka.options, &[route(&topic, Start::Earliest)], &directors);
    until("the jobs topic goes on", async || kafka.committed(1) == 2).await;
    let named = |why: String| why.contains(&topic) && why.contains("catalog");
    until("readiness names the cause", async || ingest.readiness.ready().is_err_and(named)).await;
    assert_eq!(numbers(&directors.jobs()), [0, 1]);

    std::fs::remove_file(&data).unwrap();
    all_arrive_once(&directors, 0..3).await;
    ingest.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_could_not_be_committed_is_read_again_only_if_the_offset_or_the_records_have_changed() {
    for (could_not_move, last_read, first_read) in [(2, 5, 5), (3, 5, 2), (2, 4, 2)] {
        let (kafka, directors, catalog) = (Kafka::new(1, ROOMY).await, Directors::new(1), Catalog::in_memory());
        let ingest = Ingest::start_on(catalog.clone(), &kafka.options, &[], &directors);
        produce(&kafka, 0..2, 1).await;
        until("the topic has an offset", async || kafka.committed(1) == 2).await;
        ingest.stop().await;
        produce(&kafka, 2..8, 1).await;
        let elsewhere = KafkaOptions { group: format!("{}-other", kafka.options.group), ..kafka.options.clone() };
        let (others, directors) = (Directors::new(1), Directors::new(1));
        let other = Ingest::start(&elsewhere, &[], &others);
        all_arrive_once(&others, 0..8).await;
        other.stop().await;
        let job = others.jobs().into_iter().find(|job| job.origin.as_ref().unwrap().offset == last_read).unwrap();

        // As an ingest leaves it that has lost its partition while Kafka was down.
        let key = format!("places/{}/{}", kafka.options.topic, kafka.options.group);
        let mut saved: Value = serde_json::from_str(catalog.load().await.unwrap().get(&key).unwrap()).unwrap();
        saved["offsets"] = json!({"0": 5});
        saved["behind"] = json!({"0": {"committed": could_not_move, "last_read": {"offset": 5, "id": job.id}}});
        catalog.update(|_| [(key.clone(), Some(saved.to_string()))].into()).await.unwrap();
        let ingest = Ingest::start_on(catalog, &kafka.options, &[], &directors);
        until("the offset reaches the end", async || kafka.committed(1) == 8).await;
        all_arrive_once(&directors, first_read..8).await;
        ingest.stop().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_in_one_partition_keeps_no_other_waiting() {
    const QUIET: usize = 16;
    let (kafka, directors) = (Kafka::new(3, ROOMY).await, Directors::new(1));
    let padded = |number| (0, job_line("busy", number) + &" ".repeat(200));
    // Each of these batches is a fetch of its own, so the backlog lasts for many turns.
    for first in (QUIET..30_000).step_by(100) {
        kafka.produce(&kafka.options.topic, (first..30_000).take(100).map(padded)).await;
    }
    let mut options = kafka.options.clone();
    // One fetch fills the prefetch queue, as it does when the Directors are the bottleneck. The pause that follows
    // must be well within a turn.
    options.properties.insert("queued.min.messages".into(), "1".into());
    options.properties.insert("fetch.queue.backoff.ms".into(), "100".into());
    let ingest = Ingest::start(&options, &[], &directors);
    until("the backlog flows", async || directors.count() > 0).await;
    // Without turns a quiet job may pass the backlog by luck, but seldom this many one after another.
    for first in (0..QUIET).step_by(2) {
        kafka.produce(&options.topic, [(1, job_line("quiet", first)), (2, job_line("quiet", first + 1))]).await;
        let sent: Vec<_> = (0..first + 2).collect();
        until("the quiet jobs arrive", async || numbers(&directors.jobs()).starts_with(&sent)).await;
    }
    let mut arrived = numbers(&directors.jobs());
    let count = arrived.len();
    arrived.dedup();
    assert!(
        count < 30_000 && arrived == (0..count).collect::<Vec<_>>(),
        "{count} jobs, {} of them once",
        arrived.len()
    );
    ingest.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_routed_topic_is_named_never_created_and_read_whole_once_it_appears() {
    let (kafka, directors) = (Kafka::new(1, ROOMY).await, Directors::new(1));
    let topic = format!("{}.orders", kafka.options.group);
    let ingest = Ingest::start(&kafka.options, &[route(&topic, Start::Latest)], &directors);
    produce(&kafka, 0..1, 1).await;
    all_arrive_once(&directors, 0..1).await;
    until("readiness names the topic", async || ingest.readiness.ready().is_err_and(|why| why.contains(&topic))).await;
    kafka.create(&topic, 1, ROOMY).await;
    kafka.produce(&topic, [(0, "1".into())]).await;
    all_arrive_once(&directors, 0..2).await;
    ingest.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_that_is_made_again_is_read_from_its_start_under_new_ids() {
    tokio::join!(make_again(5), make_again(20));
}

/// Of 25 records, the first topic has `old`, and the second the rest.
async fn make_again(old: usize) {
    let (kafka, directors) = (Kafka::new(1, ROOMY).await, Directors::new(1));
    let ingest = Ingest::start(&kafka.options, &[], &directors);
    produce(&kafka, 0..old, 1).await;
    until("the first topic is committed", async || kafka.committed(1) == old as i64).await;
    kafka.admin.delete_topics(&[&kafka.options.topic], &AdminOptions::new()).await.unwrap();
    kafka.create(&kafka.options.topic, 1, ROOMY).await;
    let fresh = Kafka::new(1, ROOMY).await;
    fresh.produce(&kafka.options.topic, (old..25).map(|number| (0, job_line("s", number)))).await;
    until("the second topic is committed", async || kafka.committed(1) == 25 - old as i64).await;
    // A JobDB takes each id once.
    let by_id: BTreeMap<_, _> = directors.jobs().into_iter().map(|job| (job.id, job)).collect();
    assert_eq!(numbers(&by_id.into_values().collect::<Vec<_>>()), (0..25).collect::<Vec<_>>());
    ingest.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rejects_wait_for_their_topic_and_only_a_copy_that_is_too_large_loses_its_value() {
    let (kafka, directors) = (Kafka::new(1, ROOMY).await, Directors::new(1));
    let options = KafkaOptions { create_topics: false, ..kafka.options.clone() };
    let bad = (0..30).map(|_| "x".repeat(500)).chain(["x".repeat(6000)]);
    kafka.produce(&options.topic, bad.chain([job_line("s", 0)]).map(|value| (0, value))).await;
    let ingest = Ingest::start(&options, &[], &directors);
    all_arrive_once(&directors, 0..1).await;
    until("the lag shows", async || ingest.lag().await == 32).await;
    assert_eq!(kafka.committed(1), 0);

    kafka.create(&options.rejects_topic, 1, 5000).await;
    until("the offset passes the rejects", async || kafka.committed(1) == 32).await;
    ingest.stop().await;
    let mut problems = Vec::new();
    let observe = |event: Event| {
        if let Event::Problem(problem) = event {
            problems.push(problem.to_owned());
        }
    };
    from_rejects(&options, Shapers::default(), &Settings::default(), None, &Options::default(), observe).await.unwrap();
    let (omitted, whole): (Vec<_>, Vec<_>) = problems.iter().partition(|problem| problem.contains("too large to copy"));
    assert!(whole.len() == 30 && omitted.len() == 1 && omitted[0].contains("/0/30 "), "{problems:?}");
}

#[test]
fn properties_that_break_a_promise_are_refused() {
    let check = |name: &str, value: &str| check_properties(&BTreeMap::from([(name.into(), value.into())]));
    let refused = [
        ("enable.auto.commit", "true"),
        ("topic.auto.offset.reset", "latest"),
        ("acks", "1"),
        ("sasl.pasword", "SECRET"),
    ];
    for (name, value) in refused {
        let error = check(name, value).unwrap_err().to_string();
        assert!(error.contains(name) && !error.contains("SECRET"), "{error}");
    }
    assert_eq!(check("acks", "all").and(check("session.timeout.ms", "30000")), Ok(()));
}

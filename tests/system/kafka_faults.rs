//! Kafka forgets offsets, deletes records, holds what cannot be read, or refuses: nothing is skipped in silence.

use std::fs;

use anyhow::{Result, ensure};
use centrifuge_loadtest::*;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{Offset, TopicPartitionList};

use crate::fixture::*;

fn admin(cluster: &Cluster) -> Result<AdminClient<DefaultClientContext>> {
    Ok(cluster.stack.kafka().client_config().create()?)
}

fn at(topic: &str, offset: i64) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, 0, Offset::Offset(offset))?;
    Ok(list)
}

/// Compressed, and each in a batch of its own.
async fn put(cluster: &Cluster, topic: &str, partition: i32, values: &[&str]) -> Result<()> {
    let producer: FutureProducer = cluster.stack.kafka().client_config().set("compression.type", "zstd").create()?;
    for value in values {
        let record = FutureRecord::<(), _>::to(topic).partition(partition).payload(*value);
        producer.send(record, DEADLINE).await.map_err(|(error, _)| error)?;
    }
    Ok(())
}

/// Routes a topic of one partition to `crm` for each of `routes`, which are a name and a start.
async fn route<const N: usize>(cluster: &mut Cluster, routes: [(&str, &str); N]) -> Result<[String; N]> {
    let (topics, mut config) = (routes.map(|(name, _)| format!("{}.{name}", cluster.name)), String::new());
    for (topic, (_, start)) in topics.iter().zip(routes) {
        cluster.stack.kafka().create_topic(topic, 1).await?;
        config += &format!("[[routes]]\ntopic = {topic:?}\ndestinations = ['crm']\nstart = {start:?}\n");
    }
    cluster.configure(&config).map(|()| topics)
}

/// Waits until `status` has one problem for each of `wanted`, with all of its words, and no other.
async fn wait_problems(node: &Node, wanted: &[&[&str]]) -> Result<()> {
    wait_for(&format!("the problems {wanted:?}"), DEADLINE, async || {
        let problems: Vec<String> = serde_json::from_value(node.api.get("/v1/status").await?["problems"].take())?;
        let shown = |words: &&[&str]| problems.iter().any(|problem| words.iter().all(|word| problem.contains(word)));
        ensure!(problems.len() == wanted.len() && wanted.iter().all(shown), "they are {problems:?}");
        Ok(true)
    })
    .await
}

#[tokio::test]
async fn reading_goes_on_from_where_it_was_when_kafka_drops_the_offsets() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let routes = [("busy", "latest"), ("idle", "latest"), ("whole", "earliest"), ("anew", "latest"), ("set", "latest")];
    let topics @ [busy, idle, whole, anew, set] = &route(&mut cluster, routes).await?;
    let kafka = cluster.stack.kafka();
    for topic in [busy, idle, anew, set] {
        put(&cluster, topic, 0, &["\"too early\""]).await?;
    }
    let mut run = cluster.start(Role::Run).await?;
    put(&cluster, busy, 0, &["1"]).await?;
    put(&cluster, whole, 0, &["2"]).await?;
    cluster.produce(&[record("3")]).await?;
    wait_count(&run, "succeeded", 3).await?;
    run.stop().await?;

    let options = AdminOptions::new();
    assert!(admin(&cluster)?.delete_groups(&[&cluster.group()], &options).await?[0].is_ok());
    admin(&cluster)?.create_partitions([&NewPartitions::new(busy, 2)], &options).await?;
    kafka.delete_topics(anew).await?;
    kafka.create_topic(anew, 1).await?;
    for (topic, partition, value) in [(busy, 0, "4"), (busy, 1, "5"), (idle, 0, "6"), (whole, 0, "7"), (anew, 0, "8")] {
        put(&cluster, topic, partition, &[value]).await?;
    }
    // An offset that an operator has set wins over the catalog.
    put(&cluster, set, 0, &["\"skipped on purpose\"", "9"]).await?;
    let operator: BaseConsumer = kafka.client_config().set("group.id", cluster.group()).create()?;
    operator.commit(&at(set, 2)?, CommitMode::Sync)?;

    run.restart().await?;
    for topic in topics {
        kafka.offsets(topic, &cluster.group())?.wait_caught_up(DEADLINE).await?;
    }
    wait_idle(&cluster, &run).await?;
    assert_eq!(bodies(&endpoint), ["1", "2", "3", "4", "5", "6", "7", "8", "9"]);
    // The JobDB would hide a record that is read again.
    assert_eq!(run.api.metric("centrifuge_ingest_records_total{outcome=\"accepted\"}").await?, 6.0);
    Ok(())
}

#[tokio::test]
async fn deleted_records_and_a_batch_that_cannot_be_read_are_problems_with_their_counts() -> Result<()> {
    let mut cluster = on_kafka(2).await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let [orders] = &route(&mut cluster, [("orders", "latest")]).await?;
    let mut run = cluster.start(Role::Run).await?;
    run.stop().await?;
    cluster.stack.kafka().produce(orders, &vec![Record::new("0"); 900]).await?;
    admin(&cluster)?.delete_records(&at(orders, 900)?, &AdminOptions::new()).await?;
    // librdkafka decompresses no batch to more than this, and fails as it does for a damaged one.
    cluster.configure("[kafka.properties]\n'receive.message.max.bytes' = '2000000'\n'fetch.max.bytes' = '1000000'")?;
    let [before, huge, behind, beside] =
        ["before", &"x".repeat(3_000_000), "behind", "beside"].map(|body| job(body).to_string());
    put(&cluster, &cluster.topic(), 0, &[&before, &huge, &behind]).await?;

    run.restart().await?;
    let stuck = ["2 records", &cluster.topic(), "partition 0", "Decompression"];
    wait_problems(&run, &[&["deleted 900 records", orders], &stuck]).await?;
    assert_eq!(run.api.metric(&format!("centrifuge_kafka_records_lost_total{{topic={orders:?}}}")).await?, 900.0);
    assert_eq!(run.api.metric("centrifuge_ingest_problems").await?, 1.0);
    put(&cluster, &cluster.topic(), 1, &[&beside]).await?;
    wait_body(&endpoint, "beside").await?;
    cluster.stack.kafka().offsets(orders, &cluster.group())?.wait_caught_up(DEADLINE).await?;

    cluster.configure("kafka.properties.'receive.message.max.bytes' = '9000000'")?;
    run.stop().await?;
    run.restart().await?;
    wait_idle(&cluster, &run).await?;
    assert_eq!(endpoint.calls(), 4);
    wait_problems(&run, &[]).await
}

async fn setting(cluster: &Cluster, topic: &str, name: &str) -> Result<Option<String>> {
    let described = admin(cluster)?.describe_configs([&ResourceSpecifier::Topic(topic)], &AdminOptions::new()).await?;
    Ok(described.into_iter().flatten().find_map(|topic| topic.get(name)?.value.clone()))
}

async fn warnings(cluster: &Cluster) -> Result<String> {
    failure(cluster, &["check"], 0).await
}

#[tokio::test]
async fn rejects_are_kept_without_a_limit_and_check_warns_of_a_topic_that_has_one() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    let _run = cluster.start(Role::Run).await?;
    assert_eq!(setting(&cluster, &cluster.rejects_topic(), "retention.ms").await?.as_deref(), Some("-1"));
    assert!(!warnings(&cluster).await?.contains("warning"));

    let own = format!("{}.own", cluster.name);
    cluster.stack.kafka().create_topic(&own, 1).await?;
    cluster.configure(&format!("kafka.rejects_topic = {own:?}"))?;
    assert_mentions(&warnings(&cluster).await?, &[&own, "retention.ms=604800000", "set retention.ms=-1"]);
    Ok(())
}

#[tokio::test]
async fn a_broker_with_a_policy_and_acls_is_used_as_far_as_it_allows_and_the_rest_is_named() -> Result<()> {
    let stack = private(&[Service::KafkaStrict]).await?;
    let mut cluster = local_on(&stack)?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let user = stack.variable("KAFKA_SASL_USERNAME").await?;
    cluster.configure(&format!(
        "[kafka]\nbrokers = {:?}\n[kafka.properties]\n'security.protocol' = 'SASL_SSL'\n'ssl.ca.location' = {:?}
         'sasl.mechanism' = 'PLAIN'\n'sasl.username' = {user:?}\n'sasl.password' = {:?}",
        stack.variable("KAFKA_SASL_BROKERS").await?,
        stack.variable("KAFKA_CA_FILE").await?,
        stack.variable("KAFKA_SASL_PASSWORD").await?,
    ))?;
    assert_mentions(&warnings(&cluster).await?, &["up to 8388608 bytes", "POST /v1/jobs"]);

    let (orders, group) = (format!("{}.orders", cluster.name), cluster.group());
    let allow = async |operation: &str, resources: &[&str]| {
        let mut acls = stack.kafka_tool("acls");
        acls.args(["--add", "--allow-principal", &format!("User:{user}"), "--operation", operation]).args(resources);
        let output = acls.output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    };
    allow("Describe", &["--topic", &orders, "--group", &group]).await?;
    // Producing makes the topic, with the broker's own settings.
    put(&cluster, &orders, 0, &["1", "2"]).await?;
    cluster.configure(&format!("[[routes]]\ntopic = {orders:?}\ndestinations = ['crm']\nstart = 'earliest'"))?;
    let (no_topic, no_group) = (format!("Read on the topic {orders:?}"), format!("Read on the group {group:?}"));
    assert_mentions(&failure(&cluster, &["check"], 1).await?, &[&no_topic, &no_group]);
    let mut run = cluster.spawn(Role::Run)?;
    wait_problems(&run, &[&[&no_topic], &[&no_group]]).await?;

    allow("Read", &["--group", &group]).await?;
    fs::write(cluster.directory().join("job.json"), job("A").to_string())?;
    cluster.run(&["send", "job.json"]).await?;
    wait_body(&endpoint, "A").await?;
    wait_problems(&run, &[&[&no_topic, "2 records wait"]]).await?;
    assert_eq!(run.api.metric("centrifuge_ingest_problems").await?, 1.0);
    for topic in [cluster.topic(), cluster.rejects_topic()] {
        assert_eq!(setting(&cluster, &topic, "max.message.bytes").await?.as_deref(), Some("8388608"));
    }

    allow("Read", &["--topic", &orders]).await?;
    wait_body(&endpoint, "2").await?;
    run.ready().await?;
    wait_problems(&run, &[]).await
}

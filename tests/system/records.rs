//! Records as real producers write them, and those that are no job.

use anyhow::{Context, Result};
use centrifuge_loadtest::*;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use serde_json::json;

use crate::fixture::*;

const PAYLOAD_LIMIT: usize = 10 << 20;

async fn publish(producer: &FutureProducer, record: FutureRecord<'_, [u8], str>) -> Result<()> {
    producer.send(record, DEADLINE).await.map_err(|(error, _)| error)?;
    Ok(())
}

fn cause(reject: &Record) -> &str {
    reject.header("centrifuge-error").unwrap_or_default()
}

#[tokio::test]
async fn what_is_no_job_is_rejected_unchanged_and_holds_nothing_up() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let run = cluster.start(Role::Run).await?;

    let tombstone = Record::default().with_key("gone");
    let cut_short = Record::new(r#"{"source":"#).with_key("k").with_header("trace", "t");
    cluster.produce(&[record("A"), tombstone, Record::new(""), cut_short.clone(), record("C")]).await?;
    wait_idle(&cluster, &run).await?;

    assert_eq!(bodies(&endpoint), ["A", "C"]);
    assert_eq!(cluster.offsets()?.committed().await?, [5]);
    let rejects = cluster.rejects().await?;
    assert_eq!(rejects.len(), 2, "{rejects:?}");
    let at = |offset| {
        let origin = format!("{}/0/{offset}", cluster.topic());
        rejects.iter().find(|reject| reject.header("centrifuge-origin") == Some(&origin)).context(origin)
    };
    assert_mentions(cause(at(2)?), &["empty"]);
    let copy = at(3)?;
    assert_mentions(cause(copy), &["JSON"]);
    assert_eq!((&copy.key, &copy.value, copy.header("trace")), (&cut_short.key, &cut_short.value, Some("t")));

    wait_metric(&run, &["tombstone"]).await
}

#[tokio::test]
async fn a_bad_field_or_header_is_rejected_by_name_and_never_attempted() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let run = cluster.start(Role::Run).await?;

    let with = |fields| Record::new(job_with("bad", fields).to_string());
    let cases = [
        (with(json!({"headers": {"X-Note": "one\r\ntwo"}})), "x-note"),
        (with(json!({"headers": {"X Spaced": "1"}})), "x spaced"),
        (with(json!({"timeout": "30"})), "timeout"),
        (with(json!({"expires": "1h"})), "expires"),
        (with(json!({"source": null})), "source"),
        (with(json!({"payload": 1})), "payload"),
        (raw_record("bad").with_header("centrifuge-header-x-raw", "one\ntwo"), "x-raw"),
        (raw_record("bad").with_header("centrifuge-max-attempts", "many"), "attempts"),
    ];
    for (record, named) in &cases {
        cluster.produce(&[record.clone().with_key(*named)]).await?;
    }
    cluster.produce(&[record("good")]).await?;
    wait_idle(&cluster, &run).await?;

    assert_eq!(bodies(&endpoint), ["good"]);
    let rejects = cluster.rejects().await?;
    assert_eq!(rejects.len(), cases.len());
    for reject in rejects {
        let named = String::from_utf8(reject.key.clone().unwrap_or_default())?;
        assert_mentions(&cause(&reject).to_lowercase(), &[&named]);
    }
    Ok(())
}

#[tokio::test]
async fn odd_kafka_headers_and_a_binary_key_do_no_harm() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let run = cluster.start(Role::Run).await?;

    let name = vec![0xff, 0xfe, b'x'];
    // SAFETY: the client only copies a header's name, and has no other way to take one that is not UTF-8.
    #[allow(unsafe_code)]
    let name = unsafe { str::from_utf8_unchecked(&name) };
    let headers = OwnedHeaders::new()
        .insert(Header::<&str> { key: "nothing", value: None })
        .insert(Header { key: name, value: Some("1") });
    let (topic, value) = (cluster.topic(), job("B").to_string());
    let producer = cluster.stack.kafka().client_config().create()?;
    cluster.produce(&[record("A")]).await?;
    publish(&producer, FutureRecord::to(&topic).key(&[0, 0, 0, 0x2a][..]).payload(&*value).headers(headers)).await?;
    cluster.produce(&[record("C")]).await?;

    wait_idle(&cluster, &run).await?;
    assert_eq!(bodies(&endpoint), ["A", "B", "C"]);
    assert!(!run.log().contains("panicked"));
    Ok(())
}

#[tokio::test]
async fn every_compression_codec_is_read() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let run = cluster.start(Role::Run).await?;

    // Long and repetitive, because the client sends a batch uncompressed if that is smaller.
    let codecs = ["gzip", "lz4", "none", "snappy", "zstd"];
    let sent = codecs.map(|codec| codec.repeat(500));
    for (codec, body) in codecs.iter().zip(&sent) {
        let producer = cluster.stack.kafka().client_config().set("compression.codec", *codec).create()?;
        publish(&producer, FutureRecord::to(&cluster.topic()).payload(&*job(body).to_string())).await?;
    }

    wait_idle(&cluster, &run).await?;
    assert_eq!(bodies(&endpoint), sent);
    Ok(())
}

#[tokio::test]
async fn an_aborted_transaction_never_arrives_and_a_restart_repeats_nothing() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let mut run = cluster.start(Role::Run).await?;

    let producer: FutureProducer =
        cluster.stack.kafka().client_config().set("transactional.id", &cluster.name).create()?;
    producer.init_transactions(DEADLINE)?;
    for body in ["A", "B", "C"] {
        producer.begin_transaction()?;
        publish(&producer, FutureRecord::to(&cluster.topic()).payload(&*job(body).to_string())).await?;
        if body == "B" { producer.abort_transaction(DEADLINE)? } else { producer.commit_transaction(DEADLINE)? }
    }
    wait_body(&endpoint, "C").await?;
    run.stop().await?;
    run.restart().await?;

    cluster.produce(&[record("D")]).await?;
    wait_idle(&cluster, &run).await?;
    assert_eq!(bodies(&endpoint), ["A", "C", "D"]);
    Ok(())
}

#[tokio::test]
async fn payloads_at_the_limit_arrive_whole_and_one_byte_more_is_rejected() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    // Together they are above MySQL's max_allowed_packet of 64 MiB, and all are there at the first poll.
    let full: Vec<_> = (1..=7).map(|byte| vec![byte; PAYLOAD_LIMIT]).collect();
    let mut records: Vec<_> = full.iter().map(|body| raw_record(&body[..])).collect();
    records.extend([raw_record(vec![9; PAYLOAD_LIMIT + 1]), record("C")]);
    cluster.produce(&records).await?;
    let run = cluster.start(Role::Run).await?;
    wait_idle(&cluster, &run).await?;

    let mut arrived: Vec<_> = endpoint.requests().into_iter().map(|request| request.body).collect();
    arrived.sort();
    assert_eq!(arrived.pop().as_deref(), Some(&b"C"[..]));
    assert!(arrived == full, "lengths: {:?}", arrived.iter().map(|body| body.len()).collect::<Vec<_>>());
    let rejects = wait_rejects(&cluster, 1).await?;
    assert_mentions(cause(&rejects[0]), &["payload", "10 MiB"]);
    assert_eq!(rejects[0].value.as_ref().map(Vec::len), Some(PAYLOAD_LIMIT + 1));
    Ok(())
}

#[tokio::test]
async fn missing_topics_are_created_with_room_for_the_largest_job() -> Result<()> {
    let mut cluster = local().await?;
    cluster.configure(&format!("kafka.brokers = [{:?}]", cluster.stack.kafka_brokers))?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let _run = cluster.start(Role::Run).await?;

    cluster.produce(&[raw_record(vec![7; PAYLOAD_LIMIT])]).await?;
    assert_eq!(endpoint.wait_requests(1, DEADLINE).await?[0].body.len(), PAYLOAD_LIMIT);
    Ok(())
}

#[tokio::test]
async fn a_raw_record_brings_its_fields_as_headers() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let _run = cluster.start(Role::Run).await?;

    let record = raw_record("a=1")
        .with_header("content-type", "text/plain")
        .with_header("centrifuge-method", "PUT")
        .with_header("centrifuge-idempotency-key", "order-17")
        .with_header("centrifuge-header-X-Shop", "42")
        .with_header("internal", "secret");
    cluster.produce(&[record]).await?;

    let request = wait_body(&endpoint, "a=1").await?;
    assert_eq!(request.method, "PUT");
    assert_eq!(
        ["content-type", "idempotency-key", "x-shop", "internal"].map(|name| request.header(name)),
        [Some("text/plain"), Some("order-17"), Some("42"), None]
    );
    Ok(())
}

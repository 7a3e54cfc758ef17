//! Topics that already exist, delivered without a change to their producers.

use anyhow::Result;
use centrifuge_loadtest::*;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::json;

use crate::fixture::*;

#[tokio::test]
async fn a_record_becomes_one_job_for_each_destination() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let warehouse = Endpoint::start(|_| Reply::ok())?;
    cluster.add_destination("warehouse", &warehouse.url("/"), "")?;
    let order = r#"{"account": {"id": 42}, "total":1.10}"#;
    let records = [
        Record::new(order).with_header("ce_id", "order-17").with_header("ce_type", "order.paid"),
        Record::new("<order/>").with_header("ce_id", "order-18"),
        Record::default().with_key("deleted"),
    ];
    let settings = "destinations = ['crm', 'warehouse']\nstart = 'earliest'
                    source = 'json:/account/id'\nidempotency_key = 'header:ce_id'";
    let topic = route(&mut cluster, &records, settings).await?;
    let run = cluster.start(Role::Run).await?;

    let offsets = cluster.stack.kafka().offsets(&topic, &cluster.group())?;
    offsets.wait_caught_up(DEADLINE).await?;
    for endpoint in [&endpoint, &warehouse] {
        let request = wait_body(endpoint, order).await?;
        assert_eq!(
            ["content-type", "idempotency-key", "ce-type"].map(|name| request.header(name)),
            [Some("application/json"), Some("order-17"), Some("order.paid")]
        );
        let id = request.header("centrifuge-job-id").unwrap_or_default();
        assert_eq!(wait_state(&run, id, "succeeded").await?["source"], "42");
        assert_eq!(endpoint.calls(), 1);
    }
    let rejects = wait_rejects(&cluster, 1).await?;
    assert_eq!(rejects[0].header("centrifuge-origin"), Some(&*format!("{topic}/0/1")));
    assert_eq!(offsets.ends().await?, [3], "something was written to the routed topic");
    Ok(())
}

#[tokio::test]
async fn latest_skips_the_past_but_not_what_comes_while_centrifuge_is_down() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let topic = route(&mut cluster, &[Record::new("1")], "destinations = ['crm']\nstart = 'latest'").await?;
    let mut run = cluster.start(Role::Run).await?;
    let offsets = cluster.stack.kafka().offsets(&topic, &cluster.group())?;
    offsets.wait_caught_up(DEADLINE).await?;
    run.stop().await?;

    cluster.stack.kafka().produce(&topic, &[Record::new("2")]).await?;
    run.restart().await?;
    offsets.wait_caught_up(DEADLINE).await?;
    wait_count(&run, "pending", 0).await?;
    assert_eq!(bodies(&endpoint), ["2"]);
    Ok(())
}

#[tokio::test]
async fn a_route_goes_on_from_another_group() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let old_group = format!("{}-old-sink", cluster.name);
    let settings = format!("destinations = ['crm']\nstart = 'group:{old_group}'");
    let topic = route(&mut cluster, &["1", "2", "3", "4"].map(Record::new), &settings).await?;
    let old_sink: BaseConsumer = cluster
        .stack
        .kafka()
        .client_config()
        .set("group.id", &old_group)
        .set("enable.auto.commit", "false")
        .create()?;
    assert_mentions(&failure(&cluster, &["check"], 0).await?, &["which has no offset in it"]);
    let mut progress = TopicPartitionList::new();
    progress.add_partition_offset(&topic, 0, Offset::Offset(2))?;
    old_sink.commit(&progress, CommitMode::Sync)?;
    old_sink.subscribe(&[&topic])?;
    wait_for("the old sink to read", DEADLINE, async || Ok(old_sink.poll(millis(10)).is_some())).await?;
    assert_mentions(&failure(&cluster, &["check"], 0).await?, &["still has members"]);
    drop(old_sink);
    assert!(!failure(&cluster, &["check"], 0).await?.contains("starts at"));

    let run = cluster.start(Role::Run).await?;
    cluster.stack.kafka().offsets(&topic, &cluster.group())?.wait_caught_up(DEADLINE).await?;
    wait_count(&run, "pending", 0).await?;
    assert_eq!(bodies(&endpoint), ["3", "4"]);
    Ok(())
}

#[tokio::test]
async fn what_is_no_json_goes_out_under_the_destinations_type_and_what_has_no_body_without_one() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    cluster.configure("destinations.crm.headers.Content-Type = 'application/xml'")?;
    let event = Record::default().with_header("ce_specversion", "1.0").with_header("ce_subject", "5 €");
    route(&mut cluster, &[Record::new("<order/>"), event], "destinations = ['crm']\nstart = 'earliest'").await?;
    let run = cluster.start(Role::Run).await?;
    assert_eq!(wait_body(&endpoint, "<order/>").await?.header("content-type"), Some("application/xml"));
    assert_eq!(wait_body(&endpoint, "").await?.header("ce-subject"), Some("5%20%E2%82%AC"));

    let delete = json!({"source": "shop", "destination": "crm", "method": "DELETE"});
    cluster.produce(&[Record::new(delete.to_string())]).await?;
    submit(&run, delete).await?;
    wait_count(&run, "succeeded", 4).await?;
    let deletes =
        endpoint.requests().into_iter().filter(|request| request.method == "DELETE" && request.body.is_empty());
    assert_eq!(deletes.count(), 2);
    Ok(())
}

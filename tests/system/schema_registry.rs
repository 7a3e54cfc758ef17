//! Records of Confluent's own serializers, with a stand-in for the registry.

use std::collections::BTreeMap;

use anyhow::Result;
use centrifuge_loadtest::*;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::fixture::*;
use crate::outside::{self, Server};

/// Integers keep all their digits, however many, and other numbers count by their value.
fn exact(json: &RawValue) -> Result<Value> {
    let text = json.get();
    Ok(match text.as_bytes()[0] {
        b'{' => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
            members.into_iter().map(|(name, member)| Ok((name, exact(member)?))).collect::<Result<_>>()?
        }
        b'[' => serde_json::from_str::<Vec<&RawValue>>(text)?.into_iter().map(exact).collect::<Result<_>>()?,
        b'-' | b'0'..=b'9' if text.contains(['.', 'e', 'E']) => json!({"float": text.parse::<f64>()?}),
        b'-' | b'0'..=b'9' => json!({"integer": text}),
        _ => serde_json::from_str(text)?,
    })
}

/// Returns what Confluent's deserializers read.
async fn serialize(cluster: &Cluster, registry: &Server, topic: &str) -> Result<Vec<Value>> {
    let arguments =
        ["serializers", "--brokers", &cluster.stack.kafka_brokers, "--registry", registry.url("url"), "--topic", topic];
    let printed = outside::output(&mut outside::command(&arguments)).await?;
    printed.lines().map(|line| exact(serde_json::from_str(line)?)).collect()
}

const ROUTE: &str = "destinations = ['crm']\nstart = 'earliest'\nformat = 'registry'
    request.body = '{\"n\": {{ headers.n | int }}, \"key\": {{ key }}, \"value\": {{ value }}}'";

fn assert_arrived(endpoint: &Endpoint, expected: &[Value]) -> Result<()> {
    let arrived = endpoint.requests().into_iter().map(|request| exact(serde_json::from_slice(&request.body)?));
    let arrived = arrived.collect::<Result<Vec<_>>>()?;
    for record in expected {
        assert_eq!(arrived.iter().find(|other| other["n"] == record["n"]), Some(record));
    }
    assert!(arrived.len() == expected.len() && expected.len() > 50, "{} of {}", arrived.len(), expected.len());
    Ok(())
}

#[tokio::test]
async fn all_three_formats_arrive_as_confluent_reads_them_and_wait_while_the_registry_is_down() -> Result<()> {
    let (mut cluster, registry) = (on_kafka(1).await?, Server::start(&["registry"]).await?);
    let (endpoint, other) = (crm(&mut cluster, |_| Reply::ok())?, Endpoint::start(|_| Reply::ok())?);
    cluster.add_destination("other", &other.url("/"), "")?;
    cluster.configure(&format!("schema_registry.url = {:?}", registry.url("url")))?;
    let topic = route(&mut cluster, &[], ROUTE).await?;
    let expected = serialize(&cluster, &registry, &topic).await?;

    registry.steer("down").await?;
    assert_mentions(&failure(&cluster, &["check"], 1).await?, &["schema_registry", "503"]);
    let mut run = cluster.start(Role::Run).await?;
    wait_for("the outage to be a problem", DEADLINE, async || {
        Ok(run.api.get("/v1/status").await?["problems"].to_string().contains("cannot get schema"))
    })
    .await?;
    cluster.produce(&[Record::new(job_with("meanwhile", json!({"destination": "other"})).to_string())]).await?;
    wait_body(&other, "meanwhile").await?;
    run.stop().await?;
    run.restart().await?;
    wait_metric(&run, &["ingest_problems"]).await?;
    assert_eq!(endpoint.calls(), 0);

    registry.steer("up").await?;
    cluster.stack.kafka().offsets(&topic, &cluster.group())?.wait_caught_up(DEADLINE).await?;
    wait_count(&run, "pending", 0).await?;
    let rejects = cluster.rejects().await?;
    assert_eq!(Vec::from_iter(rejects.iter().map(|reject| reject.header("centrifuge-error"))), []);
    assert_arrived(&endpoint, &expected)?;

    let unknown = [Record::new(b"\0\0\0\x30\x39{}"), Record::new("{}")];
    cluster.stack.kafka().produce(&topic, &unknown).await?;
    let mut causes = Vec::from_iter(
        wait_rejects(&cluster, 2).await?.iter().map(|it| format!("{:?}", it.header("centrifuge-error"))),
    );
    causes.sort();
    assert_mentions(&causes.concat(), &["schema 12345: the registry does not have it", "is not framed"]);
    Ok(())
}

#[tokio::test]
async fn records_that_a_raw_route_has_rejected_are_previewed_and_replayed_once_it_has_a_format() -> Result<()> {
    let (mut cluster, registry) = (on_kafka(1).await?, Server::start(&["registry"]).await?);
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    cluster.configure("destinations.crm.headers = { Authorization = 'Bearer sesame-1' }")?;
    let topic = route(&mut cluster, &[], "destinations = ['crm']\nstart = 'earliest'\nunwrap = 'connect'").await?;
    let expected = serialize(&cluster, &registry, &topic).await?;
    assert_mentions(&failure(&cluster, &["check", "--route", &topic], 1).await?, &["rejected", "5 of 5 records"]);
    let _run = cluster.start(Role::Run).await?;
    let rejects = wait_rejects(&cluster, expected.len()).await?;
    assert_mentions(rejects[0].header("centrifuge-error").unwrap_or_default(), &["format = \"registry\""]);

    let url = registry.url("url");
    cluster.configure(&format!(
        "schema_registry.url = {url:?}\n[[routes]]\ntopic = {topic:?}\nrequest.path = '/{{{{ offset }}}}'\n{ROUTE}"
    ))?;
    let printed = cluster.run(&["check", "--route", &topic, "--records", "2"]).await?;
    assert_mentions(&printed, &["/events/54\n", "/events/55\n", "authorization: ***", "{\"n\": 55,"]);
    assert!(!printed.contains("/53") && endpoint.calls() == 0, "{printed}");

    assert_eq!(replay(&cluster, &["--rejects", "--all"]).await?, expected.len() as u64);
    assert!(endpoint.wait_requests(expected.len(), DEADLINE).await?.iter().any(|request| request.uri == "/events/55"));
    assert_arrived(&endpoint, &expected)
}

#[tokio::test]
async fn a_wrong_password_or_url_is_named_and_not_shown() -> Result<()> {
    let (mut cluster, registry) =
        (local().await?, Server::start(&["registry", "--user", "u", "--password", "right"]).await?);
    cluster.configure(&format!(
        "schema_registry = {{ url = {:?}, user = 'u', password = 'right' }}",
        registry.url("url")
    ))?;
    cluster.run(&["check"]).await?;
    cluster.configure("schema_registry.password = 'sesame-2'")?;
    let printed = failure(&cluster, &["check"], 1).await?;
    assert!(printed.contains("401") && !printed.contains("sesame"), "{printed}");
    let elsewhere = Endpoint::start(|_| Reply::status(404))?;
    cluster.configure(&format!("schema_registry.url = {:?}", elsewhere.url("/registry/")))?;
    assert_mentions(&failure(&cluster, &["check"], 1).await?, &["check schema_registry.url"]);
    assert_eq!(elsewhere.requests()[0].uri, "/registry/schemas/ids/1");
    Ok(())
}

#[tokio::test]
async fn an_id_that_the_registry_cannot_take_blocks_no_partition_and_raw_keys_are_left_alone() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let registry = Endpoint::start(|request| match request.uri.path() {
        "/schemas/ids/1" => Reply::ok().body(r#"{"schema": "\"string\""}"#),
        _ => Reply::status(404).body(r#"{"error_code": 404, "message": "HTTP 404 Not Found"}"#),
    })?;
    cluster.configure(&format!("schema_registry.url = {:?}", registry.url("/")))?;
    let good = Record::new(b"\0\0\0\0\x01\x02a").with_key(20_000_000_u64.to_be_bytes());
    let settings =
        "destinations = ['crm']\nstart = 'earliest'\nformat = 'registry'\nkey_format = 'raw'\norder_key = 'key'";
    route(&mut cluster, &[Record::new(b"\0\xff\xff\xff\xff"), Record::new([1; 20]), good], settings).await?;
    let _run = cluster.start(Role::Run).await?;
    wait_body(&endpoint, "\"a\"").await?;
    assert_mentions(
        wait_rejects(&cluster, 2).await?[0].header("centrifuge-error").unwrap_or_default(),
        &["takes no such id"],
    );
    Ok(())
}

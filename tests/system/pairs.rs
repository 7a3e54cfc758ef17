//! Sources' own destinations: fan-out, secrets and their keys, and disabling.

use anyhow::{Context, Result};
use centrifuge_loadtest::*;
use reqwest::Method;
use serde_json::{Value, json};
use standardwebhooks::Webhook;

use crate::fixture::*;
use crate::remains;

const NEW_KEY: &str = "bmV3LW5ldy1uZXctbmV3LW5ldy1uZXctbmV3LW5ldy0=";

fn event(kind: &str, body: &str) -> Value {
    json!({"source": "shop", "type": kind, "payload_text": body})
}

fn verifies(reply: &Value, request: &Request) -> bool {
    Webhook::new(reply["signing_secret"].as_str().unwrap()).unwrap().verify(&request.body, &request.headers).is_ok()
}

/// Each request's path and body, sorted.
fn arrivals(endpoint: &Endpoint) -> Vec<String> {
    let mut all =
        Vec::from_iter(endpoint.requests().iter().map(|request| format!("{} {}", request.uri, text(request))));
    all.sort();
    all
}

#[tokio::test]
async fn events_from_kafka_a_route_and_the_intake_reach_the_pairs_that_want_them() -> Result<()> {
    let mut cluster = for_fleet(1).await?;
    allow_pairs(&mut cluster)?;
    let (endpoint, topic) = (Endpoint::start(|_| Reply::ok())?, format!("{}.orders", cluster.name));
    cluster.stack.kafka().create_topic(&topic, 1).await?;
    cluster.configure(&format!(
        "[[routes]]\ntopic = {topic:?}\nstart = 'earliest'\nsource = 'key'\ntype = 'json:/type'"
    ))?;
    let Fleet { manager, ingest, directors: _directors } = &Fleet::start(&cluster, 2).await?;
    let orders =
        put_pair(manager, "shop", "orders", json!({"url": endpoint.url("/orders"), "types": ["order.*"]})).await?;
    let all = put_pair(manager, "shop", "all", json!({"url": endpoint.url("/all"), "types": ["*"]})).await?;
    put_pair(manager, "shop", "named", json!({"url": endpoint.url("/named")})).await?;
    put_pair(manager, "other", "all", json!({"url": endpoint.url("/other"), "types": ["*"]})).await?;

    submit(ingest, json!({"source": "shop", "destination": "named", "payload_text": "named"})).await?;
    let id = submit(ingest, event("order.paid", "intake")).await?;
    let raw =
        Record::new("raw").with_header("centrifuge-source", "shop").with_header("centrifuge-type", "user.created");
    cluster.produce(&[Record::new(event("order.sent", "kafka").to_string()), raw]).await?;
    let routed = r#"{"type":"order.lost"}"#;
    cluster.stack.kafka().produce(&topic, &[Record::new(routed).with_key("shop")]).await?;
    submit(ingest, json!({"source": "late", "type": "order.paid", "payload_text": "unmatched"})).await?;
    for request in endpoint.wait_requests(8, DEADLINE).await?.iter().filter(|request| request.uri != "/named") {
        assert_eq!(
            [&orders, &all].map(|pair| verifies(pair, request)),
            [request.uri == "/orders", request.uri == "/all"]
        );
    }
    let paid = wait_body(&endpoint, "intake").await?;
    assert_eq!((paid.header("centrifuge-event-type"), paid.header("webhook-id")), (Some("order.paid"), Some(&*id)));

    assert_eq!(wait_archived(&cluster, 1).await?[0]["reason"], "unmatched");
    assert_eq!(manager.api.get("/v1/jobs?source=late").await?["jobs"][0]["type"], "order.paid");
    let stats = manager.api.get("/v1/stats?source=late").await?;
    assert_eq!((&stats["unmatched"], &stats["archived"]), (&json!(1), &json!(0)));
    put_pair(manager, "late", "all", json!({"url": endpoint.url("/late"), "types": ["*"]})).await?;
    let url = ["--url", &manager.api.url];
    assert_eq!(replay(&cluster, &[&url[..], &["--all"]].concat()).await?, 0);
    for published in [1, 0] {
        assert_eq!(replay(&cluster, &[&url[..], &["--reason", "unmatched"]].concat()).await?, published);
    }
    wait_idle(&cluster, manager).await?;
    let (all, orders) = (format!("/all {routed}"), format!("/orders {routed}"));
    let expected = [
        "/all intake",
        "/all kafka",
        "/all raw",
        &all,
        "/late unmatched",
        "/named named",
        "/orders intake",
        "/orders kafka",
        &orders,
    ];
    assert_eq!(arrivals(&endpoint), expected);
    Ok(())
}

#[tokio::test]
async fn a_revoked_key_is_replaced_and_a_replay_delivers_and_neither_key_is_stored_anywhere() -> Result<()> {
    const KEYS: [&str; 2] = ["sk-first-Zq81xLm0Pw", "sk-second-Hd72vKe9Ty"];
    let mut cluster = for_fleet(1).await?;
    allow_pairs(&mut cluster)?;
    cluster.use_outcomes_topic()?;
    cluster.use_jaeger()?;
    cluster.configure("log.level = 'debug'")?;
    let endpoint = Endpoint::start(|request| {
        let key = request.header("x-api-key").unwrap_or_default();
        Reply::status(if key == KEYS[1] { 200 } else { 401 }).body(format!("you sent {key}"))
    })?;
    cluster.add_destination("crm", &endpoint.url("/events"), "source_headers = ['X-Api-Key']")?;
    let mut run = cluster.start(Role::Run).await?;
    let own = Api::new(&run.api.url, Some(&source_token(&run, "shop", "edit").await?))?;
    let set_key =
        async |key| call(&own, Method::PUT, &pair_path("shop", "crm"), &json!({"headers": {"X-Api-Key": key}})).await;
    let mut replies = vec![set_key(KEYS[0]).await?.1];
    let trace = format!("{:032x}", rand::random::<u128>());
    let traced = |body| record(body).with_header("traceparent", format!("00-{trace}-00000000000000a1-01"));
    cluster.produce(&[traced("A"), traced("B")]).await?;
    assert!(wait_archived(&cluster, 2).await?.iter().all(|line| line["last_reply"] == "you sent ***"));

    replies.push(set_key(KEYS[1]).await?.1);
    assert_eq!(replay(&cluster, &["--url", &run.api.url, "--source", "shop", "--http-status", "401"]).await?, 2);
    wait_count(&run, "succeeded", 2).await?;
    for path in ["/v1/jobs", "/v1/queues", "/v1/stats", "/v1/status", "/v1/sources/shop/destinations"] {
        replies.push(run.api.get(path).await?);
    }
    run.stop().await?;
    let jaeger = Api::new(&cluster.stack.jaeger_url, None)?;
    let spans =
        async || Ok(Some(jaeger.text(&format!("/api/traces/{trace}")).await?).filter(|spans| spans.contains("401")));
    let mut places = remains::stored(&cluster).await?;
    places.push(("the trace".into(), wait_for_value("the trace", DEADLINE, spans).await?.into()));
    places.extend([("the log".into(), run.log().into()), ("the replies".into(), json!(replies).to_string().into())]);
    for topic in [cluster.topic(), cluster.outcomes_topic()] {
        let records = cluster.stack.kafka().read(&topic).await?.into_iter();
        let parts = records.flat_map(|record| record.headers.into_iter().map(|(_, value)| value).chain([record.value]));
        places.push((topic, parts.flatten().flatten().collect()));
    }
    assert_mentions(
        &remains::having(&places, "you sent ***"),
        &["job_state_transitions", ".jsonl.gz", ".parquet", "outcomes"],
    );
    assert_mentions(&remains::having(&places, "sources/shop/pairs/crm"), &["_catalog`.sources_"]);
    assert_eq!(KEYS.map(|key| remains::having(&places, key)), ["", ""]);
    Ok(())
}

#[tokio::test]
async fn a_pair_that_keeps_failing_or_is_gone_is_disabled_and_enabling_it_offers_all_that_it_missed() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    allow_pairs(&mut cluster)?;
    cluster.use_outcomes_topic()?;
    cluster.configure(&format!("{QUICK_RETRIES}\ndisable_after = '8s'"))?;
    let (down, healthy) = (Endpoint::start(|_| Reply::status(503))?, Endpoint::start(|_| Reply::ok())?);
    let mut run = cluster.start(Role::Run).await?;
    put_pair(&run, "shop", "hook", json!({"url": down.url("/"), "types": ["*"]})).await?;
    put_pair(&run, "shop", "fine", json!({"url": healthy.url("/"), "types": ["*"]})).await?;
    let path = pair_path("shop", "hook");
    let wait_health = async |run: &Node, health: &str| {
        wait_for_value(health, DEADLINE, async || {
            Ok(Some(run.api.get(&path).await?).filter(|pair| pair["health"] == health))
        })
        .await
    };
    submit(&run, event("a", "first")).await?;
    let failing = wait_health(&run, "failing").await?;
    run.restart().await?;
    let disabled = wait_health(&run, "disabled").await?;
    assert_eq!((&disabled["failing_since"], &disabled["disabled_by"]), (&failing["failing_since"], &json!("failures")));
    submit(&run, event("a", "second")).await?;
    assert!(wait_archived(&cluster, 2).await?.iter().all(|line| line["reason"] == "disabled"));
    assert!(down.requests().iter().all(|request| request.body == "first"));

    down.reset();
    down.set_script(|_| Reply::ok());
    let (_, enabled) = call(&run.api, Method::PATCH, &path, &json!({"disabled": false})).await?;
    run.api.post("/v1/replays", &enabled["replay"]).await?;
    down.wait_requests(2, DEADLINE).await?;
    assert_eq!([bodies(&down), bodies(&healthy)], [["first", "second"]; 2]);

    down.set_script(|_| Reply::status(503));
    submit(&run, event("a", "third")).await?;
    wait_health(&run, "failing").await?;
    down.set_script(|_| Reply::ok());
    wait_health(&run, "healthy").await?;
    down.set_script(|_| Reply::status(410));
    submit(&run, event("a", "fourth")).await?;
    assert_eq!(wait_health(&run, "disabled").await?["disabled_by"], "gone");
    let events = wait_for_value("five events on the topic", DEADLINE, async || {
        let records = cluster.stack.kafka().read(&cluster.outcomes_topic()).await?.into_iter();
        let events = records.filter_map(|record| serde_json::from_slice::<Value>(&record.value?).ok());
        Ok(Some(Vec::from_iter(events.filter(|event| event["event"] != "job.finished")))
            .filter(|events| events.len() >= 5))
    });
    let (events, schema) =
        (events.await?, include_str!("../../schemas/destination_event.schema.json").parse::<Value>()?);
    let names =
        Vec::from_iter(events.iter().map(|event| event["event"].as_str().unwrap().trim_start_matches("destination.")));
    assert_eq!(names, ["failing", "disabled", "failing", "recovered", "disabled"]);
    let keys = |object: &Value| Vec::from_iter(object.as_object().unwrap().keys().cloned());
    assert_eq!((keys(&events[4]), &events[4]["last_status"]), (keys(&schema["properties"]), &json!(410)));
    Ok(())
}

#[tokio::test]
async fn the_commands_make_test_rotate_and_remove_a_pair() -> Result<()> {
    let mut cluster = local().await?;
    cluster.configure("catalog.allow_networks = ['127.0.0.0/8']")?;
    let endpoint = Endpoint::start(|_| Reply::ok().body("thanks"))?;
    let run = cluster.start(Role::Run).await?;
    let source = async |arguments: &[&str]| -> Result<Value> {
        let (verb, rest) = arguments.split_first().context("no command")?;
        Ok(cluster
            .run(&[&["source", verb, "a/b ü%", "hook", "--json", "--url", &run.api.url], rest].concat())
            .await?
            .parse()?)
    };
    let last = || endpoint.requests().pop().unwrap();
    let made =
        source(&["set", &format!("url={}", endpoint.url("/in")), "types=order.*", "headers.X-Key=${HOME}"]).await?;
    assert_eq!(source(&["set", r#"types=["order.*", "a b"]"#]).await?["types"], json!(["order.*", "a b"]));
    for (names, setting, cause) in [(["a ", "hook"], "types=a", "space"), (["a", "hook"], "types=a; b", "by itself")] {
        let url = format!("url={}", endpoint.url("/"));
        let set = ["source", "set", names[0], names[1], &url, setting, "--url", &run.api.url];
        assert_mentions(&failure(&cluster, &set, 1).await?, &[cause]);
    }
    assert_eq!(source(&["set", "rate_limit=5/s"]).await?.get("signing_secret"), None);
    assert_eq!(source(&["test"]).await?["reply"], "thanks");
    assert!(verifies(&made, &last()) && last().header("x-key") == Some("${HOME}"));
    let second = source(&["rotate-secret"]).await?;
    source(&["test"]).await?;
    assert!(verifies(&made, &last()) && verifies(&second, &last()));
    let third = source(&["rotate-secret", "--grace", "0s"]).await?;
    let file = cluster.directory().join("event.json");
    std::fs::write(&file, json!({"source": "a/b ü%", "type": "order.paid", "payload": 1}).to_string())?;
    assert_mentions(
        &cluster.run(&["send", "--wait", "--url", &run.api.url, &file.to_string_lossy()]).await?,
        &["succeeded"],
    );
    assert_eq!([&made, &second, &third].map(|reply| verifies(reply, &last())), [false, false, true]);

    run.api.post("/v1/pause", &json!({"destination": "hook"})).await?;
    submit(&run, json!({"source": "a/b ü%", "type": "order.paid", "payload": 2})).await?;
    source(&["remove"]).await?;
    submit(&run, json!({"source": "a/b ü%", "destination": "hook", "payload": 3})).await?;
    assert!(wait_archived(&cluster, 2).await?.iter().all(|line| line["reason"] == "disabled"));
    assert_eq!((endpoint.calls(), &run.api.get("/v1/sources").await?["total"]), (3, &json!(0)));
    Ok(())
}

#[tokio::test]
async fn a_sources_url_inherits_no_network_and_a_refused_pair_changes_nothing() -> Result<()> {
    let mut cluster = local().await?;
    cluster.allow_loopback()?;
    let endpoint = Endpoint::start(|_| Reply::ok())?;
    cluster.add_destination("crm", &format!("http://localhost:{}/", endpoint.port()), "")?;
    let run = cluster.start(Role::Run).await?;
    // A connection to that origin is open by now, for the operator's URL.
    submit(&run, job("the operator's")).await?;
    wait_body(&endpoint, "the operator's").await?;
    let made = put_pair(&run, "shop", "crm", json!({"url": format!("http://localhost:{}/", endpoint.port())})).await?;
    let (status, problem) =
        call(&run.api, Method::PATCH, &pair_path("shop", "crm"), &json!({"url": endpoint.url("/")})).await?;
    assert!(status == 400 && problem["detail"].as_str().unwrap().starts_with("url: "), "{problem}");
    assert_eq!(run.api.get(&pair_path("shop", "crm")).await?["updated_at"], made["updated_at"]);
    let blocked = wait_state(&run, &submit(&run, job("the source's")).await?, "discarded").await?.to_string();
    assert!(blocked.contains("catalog.allow_networks") && !blocked.contains("127.0.0.1"), "{blocked}");
    // The job was meant for the source's URL, so no replay takes it to the operator's.
    call(&run.api, Method::DELETE, &pair_path("shop", "crm"), &json!({})).await?;
    assert_eq!(replay(&cluster, &["--url", &run.api.url, "--all"]).await?, 1);
    assert!(wait_archived(&cluster, 2).await?.iter().any(|line| line["reason"] == "disabled"));
    assert_eq!(endpoint.calls(), 1);
    put_pair(&run, "shop", "crm", json!({})).await?;

    for number in 1..100 {
        put_pair(&run, "shop", &number.to_string(), json!({"url": "https://hooks.invalid/"})).await?;
    }
    let (status, problem) =
        call(&run.api, Method::PUT, &pair_path("shop", "more"), &json!({"url": "https://hooks.invalid/"})).await?;
    assert!(status == 409 && problem["detail"].to_string().contains("100 destinations"), "{problem}");
    let page = run.api.get("/v1/sources/shop/destinations?offset=98").await?;
    assert_eq!((&page["total"], &page["destinations"][1]["name"]), (&json!(100), &json!("crm")));
    Ok(())
}

#[tokio::test]
async fn pairs_move_from_sqlite_to_mysql_and_to_another_key_and_wait_while_theirs_is_missing() -> Result<()> {
    let mut cluster = local().await?;
    cluster.configure("catalog.allow_networks = ['127.0.0.0/8']")?;
    let endpoint = Endpoint::start(|_| Reply::ok())?;
    let mut run = cluster.start(Role::Run).await?;
    let made = put_pair(&run, "shop", "hook", json!({"url": endpoint.url("/"), "types": ["*"]})).await?;
    let wait_status = async |run: &Node, words: &str| {
        wait_for(words, DEADLINE, async || Ok(run.api.text("/v1/status").await?.contains(words))).await
    };
    run.stop().await?;
    cluster.use_mysql()?;
    cluster.configure(&format!("catalog.keys = [{CATALOG_KEY:?}]"))?;
    run.restart().await?;
    wait_status(&run, "Every pair is encrypted with the first").await?;
    run.stop().await?;
    std::fs::remove_file(cluster.directory().join(format!("data/{}.catalog.key", cluster.name)))?;

    cluster.configure(&format!("catalog.keys = [{NEW_KEY:?}]"))?;
    run.restart().await?;
    submit(&run, event("a", "held")).await?;
    wait_status(&run, "a key that catalog.keys lacks").await?;
    wait_for("the job to wait", DEADLINE, async || {
        Ok(run.api.get("/v1/queues").await?["queues"][0]["waiting"] == "catalog")
    })
    .await?;
    assert_eq!(endpoint.calls(), 0);
    assert_mentions(&failure(&cluster, &["check"], 1).await?, &["lacks the key of 1"]);
    assert_mentions(&cluster.run(&["source", "show", "shop", "--url", &run.api.url]).await?, &["hook", "lacks"]);
    cluster.configure(&format!("catalog.keys = [{CATALOG_KEY:?}]"))?;
    assert!(verifies(&made, &wait_body(&endpoint, "held").await?));
    cluster.run(&["check"]).await?;

    // Each of the next two drops the old key too early.
    cluster.configure(&format!("catalog.keys = [{NEW_KEY:?}]"))?;
    wait_status(&run, "lacks the key of 1").await?;
    let (old_first, rekeyed) =
        (format!("catalog.keys = [{CATALOG_KEY:?}, {NEW_KEY:?}]"), r#""pairs_under_older_keys":0"#);
    cluster.configure(&old_first)?;
    wait_status(&run, rekeyed).await?;
    cluster.configure(&format!("catalog.keys = [{NEW_KEY:?}]"))?;
    wait_for("the pair to be under the new key", DEADLINE, async || cluster.run(&["check"]).await.map(|_| true))
        .await?;
    run.restart().await?;
    submit(&run, event("a", "rotated")).await?;
    assert!(verifies(&made, &wait_body(&endpoint, "rotated").await?));
    Ok(())
}

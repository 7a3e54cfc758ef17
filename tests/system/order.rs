//! Jobs with an order key.

use anyhow::Result;
use centrifuge_loadtest::*;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value, json};

use crate::browser::{Browser, ENTER};
use crate::fixture::{self, *};

fn keyed(body: &str, key: &str) -> Value {
    job_with(body, json!({"order_key": key}))
}

/// In the order of their arrival.
fn arrived(endpoint: &Endpoint) -> Vec<String> {
    endpoint.requests().iter().map(text).collect()
}

/// Early requests, inversions and stale keys.
fn faults(traffic: &Traffic, jobs: u64, endpoint: &Endpoint) -> [usize; 3] {
    let OrderVerdict { early, inversions, stale, .. } =
        OrderVerdict::new(traffic, jobs, &endpoint.arrivals(), |_| secs(0));
    [early, inversions, stale]
}

#[tokio::test]
async fn a_failing_job_holds_back_its_key_alone_through_a_kill_and_the_others_name_it() -> Result<()> {
    let mut cluster = local().await?;
    cluster.configure(QUICK_RETRIES)?;
    let endpoint = crm(&mut cluster, |request| Reply::status(if request.body == "a1" { 503 } else { 200 }))?;
    let mut run = cluster.start(Role::Run).await?;
    let expiring = job_with("a2", json!({"order_key": "<a>", "expire_after": "1s"}));
    let jobs = json!([keyed("a1", "<a>"), expiring, keyed("a3", "<a>"), keyed("b1", "b"), job("plain")]);
    let ids = run.api.submit(jobs.to_string()).await?;
    wait_state(&run, &ids[3], "succeeded").await?;
    wait_state(&run, &ids[4], "succeeded").await?;
    assert_eq!(wait_state(&run, &ids[1], "archived").await?["reason"], "expired");
    run.kill()?;
    run.restart().await?;

    let last = submit(&run, keyed("a4", "<a>")).await?;
    let shown = run.api.get(&format!("/v1/jobs/{last}")).await?;
    assert_eq!([&shown["order_key"], &shown["waiting"], &shown["waiting_for"]], ["<a>", "earlier-job", &ids[0]]);
    assert_eq!(run.api.get(&format!("/v1/jobs/{}", ids[0])).await?["waiting"], Value::Null);
    let queue = &run.api.get("/v1/queues").await?["queues"][0];
    assert_eq!((&queue["behind"], &queue["waiting_for"]), (&json!(2), &json!(ids[0])));
    assert_mentions(&cluster.run(&["job", &last, "--url", &run.api.url]).await?, &["earlier-job", &ids[0], "<a>"]);
    assert_mentions(
        &cluster.run(&["queues", "--url", &run.api.url]).await?,
        &["2 jobs waiting for an earlier job", &ids[0]],
    );

    let browser = Browser::start().await?;
    browser.open(&format!("{}/#/job?id={last}", run.api.url)).await?;
    browser.wait_text("main", &["It waits for an earlier job with the order key <a>", &ids[0]]).await?;
    browser.click(".facts a[href*=order_key]").await?;
    browser.wait_text("main", &["4 jobs", "Archived"]).await?;
    browser.resize(390, 800).await?;
    browser.open(&format!("{}/#/queues", run.api.url)).await?;
    browser.wait_text("tbody", &["2 behind an earlier job"]).await?;
    browser.click("tbody .muted a").await?;
    browser.wait_text("main", &[&ids[0], "Attempt 1 failed"]).await?;
    assert_eq!(browser.console_errors().await?, [""; 0]);
    browser.quit().await?;

    endpoint.set_script(|_| Reply::ok());
    wait_body(&endpoint, "a4").await?;
    let mut of_a = Vec::from_iter(arrived(&endpoint).into_iter().filter(|body| body.starts_with('a')));
    of_a.dedup();
    assert_eq!(of_a, ["a1", "a3", "a4"]);
    Ok(())
}

#[tokio::test]
async fn a_replay_sends_a_keys_jobs_in_their_first_order_and_says_that_they_are_late() -> Result<()> {
    let mut cluster = on_kafka(4).await?;
    cluster.configure("jobdb.cycle_after = '1s'")?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let run = cluster.start(Role::Run).await?;
    steer_crm(&run, "pause").await?;
    // The later half expires first, so it is in an earlier object.
    let (bodies, life) = (Vec::from_iter((0..40).map(|n| n.to_string())), |n| if n < 20 { "1h" } else { "1s" });
    let jobs = Vec::from_iter((0..40).map(|n| job_with(&bodies[n], json!({"order_key": 17, "expire_after": life(n)}))));
    let ids = run.api.submit(json!(jobs).to_string()).await?;
    wait_archived(&cluster, 20).await?;
    run.api.post("/v1/cancel", &json!({"destination": "crm"})).await?;
    assert_eq!(wait_archived(&cluster, 40).await?[0]["order_key"], "17");
    assert_eq!(wait_in_history(&run, &ids[0]).await?["order_key"], "17");
    wait_in_history(&run, &ids[39]).await?;
    for (key, found) in [("17", 40), ("1", 0)] {
        assert_eq!(
            run.api.get(&format!("/v1/jobs?order_key={key}")).await?["jobs"].as_array().map(Vec::len),
            Some(found)
        );
    }
    steer_crm(&run, "resume").await?;

    // A replayed job keeps its own `expire_after`, which a busy machine could use up; so only order is asked of them.
    let is_in_order = async || {
        wait_body(&endpoint, "19").await?;
        wait_idle(&cluster, &run).await?;
        let numbers = arrived(&endpoint).iter().map(|body| body.parse()).collect::<Result<Vec<u8>, _>>()?;
        endpoint.reset();
        anyhow::Ok(numbers.len() >= 20 && numbers.is_sorted())
    };
    let printed = failure(&cluster, &["replay", "--reason", "expired,cancelled", "--url", &run.api.url], 0).await?;
    assert_mentions(&printed, &["40 published", "may arrive after newer ones"]);
    assert!(is_in_order().await?);
    let printed = failure(&cluster, &["replay", "--reason", "expired,cancelled", "--again"], 0).await?;
    assert_mentions(&printed, &["40 published", &cluster.topic()]);
    assert!(is_in_order().await?);
    for (key, found) in [(17, 40), (1, 0)] {
        let request = json!({"reason": "expired,cancelled", "order_key": key, "again": true, "dry_run": true});
        assert_eq!(run.api.post("/v1/replays", &request).await?["ordered"], found);
    }
    Ok(())
}

#[tokio::test]
async fn a_tenant_is_asked_before_it_resends_an_ordered_event() -> Result<()> {
    let mut cluster = local().await?;
    allow_pairs(&mut cluster)?;
    cluster.configure("api.token = 'a-token-for-the-operator'")?;
    let (run, endpoint) = (cluster.start(Role::Run).await?, Endpoint::start(|_| Reply::status(400))?);
    put_pair(&run, "shop", "crm", json!({"url": endpoint.url("/")})).await?;
    wait_state(&run, &submit(&run, keyed("old", "17")).await?, "discarded").await?;
    endpoint.set_script(|_| Reply::ok());

    let browser = Browser::start().await?;
    browser.open(&format!("{}/#token={}", run.api.url, source_token(&run, "shop", "edit").await?)).await?;
    browser.click("nav a[href*=deliveries]").await?;
    browser.click("[data-action=resend]").await?;
    browser.wait_text("dialog[open]", &["Resend it out of order?", "same order key"]).await?;
    assert_eq!(endpoint.calls(), 1);
    browser.press(ENTER).await?;
    browser.wait_text("body", &["Resent and delivered"]).await?;
    browser.quit().await
}

/// As Kafka's tools do, or with the metadata that is there, which is how a fault leaves it.
fn set_offset_back(cluster: &Cluster, topic: &str, offset: i64, keeps_metadata: bool) -> Result<()> {
    let consumer: BaseConsumer = cluster.stack.kafka().client_config().set("group.id", cluster.group()).create()?;
    let mut list = TopicPartitionList::new();
    list.add_partition(topic, 0);
    if keeps_metadata {
        list = consumer.committed_offsets(list, DEADLINE)?;
    }
    list.set_all_offsets(Offset::Offset(offset))?;
    Ok(consumer.commit(&list, CommitMode::Sync)?)
}

#[tokio::test]
async fn a_routes_records_are_not_repeated_after_a_fault_but_all_go_again_after_a_reset() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let (kafka, topic) = (cluster.stack.kafka(), format!("{}.rows", cluster.name));
    kafka.create_topic(&topic, 1).await?;
    cluster.configure(&format!(
        "[[routes]]\ntopic = {topic:?}\ndestinations = ['crm']\nstart = 'earliest'\norder_key = 'key'"
    ))?;
    cluster.configure("jobdb.cycle_after = '1s'")?;
    let change = |number: u8| Record::new(number.to_string()).with_key(b"\0\0\0\x01\xff");
    kafka.produce(&topic, &[change(1), change(2), Record::new("0")]).await?;
    let mut run = cluster.start(Role::Run).await?;
    let second = wait_body(&endpoint, "2").await?;
    let shown = wait_in_history(&run, second.header("centrifuge-job-id").unwrap_or_default()).await?;
    assert_eq!(shown["order_key"], "hex:00000001ff");
    assert_mentions(
        wait_rejects(&cluster, 1).await?[0].header("centrifuge-error").unwrap_or_default(),
        &["order_key (key)"],
    );

    // From here on the last change stays in the JobDB, and the first ones are in none.
    run.stop().await?;
    cluster.configure("jobdb.cycle_after = '1h'")?;
    for (number, keeps_metadata, expected) in
        [(3, true, "1 2 3"), (4, true, "1 2 3 4"), (5, false, "1 2 3 4 1 2 3 4 5")]
    {
        set_offset_back(&cluster, &topic, 0, keeps_metadata)?;
        kafka.produce(&topic, &[change(number)]).await?;
        run.restart().await?;
        wait_body(&endpoint, &number.to_string()).await?;
        run.stop().await?;
        assert_eq!(arrived(&endpoint).join(" "), expected);
    }
    Ok(())
}

#[tokio::test]
async fn events_keep_their_order_at_each_pair_among_jobs_that_name_it() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    allow_pairs(&mut cluster)?;
    let run = cluster.start(Role::Run).await?;
    let endpoints = [Endpoint::start(|_| Reply::ok())?, Endpoint::start(|_| Reply::ok())?];
    for (name, endpoint) in ["one", "two"].into_iter().zip(&endpoints) {
        put_pair(&run, "shop", name, json!({"url": endpoint.url("/"), "types": ["*"]})).await?;
    }
    let job = |number: usize| {
        let (field, value) = if number % 3 == 1 { ("destination", "one") } else { ("type", "order.paid") };
        json!({"source": "shop", field: value, "order_key": "17", "payload": number})
    };
    cluster.produce(&Vec::from_iter((0..30).map(|number| Record::new(job(number).to_string())))).await?;
    wait_idle(&cluster, &run).await?;
    run.api.submit(Value::from_iter((30..60).map(job)).to_string()).await?;
    wait_idle(&cluster, &run).await?;
    let expected = |keep: fn(&usize) -> bool| Vec::from_iter((0..60).filter(keep).map(|number| number.to_string()));
    assert_eq!(endpoints.each_ref().map(arrived), [expected(|_| true), expected(|number| number % 3 != 1)]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn order_holds_while_a_fleet_cycles_scales_and_rebalances() -> Result<()> {
    let mut cluster = for_fleet(4).await?;
    cluster.configure(QUICK_RETRIES)?;
    cluster.configure("jobdb.cycle_after = '3s'")?;
    let endpoint = busy_crm(&mut cluster, flaky)?;
    let mut fleet = fixture::Fleet::start(&cluster, 2).await?;
    let (traffic, more) = (Traffic::keyed(101, 20, "crm", 100), async || {
        endpoint.wait_delivered(endpoint.delivered() + 300, DEADLINE).await
    });
    let generator = cluster.generator(&traffic)?;
    let paced = generator.pace(150.0);
    more().await?;
    let (_third, _ingest) = (cluster.start(Role::Director).await?, cluster.start(Role::Ingest).await?);
    more().await?;
    fleet.directors[0].stop().await?;
    more().await?;
    fleet.ingest.stop().await?;
    more().await?;
    let jobs = paced.stop().await?.end;
    endpoint.wait_delivered(jobs, LONG_DEADLINE).await?;
    assert_eq!(faults(&traffic, jobs, &endpoint), [0; 3]);
    cluster.audit(&traffic, jobs, &[&endpoint]).await?.check_exactly_once()
}

//! What became of an event: lookups, counts and the outcomes topic.

use anyhow::{Context, Result};
use centrifuge_loadtest::*;
use reqwest::Method;
use serde_json::{Value, json};

use crate::fixture::*;

/// Refuses the body `bad`, fails `flaky` once, and takes all others with a receipt.
fn picky(request: &Request) -> Reply {
    match &request.body[..] {
        b"bad" => Reply::status(422).body("no such user"),
        b"flaky" if request.attempt() == 1 => Reply::status(503),
        _ => Reply::ok().body("receipt 17"),
    }
}

async fn submit_each_kind(node: &Node) -> Result<Vec<String>> {
    let jobs = ["good", "flaky", "bad"].map(|body| job_with(body, json!({"idempotency_key": body})));
    node.api.submit(json!(jobs).to_string()).await
}

async fn problem(node: &Node, path: &str) -> Result<(u16, String)> {
    let reply = node.api.request(Method::GET, path).send().await?;
    Ok((reply.status().as_u16(), reply.json::<Value>().await?["detail"].as_str().context("no problem")?.to_owned()))
}

fn counts(stats: &Value) -> Value {
    json!(["succeeded", "succeeded_after_retry", "late", "discarded", "archived", "pending"].map(|name| &stats[name]))
}

#[tokio::test]
async fn finished_jobs_are_found_and_counted_after_their_jobdb_is_gone_and_are_on_the_topic() -> Result<()> {
    let mut cluster = for_fleet(1).await?;
    cluster.use_outcomes_topic()?;
    cluster.configure(&format!("jobdb.cycle_after = '2s'\n{QUICK_RETRIES}"))?;
    let _endpoint = crm(&mut cluster, picky)?;
    let Fleet { manager, ingest, directors } = Fleet::start(&cluster, 1).await?;
    let ids = submit_each_kind(&ingest).await?;
    for id in &ids {
        wait_in_history(&manager, id).await?;
    }
    let ask = async |words: &[&str]| cluster.run(&[words, &["--url", &manager.api.url]].concat()).await;
    assert_mentions(
        &ask(&["jobs", "--key", "good ", "--since", "1h"]).await?,
        &[&ids[0], "succeeded", "200 receipt 17"],
    );
    assert_mentions(&ask(&["job", &ids[1]]).await?, &["awaiting-retry", "503", "200 receipt 17"]);
    assert_mentions(&ask(&["jobs", "--state", "discarded", "--source", "shop"]).await?, &[&ids[2], "422 no such user"]);
    assert_mentions(&ask(&["jobs", "--key", "good", "--until", "1h"]).await?, &["No job matches", "goes back to 20"]);
    let (status, detail) = problem(&manager, "/v1/jobs/000000000000000000000000001").await?;
    assert!(status == 404 && detail.contains("goes back to 20"), "{detail}");
    let (status, detail) = problem(&manager, "/v1/jobs?state=bogus").await?;
    assert!(status == 400 && detail.starts_with(r#"state: "bogus" is not a state"#), "{detail}");

    steer_crm(&manager, "pause").await?;
    submit(&ingest, job_with("waits", json!({"source": "other"}))).await?;
    let stats = async |query: &str| manager.api.get(&format!("/v1/stats?{query}")).await;
    assert_eq!(counts(&stats("source=shop&late_after=1ms&since=1h").await?), json!([2, 1, 2, 1, 0, 0]));
    let groups = stats("group_by=source").await?["groups"].take();
    assert_eq!(
        json!([groups[0]["source"], groups[1]["source"], counts(&groups[1])]),
        json!(["other", "shop", [2, 1, 0, 1, 0, 0]])
    );
    assert!(groups[0]["pending"].as_u64() >= Some(1) && groups[1]["p99_seconds"].as_f64() > Some(0.0), "{groups}");
    assert_mentions(&ask(&["stats", "--destination", "crm", "--group-by", "day"]).await?, &["DAY", "LATE", "all"]);

    let mut outcomes = cluster.outcomes().await?;
    outcomes.sort_by_key(|outcome| outcome.idempotency_key.clone());
    let told: Vec<_> =
        outcomes.iter().map(|it| (&*it.idempotency_key, &*it.state, it.attempts, it.last_status)).collect();
    let expected = [("bad", "discarded", 1, 422), ("flaky", "succeeded", 2, 200), ("good", "succeeded", 1, 200)];
    assert_eq!(told, expected.map(|(key, state, attempts, status)| (key, state, attempts, Some(status))));
    assert_eq!(directors[0].api.metric("centrifuge_jobdb_outcomes_fetched_total").await?, 0.0);
    Ok(())
}

#[tokio::test]
async fn what_a_killed_director_had_not_exported_is_exported_by_the_next_and_counts_at_once() -> Result<()> {
    let mut cluster = local().await?;
    cluster.configure(QUICK_RETRIES)?;
    let _endpoint = crm(&mut cluster, picky)?;
    let mut run = cluster.start(Role::Run).await?;
    let ids = submit_each_kind(&run).await?;
    wait_state(&run, &ids[1], "succeeded").await?;
    run.restart().await?;
    wait_for(
        "the counts",
        DEADLINE,
        async || Ok(counts(&run.api.get("/v1/stats").await?) == json!([2, 1, 0, 1, 0, 0])),
    )
    .await?;
    wait_state(&run, &submit(&run, job("more")).await?, "succeeded").await?;
    assert_eq!(run.api.get("/v1/stats").await?["succeeded"], 3);
    assert_eq!(cluster.archive().history().await?.iter().filter(|it| it.idempotency_key == "flaky").count(), 1);
    Ok(())
}

#[tokio::test]
async fn with_the_store_down_no_job_is_called_unknown_and_no_payload_waits_for_it() -> Result<()> {
    let stack = private(&[Service::Minio]).await?;
    let mut cluster = local_on(&stack)?;
    cluster.use_s3()?;
    cluster.configure("jobdb.cycle_after = '2s'")?;
    let _endpoint = crm(&mut cluster, picky)?;
    let run = cluster.start(Role::Run).await?;
    stack.kill(Service::Minio).await?;
    let id = submit(&run, job_with("good", json!({"idempotency_key": "good"}))).await?;
    for path in ["/v1/jobs?idempotency_key=other", "/v1/jobs/000000000000000000000000001", "/v1/stats"] {
        let (status, detail) = problem(&run, path).await?;
        assert!(status == 503 && detail.contains("the history did not answer"), "{path}: {detail}");
    }
    // Its outcome has moved on alone.
    assert_eq!(wait_in_history(&run, &id).await?["last_reply"], "receipt 17");
    let problems = async || anyhow::Ok(run.api.get("/v1/status").await?["problems"].to_string());
    wait_for("the problem", DEADLINE, async || Ok(problems().await?.contains("outcomes wait in 1 drained"))).await?;
    stack.up(Service::Minio).await?;
    wait_for("the outcome to arrive", DEADLINE, async || Ok(cluster.archive().history().await?.len() == 1)).await?;
    wait_for("the problems to end", DEADLINE, async || Ok(run.api.get("/v1/status").await?["problems"] == json!([])))
        .await
}

#[tokio::test]
async fn the_history_expires_and_can_be_turned_off() -> Result<()> {
    let mut cluster = local().await?;
    cluster.configure("history.retain = '5s'\njobdb.cycle_after = '1s'")?;
    let _endpoint = crm(&mut cluster, picky)?;
    let mut run = cluster.start(Role::Run).await?;
    let (archive, id) = (cluster.archive(), submit(&run, job("good")).await?);
    for objects in [1, 0] {
        wait_for("the object to come and go", DEADLINE, async || Ok(archive.history_objects().await?.len() == objects))
            .await?;
    }
    assert_eq!(problem(&run, &format!("/v1/jobs/{id}")).await?.0, 404);

    cluster.configure("history.retain = '0s'")?;
    run.restart().await?;
    let path = format!("/v1/jobs/{}", submit(&run, job("good")).await?);
    wait_for("the job to be forgotten", DEADLINE, async || {
        Ok(problem(&run, &path).await?.1.contains("No history is kept"))
    })
    .await?;
    assert_eq!((problem(&run, "/v1/stats").await?.0, archive.history_objects().await?.len()), (409, 0));
    Ok(())
}

#[tokio::test]
async fn health_is_by_evidence_of_the_whole_destination_and_lasts_through_a_restart() -> Result<()> {
    let mut cluster = local().await?;
    cluster.configure(QUICK_RETRIES)?;
    let endpoint =
        crm(&mut cluster, |request| Reply::status(if request.body == "fine" { 200 } else { 500 }).body("down"))?;
    let refusing = Endpoint::start(|_| Reply::status(401))?;
    cluster.add_destination("erp", &refusing.url("/"), "")?;
    cluster.add_destination("idle", &refusing.url("/"), "")?;
    let mut run = cluster.start(Role::Run).await?;
    let wait_health = async |run: &Node, query: &str, wanted: Value| {
        wait_for(&format!("{query} to be {wanted}"), DEADLINE, async || {
            let rows = run.api.get(&format!("/v1/destinations?{query}")).await?["destinations"].take();
            let row = |row: &Value| json!([row["destination"], row["health"], row["last_error"]["status"]]);
            let found = Value::from_iter(rows.as_array().into_iter().flatten().map(row));
            anyhow::ensure!(found == wanted, "it is {found}");
            Ok(true)
        })
        .await
    };
    let jobs = [job("x"), job_with("fine", json!({"source": "lucky"})), job_with("x", json!({"destination": "erp"}))];
    run.api.submit(json!(jobs).to_string()).await?;
    let all = json!([["crm", "failing", 500], ["erp", "failing", 401], ["idle", "unknown", null]]);
    wait_health(&run, "", all.clone()).await?;
    wait_health(&run, "search=lucky", json!([all[0]])).await?;
    steer_crm(&run, "pause").await?;
    run.stop().await?;
    run.restart().await?;
    wait_health(&run, "", all).await?;

    endpoint.set_script(|_| Reply::ok());
    steer_crm(&run, "resume").await?;
    wait_health(&run, "destination=crm", json!([["crm", "healthy", 500]])).await
}

#[tokio::test]
async fn the_status_tells_of_a_killed_director_and_of_a_killed_ingest() -> Result<()> {
    let mut cluster = for_fleet(1).await?;
    let _endpoint = crm(&mut cluster, picky)?;
    let Fleet { manager, mut ingest, mut directors } = Fleet::start(&cluster, 1).await?;
    steer_crm(&manager, "pause").await?;
    submit(&ingest, job("waits")).await?;
    let _other = cluster.start(Role::Director).await?;
    let wait_status = async |field: &str, words: &str| {
        wait_for(words, DEADLINE, async || Ok(manager.api.get("/v1/status").await?[field].to_string().contains(words)))
            .await
    };
    wait_status("kafka_lag", "0").await?;
    wait_status("events", "Ingest").await?;
    directors[0].kill()?;
    ingest.kill()?;
    wait_status("ingests", r#""silent":true"#).await?;
    assert_eq!(manager.api.get("/v1/status").await?["kafka_lag"], Value::Null);
    wait_status("events", "Moved 1 waiting job from").await?;
    wait_status("events", "so it was given up").await?;
    wait_status("events", "is gone").await?;

    let mut leaving = cluster.start(Role::Ingest).await?;
    let ingests = async || anyhow::Ok(manager.api.get("/v1/status").await?["ingests"].as_array().map(Vec::len));
    wait_for("only the new ingest reports", DEADLINE, async || Ok(ingests().await? == Some(1))).await?;
    leaving.stop().await?;
    assert_eq!(ingests().await?, Some(0));
    Ok(())
}

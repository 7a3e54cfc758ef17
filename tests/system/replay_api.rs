//! Replays through the API, and what a replay leaves out.

use anyhow::{Context, Result, ensure};
use centrifuge_loadtest::*;
use reqwest::Method;
use serde_json::{Value, json};

use crate::fixture::*;

async fn wait_replay(node: &Node, replay: &Value, is_ready: impl Fn(&Value) -> bool) -> Result<Value> {
    let path = format!("/v1/replays/{}", replay["id"].as_str().context("a replay has no id")?);
    wait_for_value("the replay", DEADLINE, async || {
        let replay = node.api.get(&path).await?;
        ensure!(is_ready(&replay), "it is {replay}");
        Ok(Some(replay))
    })
    .await
}

#[tokio::test]
async fn a_replay_finds_what_was_just_given_up_and_leaves_out_what_waits_or_was_delivered() -> Result<()> {
    let mut cluster = local().await?;
    cluster.configure("history.retain = '0s'")?;
    let endpoint = crm(&mut cluster, |_| Reply::status(400))?;
    let run = cluster.start(Role::Run).await?;
    let id = submit(&run, job_with("A", json!({"idempotency_key": "a,b"}))).await?;
    submit(&run, job("B")).await?;
    wait_for("both to be given up", DEADLINE, async || {
        Ok(run.api.text("/v1/jobs").await?.matches("refused").count() == 2)
    })
    .await?;
    let replay = async |words: &[&str]| cluster.run(&[&["replay", "--url", &run.api.url], words].concat()).await;

    steer_crm(&run, "pause").await?;
    assert_mentions(&replay(&["--idempotency-key", "a,b"]).await?, &["1 job matched; 1 published"]);
    assert_eq!(run.api.get(&format!("/v1/jobs/{id}")).await?["replays"][0]["state"], "awaiting-scheduling");
    assert_mentions(
        &replay(&["--id", &id]).await?,
        &["0 jobs matched", "1 job that an earlier replay still has waiting"],
    );

    endpoint.set_script(|_| Reply::ok());
    steer_crm(&run, "resume").await?;
    wait_count(&run, "succeeded", 1).await?;
    let found = run.api.post("/v1/replays", &json!({"source": "shop", "http_status": 400, "dry_run": true})).await?;
    assert_eq!(
        json!([found["matched"], found["already_delivered"], found["by_reason"]]),
        json!([1, 1, {"refused": 1}])
    );
    assert_mentions(&cluster.run(&["job", &id, "--url", &run.api.url]).await?, &["Replayed as", "succeeded"]);

    let begun = run.api.post("/v1/replays", &json!({"all": true, "again": true})).await?;
    let done = wait_replay(&run, &begun, |replay| replay["state"] == "done").await?;
    assert_eq!(json!([done["matched"], done["published"]]), json!([2, 2]));
    endpoint.wait_requests(5, DEADLINE).await?;
    let keys = endpoint.requests().into_iter().filter(|request| request.header("idempotency-key") == Some("a,b"));
    assert_eq!(keys.count(), 3);

    for (body, cause) in [
        (json!({}), "give a filter"),
        (json!({"sorce": "shop"}), "sorce"),
        (json!({"id": []}), "empty list"),
        (json!({"reason": "lost"}), "is not a reason"),
        (json!({"since": "1h", "until": "2h"}), "before until"),
    ] {
        assert_mentions(
            &format!("{:#}", run.api.post("/v1/replays", &body).await.err().context("it was taken")?),
            &["400", cause],
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_replay_can_be_stopped_and_one_that_a_kill_cuts_short_has_failed_and_can_be_finished() -> Result<()> {
    let mut cluster = local().await?;
    let endpoint = crm(&mut cluster, |_| Reply::status(400))?;
    let mut run = cluster.start(Role::Run).await?;
    run.api.submit(Traffic::spread(3, "crm", 50).json_lines(0..500)).await?;
    wait_count(&run, "discarded", 500).await?;
    endpoint.set_script(|_| Reply::ok());
    let (slowly, has_begun) =
        (json!({"destination": ["crm"], "rate": "2/s"}), |replay: &Value| replay["published"].as_u64() > Some(2));

    let first = run.api.post("/v1/replays", &slowly).await?;
    assert_eq!(run.api.request(Method::POST, "/v1/replays").json(&slowly).send().await?.status(), 409);
    wait_replay(&run, &first, has_begun).await?;
    let id = first["id"].as_str().unwrap_or_default();
    cluster.run(&["replays", id, "--stop", "--url", &run.api.url]).await?;
    wait_replay(&run, &first, |replay| replay["state"] == "cancelled").await?;

    let second = run.api.post("/v1/replays", &slowly).await?;
    wait_replay(&run, &second, has_begun).await?;
    run.restart().await?;
    let failed = wait_replay(&run, &second, |replay| replay["state"] == "failed").await?;
    assert_mentions(&failed["error"].to_string(), &["start it again"]);

    wait_count(&run, "pending", 0).await?;
    let third = run.api.post("/v1/replays", &json!({"destination": "crm"})).await?;
    let done = wait_replay(&run, &third, |replay| replay["state"] == "done").await?;
    assert!(done["already_delivered"].as_u64() > Some(5), "{done}");
    endpoint.wait_delivered(500, DEADLINE).await?;
    wait_count(&run, "pending", 0).await?;
    let stats = run.api.get("/v1/stats").await?;
    assert_eq!(json!([stats["succeeded"], stats["discarded"]]), json!([500, 0]));
    Ok(())
}

#[tokio::test]
async fn a_replay_says_where_it_looked() -> Result<()> {
    let cluster = local().await?;
    let folder = cluster.directory().join("archive");
    let words = ["replay", "--until", "1h", "--dry-run"];
    assert_mentions(&failure(&cluster, &words, 1).await?, &["there is no archive in", &folder.display().to_string()]);
    std::fs::create_dir(&folder)?;
    assert_mentions(
        &failure(&cluster, &words, 0).await?,
        &["0 jobs matched", "Looked in", &folder.display().to_string()],
    );
    Ok(())
}

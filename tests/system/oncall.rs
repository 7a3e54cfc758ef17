//! What the person on call does: looks, pauses, retries, cancels, fixes the config and replays.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use centrifuge_loadtest::*;
use serde_json::{Value, json};

use crate::fixture::*;

const SLOW_RETRIES: &str = "[delivery]\nbackoff_min = '1h'\nbackoff_max = '1h'";

/// Runs `centrifuge` with these words against the node's API.
async fn ask(cluster: &Cluster, node: &Node, words: &str) -> Result<String> {
    cluster.run(&words.split(' ').chain(["--url", &node.api.url]).collect::<Vec<_>>()).await
}

async fn ask_json(cluster: &Cluster, node: &Node, words: &str) -> Result<Value> {
    Ok(serde_json::from_str(&ask(cluster, node, &format!("{words} --json")).await?)?)
}

fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().into_iter().flatten().map(|row| row[field].clone()).collect()
}

async fn wait_metric(node: &Node, line: &str) -> Result<()> {
    wait_for(line, DEADLINE, async || Ok(node.api.text("/metrics").await?.lines().any(|served| served == line))).await
}

#[tokio::test]
async fn a_wrong_token_is_found_fixed_by_a_reload_and_replayed() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    let endpoint = crm(&mut cluster, |request| match request.header("authorization") {
        Some("Bearer right") => Reply::ok(),
        _ => Reply::status(401).body("this key was revoked"),
    })?;
    cluster.configure("destinations.crm.headers.Authorization = 'Bearer wrong'")?;
    let run = cluster.start(Role::Run).await?;
    cluster.produce(&["a", "b", "c"].map(record)).await?;
    let first_keys = column(&wait_archived(&cluster, 3).await?.into(), "idempotency_key");

    assert_mentions(&ask(&cluster, &run, "status").await?, &["crm", "failing", "401 this key was revoked"]);
    let id = wait_for_value("three discarded jobs", DEADLINE, async || {
        let found = ask_json(&cluster, &run, "jobs --destination crm --state discarded").await?;
        Ok(found["jobs"][2]["id"].as_str().map(str::to_owned))
    })
    .await?;
    let found = ask_json(&cluster, &run, "jobs").await?;
    assert_eq!(column(&found["jobs"], "status"), json!([401, 401, 401]));
    let shown = ask(&cluster, &run, &format!("job {id}")).await?;
    assert_mentions(&shown, &["discarded (refused)", "401 this key was revoked", "centrifuge replay --id", "--since"]);

    cluster.configure("destinations.crm.headers.Authorization = 'Bearer right'")?;
    wait_metric(&run, r#"centrifuge_config_reloads_total{result="applied"} 1"#).await?;
    assert_eq!(replay(&cluster, &["--destination", "crm", "--http-status", "401"]).await?, 3);
    wait_count(&run, "succeeded", 3).await?;
    let delivered = endpoint.requests().into_iter().filter(|request| request.status == 200);
    let keys: BTreeSet<_> =
        delivered.filter_map(|request| request.header("idempotency-key").map(str::to_owned)).collect();
    assert_eq!(keys, serde_json::from_value(first_keys)?);
    Ok(())
}

#[tokio::test]
async fn a_bad_config_is_refused_and_the_old_one_stays() -> Result<()> {
    let mut cluster = local().await?;
    let (old, new) = (crm(&mut cluster, |_| Reply::ok())?, Endpoint::start(|_| Reply::ok())?);
    let mut run = cluster.start(Role::Run).await?;
    cluster.add_destination("crm", &new.url("/"), "rate_limit = 'fast'")?;
    run.hang_up()?;
    wait_metric(&run, "centrifuge_config_last_reload_successful 0").await?;
    wait_for("the cause in the log", DEADLINE, async || Ok(run.log().contains("rate_limit"))).await?;
    assert_mentions(&ask(&cluster, &run, "status").await?, &["the new config was refused", "rate_limit"]);
    submit(&run, job("before")).await?;
    wait_body(&old, "before").await?;

    cluster.configure("destinations.crm.rate_limit = '100/s'")?;
    wait_metric(&run, "centrifuge_config_last_reload_successful 1").await?;
    submit(&run, job("after")).await?;
    wait_body(&new, "after").await.map(drop)
}

#[tokio::test]
async fn the_commands_show_and_steer_queues() -> Result<()> {
    let mut cluster = local().await?;
    let endpoint = crm(&mut cluster, |_| Reply::status(503).body("down\n\u{1b}[2Jfor repairs"))?;
    cluster.configure(SLOW_RETRIES)?;
    let run = cluster.start(Role::Run).await?;
    let (mut ids, odd) = (Vec::new(), "odd\u{1b}[31m");
    for (number, source) in ["shop", odd, "shop"].into_iter().enumerate() {
        ids.push(
            submit(&run, job_with("x", json!({"source": source, "idempotency_key": format!("k{number}")}))).await?,
        );
        wait_state(&run, &ids[number], "awaiting-retry").await?;
    }

    let queues = ask_json(&cluster, &run, "queues").await?["queues"].take();
    assert_eq!((column(&queues, "source"), column(&queues, "length")), (json!(["shop", odd]), json!([2, 1])));
    assert_eq!((&queues[0]["waiting"], &queues[0]["last_error"]["status"]), (&json!("backoff"), &json!(503)));
    for words in ["queues --limit 1 --offset 1", "queues --search ODD", "queues --failing --offset 1"] {
        assert_eq!(column(&ask_json(&cluster, &run, words).await?["queues"], "source"), json!([odd]));
    }
    for words in ["status", "destinations", "queues", "jobs", &format!("job {}", ids[1])] {
        let shown = ask(&cluster, &run, words).await?;
        assert!(shown.contains("503") && !shown.contains('\u{1b}'), "{words}: {shown}");
    }
    assert_eq!(column(&ask_json(&cluster, &run, "jobs --idempotency-key k1").await?["jobs"], "id"), json!([ids[1]]));
    let first = ask_json(&cluster, &run, "jobs --limit 2").await?;
    let rest =
        ask_json(&cluster, &run, &format!("jobs --after {}", first["next"].as_str().context("no next")?)).await?;
    ids.sort();
    assert_eq!([&first, &rest].map(|page| column(&page["jobs"], "id")), [json!([ids[2], ids[1]]), json!([ids[0]])]);

    endpoint.set_script(|_| Reply::ok());
    assert_eq!(ask_json(&cluster, &run, "retry --source shop").await?["jobs"], 2);
    wait_count(&run, "succeeded", 2).await?;
    assert_mentions(
        &ask(&cluster, &run, "cancel --destination crm").await?,
        &["Cancelled 1 waiting job", "--reason cancelled --destination crm --since 2"],
    );
    let archived = wait_archived(&cluster, 1).await?;
    assert_eq!((&archived[0]["source"], &archived[0]["reason"]), (&json!(odd), &json!("cancelled")));

    assert_mentions(&failure(&cluster, &["cancel"], 2).await?, &["--source", "--destination"]);
    failure(&cluster, &["cancel", "--source", "", "--destination", "crm"], 2).await?;
    let nowhere = format!("127.0.0.1:{}", free_port()?);
    assert_mentions(&failure(&cluster, &["status", "--url", &nowhere], 1).await?, &[&nowhere, "--url"]);
    Ok(())
}

#[tokio::test]
async fn send_follows_each_attempt_and_fails_with_its_job() -> Result<()> {
    let mut cluster = local().await?;
    let endpoint = crm(&mut cluster, failing(2))?;
    cluster.configure(QUICK_RETRIES)?;
    let run = cluster.start(Role::Run).await?;
    std::fs::write(cluster.directory().join("job.json"), job("x").to_string())?;
    let shown = ask(&cluster, &run, "send job.json --wait").await?;
    assert_mentions(&shown, &["attempt 1 failed", "attempt 2 failed", "attempt 3 succeeded"]);

    endpoint.set_script(|_| Reply::status(422).body("no such customer"));
    let shown = failure(&cluster, &["send", "job.json", "--wait", "--url", &run.api.url], 1).await?;
    assert_mentions(&shown, &["422 no such customer", "discarded (refused)"]);
    Ok(())
}

/// Submits a job to `crm` and then one that is not paused, whose arrival shows that the first would have gone by now.
async fn submit_to_paused(node: &Node, open: &Endpoint, source: &str) -> Result<()> {
    submit(node, job_with(source, json!({"source": source}))).await?;
    submit(node, job_with(source, json!({"source": source, "destination": "open"}))).await?;
    wait_body(open, source).await.map(drop)
}

fn open_destination(cluster: &mut Cluster) -> Result<Endpoint> {
    let open = Endpoint::start(|_| Reply::ok())?;
    cluster.add_destination("open", &open.url("/"), "")?;
    Ok(open)
}

#[tokio::test]
async fn a_pause_lasts_through_a_restart_and_a_narrower_resume() -> Result<()> {
    let mut cluster = local().await?;
    let (endpoint, open) = (crm(&mut cluster, |_| Reply::ok())?, open_destination(&mut cluster)?);
    let mut run = cluster.start(Role::Run).await?;
    assert_mentions(&ask(&cluster, &run, "pause --destination crm").await?, &["Expiry runs during a pause"]);
    submit_to_paused(&run, &open, "before").await?;
    run.restart().await?;
    let resumed = ask(&cluster, &run, "resume --source after --destination crm").await?;
    assert_mentions(&resumed, &["no pause on", r#"the pause on destination "crm" still holds"#]);
    submit_to_paused(&run, &open, "after").await?;

    let queues = ask_json(&cluster, &run, "queues --destination crm").await?;
    assert_eq!((column(&queues["queues"], "waiting"), endpoint.calls()), (json!(["paused", "paused"]), 0));
    assert_mentions(&ask(&cluster, &run, "status").await?, &["Paused", r#"destination "crm""#]);
    ask(&cluster, &run, "resume --destination crm").await?;
    endpoint.wait_requests(2, DEADLINE).await.map(drop)
}

#[tokio::test]
async fn a_new_director_keeps_a_pause_and_a_frozen_one_is_named() -> Result<()> {
    let mut cluster = for_fleet(1).await?;
    let (endpoint, open) = (crm(&mut cluster, |_| Reply::ok())?, open_destination(&mut cluster)?);
    let mut fleet = Fleet::start(&cluster, 1).await?;
    ask(&cluster, &fleet.manager, "pause --destination crm").await?;
    fleet.directors.push(cluster.start(Role::Director).await?);
    let mut jobs = 0;
    wait_for("both Directors to hold jobs", DEADLINE, async || {
        jobs += 1;
        submit_to_paused(&fleet.ingest, &open, &format!("s{jobs}")).await?;
        let directors = fleet.manager.api.get("/v1/status").await?["directors"].take();
        Ok((0..2).all(|index| directors[index]["report"]["jobs"]["pending"].as_u64() > Some(1)))
    })
    .await?;
    let all = fleet.manager.api.get("/v1/queues?destination=crm").await?;
    assert_eq!((&all["total"], endpoint.calls()), (&json!(jobs), 0));

    fleet.directors[0].freeze()?;
    let (status, queues, search) =
        (["status", "--url", &fleet.manager.api.url], "/v1/queues?destination=crm", "/v1/jobs");
    let (status, queues, search) =
        tokio::try_join!(cluster.output(&status), fleet.manager.api.get(queues), fleet.manager.api.get(search))?;
    fleet.directors[0].thaw()?;
    assert!(status.status.success());
    assert_mentions(&String::from_utf8(status.stdout)?, &["unreachable", "ready"]);
    assert_mentions(&String::from_utf8(status.stderr)?, &["Director", "did not answer"]);
    assert_eq!(queues["total"], jobs, "the frozen Director's queues are read from its JobDB: {queues}");
    assert_mentions(&column(&queues["queues"], "waiting").to_string(), &["paused", "moving"]);
    assert_mentions(&queues["unanswered"][0]["who"].to_string(), &["Director"]);
    assert_eq!(search["unanswered"], json!([]), "jobs are read from the JobDBs, not from the Directors");

    steer_crm(&fleet.manager, "resume").await?;
    endpoint.wait_requests(jobs as usize, DEADLINE).await.map(drop)
}

#[tokio::test]
async fn with_a_jobdb_server_down_jobs_are_found_on_the_other_and_none_is_called_unknown() -> Result<()> {
    let mut cluster = local().await?;
    let down = format!("127.0.0.1:{}", free_port()?);
    cluster.configure(&format!("jobdb.servers = [{:?}, 'mysql://app:SECRET@{down}']", cluster.stack.mysql_url))?;
    let _endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let run = cluster.start(Role::Run).await?;
    let id = submit(&run, job("x")).await?;
    let (found, status) = tokio::try_join!(wait_state(&run, &id, "succeeded"), run.api.get("/v1/status"))?;
    for reply in [found, status] {
        assert_eq!(column(&reply["unanswered"], "who"), json!([format!("JobDB server {down}")]));
        assert!(!reply.to_string().contains("SECRET"), "{reply}");
    }
    let unknown = run.api.get("/v1/jobs/0ujtsYcgvSTl8PAuAdqWYSMnLOv").await.err().context("it was found")?;
    assert_mentions(&unknown.to_string(), &["answered 503", &down]);
    Ok(())
}

/// The names of metrics in a text.
fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with("centrifuge_") || word.starts_with("process_")).collect()
}

#[tokio::test]
async fn metrics_do_not_grow_with_tenants_and_all_that_alerts_and_docs_name_are_served() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    let endpoint = crm(&mut cluster, failing(1))?;
    let hosts = Endpoint::start_with(EndpointOptions { origins: 20, ..Default::default() }, |_| Reply::status(404))?;
    cluster.configure(QUICK_RETRIES)?;
    cluster.allow_loopback()?;
    let run = cluster.start(Role::Run).await?;
    let tenant = |number: usize, mut fields: Value| {
        fields["source"] = format!("tenant-{number}").into();
        Record::new(job_with("x", fields).to_string())
    };
    let to_host = |number| json!({"destination": null, "endpoint": hosts.origin_url(number, "/")});
    let records = (0..20).flat_map(|number| {
        let unknown = json!({"destination": format!("tenant-{number}")});
        [tenant(number, json!({})), tenant(number, to_host(number)), tenant(number, unknown)]
    });
    cluster.produce(&records.collect::<Vec<_>>()).await?;
    submit(&run, job("x")).await?;
    endpoint.wait_requests(42, DEADLINE).await?;
    wait_count(&run, "discarded", 20).await?;

    let named = [include_str!("../../compose/alerts.yml"), include_str!("../../docs/operations.md")].concat();
    let metrics = wait_for_value("every metric that is named", DEADLINE, async || {
        let metrics = run.api.text("/metrics").await?;
        let samples: String = metrics.split_inclusive('\n').filter(|line| !line.starts_with('#')).collect();
        let missing = &metric_names(&named) - &metric_names(&samples);
        ensure!(missing.is_empty(), "these are not served: {missing:?}");
        Ok(Some(metrics))
    })
    .await?;
    assert_eq!(metrics.lines().find(|line| line.contains("tenant-") || line.contains("127.0.0.1")), None);
    assert!(run.log().lines().count() < 40, "the log has a line for each job: {}", run.log());
    Ok(())
}

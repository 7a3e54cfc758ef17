//! Erasing a source.

use anyhow::Result;
use centrifuge_loadtest::*;
use reqwest::Method;
use serde_json::json;

use crate::fixture::*;
use crate::remains;

/// In every payload of the source, and in every reply to one.
const PERSONAL: &str = "Personal-Data-7f3a";
const OTHERS: u64 = 600;

fn its_job(destination: &str, number: u64) -> String {
    json!({"source": "leaver", "destination": destination, "payload_text": format!("{PERSONAL} {number}")}).to_string()
}

#[tokio::test]
async fn an_erasure_survives_a_crash_and_leaves_no_byte_of_the_source_and_all_of_the_others() -> Result<()> {
    let mut cluster = for_fleet(1).await?;
    allow_pairs(&mut cluster)?;
    let crm = crm(&mut cluster, |request| match request.job() {
        None => Reply::status(400).body(request.body.clone()),
        Some(job) => Reply::status(if job % 3 == 0 { 400 } else { 200 }),
    })?;
    let own = Endpoint::start(|request| {
        Reply::status(if request.uri == "/ok" { 200 } else { 503 }).body(request.body.clone())
    })?;
    let mut fleet = Fleet::start(&cluster, 2).await?;
    for name in ["ok", "down"] {
        put_pair(&fleet.manager, "leaver", name, json!({"url": own.url(&format!("/{name}"))})).await?;
    }
    put_pair(&fleet.manager, "leaver-2", "kept", json!({"url": own.url("/ok")})).await?;
    let token = Api::new(&fleet.manager.api.url, Some(&source_token(&fleet.manager, "leaver", "read").await?))?;
    let traffic = Traffic::spread(5, "crm", 100);
    let records =
        Vec::from_iter((0..90).map(|number| Record::new(its_job(["ok", "down", "crm"][number % 3], number as u64))));
    // The others' jobs share its packs and its objects, and half of them wait behind a pause.
    let mixed = format!(
        "{}\n{}",
        String::from_utf8(traffic.json_lines(0..OTHERS / 2))?,
        Vec::from_iter((0..30).map(|number| its_job("crm", number))).join("\n")
    );
    fleet.ingest.api.submit(mixed).await?;
    cluster.produce(&records).await?;
    wait_archived(&cluster, 60 + OTHERS as usize / 6).await?;
    steer_crm(&fleet.manager, "pause").await?;
    fleet.ingest.api.submit(traffic.json_lines(OTHERS / 2..OTHERS)).await?;
    fleet.manager.api.post("/v1/flush", &json!({})).await?;
    let before = remains::having(&remains::stored(&cluster).await?, PERSONAL);
    assert_mentions(&before, &["job_packs", "job_state_transitions", ".jsonl.gz", ".parquet"]);

    let url = fleet.manager.api.url.clone();
    assert_mentions(&failure(&cluster, &["source", "erase", "leaver", "--url", &url], 2).await?, &["--yes"]);
    token.get("/v1/jobs").await?;
    let (status, begun) = call(&fleet.manager.api, Method::DELETE, "/v1/sources/leaver", &json!({})).await?;
    assert_eq!((status, &begun["state"]), (202, &json!("running")));
    fleet.manager.kill()?;
    fleet.directors[0].kill()?;
    cluster.produce(&records).await?;
    cluster.offsets()?.wait_caught_up(DEADLINE).await?;
    assert_mentions(&format!("{:#}", fleet.ingest.api.submit(its_job("crm", 0)).await.unwrap_err()), &["being erased"]);
    fleet.directors[0].restart().await?;
    fleet.manager.restart().await?;
    let printed =
        tokio::time::timeout(DEADLINE, cluster.run(&["source", "erase", "leaver", "--yes", "--url", &url])).await??;
    assert_mentions(&printed, &["Erased", "Kafka", "traces", "logs", "binary logs", "backups", "locked"]);

    steer_crm(&fleet.manager, "resume").await?;
    wait_idle(&cluster, &fleet.manager).await?;
    let counts = async |query: &str| {
        let stats = fleet.manager.api.get(&format!("/v1/stats{query}")).await?;
        anyhow::Ok(["succeeded", "discarded", "archived", "pending"].map(|name| stats[name].as_u64().unwrap()))
    };
    assert_eq!((counts("").await?, counts("?source=leaver").await?), ([OTHERS * 2 / 3, OTHERS / 3, 0, 0], [0; 4]));
    let after = remains::stored(&cluster).await?;
    assert_eq!([PERSONAL, "sources/leaver/"].map(|text| remains::having(&after, text)), ["", ""]);
    assert_ne!(remains::having(&after, "sources/leaver-2/"), "");
    assert_eq!(call(&token, Method::GET, "/v1/jobs", &json!({})).await?.0, 401);
    let mut audit = Audit::new(&traffic, OTHERS);
    audit.arrivals(&Vec::from_iter(crm.arrivals().into_iter().filter(|arrival| arrival.job.is_some())));
    audit.archived(&cluster.archive().lines().await?)?;
    audit.verdict().check()?;

    // The name can be used again.
    put_pair(&fleet.manager, "leaver", "ok", json!({"url": own.url("/ok")})).await?;
    submit(&fleet.ingest, json!({"source": "leaver", "destination": "ok", "payload_text": "anew"})).await?;
    wait_body(&own, "anew").await.map(drop)
}

#[tokio::test]
async fn without_services_an_erasure_leaves_no_file_with_the_sources_data_and_names_an_object_that_it_cannot_read()
-> Result<()> {
    let mut cluster = local().await?;
    let _crm = crm(&mut cluster, |_| Reply::status(400))?;
    let run = cluster.start(Role::Run).await?;
    put_pair(&run, "leaver", "crm", json!({"types": [PERSONAL]})).await?;
    let keyed = json!({"source": "leaver", "destination": "crm", "idempotency_key": PERSONAL, "payload": 1});
    run.api.submit(format!("{keyed}\n{}", job("kept"))).await?;
    wait_archived(&cluster, 2).await?;
    run.api.post("/v1/replays", &json!({"source": "leaver", "idempotency_key": PERSONAL, "reason": "expired"})).await?;
    let by_key = run.api.post("/v1/replays", &json!({"idempotency_key": PERSONAL, "reason": "expired"})).await?;
    let path = format!("/v1/replays/{}", by_key["id"].as_str().unwrap());
    wait_for("the replay's end", DEADLINE, async || Ok(run.api.get(&path).await?["state"] == "done")).await?;
    let object = std::path::PathBuf::from(cluster.archive().objects().await?.remove(0));
    let [draft, damaged] = [".0123.draft", "0.jsonl.gz"].map(|name| object.with_file_name(name));
    std::fs::write(draft, PERSONAL)?;
    std::fs::write(&damaged, "not gzip")?;
    let files = || {
        let mut grep = std::process::Command::new("grep");
        anyhow::Ok(String::from_utf8(grep.args(["-rl", PERSONAL]).arg(cluster.directory()).output()?.stdout)?)
    };
    assert_mentions(&files()?, &["catalog.sqlite", "registry.json", "jobdbs", ".draft"]);

    let erase = ["source", "erase", "leaver", "--yes", "--url", &run.api.url];
    let printed = tokio::time::timeout(DEADLINE, failure(&cluster, &erase, 1)).await??;
    assert_mentions(&printed, &["1 archive line", "0.jsonl.gz cannot be read"]);
    std::fs::remove_file(damaged)?;
    assert_eq!(files()?, "");
    assert_mentions(
        &cluster.run(&["source", "erase", "leavr", "--yes", "--url", &run.api.url]).await?,
        &["Found nothing"],
    );
    assert_eq!(Vec::from_iter(cluster.archive().lines().await?.iter().map(|line| &line["payload_text"])), ["kept"]);
    Ok(())
}

//! Rows that cannot be decoded, and a job that has too many.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use centrifuge_loadtest::*;
use centrifuge_schemas::JobId;
use serde_json::{Value, json};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions};

use crate::fixture::*;

/// Each damages one job, which has its packs to itself. Some show in a scan, and some only when the payload is read.
/// The first leaves a job that can be delivered, but never ends.
const DAMAGE: [(&str, &str); 7] = [
    ("job_state_transitions", "seq = 1 << 62"),
    ("jobs", "source = x'ff'"),
    ("jobs", "summary = x'ffff'"),
    ("jobs", "id = x'00000000000000000000000000000000000000aa'"),
    ("job_state_transitions", "pack = x'ffff'"),
    ("job_state_transitions", "block = 0"),
    ("job_packs", "pack = 'damaged-6'"),
];

async fn active_jobdb(run: &Node) -> Result<String> {
    let status = run.api.get("/v1/status").await?;
    Ok(status["directors"][0]["report"]["jobdb"].as_str().context("no JobDB is active")?.to_owned())
}

async fn damaged_jobs_are_set_aside(mut cluster: Cluster, on_mysql: bool) -> Result<()> {
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let mut run = cluster.start(Role::Run).await?;
    steer_crm(&run, "pause").await?;
    let mut sql = String::new();
    for (number, (table, change)) in DAMAGE.iter().enumerate() {
        submit(&run, job("sound")).await?;
        let id: JobId = submit(&run, job(&format!("damaged-{number}"))).await?.parse()?;
        let id: String = id.as_bytes().iter().map(|byte| format!("{byte:02x}")).collect();
        let row = match *table {
            "jobs" => format!("id = x'{id}'"),
            "job_packs" => format!("number = (SELECT place >> 4 FROM jobs WHERE id = x'{id}')"),
            _ => format!("block = (SELECT place >> 6 FROM jobs WHERE id = x'{id}')"),
        };
        sql += &format!("UPDATE {table} SET {change} WHERE {row};");
    }
    let jobdb = active_jobdb(&run).await?;
    if on_mysql {
        sqlx::raw_sql(AssertSqlSafe(format!("USE `{jobdb}`; {sql}")))
            .execute(&mut cluster.stack.mysql().await?)
            .await?;
    } else {
        let file =
            SqliteConnectOptions::new().filename(cluster.directory().join(format!("data/jobdbs/{jobdb}.sqlite")));
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut file.connect().await?).await?;
    }
    let found = run.api.get("/v1/jobs").await?;
    assert!(found["jobs"].as_array().is_some_and(|jobs| jobs.len() >= DAMAGE.len()), "{found}");
    assert_mentions(&found["damaged"].to_string(), &["cannot be read"]);

    run.restart().await?;
    steer_crm(&run, "resume").await?;
    wait_for("the JobDB to be dropped", DEADLINE, async || {
        Ok(!run.api.get("/v1/status").await?["jobdbs"].to_string().contains(&jobdb))
    })
    .await?;
    wait_count(&run, "pending", 0).await?;
    let others: Vec<_> = bodies(&endpoint).into_iter().filter(|body| body != "damaged-0").collect();
    assert_eq!(others, ["sound"; DAMAGE.len()]);
    let folder = cluster.directory().join("archive/damaged").join(&jobdb);
    let kept = read_all(&folder)?;
    (0..DAMAGE.len()).for_each(|number| assert_mentions(&kept, &[&format!("damaged-{number}")]));

    run.restart().await?;
    let is_named =
        async || Ok(run.api.get("/v1/status").await?["problems"].to_string().contains(&folder.display().to_string()));
    wait_for("the status to say where they are", DEADLINE, is_named).await
}

fn read_all(folder: &Path) -> Result<String> {
    std::fs::read_dir(folder)?.map(|file| Ok(std::fs::read_to_string(file?.path())?)).collect()
}

#[tokio::test]
async fn damaged_jobs_are_set_aside_from_sqlite_and_all_others_go_on() -> Result<()> {
    damaged_jobs_are_set_aside(local().await?, false).await
}

#[tokio::test]
async fn damaged_jobs_are_set_aside_from_mysql_and_all_others_go_on() -> Result<()> {
    let mut cluster = local().await?;
    cluster.use_mysql()?;
    damaged_jobs_are_set_aside(cluster, true).await
}

#[tokio::test]
async fn a_long_history_keeps_its_first_and_latest_attempts_through_cycles() -> Result<()> {
    const ATTEMPTS: u64 = 250;
    let mut cluster = local().await?;
    cluster.configure("jobdb.cycle_after = '1s'\n[delivery]\nbackoff_min = '10ms'\nbackoff_max = '10ms'")?;
    let _endpoint = crm(&mut cluster, |request| match u64::from(request.attempt()) {
        ATTEMPTS => Reply::status(503).header("retry-after", "3600"),
        _ => Reply::status(503),
    })?;
    let run = cluster.start(Role::Run).await?;
    let id = submit(&run, job("hopeless")).await?;
    let job = wait_for_value("the last attempt to have failed", DEADLINE, async || {
        let job = wait_state(&run, &id, "awaiting-retry").await?;
        ensure!(job["attempts"] == ATTEMPTS, "it has had {}", job["attempts"]);
        Ok(Some(job))
    })
    .await?;
    let failed = job["transitions"].as_array().into_iter().flatten().filter(|step| step["status"] == 503);
    let numbers: Vec<&Value> = failed.map(|step| &step["attempt"]).collect();
    assert_eq!(json!(numbers), json!((1..=10).chain(ATTEMPTS - 89..=ATTEMPTS).collect::<Vec<_>>()));
    assert_mentions(&cluster.run(&["job", &id, "--url", &run.api.url]).await?, &["not kept", "11 to 160"]);
    Ok(())
}

//! What release 0.1.0 left behind opens whole. `release-0.1.0/` is a dump of what it stored for three jobs of each of
//! the sources `waiting` (answered 503), `paused`, `refused` (410) and `cancelled`. Never edit those files.

use std::path::Path;

use anyhow::Result;
use centrifuge_loadtest::*;
use reqwest::Method;
use serde_json::{Value, json};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection};

use crate::fixture::*;

const REGISTRY: &str = include_str!("release-0.1.0/registry.json");

fn jobdb(cluster: &Cluster) -> String {
    format!("centrifuge_{}_20261230010203_k3x09qzt", cluster.name)
}

async fn restore_data_dir(cluster: &Cluster) -> Result<()> {
    let data_dir = cluster.directory().join("data");
    std::fs::create_dir_all(data_dir.join("jobdbs"))?;
    std::fs::write(data_dir.join(format!("{}.registry.json", cluster.name)), REGISTRY)?;
    let file = SqliteConnectOptions::new().filename(data_dir.join(format!("jobdbs/{}.sqlite", jobdb(cluster))));
    let mut sqlite = file.create_if_missing(true).journal_mode(SqliteJournalMode::Wal).connect().await?;
    sqlx::raw_sql(include_str!("release-0.1.0/sqlite.sql")).execute(&mut sqlite).await?;
    Ok(sqlite.close().await?)
}

async fn restore_fleet(cluster: &Cluster) -> Result<()> {
    let dump =
        format!("CREATE DATABASE `{0}`; USE `{0}`; {1}", jobdb(cluster), include_str!("release-0.1.0/mysql.sql"));
    sqlx::raw_sql(AssertSqlSafe(dump)).execute(&mut cluster.stack.mysql().await?).await?;
    let consul = Api::new(&cluster.stack.consul_url, None)?;
    for (key, value) in serde_json::from_str::<std::collections::BTreeMap<String, String>>(REGISTRY)? {
        let path = format!("/v1/kv/centrifuge/{}/{key}", cluster.name);
        consul.request(Method::PUT, &path).body(value).send().await?.error_for_status()?;
    }
    Ok(())
}

fn sent(sources: &[&str]) -> Vec<String> {
    sources.iter().flat_map(|source| (0..3).map(move |number| format!("{source} {number} ✓"))).collect()
}

async fn opens_whole(mut cluster: Cluster) -> Result<()> {
    let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/system/release-0.1.0/archive");
    let copied = std::process::Command::new("cp").arg("-r").arg(archive).arg(cluster.directory()).status()?;
    assert!(copied.success());
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let run = cluster.start(Role::Run).await?;

    endpoint.wait_requests(3, DEADLINE).await?;
    wait_count(&run, "pending", 3).await?;
    assert_eq!(bodies(&endpoint), sent(&["waiting"]));
    for request in endpoint.requests() {
        assert_eq!((request.method.as_str(), request.header("x-shop"), request.attempt()), ("PUT", Some("42"), 2));
        let job = wait_state(&run, request.header("centrifuge-job-id").unwrap_or_default(), "succeeded").await?;
        assert!(job["transitions"].as_array().into_iter().flatten().any(|step: &Value| step["status"] == 503), "{job}");
    }
    run.api.post("/v1/resume", &json!({"source": "paused"})).await?;
    let address = run.api.url.trim_start_matches("http://");
    cluster.configure(&format!("api.listen = {address:?}"))?;
    assert_eq!(replay(&cluster, &["--reason", "refused,cancelled"]).await?, 6);
    endpoint.wait_requests(12, DEADLINE).await?;
    assert_eq!(bodies(&endpoint), sent(&["cancelled", "paused", "refused", "waiting"]));
    Ok(())
}

#[tokio::test]
async fn a_data_dir_opens_whole() -> Result<()> {
    let cluster = local().await?;
    restore_data_dir(&cluster).await?;
    opens_whole(cluster).await
}

#[tokio::test]
async fn a_data_dir_moves_to_a_fleet_whole() -> Result<()> {
    let mut cluster = local().await?;
    cluster.use_mysql()?;
    cluster.use_consul()?;
    restore_data_dir(&cluster).await?;
    opens_whole(cluster).await
}

#[tokio::test]
async fn a_fleets_mysql_and_consul_open_whole() -> Result<()> {
    let mut cluster = local().await?;
    cluster.use_mysql()?;
    cluster.use_consul()?;
    restore_fleet(&cluster).await?;
    opens_whole(cluster).await
}

//! The main path: from Kafka's own console producer, through a JobDB, to an endpoint.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use centrifuge_loadtest::*;
use sqlx::{MySqlConnection, Row};

use crate::fixture::*;

const JOBS: u64 = 100_000;

async fn deliver_from_console_producer(cluster: &Cluster, endpoint: &Endpoint) -> Result<Traffic> {
    let traffic = Traffic::spread(1_000, "crm", 200);
    let input = cluster.directory().join("jobs.jsonl");
    fs::write(&input, traffic.json_lines(0..JOBS))?;
    let mut producer = cluster.stack.kafka_tool("console-producer");
    let output = producer.args(["--topic", &cluster.topic()]).stdin(File::open(input)?).output().await?;
    ensure!(output.status.success(), "the console producer failed: {}", String::from_utf8_lossy(&output.stderr));
    endpoint.wait_delivered(JOBS, LONG_DEADLINE).await?;
    Ok(traffic)
}

async fn statement_counters(mysql: &mut MySqlConnection) -> Result<BTreeMap<String, u64>> {
    let rows = sqlx::raw_sql("SHOW GLOBAL STATUS LIKE 'Com\\_%'").fetch_all(mysql).await?;
    rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get::<String, _>(1)?.parse()?))).collect()
}

/// Rows of jobs and transitions that were read, and that were changed in any way but by being inserted.
async fn rows_read_and_changed(mysql: &mut MySqlConnection) -> Result<(u64, u64)> {
    let query = "SELECT CAST(SUM(count_fetch) AS UNSIGNED), CAST(SUM(count_update + count_delete) AS UNSIGNED)
                 FROM performance_schema.table_io_waits_summary_by_table
                 WHERE object_name IN ('jobs', 'job_packs', 'job_state_transitions')";
    Ok(sqlx::query_as(query).fetch_one(mysql).await?)
}

/// Where a busy machine holds up a commit for 10 s, ingest offers its jobs again and the Director rightly looks up
/// their ids. Such a run cannot show that nothing is read, so another must.
#[tokio::test]
async fn through_mysql_each_job_arrives_once_and_rows_are_only_inserted() -> Result<()> {
    for _ in 0..3 {
        if deliver_through_mysql().await? == Offered::Once {
            return Ok(());
        }
    }
    bail!("jobs were offered twice in every run")
}

#[derive(PartialEq)]
enum Offered {
    Once,
    Twice,
}

async fn deliver_through_mysql() -> Result<Offered> {
    let counted = private(&[Service::Mysql]).await?;
    let mut mysql = counted.mysql().await?;
    let mut cluster = local().await?;
    cluster.use_kafka(4).await?;
    cluster.configure(&format!("jobdb.servers = [{:?}]", counted.mysql_url))?;
    // On a busy machine the endpoint falls behind, and a backlog beyond a quarter of the cache is rightly read back.
    cluster.configure("director.payload_cache = '512MiB'")?;
    let endpoint = busy_crm(&mut cluster, |_| Reply::ok())?;
    let started = Instant::now();
    let run = cluster.start(Role::Run).await?;

    let traffic = deliver_from_console_producer(&cluster, &endpoint).await?;
    wait_idle(&cluster, &run).await?;
    cluster.audit(&traffic, JOBS, &[&endpoint]).await?.check_exactly_once()?;
    assert_eq!(run.api.jobs("succeeded").await?, JOBS);

    let counters = statement_counters(&mut mysql).await?;
    for name in ["update", "update_multi", "delete", "delete_multi", "replace", "truncate"] {
        assert_eq!(counters[&format!("Com_{name}")], 0, "{name} statements");
    }
    assert!(counters["Com_insert"] > 0, "this is not the server that Centrifuge used");
    let (read, changed) = rows_read_and_changed(&mut mysql).await?;
    assert_eq!(changed, 0, "rows changed");
    if run.api.metric("centrifuge_jobs_duplicate_total").await? > 0.0 {
        return Ok(Offered::Twice);
    }
    assert_eq!(read, 0, "rows read");
    // Looking after the spare JobDBs takes a few reads, by the clock.
    let (reads, seconds) = (counters["Com_select"], started.elapsed().as_secs());
    assert!(reads < 100 + 10 * seconds, "{reads} reads in {seconds} s");
    Ok(Offered::Once)
}

#[tokio::test]
async fn through_sqlite_each_job_arrives_once() -> Result<()> {
    let mut cluster = local().await?;
    cluster.use_kafka(4).await?;
    let endpoint = busy_crm(&mut cluster, |_| Reply::ok())?;
    let run = cluster.start(Role::Run).await?;

    let traffic = deliver_from_console_producer(&cluster, &endpoint).await?;
    wait_idle(&cluster, &run).await?;
    cluster.audit(&traffic, JOBS, &[&endpoint]).await?.check_exactly_once()
}

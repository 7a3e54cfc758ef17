//! The config files and the MySQL rights that ship in `compose/` are enough for a fleet.

use anyhow::Result;
use centrifuge_loadtest::*;
use sqlx::AssertSqlSafe;

use crate::fixture::*;

async fn run_fleet_from(config: &str) -> Result<()> {
    let mut cluster = local().await?;
    let (user, stack) = (cluster.name.clone(), cluster.stack.clone());
    let grants = include_str!("../../compose/grants.sql").replace("'centrifuge'@", &format!("'{user}'@"));
    let mut mysql = stack.mysql().await?;
    sqlx::raw_sql(AssertSqlSafe(format!("CREATE USER '{user}' IDENTIFIED BY 'pw';\n{grants}")))
        .execute(&mut mysql)
        .await?;

    cluster.configure(&config.replace("${API_TOKEN}", "the-token-of-this-test"))?;
    cluster.use_kafka(1).await?;
    cluster.use_consul()?;
    cluster.use_s3()?;
    cluster.use_jaeger()?;
    let server = stack.mysql_url.rsplit('@').next().unwrap_or_default();
    cluster.configure(&format!("[jobdb]\nservers = ['mysql://{user}:pw@{server}']\ncycle_after = '3s'"))?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let fleet = Fleet::start(&cluster, 2).await?;

    // The scrape settings send this token to each role.
    for scrape in [
        include_str!("../../compose/kubernetes/monitoring/pod-monitor.yaml"),
        include_str!("../../compose/kubernetes/monitoring/prometheus.yml"),
    ] {
        assert_mentions(scrape, &["authorization:", "API_TOKEN"]);
    }
    for node in [&fleet.manager, &fleet.ingest, &fleet.directors[0]] {
        let scraper = Api::new(&node.api.url, Some("the-token-of-this-test"))?;
        assert_mentions(&scraper.text("/metrics").await?, &["centrifuge_build_info"]);
    }

    let first = cluster.databases().await?;
    // A burst, so that commits are large enough to go by column.
    cluster.produce(&vec![record("A"); 300]).await?;
    endpoint.wait_requests(300, DEADLINE).await?;
    wait_for("a JobDB to be drained and dropped", DEADLINE, async || {
        let now = cluster.databases().await?;
        Ok(first.iter().any(|jobdb| !now.contains(jobdb)))
    })
    .await?;

    drop(fleet);
    sqlx::raw_sql(AssertSqlSafe(format!("DROP USER '{user}'"))).execute(&mut mysql).await?;
    Ok(())
}

#[tokio::test]
async fn compose() -> Result<()> {
    run_fleet_from(include_str!("../../compose/fleet/centrifuge.toml")).await
}

#[tokio::test]
async fn kubernetes() -> Result<()> {
    run_fleet_from(include_str!("../../compose/kubernetes/centrifuge.toml")).await
}

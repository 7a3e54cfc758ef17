//! Five minutes without a Manager, and without Consul.

use anyhow::{Context, Result};
use centrifuge_loadtest::*;

use crate::fixture::*;

const RATE: u64 = 4;
const JOBS: u64 = 5 * 60 * RATE;

/// Sends jobs for five minutes, while what is absent stays so, and sees each one delivered, retries included.
async fn deliveries_go_on(cluster: &Cluster, endpoint: &Endpoint) -> Result<()> {
    let traffic = Traffic::spread(20, "crm", 100);
    let load = cluster.generator(&traffic)?.pace_up_to(RATE as f64, JOBS);
    for tenth in 1..=10 {
        endpoint.wait_delivered(JOBS * tenth / 10, DEADLINE).await?;
    }
    load.finish().await?;
    assert!(endpoint.calls() as u64 >= JOBS + JOBS / 10, "nothing was retried");
    cluster.audit(&traffic, JOBS, &[endpoint]).await?.check_all_delivered()
}

async fn without_a_manager() -> Result<()> {
    let mut cluster = for_fleet(2).await?;
    // Directors want to cycle all along, and must not while no one would drain what they leave.
    cluster.configure("jobdb.cycle_after = '10s'")?;
    let endpoint = busy_crm(&mut cluster, flaky)?;
    let mut fleet = Fleet::start(&cluster, 2).await?;
    fleet.manager.kill()?;
    deliveries_go_on(&cluster, &endpoint).await
}

async fn without_consul() -> Result<()> {
    let consul = private(&[Service::Consul]).await?;
    let mut cluster = for_fleet(2).await?;
    cluster.configure(&format!("consul.url = {:?}", consul.consul_url))?;
    let endpoint = busy_crm(&mut cluster, flaky)?;
    let fleet = Fleet::start(&cluster, 2).await?;
    consul.kill(Service::Consul).await?;
    deliveries_go_on(&cluster, &endpoint).await?;

    consul.up(Service::Consul).await?;
    endpoint.reset();
    let _joining = cluster.start(Role::Director).await?;
    submit(&fleet.ingest, job("after")).await?;
    endpoint.wait_requests(1, DEADLINE).await.map(drop)
}

/// One test, so that both waits overlap however few tests run at once.
#[tokio::test]
async fn deliveries_and_retries_go_on() -> Result<()> {
    let (manager, consul) = tokio::join!(without_a_manager(), without_consul());
    manager.context("without a Manager").and(consul.context("without Consul"))
}

//! Actions and figures cover the jobs that are between Directors.

use anyhow::Result;
use centrifuge_loadtest::*;
use serde_json::json;

use crate::fixture::*;

const JOBS: u64 = 5_000;

async fn fleet_with_paused_jobs() -> Result<(Cluster, Endpoint, Fleet)> {
    let mut cluster = local().await?;
    cluster.use_mysql()?;
    cluster.use_consul()?;
    let endpoint = busy_crm(&mut cluster, |_| Reply::ok())?;
    let fleet = Fleet::start(&cluster, 1).await?;
    steer_crm(&fleet.manager, "pause").await?;
    fleet.ingest.api.submit(Traffic::spread(5, "crm", 100).json_lines(0..JOBS)).await?;
    Ok((cluster, endpoint, fleet))
}

/// A job that comes after the cancel is not meant by it, and is the only one to arrive.
async fn all_are_cancelled(cluster: &Cluster, fleet: &Fleet, endpoint: &Endpoint) -> Result<()> {
    submit(&fleet.ingest, job("later")).await?;
    steer_crm(&fleet.manager, "resume").await?;
    endpoint.wait_requests(1, DEADLINE).await?;
    wait_count(&fleet.manager, "pending", 0).await?;
    assert_eq!(endpoint.calls(), 1);
    let lines = wait_archived(cluster, JOBS as usize).await?;
    assert!(lines.len() == JOBS as usize && lines.iter().all(|line| line["reason"] == "cancelled"));
    Ok(())
}

#[tokio::test]
async fn a_cancel_reaches_the_jobs_of_a_jobdb_that_is_being_drained() -> Result<()> {
    let (cluster, endpoint, mut fleet) = fleet_with_paused_jobs().await?;
    let _heir = cluster.start(Role::Director).await?;
    fleet.directors[0].stop().await?;
    wait_for("the drain to begin", DEADLINE, async || {
        let status = fleet.manager.api.get("/v1/status").await?;
        assert!(status["jobs"]["pending"].as_u64() >= Some(JOBS) || status["unanswered"] != json!([]), "{status}");
        Ok(!status["jobdbs"].to_string().contains("ownerless"))
    })
    .await?;
    let outcome = fleet.manager.api.post("/v1/cancel", &json!({"destination": "crm"})).await?;
    assert_eq!(outcome["jobs"], JOBS, "{outcome}");
    all_are_cancelled(&cluster, &fleet, &endpoint).await
}

#[tokio::test]
async fn jobs_without_a_director_are_counted_listed_and_cancelled() -> Result<()> {
    let (cluster, endpoint, mut fleet) = fleet_with_paused_jobs().await?;
    fleet.directors[0].stop().await?;
    let api = fleet.manager.api.clone();
    wait_for("the metric", DEADLINE, async || Ok(api.metric("centrifuge_jobs_moving").await? == JOBS as f64)).await?;
    let status = api.get("/v1/status").await?;
    assert_eq!([&status["jobs"]["pending"], &status["moving"], &status["queues"]], [JOBS, JOBS, 5]);
    let queues = api.get("/v1/queues?limit=1").await?;
    assert_eq!((&queues["total"], &queues["queues"][0]["length"]), (&json!(5), &json!(JOBS / 5)));
    assert_eq!(queues["queues"][0]["waiting"], "moving");
    let destinations = api.get("/v1/destinations?search=CR").await?;
    assert_eq!((&destinations["total"], &destinations["destinations"][0]["length"]), (&json!(1), &json!(JOBS)));
    for verb in ["retry", "cancel"] {
        assert_eq!(api.post(&format!("/v1/{verb}"), &json!({"destination": "crm"})).await?["jobs"], JOBS);
    }

    fleet.manager.restart().await?;
    fleet.directors[0].restart().await?;
    all_are_cancelled(&cluster, &fleet, &endpoint).await
}

//! Jobs change JobDBs when Directors cycle and leave.

use std::collections::HashSet;

use anyhow::{Context, Result};
use centrifuge_loadtest::*;
use serde_json::json;

use crate::fixture::*;

#[tokio::test]
async fn cycling_scaling_and_rebalancing_repeat_no_job() -> Result<()> {
    let mut cluster = for_fleet(4).await?;
    cluster.configure("jobdb.cycle_after = '4s'\ndelivery.backoff_min = '2s'")?;
    let endpoint = busy_crm(&mut cluster, |request| flaky(request).after(millis(50)))?;
    let mut fleet = Fleet::start(&cluster, 1).await?;
    let traffic = Traffic::spread(40, "crm", 200);
    let generator = cluster.generator(&traffic)?;
    let load = generator.pace_up_to(50.0, 30_000);
    // Each step is followed by traffic, and by a JobDB that held jobs being drained and dropped.
    let a_cycle_passes = async || {
        endpoint.wait_delivered(generator.produced() + 100, DEADLINE).await?;
        let used =
            wait_for_value("a JobDB with jobs", DEADLINE, async || Ok(used_jobdbs(&cluster).await?.pop())).await?;
        wait_dropped(&cluster, &used).await
    };

    a_cycle_passes().await?;
    let _director = cluster.start(Role::Director).await?;
    let _ingest = cluster.start(Role::Ingest).await?;
    a_cycle_passes().await?;
    fleet.ingest.stop().await?;
    a_cycle_passes().await?;
    fleet.directors[0].stop().await?;
    a_cycle_passes().await?;

    let produced = load.stop().await?.end;
    endpoint.wait_delivered(produced, DEADLINE).await?;
    wait_idle(&cluster, &fleet.manager).await?;
    cluster.audit(&traffic, produced, &[&endpoint]).await?.check_exactly_once()
}

#[tokio::test]
async fn a_single_process_cycles_its_sqlite_files_and_removes_the_old_ones() -> Result<()> {
    let mut cluster = local().await?;
    cluster.configure("jobdb.cycle_after = '2s'")?;
    let endpoint = busy_crm(&mut cluster, flaky)?;
    let run = cluster.start(Role::Run).await?;
    let traffic = Traffic::spread(5, "crm", 200);

    let (mut produced, mut seen, mut present) = (0, HashSet::new(), 0);
    wait_for("ten JobDBs to have come, and most to have gone", DEADLINE, async || {
        run.api.submit(traffic.json_lines(produced..produced + 5)).await?;
        produced += 5;
        let status = run.api.get("/v1/status").await?;
        let jobdbs = status["jobdbs"].as_array().context("no jobdbs")?;
        seen.extend(jobdbs.iter().filter_map(|jobdb| jobdb["name"].as_str().map(str::to_owned)));
        let files = String::from_utf8(std::process::Command::new("find").arg(cluster.directory()).output()?.stdout)?;
        present = seen.iter().filter(|name| files.contains(*name)).count();
        Ok(seen.len() >= 10 && (1..=4).contains(&present))
    })
    .await?;

    endpoint.wait_delivered(produced, DEADLINE).await?;
    cluster.audit(&traffic, produced, &[&endpoint]).await?.check_exactly_once()
}

#[tokio::test]
async fn a_moved_job_keeps_its_history_its_retry_after_and_its_place_in_the_archives_queue() -> Result<()> {
    const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
    let mut cluster = for_fleet(1).await?;
    cluster.use_jaeger()?;
    let endpoint = crm(&mut cluster, |request| match (&request.body[..], request.attempt()) {
        (b"refused", _) => Reply::status(410),
        (_, 1) => Reply::status(429).header("retry-after", "30"),
        _ => Reply::ok(),
    })?;
    let broken_s3 = Endpoint::start(|_| Reply::status(503))?;
    let mut leaving = cluster.spawn_with(Role::Director, |command| {
        command.env("CENTRIFUGE__ARCHIVE__ENDPOINT", broken_s3.url(""));
    })?;
    let fleet = Fleet::start(&cluster, 0).await?;
    leaving.ready().await?;

    let fields = json!({
        "method": "PUT", "headers": {"X-Shop": "42"}, "idempotency_key": "order-17",
        "traceparent": format!("00-{TRACE}-00f067aa0ba902b7-01"),
    });
    let throttled = submit(&fleet.ingest, job_with("throttled", fields)).await?;
    let refused = submit(&fleet.ingest, job_with("refused", json!({"source": "other"}))).await?;
    let before = wait_state(&fleet.manager, &throttled, "awaiting-retry").await?;
    wait_state(&fleet.manager, &refused, "archiving").await?;
    let old_jobdb = used_jobdbs(&cluster).await?.pop().context("no JobDB has the jobs")?;
    let _staying = cluster.start(Role::Director).await?;
    leaving.stop().await?;
    wait_dropped(&cluster, &old_jobdb).await?;

    let after = wait_state(&fleet.manager, &throttled, "succeeded").await?;
    let history = |job: &serde_json::Value| job["transitions"].as_array().cloned().unwrap_or_default();
    assert!(history(&after).starts_with(&history(&before)), "{before} became {after}");
    assert_eq!(wait_state(&fleet.manager, &refused, "discarded").await?["reason"], "refused");
    assert_eq!(cluster.archive().lines().await?[0]["last_status"], 410);

    assert_eq!(bodies(&endpoint), ["refused", "throttled", "throttled"]);
    let attempts: Vec<_> = endpoint.requests().into_iter().filter(|request| request.body == "throttled").collect();
    let (first, second) = (&attempts[0], &attempts[1]);
    assert!(second.at - first.at >= secs(30), "it was sent again after {:?}", second.at - first.at);
    assert_eq!((second.attempt(), second.method.as_str()), (2, "PUT"));
    for name in ["x-shop", "idempotency-key", "centrifuge-job-id"] {
        assert_eq!(second.header(name), first.header(name), "{name}");
    }
    assert_mentions(second.header("traceparent").unwrap_or_default(), &[TRACE]);
    Ok(())
}

/// The seeded simulation stops a drain at every step; this shows the two long ones against the real services.
#[tokio::test]
async fn a_drain_that_is_killed_before_and_while_it_hands_over_loses_nothing() -> Result<()> {
    const JOBS: u64 = 5_000;
    let mut cluster = for_fleet(1).await?;
    let endpoint = busy_crm(&mut cluster, |_| Reply::ok())?;
    let mut fleet = Fleet::start(&cluster, 1).await?;
    steer_crm(&fleet.manager, "pause").await?;
    let traffic = Traffic::spread(20, "crm", 200);
    cluster.generator(&traffic)?.burst(JOBS).await?;
    wait_count(&fleet.manager, "pending", JOBS).await?;
    let old = used_jobdbs(&cluster).await?.pop().context("no JobDB has the jobs")?;
    let mut heir = cluster.start(Role::Director).await?;

    heir.freeze()?;
    fleet.directors[0].stop().await?;
    wait_for("the JobDB to be sealed", DEADLINE, async || {
        let status = fleet.manager.api.get("/v1/status").await?;
        let mut jobdbs = status["jobdbs"].as_array().into_iter().flatten();
        Ok(jobdbs.any(|jobdb| jobdb["name"] == old && jobdb["state"] == "draining"))
    })
    .await?;
    fleet.manager.respawn()?;
    heir.thaw()?;

    wait_for("jobs to reach the heir", DEADLINE, async || Ok(used_jobdbs(&cluster).await? != [old.clone()])).await?;
    fleet.manager.restart().await?;
    wait_dropped(&cluster, &old).await?;

    assert_eq!(endpoint.calls(), 0, "the pause did not hold");
    steer_crm(&fleet.manager, "resume").await?;
    endpoint.wait_delivered(JOBS, DEADLINE).await?;
    wait_idle(&cluster, &fleet.manager).await?;
    cluster.audit(&traffic, JOBS, &[&endpoint]).await?.check_all_delivered()
}

//! Owners die and freeze, and others take over.

use std::time::Instant;

use anyhow::{Context, Result};
use centrifuge_loadtest::*;

use crate::fixture::*;

/// Waits until Consul has given up on the owner of a JobDB.
async fn wait_unlocked(cluster: &Cluster, jobdb: &str) -> Result<()> {
    let consul = Api::new(&cluster.stack.consul_url, None)?;
    wait_for(&format!("the lock on {jobdb} to lapse"), DEADLINE, async || {
        let keys = consul.get(&format!("/v1/kv/centrifuge/{}/?recurse", cluster.name)).await?;
        let locks = |key: &serde_json::Value| key["Session"].is_string() && key["Key"].to_string().contains(jobdb);
        Ok(!keys.as_array().into_iter().flatten().any(locks))
    })
    .await
}

#[tokio::test]
async fn after_a_director_is_killed_new_jobs_flow_in_5_s_and_its_own_in_8() -> Result<()> {
    let mut cluster = for_fleet(2).await?;
    let endpoint = busy_crm(&mut cluster, |_| Reply::hang())?;
    let mut fleet = Fleet::start(&cluster, 1).await?;
    let traffic = Traffic::spread(40, "crm", 200);
    let generator = cluster.generator(&traffic)?;
    generator.burst(40).await?;
    endpoint.wait_requests(40, DEADLINE).await?;
    cluster.offsets()?.wait_caught_up(DEADLINE).await?;
    let _survivor = cluster.start(Role::Director).await?;

    endpoint.set_script(|_| Reply::ok());
    fleet.directors[0].kill()?;
    let killed = Instant::now();
    generator.burst(40).await?;
    endpoint.wait_delivered(80, DEADLINE).await?;

    for arrival in endpoint.arrivals().iter().filter(|arrival| arrival.succeeded()) {
        let allowed = if arrival.job >= Some(40) { secs(5) } else { secs(8) };
        assert!(arrival.at - killed <= allowed, "job {:?} took {:?}", arrival.job, arrival.at - killed);
    }
    cluster.audit(&traffic, 80, &[&endpoint]).await?.check_all_delivered()
}

#[tokio::test]
async fn the_jobs_of_a_killed_process_that_also_led_flow_in_8_s() -> Result<()> {
    let mut cluster = local().await?;
    cluster.use_mysql()?;
    cluster.use_consul()?;
    let endpoint = crm(&mut cluster, |_| Reply::hang())?;
    let mut leader = cluster.start(Role::Run).await?;
    submit(&leader, job("waiting")).await?;
    endpoint.wait_requests(1, DEADLINE).await?;
    let _standby = cluster.start(Role::Run).await?;

    endpoint.set_script(|_| Reply::ok());
    leader.kill()?;
    let killed = Instant::now();
    endpoint.wait_requests(2, DEADLINE).await?;
    let took = endpoint.requests()[1].at - killed;
    assert!(took <= secs(8), "it took {took:?}");
    Ok(())
}

#[tokio::test]
async fn a_director_keeps_its_jobdb_while_its_consul_agent_restarts() -> Result<()> {
    let consul = private(&[Service::Consul, Service::ConsulAgent]).await?;
    let mut cluster = local().await?;
    cluster.use_mysql()?;
    cluster.configure(&format!("consul.url = {:?}", consul.consul_url))?;
    let endpoint = crm(&mut cluster, |request| if request.body == "open" { Reply::hang() } else { Reply::ok() })?;
    let mut director = cluster
        .spawn_with(Role::Director, |command| _ = command.env("CENTRIFUGE__CONSUL__URL", &consul.consul_agent_url))?;
    let fleet = Fleet::start(&cluster, 0).await?;
    director.ready().await?;
    submit(&fleet.ingest, job("open")).await?;
    endpoint.wait_requests(1, DEADLINE).await?;
    let jobdb = used_jobdbs(&cluster).await?.pop().context("no JobDB has the job")?;
    let _other = cluster.start(Role::Director).await?;

    consul.stop(Service::ConsulAgent).await?;
    let has_problem =
        async || anyhow::Ok(fleet.manager.api.get("/v1/status").await?["problems"] != serde_json::json!([]));
    wait_for("the lost session to be a problem", DEADLINE, has_problem).await?;
    // Twice the time after which a JobDB without an owner is drained.
    tokio::time::sleep(secs(8)).await;
    steer_crm(&fleet.manager, "pause").await?;
    for source in 0..20 {
        submit(&fleet.ingest, job_with("paused", serde_json::json!({"source": format!("shop-{source}")}))).await?;
    }
    consul.up(Service::ConsulAgent).await?;
    wait_for("the session to be back", DEADLINE, async || Ok(!has_problem().await?)).await?;

    assert_eq!(bodies(&endpoint), ["open"]);
    assert!(count_rows(&cluster, &jobdb, "jobs").await? > 1, "it took no jobs meanwhile");
    assert_eq!(director.api.metric("centrifuge_jobdb_fenced_total").await?, 0.0);
    Ok(())
}

#[tokio::test]
async fn a_thawed_former_owner_commits_nothing_and_starts_no_attempt() -> Result<()> {
    const JOBS: u64 = 50;
    let mut cluster = for_fleet(1).await?;
    // The replies to its five attempts will be waiting when it thaws, with the other jobs still in its memory.
    let endpoint = busy_crm(&mut cluster, |_| Reply::ok().after(secs(10)))?;
    cluster.configure("[destinations.crm]\nmax_concurrency = 5")?;
    let mut fleet = Fleet::start(&cluster, 1).await?;
    let traffic = Traffic::spread(10, "crm", 200);
    cluster.generator(&traffic)?.burst(JOBS).await?;
    wait_count(&fleet.manager, "accepted", JOBS).await?;
    endpoint.wait_requests(5, DEADLINE).await?;
    let jobdb = used_jobdbs(&cluster).await?.pop().context("no JobDB has the jobs")?;

    // With no Manager to drain it, the JobDB is adopted, and so is still there for the former owner to write to.
    let former = &mut fleet.directors[0];
    former.freeze()?;
    fleet.manager.stop().await?;
    wait_unlocked(&cluster, &jobdb).await?;
    endpoint.set_script(|_| Reply::ok());
    let _heir = cluster.start(Role::Director).await?;
    fleet.manager.restart().await?;
    wait_count(&fleet.manager, "succeeded", JOBS).await?;
    // Once a later job is durable, so is every transition before it.
    let last = submit(&fleet.ingest, job("last")).await?;
    wait_state(&fleet.manager, &last, "succeeded").await?;
    let written = (count_rows(&cluster, &jobdb, "job_state_transitions").await?, endpoint.calls());

    former.thaw()?;
    wait_metric(former, &["jobdb_fenced"]).await?;
    former.stop().await?;
    assert_eq!((count_rows(&cluster, &jobdb, "job_state_transitions").await?, endpoint.calls()), written);
    Ok(())
}

#[tokio::test]
async fn a_thawed_former_manager_drops_nothing_that_is_in_use() -> Result<()> {
    const JOBS: u64 = 200;
    let mut cluster = for_fleet(1).await?;
    let endpoint = busy_crm(&mut cluster, |_| Reply::ok())?;
    let mut fleet = Fleet::start(&cluster, 1).await?;
    steer_crm(&fleet.manager, "pause").await?;
    wait_for("two spares", DEADLINE, async || Ok(cluster.databases().await?.len() == 3)).await?;

    // What it knows as spares goes into use while it is frozen, and what is made meanwhile is surplus to it.
    fleet.manager.freeze()?;
    let mut leader = cluster.spawn_with(Role::Manager, |command| _ = command.env("CENTRIFUGE__JOBDB__SPARES", "4"))?;
    leader.ready().await?;
    let _directors = [cluster.start(Role::Director).await?, cluster.start(Role::Director).await?];
    wait_for("the new leader's spares", DEADLINE, async || Ok(cluster.databases().await?.len() == 7)).await?;
    let traffic = Traffic::spread(JOBS, "crm", 200);
    cluster.generator(&traffic)?.burst(JOBS).await?;
    wait_count(&leader, "pending", JOBS).await?;
    let in_use = used_jobdbs(&cluster).await?;
    assert_eq!(in_use.len(), 3);

    // It gets the lead back, so it is seen to act: it drops the surplus, and only that.
    fleet.manager.thaw()?;
    fleet.manager.ready().await?;
    leader.stop().await?;
    wait_for("the surplus to go", DEADLINE, async || Ok(cluster.databases().await?.len() <= 5)).await?;
    assert_eq!(used_jobdbs(&cluster).await?, in_use);

    steer_crm(&fleet.manager, "resume").await?;
    endpoint.wait_delivered(JOBS, DEADLINE).await?;
    cluster.audit(&traffic, JOBS, &[&endpoint]).await?.check_exactly_once()
}

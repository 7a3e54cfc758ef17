//! Centrifuge, MySQL and Kafka die, stall and stop.

use std::time::Instant;

use anyhow::Result;
use centrifuge_loadtest::*;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::fixture::*;

async fn survive_kills(mut cluster: Cluster, seed: u64) -> Result<()> {
    cluster.configure(QUICK_RETRIES)?;
    let endpoint = busy_crm(&mut cluster, |request| flaky(request).after(millis(20)))?;
    let mut run = cluster.start(Role::Run).await?;
    let traffic = Traffic::spread(50, "crm", 200);
    let load = cluster.generator(&traffic)?.pace_up_to(100.0, 20_000);

    let mut random = StdRng::seed_from_u64(seed);
    for _ in 0..3 {
        // Once while it works, then once at some point of its start and recovery.
        let target = endpoint.delivered() + random.random_range(50..400);
        endpoint.wait_delivered(target, DEADLINE).await?;
        run.respawn()?;
        tokio::time::sleep(millis(random.random_range(0..600))).await;
        run.restart().await?;
    }

    let produced = load.stop().await?.end;
    endpoint.wait_delivered(produced, DEADLINE).await?;
    wait_idle(&cluster, &run).await?;
    cluster.audit(&traffic, produced, &[&endpoint]).await?.check_all_delivered()
}

#[tokio::test]
async fn killing_centrifuge_on_mysql_loses_nothing() -> Result<()> {
    survive_kills(on_kafka(2).await?, 1).await
}

#[tokio::test]
async fn killing_centrifuge_on_sqlite_loses_nothing() -> Result<()> {
    let mut cluster = local().await?;
    cluster.use_kafka(2).await?;
    cluster.configure(SHORT_SESSIONS)?;
    survive_kills(cluster, 2).await
}

#[tokio::test]
async fn killing_mysql_or_kafka_loses_nothing_and_needs_no_restart() -> Result<()> {
    let stack = private(&[Service::Mysql, Service::Kafka]).await?;
    let mut cluster = local_on(&stack)?;
    cluster.use_kafka(2).await?;
    cluster.use_mysql()?;
    cluster.configure(QUICK_RETRIES)?;
    let endpoint = busy_crm(&mut cluster, flaky)?;
    let run = cluster.start(Role::Run).await?;
    let traffic = Traffic::spread(50, "crm", 200);
    let generator = cluster.generator(&traffic)?;
    let load = generator.pace_up_to(100.0, 50_000);

    for service in [Service::Mysql, Service::Kafka] {
        endpoint.wait_delivered(generator.produced() + 200, DEADLINE).await?;
        stack.kill(service).await?;
        stack.up(service).await?;
    }

    endpoint.wait_delivered(generator.produced() + 200, DEADLINE).await?;
    let produced = load.stop().await?.end;
    wait_idle(&cluster, &run).await?;
    cluster.audit(&traffic, produced, &[&endpoint]).await?.check_all_delivered()
}

#[tokio::test]
async fn sigterm_finishes_attempts_and_a_restart_repeats_none() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    let endpoint = busy_crm(&mut cluster, |_| Reply::ok().after(secs(5)))?;
    cluster.configure("[destinations.crm]\nmax_concurrency = 5")?;
    let mut run = cluster.start(Role::Run).await?;
    let traffic = Traffic::spread(1, "crm", 100);
    cluster.generator(&traffic)?.burst(55).await?;
    wait_count(&run, "accepted", 55).await?;
    endpoint.wait_requests(5, DEADLINE).await?;

    run.stop().await?;
    assert!(endpoint.calls() < 55, "no job was left waiting");
    endpoint.set_script(|_| Reply::ok());
    run.restart().await?;

    endpoint.wait_delivered(55, DEADLINE).await?;
    wait_idle(&cluster, &run).await?;
    cluster.audit(&traffic, 55, &[&endpoint]).await?.check_exactly_once()
}

#[tokio::test]
async fn a_write_that_fails_after_a_success_is_repeated_and_the_request_is_not() -> Result<()> {
    let stack = private(&[Service::Mysql]).await?;
    let mut mysql = stack.mysql().await?;
    let mut cluster = local_on(&stack)?;
    cluster.use_mysql()?;
    let endpoint = crm(&mut cluster, |_| Reply::ok().after(secs(3)))?;
    let mut run = cluster.start(Role::Run).await?;

    let id = submit(&run, job("A")).await?;
    wait_body(&endpoint, "A").await?;
    sqlx::raw_sql("SET GLOBAL super_read_only = ON").execute(&mut mysql).await?;
    wait_metric(&run, &["attempts_total", "succeeded"]).await?;
    let failures = async || run.api.metric("centrifuge_jobdb_commit_errors_total").await;
    let before = failures().await?;
    wait_for("a write to fail", DEADLINE, async || Ok(failures().await? > before)).await?;
    sqlx::raw_sql("SET GLOBAL read_only = OFF").execute(&mut mysql).await?;

    // Once this one is durable, so is what came before; a kill then shows what was written.
    submit(&run, job("B")).await?;
    run.restart().await?;
    wait_state(&run, &id, "succeeded").await?;
    wait_count(&run, "pending", 0).await?;
    assert_eq!(bodies(&endpoint).iter().filter(|body| *body == "A").count(), 1);
    Ok(())
}

#[tokio::test]
async fn no_offset_passes_a_stalled_mysql_while_a_second_consumer_joins() -> Result<()> {
    let stalled = private(&[Service::Mysql]).await?;
    let mysqld = Pid::from_raw(stalled.pid(Service::Mysql).await? as i32);
    let mut cluster = for_fleet(4).await?;
    cluster.configure(&format!("jobdb.servers = [{:?}]", stalled.mysql_url))?;
    cluster.configure("kafka.properties = { 'max.poll.interval.ms' = '7000' }")?;
    let endpoint = busy_crm(&mut cluster, |_| Reply::ok())?;
    let fleet = Fleet::start(&cluster, 1).await?;
    let traffic = Traffic::spread(50, "crm", 200);
    let (generator, offsets) = (cluster.generator(&traffic)?, cluster.offsets()?);
    generator.burst(500).await?;
    wait_idle(&cluster, &fleet.manager).await?;

    kill(mysqld, Signal::SIGSTOP)?;
    generator.burst(500).await?;
    let mut second = cluster.spawn(Role::Ingest)?;
    second.healthy().await?;
    let joined = Instant::now();
    while joined.elapsed() < secs(20) {
        assert_eq!(offsets.committed().await?.iter().sum::<i64>(), 500, "an offset is ahead of MySQL");
        tokio::time::sleep(millis(500)).await;
    }
    kill(mysqld, Signal::SIGCONT)?;

    generator.burst(500).await?;
    endpoint.wait_delivered(1_500, DEADLINE).await?;
    wait_idle(&cluster, &fleet.manager).await?;
    cluster.audit(&traffic, 1_500, &[&endpoint]).await?.check_all_delivered()
}

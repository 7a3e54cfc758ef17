//! What a cluster remembers when its config changes, or a service forgets.

use anyhow::Result;
use centrifuge_loadtest::*;
use serde_json::{Value, json};

use crate::fixture::*;

const JOBS: u64 = 100;

/// Leaves `JOBS` waiting behind a pause.
async fn hold_jobs(manager: &Node, ingest: &Node) -> Result<Traffic> {
    steer_crm(manager, "pause").await?;
    let traffic = Traffic::spread(5, "crm", 100);
    ingest.api.submit(traffic.json_lines(0..JOBS)).await?;
    Ok(traffic)
}

/// Waits until a Director has the jobs, sees that they are still held, and lets them go.
async fn release_jobs(cluster: &Cluster, manager: &Node, traffic: &Traffic, endpoint: &Endpoint) -> Result<()> {
    wait_for("a Director to have the paused jobs", DEADLINE, async || {
        let status = manager.api.get("/v1/status").await?;
        Ok(endpoint.calls() > 0 || (status["jobs"]["pending"] == JOBS && status["moving"] == 0))
    })
    .await?;
    assert_eq!(manager.api.get("/v1/pauses").await?["pauses"], json!([{"source": null, "destination": "crm"}]));
    assert_eq!(endpoint.calls(), 0, "the pause did not hold");
    steer_crm(manager, "resume").await?;
    endpoint.wait_delivered(JOBS, DEADLINE).await?;
    cluster.audit(traffic, JOBS, &[endpoint]).await?.check_exactly_once()
}

async fn problems(manager: &Node) -> Result<String> {
    Ok(manager.api.get("/v1/status").await?["problems"].to_string())
}

async fn move_from_sqlite(with_consul: bool) -> Result<()> {
    let mut cluster = local().await?;
    let endpoint = busy_crm(&mut cluster, |_| Reply::ok())?;
    let mut run = cluster.start(Role::Run).await?;
    let traffic = hold_jobs(&run, &run).await?;
    run.stop().await?;

    cluster.use_mysql()?;
    if with_consul {
        cluster.use_consul()?;
    }
    run.restart().await?;
    release_jobs(&cluster, &run, &traffic, &endpoint).await?;
    let folder = cluster.directory().join("data/jobdbs");
    wait_for("the files to go", DEADLINE, async || Ok(std::fs::read_dir(&folder)?.count() == 0)).await?;
    run.restart().await?;
    assert_eq!(run.api.get("/v1/pauses").await?["pauses"], json!([]), "the old pause came back");
    if with_consul {
        let rolled_back = cluster.directory().join("old.toml");
        std::fs::write(
            &rolled_back,
            format!("cluster = {:?}\ndata_dir = 'data'\napi.listen = '127.0.0.1:0'", cluster.name),
        )?;
        run.stop().await?;
        std::fs::rename(rolled_back, cluster.config_path())?;
        assert_mentions(&tokio::time::timeout(DEADLINE, failure(&cluster, &["run"], 2)).await??, &["have moved"]);
    }
    Ok(())
}

#[tokio::test]
async fn jobs_and_pauses_move_from_sqlite_to_mysql() -> Result<()> {
    move_from_sqlite(false).await
}

#[tokio::test]
async fn jobs_and_pauses_move_from_sqlite_to_a_fleet() -> Result<()> {
    move_from_sqlite(true).await
}

#[tokio::test]
async fn a_server_that_is_taken_out_with_jobs_is_a_problem_and_one_that_is_renamed_is_none() -> Result<()> {
    let mut cluster = local().await?;
    cluster.use_mysql()?;
    let endpoint = busy_crm(&mut cluster, |_| Reply::ok())?;
    let mut run = cluster.start(Role::Run).await?;
    let traffic = hold_jobs(&run, &run).await?;
    run.stop().await?;
    let url = cluster.stack.mysql_url.clone();
    let server = url.rsplit('@').next().unwrap_or_default();

    cluster.configure("jobdb.servers = []")?;
    run.restart().await?;
    wait_for("the server to be missed", DEADLINE, async || Ok(problems(&run).await?.contains(server))).await?;
    assert_mentions(&problems(&run).await?, &["jobdb.servers", "jobdb.retiring", "catalog forget"]);
    let refusal = failure(&cluster, &["catalog", "forget", "mysql://app:SECRET@db-9:3306"], 2).await?;
    assert!(refusal.contains(server) && !refusal.contains("SECRET"), "{refusal}");
    cluster.run(&["catalog", "forget", server]).await?;
    wait_for("the problem to go", DEADLINE, async || Ok(problems(&run).await? == "[]")).await?;
    run.stop().await?;

    cluster.configure(&format!("jobdb.servers = [{:?}]", url.replace("127.0.0.1", "localhost")))?;
    run.restart().await?;
    release_jobs(&cluster, &run, &traffic, &endpoint).await?;
    wait_for("no problem to be left", DEADLINE, async || Ok(problems(&run).await? == "[]")).await
}

#[tokio::test]
async fn a_process_with_another_registry_is_refused_until_the_cluster_is_moved_on_purpose() -> Result<()> {
    let other_consul = private(&[Service::Consul]).await?;
    let mut cluster = local().await?;
    cluster.use_mysql()?;
    // The same name and MySQL, as a config that was copied has.
    let mut copy = local().await?;
    copy.use_mysql()?;
    copy.configure(&format!(
        "cluster = {:?}\napi.listen = '127.0.0.1:0'\ndirector.listen = '127.0.0.1:0'",
        cluster.name
    ))?;
    let copys_endpoint = busy_crm(&mut copy, |_| Reply::ok())?;
    cluster.use_consul()?;
    let endpoint = busy_crm(&mut cluster, |_| Reply::ok())?;
    let mut fleet = cluster.start(Role::Run).await?;
    let traffic = hold_jobs(&fleet, &fleet).await?;

    for command in ["run", "check"] {
        let refusal = tokio::time::timeout(DEADLINE, failure(&copy, &[command], 1)).await??;
        assert_mentions(&refusal, &["is a fleet", "consul.url", "catalog adopt"]);
    }
    copy.configure(&format!("consul.url = {:?}", other_consul.consul_url))?;
    let (run, adopt) = tokio::try_join!(failure(&copy, &["run"], 1), failure(&copy, &["catalog", "adopt"], 1))?;
    assert_mentions(&run, &["running elsewhere", "catalog adopt"]);
    assert_mentions(&adopt, &["running elsewhere"]);
    assert_eq!(fleet.api.metric("centrifuge_jobdb_fenced_total").await?, 0.0);

    fleet.stop().await?;
    copy.run(&["catalog", "adopt"]).await?;
    let moved = copy.start(Role::Run).await?;
    release_jobs(&copy, &moved, &traffic, &copys_endpoint).await?;
    fleet.respawn()?;
    assert_mentions(&format!("{:#}", fleet.ready().await.expect_err("it started")), &["another Consul"]);
    assert_eq!(endpoint.calls(), 0);
    Ok(())
}

#[tokio::test]
async fn pauses_hold_when_consul_loses_its_data_under_a_running_and_a_stopped_fleet() -> Result<()> {
    let consul = private(&[Service::Consul]).await?;
    let mut cluster = local().await?;
    cluster.use_mysql()?;
    cluster.configure(&format!("consul.url = {:?}", consul.consul_url))?;
    let endpoint = busy_crm(&mut cluster, |_| Reply::ok())?;
    let mut run = cluster.start(Role::Run).await?;
    let traffic = hold_jobs(&run, &run).await?;

    consul.wipe(Service::Consul).await?;
    let keys = Api::new(&consul.consul_url, None)?;
    let path = format!("/v1/kv/centrifuge/{}/pauses/?keys", cluster.name);
    wait_for("Consul to have the pause again", DEADLINE, async || {
        Ok(endpoint.calls() > 0 || keys.get(&path).await? != Value::Null)
    })
    .await?;

    run.kill()?;
    consul.wipe(Service::Consul).await?;
    run.restart().await?;
    release_jobs(&cluster, &run, &traffic, &endpoint).await
}

#[tokio::test]
async fn pauses_hold_in_a_process_that_has_lost_its_data_dir() -> Result<()> {
    let mut cluster = local().await?;
    cluster.use_mysql()?;
    let endpoint = busy_crm(&mut cluster, |_| Reply::ok())?;
    let mut run = cluster.start(Role::Run).await?;
    let traffic = hold_jobs(&run, &run).await?;
    run.kill()?;
    std::fs::remove_dir_all(cluster.directory().join("data"))?;
    run.restart().await?;
    release_jobs(&cluster, &run, &traffic, &endpoint).await
}

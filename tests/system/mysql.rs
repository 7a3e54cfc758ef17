//! MySQL as it is run: with a replica, a disk that fills, and grants of its own.

use anyhow::{Result, ensure};
use centrifuge_loadtest::*;
use sqlx::{AssertSqlSafe, MySqlConnection};

use crate::fixture::*;

async fn execute(mysql: &mut MySqlConnection, sql: &str) -> Result<()> {
    Ok(sqlx::raw_sql(AssertSqlSafe(sql)).execute(mysql).await.map(drop)?)
}

async fn jobdbs(replication: &Replication) -> Result<Vec<String>> {
    let query = "SELECT CAST(table_schema AS CHAR) FROM information_schema.tables WHERE table_name = 'commits'";
    Ok(sqlx::query_scalar(query).fetch_all(&mut replication.connect().await?).await?)
}

#[tokio::test(flavor = "multi_thread")]
async fn every_job_arrives_after_a_switchover_and_after_a_full_disk() -> Result<()> {
    let stack = private(&[Service::Mysql, Service::MysqlReplica, Service::Disk]).await?;
    let replication = Replication::start(&stack).await?;
    let mut cluster = local_on(&stack)?;
    cluster.configure(&format!("[jobdb]\nservers = [{:?}]\ncycle_after = '2s'\nspares = 1", replication.url))?;
    cluster.configure(QUICK_RETRIES)?;
    // Some jobs wait in each JobDB when it is drained.
    let is_held = |request: &Request| request.job().is_some_and(|job| job % 10 == 0);
    let endpoint = busy_crm(&mut cluster, move |request| Reply::status(if is_held(request) { 503 } else { 200 }))?;
    let mut run = cluster.start(Role::Run).await?;
    let (traffic, api, mut produced) = (Traffic::spread(5, "crm", 2_000), run.api.clone(), 0);
    let mut produce = async || api.submit(traffic.json_lines(produced..produced + 10)).await.map(|_| produced += 10);

    produce().await?;
    replication.switch_over().await?;
    let before = jobdbs(&replication).await?;
    wait_for("the JobDBs from before the switchover to be drained", DEADLINE, async || {
        produce().await?;
        Ok(!jobdbs(&replication).await?.iter().any(|jobdb| before.contains(jobdb)))
    })
    .await?;
    wait_for("the cluster's lock to be held on the new primary", DEADLINE, async || {
        let holder = sqlx::query_scalar("SELECT IS_USED_LOCK(?)").bind(format!("centrifuge_{}_", cluster.name));
        let holder: Option<u64> = holder.fetch_one(&mut replication.connect().await?).await?;
        Ok(holder.is_some())
    })
    .await?;

    stack.leave_room(0).await?;
    let filling = wait_for("MySQL to refuse a write", DEADLINE, async || {
        // The intake may hold a request until there is room.
        let _refused = tokio::time::timeout(secs(1), produce()).await;
        Ok(run.log().contains("is full"))
    });
    filling.await?;
    stack.free_disk().await?;
    wait_for("jobs to be taken again", DEADLINE, async || produce().await.map(|()| true)).await?;

    endpoint.set_script(|_| Reply::ok());
    endpoint.wait_delivered(produced, DEADLINE).await?;
    wait_count(&run, "pending", 0).await?;
    ensure!(run.exited()?.is_none());

    // This user has SUPER, so MySQL itself would let it write.
    execute(&mut stack.mysql().await?, "SET GLOBAL super_read_only = OFF").await?;
    cluster.use_mysql()?;
    assert_mentions(&failure(&cluster, &["check"], 1).await?, &["read_only", "primary"]);
    Ok(())
}

#[tokio::test]
async fn with_partial_revokes_the_check_says_why_a_pattern_fails_and_the_other_grants_work() -> Result<()> {
    let stack = private(&[Service::Mysql]).await?;
    let (mut cluster, mut mysql) = (local_on(&stack)?, stack.mysql().await?);
    let for_app = |grants: &str| grants.replace("'centrifuge'@", "'app'@");
    execute(&mut mysql, "SET GLOBAL partial_revokes = ON; CREATE USER app IDENTIFIED BY 'pw'").await?;
    execute(&mut mysql, &for_app(include_str!("../../compose/grants.sql"))).await?;
    let url = format!("mysql://app:pw@{}", stack.mysql_url.rsplit('@').next().unwrap_or_default());

    cluster.configure(&format!("catalog.url = {url:?}"))?;
    assert_mentions(&failure(&cluster, &["check"], 1).await?, &["failed for catalog", "partial_revokes"]);
    for right in ["CREATE", "SELECT", "INSERT", "DROP"] {
        failure(&cluster, &["check"], 1).await?;
        execute(&mut mysql, &format!("GRANT {right} ON `centrifuge_{}_catalog`.* TO app", cluster.name)).await?;
    }
    cluster.run(&["check"]).await?;
    cluster.configure(&format!("jobdb.servers = [{url:?}]"))?;
    assert_mentions(&failure(&cluster, &["check"], 1).await?, &["failed for mysql", "partial_revokes"]);

    execute(&mut mysql, &for_app(include_str!("../../compose/grants-partial-revokes.sql"))).await?;
    cluster.run(&["check"]).await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let run = cluster.start(Role::Run).await?;
    steer_crm(&run, "pause").await?;
    submit(&run, job("A")).await?;
    steer_crm(&run, "resume").await?;
    wait_body(&endpoint, "A").await.map(drop)
}

#[tokio::test]
async fn a_server_off_loopback_must_prove_itself_unless_its_url_says_otherwise() -> Result<()> {
    let stack = private(&[Service::Mysql]).await?;
    let (cluster, mut mysql) = (local_on(&stack)?, stack.mysql().await?);
    let ca: String = sqlx::query_scalar("SELECT CONCAT(@@datadir, 'ca.pem')").fetch_one(&mut mysql).await?;
    let check = async |key: &str, url: String, roots: &str| -> Result<String> {
        let mut command = tokio::process::Command::from(cluster.command(&["check"]));
        let output = command.env(key, url).env("SSL_CERT_FILE", roots).output().await?;
        Ok(if output.status.success() { "ok".to_owned() } else { String::from_utf8(output.stdout)? })
    };
    let (servers, catalog, none) = ("CENTRIFUGE__JOBDB__SERVERS", "CENTRIFUGE__CATALOG__URL", "/dev/null");
    let verified = format!("{}?ssl-mode=verify_ca", stack.mysql_url);
    assert_mentions(&check(servers, verified.clone(), none).await?, &["CA is unknown", "ssl-ca=FILE"]);
    assert_eq!(check(servers, format!("{verified}&ssl-ca={ca}"), none).await?, "ok");
    let named = format!("{}?ssl-mode=verify_identity&ssl-ca={ca}", stack.mysql_url);
    assert_mentions(&check(servers, named, none).await?, &["not valid for name", "tls-sni-servername"]);
    assert_eq!(check(servers, verified, &ca).await?, "ok", "the system's roots count");

    execute(&mut mysql, "SET GLOBAL tls_version = ''; ALTER INSTANCE RELOAD TLS NO ROLLBACK ON ERROR").await?;
    // The resolver takes this for 127.0.0.1, and Centrifuge for any other name.
    let elsewhere = stack.mysql_url.replace("127.0.0.1", "127.1");
    for key in [servers, catalog] {
        assert_mentions(&check(key, elsewhere.clone(), none).await?, &["does not support TLS", "ssl-mode"]);
        assert_eq!(check(key, format!("{elsewhere}?ssl-mode=preferred"), none).await?, "ok");
    }
    Ok(())
}

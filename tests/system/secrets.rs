//! Where a destination's secrets go, and changing the API's token.

use anyhow::Result;
use centrifuge_loadtest::*;
use reqwest::Method;
use serde_json::json;

use crate::fixture::*;
use crate::listener::self_signed;

#[tokio::test]
async fn secrets_stay_below_the_url_and_out_of_excerpts() -> Result<()> {
    let mut cluster = local().await?;
    let endpoint = Endpoint::start(|_| Reply::status(404).body("Cannot POST /hooks/aB3dE9xQ"))?;
    cluster.add_destination("crm", &endpoint.url("/hooks"), "headers.Authorization = 'Bearer hush-hush'")?;
    let run = cluster.start(Role::Run).await?;
    let to = async |path| submit(&run, job_with(path, json!({"endpoint": endpoint.url(path)}))).await;

    let below = wait_state(&run, &to("/hooks/aB3dE9xQ").await?, "discarded").await?.to_string();
    assert!(below.contains("Cannot POST /hooks/***") && !below.contains("aB3dE9xQ"), "{below}");
    for path in ["/other", "/hooks-evil", "/hooks/%2e%2e/other"] {
        let job = wait_state(&run, &to(path).await?, "discarded").await?;
        assert_mentions(&job.to_string(), &["blocked", "same-origin"]);
    }
    assert_eq!(endpoint.calls(), 1);

    cluster.configure("destinations.crm.endpoints = 'same-origin'")?;
    wait_metric(&run, &["config_reloads", "applied"]).await?;
    to("/other").await?;
    assert_eq!(wait_body(&endpoint, "/other").await?.header("authorization"), Some("Bearer hush-hush"));
    Ok(())
}

#[tokio::test]
async fn a_fleet_changes_its_token_one_process_at_a_time() -> Result<()> {
    let mut cluster = local().await?;
    cluster.use_mysql()?;
    cluster.use_consul()?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    self_signed(&cluster, "rpc")?;
    cluster.configure(
        "[director]\nadvertise = 'localhost'\ntls_cert = 'rpc.pem'\ntls_key = 'rpc.key'\ntls_ca = 'rpc.pem'",
    )?;
    // Each process has its own files, as on machines of their own.
    let file = |role: Role, key: &str| cluster.directory().join(format!("{}-{key}", role.name()));
    let set = |role, own: &str, other: &str| {
        std::fs::write(file(role, "accepted"), other).and_then(|()| std::fs::write(file(role, "own"), own))
    };
    let mut nodes = Vec::new();
    for role in [Role::Director, Role::Ingest] {
        set(role, "old", "old")?;
        nodes.push(cluster.spawn_with(role, |command| {
            command.env("CENTRIFUGE__API__TOKEN", format!("${{file:{}}}", file(role, "own").display()));
            command.env("CENTRIFUGE__API__ACCEPTED_TOKENS", format!("${{file:{}}}", file(role, "accepted").display()));
        })?);
    }
    for node in &mut nodes {
        node.ready().await?;
    }
    let (director, ingest) = (&nodes[0], &nodes[1]);
    let wait_status = async |node: &Node, token: &str, status: u16| {
        let api = Api::new(&node.api.url, Some(token))?;
        let answers = async || Ok(api.request(Method::GET, "/metrics").send().await?.status() == status);
        wait_for(&format!("{token} to get {status}"), DEADLINE, answers).await
    };
    let deliver = async |token: &str, body: &str| {
        Api::new(&ingest.api.url, Some(token))?.submit(job(body).to_string()).await?;
        wait_body(&endpoint, body).await
    };

    set(Role::Director, "old", "new")?;
    wait_status(director, "new", 200).await?;
    deliver("old", "before").await?;
    set(Role::Ingest, "new", "new")?;
    wait_status(ingest, "old", 401).await?;
    deliver("new", "between").await?;
    set(Role::Director, "new", "new")?;
    wait_status(director, "old", 401).await?;
    deliver("new", "after").await?;
    assert_eq!(Api::new(&ingest.api.url, Some("new"))?.metric("centrifuge_config_restart_needed").await?, 0.0);
    Ok(())
}

//! What an endpoint receives, where, and how often.

use std::io::Read;
use std::time::Instant;

use anyhow::{Context, Result};
use centrifuge_loadtest::*;
use serde_json::json;
use standardwebhooks::Webhook;

use crate::fixture::*;

const OLD_SECRET: &str = "whsec_b2xkLXNlY3JldC1vZi10aGUtc3lzdGVtLXRlc3Rz";
const NEW_SECRET: &str = "whsec_bmV3LXNlY3JldC1vZi10aGUtc3lzdGVtLXRlc3Rz";

#[tokio::test]
async fn bytes_and_signatures_hold_on_each_attempt_in_the_archive_and_on_replay() -> Result<()> {
    let payload = r#"{"z":1, "n":18446744073709551617,"p":1.10,"s":"\u00e9\/"}"#;
    let mut cluster = on_kafka(1).await?;
    cluster.use_s3()?;
    cluster.configure(QUICK_RETRIES)?;
    let endpoint = crm(&mut cluster, |request| Reply::status(if request.attempt() == 1 { 500 } else { 400 }))?;
    cluster.configure(&format!("destinations.crm.signing_secrets = [{NEW_SECRET:?}, {OLD_SECRET:?}]"))?;
    let _run = cluster.start(Role::Run).await?;

    cluster
        .produce(&[Record::new(format!(r#"{{"source":"shop","destination":"crm","payload": {payload} }}"#))])
        .await?;
    assert_eq!(wait_archived(&cluster, 1).await?[0]["payload_text"], payload);
    endpoint.set_script(|_| Reply::ok());
    assert_eq!(replay(&cluster, &["--all"]).await?, 1);

    let requests = endpoint.wait_requests(3, DEADLINE).await?;
    assert_eq!(requests.iter().map(Request::attempt).collect::<Vec<_>>(), [1, 2, 1]);
    for request in &requests {
        assert_eq!(text(request), payload);
        assert_eq!(request.header("content-type"), Some("application/json"));
        assert_eq!(request.header("idempotency-key"), requests[0].header("centrifuge-job-id"));
        Webhook::new(OLD_SECRET)?.verify(&request.body, &request.headers)?;
        Webhook::new(NEW_SECRET)?.verify(&request.body, &request.headers)?;
        assert!(Webhook::new(NEW_SECRET)?.verify(b"{}", &request.headers).is_err());
    }
    Ok(())
}

#[tokio::test]
async fn a_gzipped_body_is_signed_before_compression() -> Result<()> {
    let mut cluster = local().await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    cluster.configure(&format!("destinations.crm.signing_secrets = [{NEW_SECRET:?}]"))?;
    let run = cluster.start(Role::Run).await?;

    submit(&run, job_with("squeezed", json!({"encoding": "gzip", "idempotency_key": "order.17"}))).await?;
    let request = &endpoint.wait_requests(1, DEADLINE).await?[0];
    assert_eq!(request.header("content-encoding"), Some("gzip"));
    let mut body = String::new();
    flate2::read::GzDecoder::new(&request.body[..]).read_to_string(&mut body)?;
    assert_eq!(body, "squeezed");
    Ok(Webhook::new(NEW_SECRET)?.verify(body.as_bytes(), &request.headers)?)
}

#[tokio::test]
async fn https_works_once_the_servers_own_ca_is_trusted() -> Result<()> {
    let endpoint = Endpoint::start_with(EndpointOptions { tls: true, ..Default::default() }, |_| Reply::ok())?;
    let mut cluster = local().await?;
    cluster.add_destination("crm", &endpoint.url("/events"), "")?;
    cluster.configure(QUICK_RETRIES)?;
    let mut run = cluster.start(Role::Run).await?;

    let id = submit(&run, job("A")).await?;
    let waiting = wait_state(&run, &id, "awaiting-retry").await?;
    assert_mentions(&waiting["transitions"].to_string(), &["certificate"]);
    assert_eq!(endpoint.calls(), 0);

    std::fs::write(cluster.directory().join("ca.pem"), endpoint.ca_pem().context("no CA")?)?;
    run.stop().await?;
    cluster.configure("delivery.ca_file = 'ca.pem'")?;
    run.restart().await?;
    wait_state(&run, &id, "succeeded").await?;
    assert_eq!(bodies(&endpoint), ["A"]);
    Ok(())
}

#[tokio::test]
async fn a_jobs_own_endpoint_is_blocked_on_loopback_until_allowed_and_then_called_as_given() -> Result<()> {
    let endpoint = Endpoint::start(|_| Reply::ok())?;
    let mut cluster = local().await?;
    let mut run = cluster.start(Role::Run).await?;
    let target = "/a%2Fb/../c//%7e?q=a+b%20c&q=%e9&flag";
    let to = |host: &str| json!({"source": "shop", "endpoint": format!("http://{host}:{}{target}", endpoint.port()), "payload": 1});

    for id in [submit(&run, to("127.0.0.1")).await?, submit(&run, to("localhost")).await?] {
        let job = wait_state(&run, &id, "discarded").await?;
        assert_eq!(job["reason"], "blocked");
        assert_mentions(&job["transitions"].to_string(), &["allow_networks"]);
    }
    assert_eq!(endpoint.connections(), 0);

    run.stop().await?;
    cluster.allow_loopback()?;
    run.restart().await?;
    submit(&run, to("127.0.0.1")).await?;
    assert_eq!(endpoint.wait_requests(1, DEADLINE).await?[0].uri, target);
    Ok(())
}

#[tokio::test]
async fn a_destinations_secrets_win_over_the_job_and_go_nowhere_else() -> Result<()> {
    let mut cluster = local().await?;
    let endpoint = crm(&mut cluster, |_| Reply::status(400))?;
    let elsewhere = Endpoint::start(|_| Reply::ok())?;
    cluster.allow_loopback()?;
    cluster.configure("destinations.crm.headers = { Authorization = 'Bearer ${CRM_TOKEN}' }")?;
    let mut run = cluster.spawn_with(Role::Run, |command| _ = command.env("CRM_TOKEN", "hush-hush"))?;
    run.ready().await?;

    let refused = submit(&run, job_with("A", json!({"headers": {"authorization": "mine"}}))).await?;
    let diverted = submit(&run, job_with("B", json!({"endpoint": elsewhere.url("/")}))).await?;
    assert_eq!(wait_state(&run, &diverted, "discarded").await?["reason"], "blocked");
    let shown = wait_state(&run, &refused, "discarded").await?;

    let request = wait_body(&endpoint, "A").await?;
    assert_eq!(request.headers.get_all("authorization").iter().collect::<Vec<_>>(), ["Bearer hush-hush"]);
    assert_eq!(elsewhere.calls(), 0);
    let everything = format!("{shown} {:?} {}", cluster.archive().lines().await?, run.log());
    assert!(!everything.contains("hush-hush"), "{everything}");
    Ok(())
}

#[tokio::test]
async fn a_limit_of_ten_a_minute_holds_though_the_queue_keeps_emptying() -> Result<()> {
    let mut cluster = local().await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    cluster.configure("destinations.crm.rate_limit_per_source = '10/m'")?;
    let run = cluster.start(Role::Run).await?;

    // Each job comes only after the one before has been delivered, so the queue is empty in between.
    let started = Instant::now();
    for earlier in 0..4 {
        wait_state(&run, &submit(&run, job("A")).await?, "succeeded").await?;
        assert!(started.elapsed() >= millis(5_900) * earlier, "job {earlier} went after {:?}", started.elapsed());
        tokio::time::sleep(millis(100)).await;
    }
    assert_eq!(endpoint.calls(), 4);
    Ok(())
}

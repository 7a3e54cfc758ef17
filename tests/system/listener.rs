//! The HTTP listener: HTTPS, clients that stall, and what a request brings along.

use std::process::Command;

use anyhow::{Result, ensure};
use centrifuge_loadtest::*;
use reqwest::Method;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::fixture::*;

/// Writes `NAME.pem` and `NAME.key`, in the way that most people make them.
pub fn self_signed(cluster: &Cluster, name: &str) -> Result<()> {
    let arguments = format!("req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -out {name}.pem -keyout {name}.key");
    let made = Command::new("openssl").args(arguments.split(' ')).current_dir(cluster.directory()).output()?;
    ensure!(made.status.success(), "openssl failed: {}", String::from_utf8_lossy(&made.stderr));
    Ok(())
}

#[tokio::test]
async fn with_a_certificate_it_speaks_https_to_the_commands_and_to_a_delivery() -> Result<()> {
    let mut cluster = local().await?;
    self_signed(&cluster, "api")?;
    self_signed(&cluster, "next")?;
    let port = free_port()?;
    cluster
        .configure(&format!("api = {{ listen = '127.0.0.1:{port}', tls_cert = 'api.pem', tls_key = 'next.key' }}"))?;
    assert_mentions(&failure(&cluster, &["check"], 2).await?, &["tls_key does not go with tls_cert"]);
    cluster.configure("api.tls_key = 'api.key'")?;
    // Its own listener serves as an endpoint whose certificate is its `ca_file`.
    cluster.add_destination(
        "crm",
        &format!("https://localhost:{port}/healthz"),
        "method = 'GET'\nca_file = 'api.pem'",
    )?;
    assert_mentions(&cluster.run(&["check"]).await?, &[&format!("https://127.0.0.1:{port}")]);

    let _run = Process::spawn(cluster.command(&["run"]), &cluster.log_path("run")?)?;
    let answers = async |cluster: &Cluster| cluster.run(&["status"]).await.map(|status| status.contains(&cluster.name));
    wait_for("the status", DEADLINE, async || answers(&cluster).await).await?;
    std::fs::write(cluster.directory().join("job.json"), job("").to_string())?;
    cluster.run(&["send", "job.json", "--wait"]).await?;
    assert_mentions(&failure(&cluster, &["status", "--url", &format!("127.0.0.1:{port}")], 1).await?, &["https://"]);
    let stranger = failure(&local().await?, &["status", "--url", &format!("https://localhost:{port}")], 1).await?;
    assert_mentions(&stranger, &["self-signed", "api.tls_cert"]);

    cluster.configure("api = { tls_cert = 'next.pem', tls_key = 'next.key' }")?;
    wait_for("the renewed certificate", DEADLINE, async || answers(&cluster).await).await
}

#[tokio::test]
async fn uploads_that_stall_near_their_end_shut_out_nobody() -> Result<()> {
    const SIZE: usize = 32 << 20;
    let mut cluster = local().await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let run = cluster.start(Role::Run).await?;
    let (address, most) = (run.api.url.trim_start_matches("http://"), vec![b' '; SIZE - 1]);
    let mut stalled = Vec::new();
    for _ in 0..5 {
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(format!("POST /v1/jobs HTTP/1.1\r\ncontent-length: {SIZE}\r\n\r\n").as_bytes()).await?;
        stream.write_all(&most).await?;
        stalled.push(stream);
    }
    submit(&run, job("small")).await?;
    run.api.submit(format!("{}{}", job("large"), " ".repeat(2 << 20))).await?;
    wait_body(&endpoint, "large").await.map(drop)
}

#[tokio::test]
async fn a_tracestate_reaches_the_endpoint_whatever_the_standard_variables_say() -> Result<()> {
    let mut cluster = local().await?;
    cluster.use_jaeger()?;
    cluster.configure(QUICK_RETRIES)?;
    let endpoint = crm(&mut cluster, failing(1))?;
    let odd = [
        ("OTEL_TRACES_SAMPLER", "parentbased_jaeger_remote"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "soon"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "not a url"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0"),
    ];
    let mut run = cluster.spawn_with(Role::Run, |command| _ = command.envs(odd))?;
    run.ready().await?;
    assert_mentions(&run.log(), &odd.map(|(name, _)| name));

    let request = run.api.request(Method::POST, "/v1/jobs").body(job("A").to_string());
    let request = request.header("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01");
    request.header("tracestate", "a=1").header("tracestate", "b=2").send().await?.error_for_status()?;
    wait_count(&run, "succeeded", 1).await?;
    assert!(endpoint.requests().iter().all(|request| request.header("tracestate") == Some("a=1,b=2")));
    wait_metric(&run, &["spans_exported"]).await
}

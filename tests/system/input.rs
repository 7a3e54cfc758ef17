//! Job files and configs as people and other languages write them, and what a bad one is told.

use std::fs;

use anyhow::Result;
use centrifuge_loadtest::*;
use reqwest::Method;

use crate::fixture::*;

/// As PowerShell's `>` writes a file.
fn utf16(text: &str) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

#[tokio::test]
async fn job_files_from_other_systems_read_like_clean_ones() -> Result<()> {
    let mut cluster = local().await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let run = cluster.start(Role::Run).await?;

    let clean = r#"{"source":"42","destination":"crm","payload":{"a":"é"},"idempotency_key":"k"}"#;
    let dotnet = r#"{"Source":42,"Destination":"crm","Endpoint":null,"Payload":{"a":"é"},"IdempotencyKey":"k"}"#;
    let java = r#"{"source":"42","destination":"crm","payload":{"a":"é"},"idempotencyKey":"k","expireAfter":"PT5M"}"#;
    let pretty = "[\r\n  {\r\n    \"source\": 42,\r\n    \"destination\": \"crm\",\r\n    \"payload\": {\"a\":\"é\"},\r\n    \
                  \"idempotency-key\": \"k\",\r\n    \"timeout\": \"1m30s\"\r\n  }\r\n]\r\n";
    let files = [
        clean.into(),
        format!("\u{feff}{dotnet}\r\n\r\n").into(),
        java.into(),
        pretty.into(),
        utf16(&format!("{clean}\r\n")),
    ];
    for file in &files {
        fs::write(cluster.directory().join("jobs"), file)?;
        cluster.run(&["send", "jobs", "--url", &run.api.url]).await?;
    }

    for request in endpoint.wait_requests(files.len(), DEADLINE).await? {
        assert_eq!((text(&request).as_str(), request.header("idempotency-key")), (r#"{"a":"é"}"#, Some("k")));
        let id = request.header("centrifuge-job-id").unwrap_or_default();
        assert_eq!(wait_state(&run, id, "succeeded").await?["source"], "42");
    }
    Ok(())
}

#[tokio::test]
async fn send_names_the_line_and_the_field_of_a_bad_job() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    let _endpoint = crm(&mut cluster, |_| Reply::ok())?;

    let bad = r#"{"source":"shop","destination":"crm","payload":1,"timeout":30}"#;
    fs::write(cluster.directory().join("jobs"), format!("{}\n\n{bad}\n", job("A")))?;
    assert_mentions(&failure(&cluster, &["send", "jobs"], 1).await?, &["line 3", "timeout", "unit"]);
    Ok(())
}

#[tokio::test]
async fn the_intake_takes_no_job_of_a_request_that_has_a_bad_one() -> Result<()> {
    let mut cluster = local().await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let run = cluster.start(Role::Run).await?;

    let unknown_field = r#"{"source":"shop","destination":"crm","payload":1,"colour":"red"}"#;
    let unknown_destination = r#"{"source":"shop","destination":"nowhere","payload":1}"#;
    for (bad, named) in [(unknown_field, "colour"), (unknown_destination, "nowhere")] {
        let reply = run.api.request(Method::POST, "/v1/jobs").body(format!("[{},{bad}]", job("A"))).send().await?;
        assert_eq!(reply.status(), 400);
        assert_eq!(reply.headers()["content-type"], "application/problem+json");
        assert_mentions(&reply.text().await?, &[named]);
    }

    wait_state(&run, &submit(&run, job("B")).await?, "succeeded").await?;
    assert_eq!((run.api.jobs("accepted").await?, bodies(&endpoint)), (1, vec!["B".to_owned()]));
    Ok(())
}

#[tokio::test]
async fn a_bad_config_is_refused_with_its_key_and_cause() -> Result<()> {
    let cluster = local().await?;
    let kafka = format!("[kafka]\nbrokers = {:?}", cluster.stack.kafka_brokers);
    let cases: [(&str, &[&str]); 7] = [
        ("[delivery]\ntimout = '5s'", &["timout", "timeout"]),
        ("[delivery]\ntimeout = 5", &["delivery.timeout", "unit"]),
        ("[delivery]\ntimeout = '6m'", &["timeout", "5m"]),
        ("[api]\ntoken = '${NO_SUCH_VARIABLE}'", &["api.token", "NO_SUCH_VARIABLE"]),
        ("[api]\nlisten = '0.0.0.0:7070'", &["token"]),
        ("[destinations.crm]\nheaders = { Key = 'k' }", &["crm", "url"]),
        (&format!("{kafka}\nproperties = {{ 'enable.auto.offset.store' = 'true' }}"), &["enable.auto.offset.store"]),
    ];
    for (config, words) in cases {
        fs::write(cluster.config_path(), config)?;
        assert_mentions(&failure(&cluster, &["check"], 2).await?, words);
    }
    Ok(())
}

#[tokio::test]
async fn a_config_saved_on_windows_reads_like_a_clean_one() -> Result<()> {
    let mut cluster = local().await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    fs::write(cluster.directory().join("key"), "from-a-file\r\n")?;
    cluster.configure("destinations.crm.headers = { X-Key = '${file:key}' }")?;
    let config = fs::read_to_string(cluster.config_path())?.replace('\n', "\r\n");

    for (body, file) in [("UTF-8", format!("\u{feff}{config}").into_bytes()), ("UTF-16", utf16(&config))] {
        fs::write(cluster.config_path(), file)?;
        let mut run = cluster.start(Role::Run).await?;
        submit(&run, job(body)).await?;
        assert_eq!(wait_body(&endpoint, body).await?.header("x-key"), Some("from-a-file"));
        run.stop().await?;
    }
    Ok(())
}

#[tokio::test]
async fn check_tries_each_service_and_names_the_one_that_fails() -> Result<()> {
    let mut cluster = for_fleet(1).await?;
    cluster.use_jaeger()?;
    cluster.run(&["check"]).await?;

    let broken = Endpoint::start(|_| Reply::status(500))?;
    cluster.configure(&format!("consul.url = {:?}", broken.url("")))?;
    assert_mentions(&failure(&cluster, &["check"], 1).await?.to_lowercase(), &["consul", "500"]);
    Ok(())
}

//! The dashboard, in a real browser.

use std::process::Command;

use anyhow::{Context, Result};
use centrifuge_loadtest::*;
use serde_json::json;

use crate::browser::{Browser, ENTER};
use crate::fixture::*;

const MARKUP_SOURCE: &str = r#"<img src=x onerror="console.error(1)">'; $(id)"#;
const MARKUP_REPLY: &str = "<b id=bold>down</b><script>console.error(2)</script>";

#[tokio::test]
async fn on_call_finds_the_failing_destination_in_the_demo() -> Result<()> {
    let (folder, address) = (tempfile::tempdir()?, format!("127.0.0.1:{}", free_port()?));
    let mut command = Command::new(BINARY);
    command.args(["demo", "--listen", &address]).env("TMPDIR", folder.path());
    let demo = Process::spawn(command, &folder.path().join("demo.log"))?;
    let api = Api::new(&format!("http://{address}"), None)?;
    wait_for("the demo", DEADLINE, async || api.text("/readyz").await.map(|_| true))
        .await
        .with_context(|| demo.log_tail())?;

    let browser = Browser::start().await?;
    browser.open(&api.url).await?;
    pause_and_resume_a_failing_queue(&browser, &api).await?;
    see_markup_as_text(&browser, &api).await?;
    search_by_keyboard(&browser).await?;
    browser.press(&format!("{}5", "\u{e00c}".repeat(2))).await?;
    browser.wait_text("main", &["Directors", "Ready", "JobDBs", "Active", "Spare"]).await?;
    assert_eq!(browser.console_errors().await?, [""; 0]);

    fail_to_act_from_another_site(&browser, &api).await?;
    browser.quit().await
}

async fn pause_and_resume_a_failing_queue(browser: &Browser, api: &Api) -> Result<()> {
    browser.wait_text(".heading", &["Failing", "billing"]).await?;
    browser.wait_true("document.querySelectorAll('.chart:has(polyline)').length === 4").await?;
    browser.click(".heading a[href$='=billing']").await?;
    browser.wait_text("main", &["Diagnosis", "500", "the database is read-only", "What to do"]).await?;
    browser.wait_text("#replay", &["centrifuge replay --destination billing"]).await?;

    browser.click(".body a[href^='#/job?']").await?;
    browser.wait_text(".timeline", &["Accepted", "Attempt 1 failed", "500", "the database is read-only"]).await?;
    let id = browser.wait_text("h1 code", &[]).await?;
    let source = api.get(&format!("/v1/jobs/{id}")).await?["source"].take();

    browser.click("[data-action=pause]").await?;
    browser.wait_text("dialog[open]", &["billing", "Expiry runs"]).await?;
    browser.press(ENTER).await?;
    browser.wait_text("main", &["Its queue is paused"]).await?;
    assert_eq!(api.get("/v1/pauses").await?["pauses"], json!([{"source": source, "destination": "billing"}]));

    // The button has become Resume, and has kept the focus through the dialog and the refresh.
    browser.wait_true("document.activeElement.dataset.action === 'resume'").await?;
    browser.press(ENTER).await?;
    browser.wait_text("dialog[open]", &["Resume"]).await?;
    browser.press(ENTER).await?;
    browser.wait_text("#toast", &["Lifted the pause"]).await?;
    assert_eq!(api.get("/v1/pauses").await?["pauses"], json!([]));
    Ok(())
}

async fn see_markup_as_text(browser: &Browser, api: &Api) -> Result<()> {
    let endpoint = Endpoint::start(|_| Reply::status(503).body(MARKUP_REPLY))?;
    let job = json!({"source": MARKUP_SOURCE, "endpoint": endpoint.url("/"), "payload": 1, "idempotency_key": "odd"});
    api.submit(job.to_string()).await?;
    wait_for("its first failure to be written", DEADLINE, async || {
        Ok(api.get("/v1/jobs?idempotency_key=odd").await?["jobs"][0]["attempts"].as_u64() > Some(0))
    })
    .await?;
    let no_markup = "document.querySelector('main img, main script, #bold') === null";

    browser.press(&format!("/odd{ENTER}")).await?;
    browser.wait_text("tbody", &[MARKUP_SOURCE]).await?;
    browser.click("tbody a").await?;
    browser.wait_text(".view:has(.timeline)", &[MARKUP_SOURCE, MARKUP_REPLY]).await?;
    assert_eq!(browser.evaluate(no_markup).await?, true);
    browser.click(".facts a").await?;
    browser.wait_text("tbody", &[MARKUP_SOURCE, MARKUP_REPLY]).await?;
    assert_eq!(browser.evaluate(no_markup).await?, true);

    let replay = browser.wait_text("#replay", &[]).await?;
    let words = Command::new("sh").arg("-c").arg(format!("printf '%s\\n' {replay}")).output()?.stdout;
    assert_eq!(String::from_utf8(words)?.lines().nth(3), Some(MARKUP_SOURCE), "a shell misreads {replay}");
    Ok(())
}

async fn search_by_keyboard(browser: &Browser) -> Result<()> {
    browser.press("2").await?;
    browser.wait_text(".view", &["Destinations", "warehouse"]).await?;
    browser.press("/LEGACY").await?;
    browser.wait_text(".heading", &["1 destination,"]).await?;
    browser.evaluate("performance.clearResourceTimings()").await?;
    browser.wait_true("performance.getEntriesByType('resource').length >= 3").await?;
    browser.press("-e").await?;
    assert_eq!(browser.evaluate("document.activeElement.value").await?, "LEGACY-e");
    browser.wait_true("location.hash === '#/destinations?search=LEGACY-e'").await?;
    browser.wait_text("tbody", &["legacy-erp", "Failing", "401"]).await.map(drop)
}

async fn fail_to_act_from_another_site(browser: &Browser, api: &Api) -> Result<()> {
    let site =
        Endpoint::start(|_| Reply::ok().header("content-type", "text/html").body("<title>Another site</title>"))?;
    browser.open(&site.url("/")).await?;
    let options = r#"{method: 'POST', mode: 'no-cors', body: '{"destination": "crm"}'}"#;
    browser.evaluate(&format!("fetch('{}/v1/pause', {options}).then(() => 1, () => 0)", api.url)).await?;
    assert_eq!(api.get("/v1/pauses").await?["pauses"], json!([]));
    let read = browser.evaluate(&format!("fetch('{}/v1/status').then(() => true, () => false)", api.url)).await?;
    assert_eq!(read, false);
    assert!(!browser.console_errors().await?.is_empty(), "the console's log misses failed requests");
    Ok(())
}

#[tokio::test]
async fn the_overviews_links_keep_their_order_and_target_when_the_worst_destination_changes() -> Result<()> {
    let mut cluster = local().await?;
    let endpoint = crm(&mut cluster, |_| Reply::status(500))?;
    cluster.add_destination("billing", &endpoint.url("/billing"), "")?;
    let run = cluster.start(Role::Run).await?;
    let browser = Browser::start().await?;
    browser.open(&run.api.url).await?;
    submit(&run, job("x")).await?;
    browser.wait_text(".heading", &["Failing", "crm"]).await?;
    browser.evaluate("document.querySelector('.heading a').focus()").await?;

    for worst in ["billing", "crm"] {
        for _ in 0..2 {
            submit(&run, job_with("x", json!({"destination": worst}))).await?;
        }
        browser.wait_text("tbody tr", &[worst, "Failing"]).await?;
        browser.wait_text(".heading", &["billing, crm"]).await?;
        assert_eq!(browser.evaluate("document.activeElement.hash").await?, "#/queues?destination=crm");
    }
    browser.quit().await
}

#[tokio::test]
async fn the_page_asks_for_the_token_links_to_a_trace_and_says_when_centrifuge_is_gone() -> Result<()> {
    let mut cluster = local().await?;
    cluster.configure("api.token = 'a-token-for-the-dashboard'")?;
    cluster.use_jaeger()?;
    cluster.configure(&format!("[tracing]\nsample_ratio = 1.0\njaeger_url = {:?}", cluster.stack.jaeger_url))?;
    let _endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let mut run = cluster.start(Role::Run).await?;
    let browser = Browser::start().await?;
    browser.open(&run.api.url).await?;
    for (token, shown) in
        [("wrong", "That token was refused"), ("a-token-for-the-dashboard", "No destination is known")]
    {
        browser.wait_true("document.activeElement.id === 'token'").await?;
        browser.press(&format!("{token}{ENTER}")).await?;
        browser.wait_text("main", &[shown]).await?;
    }

    let id = submit(&run, job("x")).await?;
    browser.press(&format!("/{id}{ENTER}")).await?;
    browser.wait_text("main", &["Attempt 1 succeeded", "Open the trace in Jaeger"]).await?;
    let link = browser.evaluate("document.querySelector('a[target]').href").await?;
    let (jaeger, trace) = link.as_str().and_then(|link| link.split_once("/trace/")).context("no link to a trace")?;
    let (jaeger, trace) = (Api::new(jaeger, None)?, format!("/api/traces/{trace}"));
    wait_for("Jaeger to have the job there", DEADLINE, async || Ok(jaeger.text(&trace).await?.contains(&id))).await?;

    run.kill()?;
    browser.wait_text("body", &["Offline", "Centrifuge does not answer", "Accepted"]).await?;
    browser.quit().await
}

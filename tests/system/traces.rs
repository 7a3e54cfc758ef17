//! Following a job in Jaeger.

use anyhow::{Context, Result, ensure};
use centrifuge_loadtest::*;
use reqwest::Method;
use serde_json::{Value, json};

use crate::fixture::*;

const PRODUCER_SPAN: &str = "00f067aa0ba902b7";

/// A new trace's id, and the `traceparent` of a producer that samples it.
fn new_trace() -> (String, String) {
    let trace = format!("{:032x}", rand::random::<u128>() | 1 << 127);
    let parent = format!("00-{trace}-{PRODUCER_SPAN}-01");
    (trace, parent)
}

fn tag<'a>(span: &'a Value, key: &str) -> Option<&'a Value> {
    Some(&span["tags"].as_array()?.iter().find(|tag| tag["key"] == key)?["value"])
}

fn parent(span: &Value) -> Option<&str> {
    span["references"].as_array()?.iter().find(|link| link["refType"] == "CHILD_OF")?["spanID"].as_str()
}

/// The spans of attempts, in their order.
fn attempts(spans: &[Value]) -> Vec<&Value> {
    let mut attempts: Vec<_> = spans.iter().filter(|span| tag(span, "http.request.method").is_some()).collect();
    attempts.retain(|span| tag(span, "span.kind").is_some_and(|kind| kind == "client"));
    attempts.sort_by_key(|span| span["startTime"].as_u64());
    attempts
}

fn statuses(spans: &[Value]) -> Vec<u64> {
    attempts(spans).iter().filter_map(|span| tag(span, "http.response.status_code")?.as_u64()).collect()
}

/// Returns a trace's spans once they satisfy `complete`.
async fn wait_trace(cluster: &Cluster, trace: &str, complete: impl Fn(&[Value]) -> bool) -> Result<Vec<Value>> {
    let jaeger = Api::new(&cluster.stack.jaeger_url, None)?;
    wait_for_value(&format!("trace {trace}"), DEADLINE, async || {
        let mut found = jaeger.get(&format!("/api/traces/{trace}")).await?;
        let spans: Vec<Value> = serde_json::from_value(found["data"][0]["spans"].take())?;
        ensure!(complete(&spans), "it has {}", Value::from(spans));
        Ok(Some(spans))
    })
    .await
}

/// The id of the first trace that has a span with this attribute.
async fn search(cluster: &Cluster, key: &str, value: &str) -> Result<String> {
    let jaeger = Api::new(&cluster.stack.jaeger_url, None)?;
    let query = [("service", "centrifuge".to_owned()), ("tags", json!({key: value}).to_string())];
    wait_for_value(&format!("a trace with {key} {value}"), DEADLINE, async || {
        let found: Value = jaeger.request(Method::GET, "/api/traces").query(&query).send().await?.json().await?;
        Ok(found["data"][0]["traceID"].as_str().map(str::to_owned))
    })
    .await
}

fn has_span(spans: &[Value], word: &str) -> bool {
    spans.iter().any(|span| span["operationName"].as_str().is_some_and(|name| name.to_lowercase().contains(word)))
}

#[tokio::test]
async fn a_job_that_fails_twice_is_one_trace_under_the_producers_span() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    cluster.use_jaeger()?;
    cluster.configure(QUICK_RETRIES)?;
    let endpoint = Endpoint::start(failing(2))?;
    let [source, destination, key] = ["shop", "crm", "key"].map(|name| format!("{}-{name}", cluster.name));
    cluster.add_destination(&destination, &endpoint.url("/events"), "")?;
    let run = cluster.start(Role::Run).await?;

    let (trace, traceparent) = new_trace();
    let job = job_with("A", json!({"source": source, "destination": destination, "idempotency_key": key}));
    cluster.produce(&[Record::new(job.to_string()).with_header("traceparent", traceparent)]).await?;
    let complete = |spans: &[Value]| statuses(spans) == [500, 500, 200] && has_span(spans, "jobdb");
    let spans = wait_trace(&cluster, &trace, complete).await?;

    for span in &spans {
        let parent = parent(span).with_context(|| format!("{span} has no parent"))?;
        assert!(parent == PRODUCER_SPAN || spans.iter().any(|other| other["spanID"] == parent), "{span} is adrift");
    }
    assert!(spans.iter().any(|span| tag(span, "messaging.system").is_some_and(|system| system == "kafka")));
    let requests = endpoint.requests();
    for (span, request) in attempts(&spans).iter().zip(&requests) {
        let expected = format!("00-{trace}-{}-01", span["spanID"].as_str().unwrap_or_default());
        assert_eq!(request.header("traceparent"), Some(&*expected));
    }

    let id = requests[0].header("centrifuge-job-id").unwrap_or_default();
    assert_eq!(wait_state(&run, id, "succeeded").await?["trace_id"], trace);
    for (name, value) in [("job.id", id), ("source", &source), ("destination", &destination), ("idempotency_key", &key)]
    {
        assert_eq!(search(&cluster, &format!("centrifuge.{name}"), value).await?, trace);
    }
    Ok(())
}

#[tokio::test]
async fn a_trace_goes_on_after_a_restart_into_the_archive_and_a_replay_links_to_it() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    cluster.use_jaeger()?;
    cluster.configure("tracing.sample_ratio = 1.0")?;
    let endpoint = crm(&mut cluster, |request| match request.attempt() {
        1 => Reply::status(503).header("retry-after", "5"),
        _ => Reply::status(400),
    })?;
    // Spans leave only at the exit.
    let mut run = cluster.spawn_with(Role::Run, |command| _ = command.env("OTEL_BSP_SCHEDULE_DELAY", "600000"))?;
    run.ready().await?;

    let (trace, traceparent) = new_trace();
    let id = submit(&run, job_with("A", json!({"traceparent": traceparent}))).await?;
    wait_body(&endpoint, "A").await?;
    run.stop().await?;
    let run = cluster.start(Role::Run).await?;
    wait_state(&run, &id, "discarded").await?;
    wait_trace(&cluster, &trace, |spans| statuses(spans) == [503, 400] && has_span(spans, "archive")).await?;

    endpoint.set_script(|_| Reply::ok());
    replay(&cluster, &["--all"]).await?;
    let again = &endpoint.wait_requests(3, DEADLINE).await?[2];
    let new_trace = again.header("traceparent").and_then(|parent| parent.split('-').nth(1)).context("not traced")?;
    assert_ne!(new_trace, trace);
    let links_back =
        |span: &Value| span["references"].as_array().into_iter().flatten().any(|to| to["traceID"] == trace);
    wait_trace(&cluster, new_trace, |spans| spans.iter().any(links_back)).await.map(drop)
}

#[tokio::test]
async fn a_failed_attempt_and_its_jobs_end_are_traced_though_it_was_not_sampled() -> Result<()> {
    let mut cluster = local().await?;
    cluster.use_jaeger()?;
    cluster.configure("tracing.sample_ratio = 0.0")?;
    let _endpoint =
        crm(&mut cluster, |request| if request.body == "A" { Reply::status(404) } else { failing(1)(request) })?;
    let run = cluster.start(Role::Run).await?;

    for (body, expected) in [("A", &[404][..]), ("B", &[500, 200])] {
        let trace = search(&cluster, "centrifuge.job.id", &submit(&run, job(body)).await?).await?;
        wait_trace(&cluster, &trace, |spans| statuses(spans) == expected).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_collector_that_hangs_holds_up_neither_delivery_nor_the_exit() -> Result<()> {
    let collector = Endpoint::start(|_| Reply::hang())?;
    let mut cluster = local().await?;
    cluster.configure(&format!("[tracing]\nendpoint = {:?}\nsample_ratio = 1.0", collector.url("")))?;
    let endpoint = busy_crm(&mut cluster, |_| Reply::ok())?;
    // One export hangs for the whole test, and these jobs have more spans than can wait for it.
    let mut run = cluster.spawn_with(Role::Run, |command| _ = command.env("OTEL_EXPORTER_OTLP_TIMEOUT", "600000"))?;
    run.ready().await?;

    run.api.submit(Traffic::spread(10, "crm", 100).json_lines(0..3_000)).await?;
    collector.wait_requests(1, DEADLINE).await?;
    endpoint.wait_delivered(3_000, DEADLINE).await?;
    run.stop().await
}

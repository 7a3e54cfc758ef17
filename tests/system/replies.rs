//! What becomes of a job after each kind of reply.

use std::time::SystemTime;

use anyhow::Result;
use centrifuge_loadtest::*;
use serde_json::json;

use crate::fixture::*;

#[tokio::test]
async fn a_redirect_is_not_followed_and_is_no_success() -> Result<()> {
    let mut cluster = local().await?;
    let endpoint = crm(&mut cluster, |request| match request.uri.path() {
        "/events" => Reply::status(302).header("location", "/login"),
        _ => Reply::ok(),
    })?;
    let run = cluster.start(Role::Run).await?;

    let id = submit(&run, job("A")).await?;
    assert_eq!(wait_state(&run, &id, "discarded").await?["reason"], "refused");
    let line = &cluster.archive().lines().await?[0];
    assert_eq!((&line["id"], &line["last_status"]), (&json!(id), &json!(302)));
    assert_eq!(endpoint.calls(), 1);
    Ok(())
}

#[tokio::test]
async fn a_huge_reply_counts_by_its_status_and_leaves_a_small_excerpt() -> Result<()> {
    let mut cluster = local().await?;
    let _endpoint = crm(&mut cluster, |request| {
        Reply::status(if request.body == "good" { 200 } else { 500 }).body(vec![b'x'; 8 << 20])
    })?;
    let run = cluster.start(Role::Run).await?;

    let good = submit(&run, job("good")).await?;
    assert_eq!(wait_state(&run, &good, "succeeded").await?["attempts"], 1);
    let bad = submit(&run, job_with("bad", json!({"max_attempts": 1}))).await?;
    let shown = wait_state(&run, &bad, "archived").await?;
    assert_eq!(shown["reason"], "exhausted");
    for kept in [shown.to_string(), cluster.archive().lines().await?[0].to_string()] {
        assert_mentions(&kept, &["xxxx"]);
        assert!(kept.len() < 16 << 10, "{} bytes are kept", kept.len());
    }
    Ok(())
}

#[tokio::test]
async fn a_connection_that_closes_or_hangs_is_retried_under_the_same_key() -> Result<()> {
    let mut cluster = local().await?;
    cluster.configure(QUICK_RETRIES)?;
    let endpoint = crm(&mut cluster, |request| match (&request.body[..], request.attempt()) {
        (b"B", 1) => Reply::close(),
        (b"B", 2) => Reply::hang(),
        _ => Reply::ok(),
    })?;
    let run = cluster.start(Role::Run).await?;

    wait_state(&run, &submit(&run, job("A")).await?, "succeeded").await?;
    let id = submit(&run, job_with("B", json!({"timeout": "3s"}))).await?;
    assert_eq!(wait_state(&run, &id, "succeeded").await?["attempts"], 3);
    assert_eq!(bodies(&endpoint), ["A", "B", "B", "B"]);
    assert!(endpoint.requests()[1..].iter().all(|request| request.header("idempotency-key") == Some(&id)));
    assert_eq!(run.api.jobs("succeeded_after_retry").await?, 1);
    Ok(())
}

#[tokio::test]
async fn retry_after_is_obeyed_between_the_backoff_and_the_expiry() -> Result<()> {
    const HUGE: &str = "99999999999999999999";
    let mut cluster = local().await?;
    cluster.configure("delivery.backoff_min = '2s'")?;
    let endpoint = crm(&mut cluster, |request| match (text(request).as_str(), request.attempt()) {
        // A date has whole seconds, so this is between five and six ahead.
        ("date", 1) => Reply::status(429).header("retry-after", httpdate::fmt_http_date(SystemTime::now() + secs(6))),
        (value, 1) => Reply::status(429).header("retry-after", value),
        _ => Reply::ok(),
    })?;
    let run = cluster.start(Role::Run).await?;

    // Jitter may take up to half off the backoff. A source each, because Retry-After holds a whole queue.
    let floors = [("0", 1), ("-5", 1), ("soon", 1), ("Sun, 06 Nov 1994 08:49:37 GMT", 1), ("date", 5), ("4", 4)];
    for (value, _) in floors {
        submit(&run, job_with(value, json!({"source": value}))).await?;
    }
    let huge = submit(&run, job_with(HUGE, json!({"expire_after": "8s"}))).await?;

    assert_eq!(wait_state(&run, &huge, "archived").await?["reason"], "expired");
    let requests = endpoint.wait_requests(2 * floors.len() + 1, DEADLINE).await?;
    let times = |value: &str| -> Vec<_> { requests.iter().filter(|r| r.body == value).map(|r| r.at).collect() };
    assert_eq!(times(HUGE).len(), 1);
    for (value, floor) in floors {
        let waited = times(value)[1] - times(value)[0];
        assert!(waited >= secs(floor), "Retry-After {value:?} waited {waited:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_destination_chooses_which_statuses_are_retried() -> Result<()> {
    let mut cluster = local().await?;
    cluster.configure(QUICK_RETRIES)?;
    let _endpoint = crm(&mut cluster, |request| match request.attempt() {
        1 => Reply::status(text(request).parse().unwrap_or(200)),
        _ => Reply::ok(),
    })?;
    cluster.configure("[destinations.crm]\nretry_statuses = [401]\ndiscard_statuses = [501]")?;
    let run = cluster.start(Role::Run).await?;

    let outcomes = [("204", 1), ("401", 2), ("408", 2), ("503", 2)].map(|(status, tries)| (status, "succeeded", tries));
    let mut ids = Vec::new();
    for (status, state, attempts) in outcomes.into_iter().chain([("404", "discarded", 1), ("501", "discarded", 1)]) {
        ids.push((submit(&run, job_with(status, json!({"source": status}))).await?, state, attempts));
    }
    for (id, state, attempts) in ids {
        let job = wait_state(&run, &id, state).await?;
        assert_eq!(job["attempts"], attempts, "{job}");
    }
    Ok(())
}

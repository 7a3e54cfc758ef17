//! Many jobs in one request.

use anyhow::Result;
use centrifuge_loadtest::*;
use serde_json::{Value, json};

use crate::fixture::*;

fn items(request: &Request) -> Vec<Value> {
    serde_json::from_slice(&request.body).unwrap_or_default()
}

fn jobs(numbers: std::ops::Range<u64>) -> String {
    let job =
        |n: u64| json!({"source": "shop", "destination": "crm", "idempotency_key": format!("k-{n}"), "payload": n});
    Value::from_iter(numbers.map(job)).to_string()
}

#[tokio::test]
async fn one_bad_job_of_a_hundred_ends_in_the_archive_alone_and_each_has_its_own_history() -> Result<()> {
    let mut cluster = local().await?;
    let endpoint =
        crm(&mut cluster, |request| Reply::status(if items(request).contains(&json!(37)) { 422 } else { 200 }))?;
    cluster.configure("[destinations.crm]\nbatch = { max_wait = '1m' }\nmax_attempts = 1")?;
    let run = cluster.start(Role::Run).await?;
    let ids = run.api.submit(jobs(0..100)).await?;
    wait_count(&run, "succeeded", 99).await?;
    let archived = wait_archived(&cluster, 1).await?;
    assert_eq!((archived.len(), Archive::body_of(&archived[0])?), (1, b"37".to_vec()));

    let requests = endpoint.requests();
    let mut delivered =
        Vec::from_iter(requests.iter().filter(|it| it.status == 200).flat_map(items).filter_map(|it| it.as_u64()));
    delivered.sort();
    assert_eq!(delivered, Vec::from_iter((0..100).filter(|n| *n != 37)));
    assert!(requests[0].batch_size() == Some(100) && requests.len() <= 15, "{}", requests.len());
    let last = wait_state(&run, &ids[99], "succeeded").await?;
    assert_eq!(last["attempts"], 2, "{last}");
    Ok(())
}

#[tokio::test]
async fn a_backlog_goes_out_in_whole_batches_after_a_restart_and_other_requests_go_alone() -> Result<()> {
    let mut cluster = local().await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    cluster.configure("destinations.crm.batch = { max_jobs = 50, format = 'envelopes' }")?;
    let mut run = cluster.start(Role::Run).await?;
    steer_crm(&run, "pause").await?;
    run.api.submit(jobs(0..1_000)).await?;
    run.stop().await?;
    run.restart().await?;
    steer_crm(&run, "resume").await?;
    let requests = endpoint.wait_requests(20, DEADLINE).await?;
    let envelopes = Vec::from_iter(requests.iter().flat_map(items));
    assert!((0..1_000).all(|n| envelopes.contains(&json!({"idempotency_key": format!("k-{n}"), "payload": n}))));

    endpoint.reset();
    let delete = json!({"source": "shop", "destination": "crm", "method": "DELETE", "endpoint": "/7?hard=1"});
    let elsewhere = json!({"source": "shop", "destination": "crm", "endpoint": "/other", "payload": 8});
    run.api.submit(json!([delete, elsewhere, job("plain text")]).to_string()).await?;
    let seen = |it: &Request| (it.uri.to_string(), it.batch_size(), it.body.is_empty());
    let mut requests = Vec::from_iter(endpoint.wait_requests(3, DEADLINE).await?.iter().map(seen));
    requests.sort();
    let expected = [("/events", None, false), ("/events/7?hard=1", None, true), ("/events/other", Some(1), false)];
    assert_eq!(requests, expected.map(|(uri, size, is_empty)| (uri.to_owned(), size, is_empty)));
    Ok(())
}

//! Archived jobs and rejected records go out again.

use anyhow::Result;
use centrifuge_loadtest::*;
use serde_json::json;

use crate::fixture::*;

#[tokio::test]
async fn a_hundred_thousand_expired_jobs_are_delivered_by_one_replay() -> Result<()> {
    const JOBS: u64 = 100_000;
    let mut cluster = on_kafka(4).await?;
    cluster.use_s3()?;
    let port = free_port()?;
    cluster.add_destination("crm", &format!("http://127.0.0.1:{port}/events"), "expire_after = '2s'")?;
    let mut run = cluster.start(Role::Run).await?;
    let traffic = Traffic::spread(100, "crm", 200);
    cluster.generator(&traffic)?.burst(JOBS).await?;
    wait_count(&run, "archived", JOBS).await?;

    run.stop().await?;
    cluster.configure("destinations.crm.expire_after = '4h'")?;
    let options = EndpointOptions { port, keep_requests: false, ..Default::default() };
    let endpoint = Endpoint::start_with(options, |_| Reply::ok())?;
    run.restart().await?;
    assert_eq!(replay(&cluster, &["--reason", "expired"]).await?, JOBS);
    endpoint.wait_delivered(JOBS, LONG_DEADLINE).await?;
    wait_idle(&cluster, &run).await?;

    // The audit also compares each request's key with the one in the job's archived line.
    let verdict = cluster.audit(&traffic, JOBS, &[&endpoint]).await?;
    assert_eq!((verdict.archived.len() as u64, verdict.delivered, verdict.duplicates.len()), (JOBS, JOBS, 0));
    verdict.check()
}

#[tokio::test]
async fn binary_bodies_survive_up_to_the_payload_limit() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    cluster.use_s3()?;
    let endpoint = crm(&mut cluster, |_| Reply::status(400))?;
    let run = cluster.start(Role::Run).await?;
    let every_byte: Vec<u8> = (0..=255).collect();
    let largest = every_byte.repeat((10 << 20) / 256);
    cluster.produce(&[raw_record(&every_byte[..]), raw_record(&largest[..])]).await?;
    wait_count(&run, "discarded", 2).await?;

    endpoint.set_script(|_| Reply::ok());
    assert_eq!(replay(&cluster, &["--all"]).await?, 2);
    let requests = endpoint.wait_requests(4, DEADLINE).await?;
    for body in [every_byte, largest] {
        let statuses: Vec<_> = requests.iter().filter(|r| r.body == body).map(|r| r.status).collect();
        assert_eq!(statuses, [400, 200], "for the body of {} bytes", body.len());
    }
    Ok(())
}

#[tokio::test]
async fn replaying_into_an_endpoint_that_still_refuses_does_not_multiply_jobs() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    cluster.use_s3()?;
    let endpoint = busy_crm(&mut cluster, |_| Reply::status(400))?;
    let run = cluster.start(Role::Run).await?;
    let traffic = Traffic::spread(5, "crm", 100);
    cluster.generator(&traffic)?.burst(20).await?;

    for round in 1..=2 {
        wait_count(&run, "discarded", 20 * round).await?;
        assert_eq!(replay(&cluster, &["--all"]).await?, 20);
    }
    wait_count(&run, "discarded", 60).await?;
    endpoint.set_script(|_| Reply::ok());
    assert_eq!(replay(&cluster, &["--all"]).await?, 20);

    wait_idle(&cluster, &run).await?;
    assert_eq!((endpoint.calls(), endpoint.delivered()), (80, 20));
    cluster.audit(&traffic, 20, &[&endpoint]).await?.check()
}

#[tokio::test]
async fn without_kafka_a_replay_goes_through_the_intake() -> Result<()> {
    let mut cluster = local().await?;
    let endpoint = crm(&mut cluster, |_| Reply::status(400))?;
    let run = cluster.start(Role::Run).await?;
    let id = submit(&run, job_with("A", json!({"method": "PUT", "headers": {"X-Shop": "42"}}))).await?;
    wait_state(&run, &id, "discarded").await?;

    endpoint.set_script(|_| Reply::ok());
    assert_eq!(replay(&cluster, &["--id", &id, "--url", &run.api.url]).await?, 1);
    let again = &endpoint.wait_requests(2, DEADLINE).await?[1];
    assert_eq!((text(again).as_str(), again.method.as_str(), again.header("x-shop")), ("A", "PUT", Some("42")));
    assert_eq!(again.header("idempotency-key"), Some(&*id));
    assert_ne!(again.header("centrifuge-job-id"), Some(&*id));
    Ok(())
}

#[tokio::test]
async fn rejected_records_are_tried_again_under_todays_config() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let topic = format!("{}.orders", cluster.name);
    let route = |source| {
        format!("[[routes]]\ntopic = {topic:?}\ndestinations = ['crm']\nstart = 'earliest'\nsource = 'header:{source}'")
    };
    cluster.stack.kafka().create_topic(&topic, 1).await?;
    cluster.stack.kafka().produce(&topic, &[Record::new("17").with_header("tenant", "shop")]).await?;
    cluster.configure(&route("tennant"))?;
    let mut run = cluster.start(Role::Run).await?;
    wait_rejects(&cluster, 1).await?;

    run.stop().await?;
    cluster.configure(&route("tenant"))?;
    run.restart().await?;
    assert_eq!(replay(&cluster, &["--rejects", "--all"]).await?, 1);
    wait_idle(&cluster, &run).await?;
    assert_eq!(bodies(&endpoint), ["17"]);
    assert_eq!(cluster.stack.kafka().read(&topic).await?.len(), 1, "something was written to the routed topic");
    Ok(())
}

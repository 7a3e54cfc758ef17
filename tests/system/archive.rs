//! Jobs that were given up reach S3, whatever dies on the way.

use anyhow::Result;
use centrifuge_loadtest::*;
use serde_json::json;

use crate::fixture::*;

#[tokio::test]
async fn a_lone_job_is_stored_with_all_that_is_known_of_it() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    cluster.use_s3()?;
    let endpoint = crm(&mut cluster, |_| Reply::status(422).body("no such customer"))?;
    let _run = cluster.start(Role::Run).await?;

    cluster.produce(&[Record::new(job_with("A", json!({"idempotency_key": "order-17"})).to_string())]).await?;
    let line = &wait_archived(&cluster, 1).await?[0];
    let expected = json!({
        "id": endpoint.requests()[0].header("centrifuge-job-id"), "source": "shop", "destination": "crm",
        "payload_text": "A", "idempotency_key": "order-17", "reason": "refused", "attempts": 1, "last_status": 422,
        "last_reply": "no such customer", "origin": format!("{}/0/0", cluster.topic()),
    });
    for (field, value) in expected.as_object().into_iter().flatten() {
        assert_eq!(&line[field], value, "{field} of {line}");
    }
    assert_mentions(&line["last_error"].to_string(), &["422"]);

    let time = |field: &str| line[field].as_str().unwrap_or_default().parse::<jiff::Timestamp>();
    let waited = time("archived_at")?.duration_since(time("created_at")?);
    assert!((0.0..10.0).contains(&waited.as_secs_f64()), "it waited {waited:#}");
    let folder = format!("{}/v1/{}/", cluster.name, time("archived_at")?.strftime("date=%Y-%m-%d/hour=%H"));
    let objects = cluster.archive().objects().await?;
    assert!(objects[0].starts_with(&folder), "{objects:?} is not in {folder}");
    Ok(())
}

#[tokio::test]
async fn killing_minio_or_centrifuge_while_archiving_loses_nothing_and_delivery_goes_on() -> Result<()> {
    let s3 = private(&[Service::Minio]).await?;
    let mut cluster = on_kafka(1).await?;
    cluster.stack.s3_endpoint = s3.s3_endpoint.clone();
    cluster.use_s3()?;
    let endpoint =
        busy_crm(&mut cluster, |request| Reply::status(if request.source() == Some("s0") { 400 } else { 200 }))?;
    let mut run = cluster.start(Role::Run).await?;
    let traffic = Traffic::spread(2, "crm", 200);
    let generator = cluster.generator(&traffic)?;
    let load = generator.pace_up_to(100.0, 50_000);

    wait_archived(&cluster, 1).await?;
    s3.kill(Service::Minio).await?;
    wait_metric(&run, &["archive_errors"]).await?;
    run.restart().await?;
    endpoint.wait_delivered(generator.produced() / 2 + 100, DEADLINE).await?;

    s3.up(Service::Minio).await?;
    let stored = cluster.archive().lines().await?.len();
    wait_archived(&cluster, stored + 1).await?;
    run.restart().await?;

    let produced = load.stop().await?.end;
    wait_idle(&cluster, &run).await?;
    let verdict = cluster.audit(&traffic, produced, &[&endpoint]).await?;
    assert_eq!((verdict.archived.len() as u64, verdict.delivered), (produced.div_ceil(2), produced / 2), "{verdict}");
    verdict.check()
}

#[tokio::test]
async fn directors_that_archive_in_the_same_second_overwrite_nothing() -> Result<()> {
    let mut cluster = for_fleet(1).await?;
    let endpoint = busy_crm(&mut cluster, |_| Reply::status(400))?;
    let fleet = Fleet::start(&cluster, 2).await?;

    // Large enough that batches fill, and are stored one right after another.
    let traffic = Traffic::spread(100, "crm", 200_000);
    cluster.generator(&traffic)?.burst(300).await?;
    wait_idle(&cluster, &fleet.manager).await?;

    let verdict = cluster.audit(&traffic, 300, &[&endpoint]).await?;
    assert_eq!(verdict.archived.len(), 300, "{verdict}");
    assert!(cluster.archive().objects().await?.len() >= 4);
    verdict.check()
}

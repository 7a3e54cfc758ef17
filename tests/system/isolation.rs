//! One source's backlog holds up neither other sources nor Kafka.

use anyhow::Result;
use centrifuge_loadtest::*;

use crate::fixture::*;

const STUCK: u64 = 50_000;
const OTHERS: u64 = 200;

async fn others_pass_a_stuck_source(stuck_reply: Reply) -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    let endpoint = busy_crm(&mut cluster, move |request| match request.source() {
        Some("stuck") => stuck_reply.clone(),
        _ => Reply::ok(),
    })?;
    // No attempt that hangs ends during the test, so the others cannot be getting slots that timeouts freed.
    cluster.configure("delivery.timeout = '5m'")?;
    let run = cluster.start(Role::Run).await?;

    let source = |job| if job < STUCK { "stuck" } else { ["b", "c"][job as usize % 2] };
    let traffic = Traffic::new(100, move |job| Queue::new(source(job), "crm"));
    cluster.generator(&traffic)?.burst(STUCK + OTHERS).await?;

    endpoint.wait_delivered(OTHERS, secs(280)).await?;
    assert!((STUCK..STUCK + OTHERS).all(|job| endpoint.has_delivered(job)));
    cluster.offsets()?.wait_caught_up(DEADLINE).await?;
    wait_count(&run, "pending", STUCK).await
}

#[tokio::test]
async fn behind_an_endpoint_that_hangs() -> Result<()> {
    others_pass_a_stuck_source(Reply::hang()).await
}

#[tokio::test]
async fn behind_an_endpoint_that_answers_500() -> Result<()> {
    others_pass_a_stuck_source(Reply::status(500)).await
}

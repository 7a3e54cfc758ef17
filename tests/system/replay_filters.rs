//! Replay from archives that are written here, in the documented format, so that they can span days or be damaged.

use std::io::Write;
use std::ops::Range;

use anyhow::Result;
use centrifuge_loadtest::*;
use flate2::{Compression, write::GzEncoder};
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use svix_ksuid::{Ksuid, KsuidLike};

use crate::fixture::*;

/// 2024-03-01T00:00:00Z.
const FIRST_ARCHIVED: Timestamp = Timestamp::constant(1_709_251_200, 0);

/// Job `n` was archived `n` minutes after the first.
fn archived_at(number: u64) -> Timestamp {
    FIRST_ARCHIVED + SignedDuration::from_mins(number as i64)
}

fn id(number: u64) -> String {
    Ksuid::from_seconds(Some(archived_at(number).as_second()), Some(&u128::from(number).to_be_bytes())).to_string()
}

fn line(number: u64) -> Value {
    let (reason, status) =
        [("expired", 503), ("refused", 404), ("refused", 401), ("expired", 500)][number as usize % 4];
    json!({
        "id": id(number),
        "source": format!("s{}", number % 7),
        "destination": if number.is_multiple_of(9) { "warehouse" } else { "crm" },
        "payload_text": number.to_string(),
        "reason": reason,
        "attempts": 1,
        "last_status": status,
        "created_at": archived_at(number),
        "archived_at": archived_at(number),
    })
}

fn lines(numbers: Range<u64>) -> String {
    numbers.map(|number| format!("{}\n", line(number))).collect()
}

fn gzip(text: &str) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes())?;
    Ok(encoder.finish()?)
}

/// Stores objects, each under the time and id of the job whose number comes with it.
async fn store(cluster: &Cluster, objects: impl IntoIterator<Item = (u64, Vec<u8>)>) -> Result<()> {
    let s3 = cluster.stack.s3();
    let uploads = objects.into_iter().map(|(number, bytes)| {
        let folder = archived_at(number).strftime("date=%Y-%m-%d/hour=%H");
        let key = format!("{}/v1/{folder}/{}.jsonl.gz", cluster.name, id(number));
        s3.put_object().bucket(&cluster.stack.s3_bucket).key(key).body(bytes.into()).send()
    });
    Ok(stream::iter(uploads).buffer_unordered(8).try_for_each(async |_| Ok(())).await?)
}

async fn with_destinations() -> Result<(Cluster, Endpoint)> {
    let mut cluster = on_kafka(1).await?;
    cluster.use_s3()?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    cluster.add_destination("warehouse", &endpoint.url("/warehouse"), "")?;
    Ok((cluster, endpoint))
}

fn numbers(endpoint: &Endpoint) -> Result<Vec<u64>> {
    let mut numbers = bodies(endpoint).iter().map(|body| body.parse()).collect::<Result<Vec<_>, _>>()?;
    numbers.sort();
    Ok(numbers)
}

#[tokio::test]
async fn each_filter_picks_exactly_its_jobs_from_over_a_thousand_objects() -> Result<()> {
    const OBJECTS: u64 = 1_050;
    let (cluster, endpoint) = with_destinations().await?;
    let objects: Result<Vec<_>> = (0..OBJECTS).map(|number| Ok((number, gzip(&lines(number..number + 1))?))).collect();
    store(&cluster, objects?).await?;
    let run = cluster.start(Role::Run).await?;

    let last = id(OBJECTS - 1);
    type Picks = fn(u64) -> bool;
    let filters: [(&[&str], Picks); 8] = [
        (&["--source", "s3"], |n| n % 7 == 3),
        (&["--destination", "warehouse"], |n| n % 9 == 0),
        (&["--reason", "refused"], |n| n % 4 == 1 || n % 4 == 2),
        (&["--http-status", "401"], |n| n % 4 == 2),
        (&["--id", &last], |n| n == OBJECTS - 1),
        (&["--since", "2024-03-01T16:29:30Z"], |n| n >= 990),
        (&["--since", "2024-03-01", "--until", "2024-03-01T02:10:30+01:00"], |n| n <= 70),
        (&["--since", "2024-03-01T15:00:00Z", "--source", "s1", "--reason", "expired"], |n| {
            n >= 900 && n % 7 == 1 && (n % 4 == 0 || n % 4 == 3)
        }),
    ];
    for (arguments, picks) in filters {
        let expected: Vec<_> = (0..OBJECTS).filter(|number| picks(*number)).collect();
        assert_eq!(
            replay(&cluster, &[arguments, &["--again"]].concat()).await?,
            expected.len() as u64,
            "{arguments:?}"
        );
        endpoint.wait_requests(expected.len(), DEADLINE).await?;
        assert_eq!(numbers(&endpoint)?, expected, "{arguments:?}");
        endpoint.reset();
    }

    assert_eq!(replay(&cluster, &["--since", "2h"]).await?, 0);
    assert_mentions(&failure(&cluster, &["replay"], 2).await?, &["--all"]);
    let counts = cluster.run(&["replay", "--dry-run", "--again", "--until", "2024-03-01T00:35:30Z"]).await?;
    assert_mentions(&counts, &["36", "warehouse", "refused", "401"]);
    wait_idle(&cluster, &run).await?;
    assert_eq!(endpoint.calls(), 0);
    Ok(())
}

#[tokio::test]
async fn a_killed_replay_resumes_from_its_checkpoint() -> Result<()> {
    const JOBS: u64 = 4_000;
    const BATCH: usize = 1_000;
    let (cluster, endpoint) = with_destinations().await?;
    // Objects of more than a batch, so that the kill comes in the middle of one.
    store(&cluster, [(0, gzip(&lines(0..3_000))?), (3_000, gzip(&lines(3_000..JOBS))?)]).await?;
    let offsets = cluster.offsets()?;

    let arguments = ["replay", "--all", "--checkpoint", "progress", "--rate", "300/s"];
    let mut first = Process::spawn(cluster.command(&arguments), &cluster.log_path("replay")?)?;
    wait_for("half of the replay", DEADLINE, async || Ok(offsets.ends().await?[0] as u64 > JOBS / 2)).await?;
    first.kill()?;
    assert!((offsets.ends().await?[0] as u64) < JOBS, "the replay finished before it was killed");
    cluster.run(&arguments[..4]).await?;

    let run = cluster.start(Role::Run).await?;
    wait_idle(&cluster, &run).await?;
    let mut arrived = numbers(&endpoint)?;
    assert!(arrived.len() <= JOBS as usize + BATCH, "{} jobs were published", arrived.len());
    arrived.dedup();
    assert!(arrived.into_iter().eq(0..JOBS), "jobs are missing");
    Ok(())
}

#[tokio::test]
async fn damage_is_named_and_the_rest_is_replayed() -> Result<()> {
    let (cluster, endpoint) = with_destinations().await?;
    let bad_line = format!("{}{{\"id\":\n{}", lines(2..3), lines(3..4));
    let objects =
        [(0, gzip(&lines(0..1))?), (1, b"not gzip".to_vec()), (2, gzip(&bad_line)?), (4, gzip(&lines(4..5))?)];
    store(&cluster, objects).await?;
    let run = cluster.start(Role::Run).await?;

    assert_mentions(&failure(&cluster, &["replay", "--all"], 1).await?, &[&id(1), &id(2), "line 2"]);
    wait_idle(&cluster, &run).await?;
    assert_eq!(numbers(&endpoint)?, [0, 2, 3, 4]);
    Ok(())
}

#[tokio::test]
async fn a_job_that_the_broker_refuses_is_named_and_the_rest_is_replayed() -> Result<()> {
    let (cluster, endpoint) = with_destinations().await?;
    let mut shrink = cluster.stack.kafka_tool("configs");
    shrink.args(["--topic", &cluster.topic(), "--alter", "--add-config", "max.message.bytes=20000"]);
    assert!(shrink.output().await?.status.success());
    let mut large = line(1);
    // Random, so that compression does not get it under the limit.
    large["payload_text"] = (0..20_000).map(|_| format!("{:x}", rand::random::<u64>())).collect::<String>().into();
    store(&cluster, [(0, gzip(&format!("{}{large}\n{}", lines(0..1), lines(2..3)))?)]).await?;
    let run = cluster.start(Role::Run).await?;

    assert_mentions(&failure(&cluster, &["replay", "--all"], 1).await?, &[&id(1)]);
    wait_idle(&cluster, &run).await?;
    assert_eq!(numbers(&endpoint)?, [0, 2]);
    Ok(())
}

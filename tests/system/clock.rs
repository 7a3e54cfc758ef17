//! The wall clock is set under a running process, and under no other.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use centrifuge_loadtest::*;
use centrifuge_schemas::Timestamp;
use serde_json::{Value, json};

use crate::fixture::*;

const HOUR: i64 = 3600;

/// The wall clock of the processes that preload `library`.
struct WallClock {
    library: PathBuf,
    offset: PathBuf,
}

impl WallClock {
    fn build(cluster: &Cluster) -> Result<Self> {
        let (library, offset) = (cluster.directory().join("clock.so"), cluster.directory().join("offset"));
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/system/clock.c");
        let built =
            Command::new("cc").args(["-Wall", "-Werror", "-shared", "-fPIC", source, "-o"]).arg(&library).status()?;
        ensure!(built.success(), "cc ended with {built}");
        Ok(Self { library, offset })
    }

    /// The seconds are the target of a link, which is read in one call and replaced in one step.
    fn set(&self, seconds: i64) -> Result<()> {
        let draft = self.offset.with_extension("new");
        std::os::unix::fs::symlink(seconds.to_string(), &draft)?;
        Ok(std::fs::rename(draft, &self.offset)?)
    }
}

#[track_caller]
fn assert_near(time: &Value, offset: i64) -> Result<()> {
    let time: Timestamp = serde_json::from_value(time.clone())?;
    let error = time.as_secs() - Timestamp::now().as_secs() - offset;
    assert!(error.abs() < HOUR / 4, "{time} is {error} s off");
    Ok(())
}

#[tokio::test]
async fn stored_times_follow_a_clock_that_is_set_and_timers_do_not() -> Result<()> {
    let mut cluster = local().await?;
    cluster.configure(&format!("{QUICK_RETRIES}\nexpire_after = '1h'"))?;
    let endpoint = crm(&mut cluster, |request| Reply::status(if request.body == "refused" { 410 } else { 503 }))?;
    let clock = WallClock::build(&cluster)?;
    clock.set(-5 * HOUR)?;
    let mut run = cluster.spawn_with(Role::Run, |command| {
        command.env("LD_PRELOAD", &clock.library).env("CLOCK_OFFSET", &clock.offset);
    })?;
    run.ready().await?;
    let early = submit(&run, job_with("early", json!({"source": "early"}))).await?;

    let mut latest = String::new();
    for (round, offset) in [0, 5 * HOUR, 0].into_iter().enumerate() {
        clock.set(offset)?;
        let source = format!("source-{round}");
        latest = submit(&run, job_with("later", json!({"source": source}))).await?;
        let job = wait_state(&run, &latest, "awaiting-retry").await?;
        let last = job["transitions"].as_array().and_then(|steps| steps.last()).context("no history")?;
        let queue = &run.api.get(&format!("/v1/queues?source={source}")).await?["queues"][0];
        for time in [&job["created_at"], &last["at"], &last["retry_at"], &queue["last_error"]["at"]] {
            assert_near(time, offset)?;
        }
        assert_near(&job["expire_at"], offset + HOUR)?;

        let attempts = || endpoint.requests().iter().filter(|request| request.body == "early").count();
        let before = attempts();
        wait_for("the early job to be retried", DEADLINE, async || Ok(attempts() > before)).await?;
        wait_state(&run, &early, "awaiting-retry").await?;
    }
    wait_for("the charts' samples to follow", DEADLINE, async || {
        let first: Timestamp = serde_json::from_value(run.api.get("/v1/history").await?["samples"][0]["at"].clone())?;
        Ok((first.as_secs() - Timestamp::now().as_secs()).abs() < HOUR)
    })
    .await?;
    submit(&run, job("refused")).await?;
    assert_near(&wait_archived(&cluster, 1).await?[0]["archived_at"], 0)?;

    // Its retry is now stored as due in five hours, and it has not expired.
    run.stop().await?;
    clock.set(-5 * HOUR)?;
    endpoint.set_script(|_| Reply::ok());
    run.restart().await?;
    wait_state(&run, &latest, "succeeded").await.map(drop)
}

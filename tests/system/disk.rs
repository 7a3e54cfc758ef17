//! `data_dir` is on a small disk.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use centrifuge_loadtest::*;
use serde_json::json;

use crate::fixture::*;

const ROOM: u64 = 100 << 20;
const JOB_BYTES: usize = 100_000;
const JOBS_PER_REQUEST: u64 = 10;

/// A `run` whose endpoint answers 503 to large jobs, and 200 to others.
async fn start(archive_on_disk: bool) -> Result<(Cluster, Endpoint, Node)> {
    let stack = private(&[Service::Disk]).await?;
    stack.leave_room(ROOM).await?;
    let (folder, holder) = (stack.variable("DISK_FOLDER").await?, stack.variable("DISK_PID").await?);
    let mut cluster = local_on(&stack)?;
    cluster.configure(&format!("data_dir = '{folder}/data'"))?;
    if archive_on_disk {
        cluster.configure(&format!("archive.url = '{folder}/archive'"))?;
    }
    let endpoint = busy_crm(&mut cluster, |request| Reply::status(if request.body.len() > 1000 { 503 } else { 200 }))?;
    let mut run = cluster.spawn_with(Role::Run, |command| {
        let mut on_disk = Command::new("nsenter");
        on_disk.args(["--target", &holder, "--user", "--mount", "--preserve-credentials"]);
        on_disk.arg(command.get_program()).args(command.get_args());
        *command = on_disk;
    })?;
    run.ready().await?;
    Ok((cluster, endpoint, run))
}

/// Jobs that the archive cannot compress by much.
fn large_jobs() -> String {
    let noise: Vec<u8> = std::iter::repeat_with(rand::random).take(JOB_BYTES / 4 * 3).collect();
    format!("{}\n", job_with(&BASE64_STANDARD.encode(noise), json!({"source": "large"})))
        .repeat(JOBS_PER_REQUEST as usize)
}

/// Sends small jobs, none of which may be refused, for as long as `flood` lasts. Returns how many.
async fn beside<T>(run: &Node, flood: impl Future<Output = Result<T>>) -> Result<(T, u64)> {
    let over = AtomicBool::new(false);
    let flood = async { flood.await.inspect(|_| over.store(true, Ordering::Relaxed)) };
    let others = async {
        let mut sent = 0;
        while !over.load(Ordering::Relaxed) {
            submit(run, job("small")).await?;
            sent += 1;
            tokio::time::sleep(millis(50)).await;
        }
        Ok(sent)
    };
    tokio::try_join!(flood, others)
}

async fn reports(run: &Node, problem: &str) -> Result<bool> {
    Ok(run.api.get("/v1/status").await?["problems"].to_string().contains(problem))
}

#[tokio::test]
async fn a_failing_source_overflows_by_bytes_and_a_disk_that_is_full_all_the_same_heals() -> Result<()> {
    let (cluster, _endpoint, run) = start(false).await?;
    let (jobs, requests) = (large_jobs(), ROOM / JOB_BYTES as u64 / JOBS_PER_REQUEST);
    let flood = async {
        for _ in 0..requests {
            wait_for("room for the large jobs", DEADLINE, async || run.api.submit(jobs.clone()).await.map(|_| true))
                .await?;
        }
        Ok(())
    };
    let ((), small) = beside(&run, flood).await?;
    wait_count(&run, "succeeded", small).await?;
    wait_metric(&run, &["jobs_archived", "overflow"]).await?;

    // A cycle that is under way frees room, and the Director would make do with that. So take it until none comes.
    wait_for("the disk to stay full, and be reported", DEADLINE, async || {
        cluster.stack.leave_room(0).await?;
        tokio::time::sleep(secs(3)).await;
        reports(&run, "nearly full, with 0 MiB free").await
    })
    .await?;
    let refusal = submit(&run, job("refused")).await.expect_err("a full disk took a job");
    assert_mentions(&format!("{refusal:#}"), &["503", "disk", "full"]);
    cluster.stack.free_disk().await?;
    wait_for("the report to end", DEADLINE, async || Ok(!reports(&run, "nearly full").await?)).await?;
    let id = wait_for_value("a job to be taken", DEADLINE, async || submit(&run, job("small")).await.map(Some)).await?;
    wait_state(&run, &id, "succeeded").await?;

    wait_for("every large job to be archived", DEADLINE, async || {
        run.api.post("/v1/cancel", &json!({"source": "large"})).await?;
        Ok(run.api.jobs("archived").await? == requests * JOBS_PER_REQUEST)
    })
    .await
}

#[tokio::test]
async fn where_the_archive_shares_the_disk_the_failing_source_is_refused_and_the_others_go_on() -> Result<()> {
    let (_cluster, _endpoint, run) = start(true).await?;
    let jobs = large_jobs();
    let flood = wait_for("the large jobs to be refused for good", DEADLINE, async || {
        while run.api.submit(jobs.clone()).await.is_ok() {}
        reports(&run, "nearly full").await
    });
    let ((), small) = beside(&run, flood).await?;
    submit(&run, job("small")).await?;
    wait_count(&run, "succeeded", small + 1).await?;
    assert_eq!(run.api.metric("centrifuge_jobdb_commit_errors_total").await?, 0.0);
    Ok(())
}

//! Looks in MySQL itself for jobs that nobody finishes. It knows the format only as `docs/formats.md` gives it.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use prost::Message;
use sqlx::{AssertSqlSafe, Connection, MySqlConnection};

use crate::secs;

/// Time for a dead Director's JobDB to be drained, and for the last given-up jobs to reach the archive.
const DRAIN_DEADLINE: Duration = secs(120);
/// `succeeded`, `discarded`, `archived` and `moved`.
const FINAL_STATES: [u32; 4] = [4, 6, 7, 8];

/// The unfinished jobs in the cluster's JobDBs, once there are none or it has waited long enough.
pub async fn count(mysql_url: &str, cluster: &str) -> Result<usize> {
    let started = Instant::now();
    loop {
        // A JobDB may be dropped while it is counted.
        match unfinished(mysql_url, cluster).await {
            outcome if matches!(outcome, Ok(0)) || started.elapsed() > DRAIN_DEADLINE => return outcome,
            _ => tokio::time::sleep(secs(1)).await,
        }
    }
}

async fn unfinished(mysql_url: &str, cluster: &str) -> Result<usize> {
    let mut mysql = MySqlConnection::connect(mysql_url).await?;
    let query = "SELECT CAST(table_schema AS CHAR) FROM information_schema.tables \
                 WHERE table_name = 'job_state_transitions' AND INSTR(table_schema, ?)";
    let jobdbs: Vec<String> = sqlx::query_scalar(query).bind(cluster).fetch_all(&mut mysql).await?;
    let mut total = 0;
    for jobdb in jobdbs {
        let jobs = format!("SELECT id FROM `{jobdb}`.jobs");
        let mut live: HashSet<Vec<u8>> = HashSet::from_iter(column(&mut mysql, jobs).await?);
        for pack in column(&mut mysql, format!("SELECT pack FROM `{jobdb}`.job_state_transitions ORDER BY seq")).await?
        {
            for job in unpack(&pack)?.jobs {
                if job.transitions.last().is_some_and(|last| FINAL_STATES.contains(&last.state)) {
                    live.remove(&job.id);
                } else {
                    live.insert(job.id);
                }
            }
        }
        total += live.len();
    }
    Ok(total)
}

async fn column(mysql: &mut MySqlConnection, query: String) -> Result<Vec<Vec<u8>>> {
    Ok(sqlx::query_scalar(AssertSqlSafe(query)).fetch_all(mysql).await?)
}

fn unpack(pack: &[u8]) -> Result<TransitionPack> {
    let size = zstd_safe::get_frame_content_size(pack).ok().flatten().context("a pack has no valid header")?;
    let mut content = Vec::with_capacity(size.try_into()?);
    zstd_safe::decompress(&mut content, pack).map_err(|code| anyhow!(zstd_safe::get_error_name(code)))?;
    Ok(TransitionPack::decode(&content[..])?)
}

#[derive(Message)]
struct TransitionPack {
    #[prost(message, repeated, tag = 1)]
    jobs: Vec<JobTransitions>,
}

#[derive(Message)]
struct JobTransitions {
    #[prost(bytes, tag = 1)]
    id: Vec<u8>,
    #[prost(message, repeated, tag = 3)]
    transitions: Vec<Transition>,
}

#[derive(Message)]
struct Transition {
    #[prost(uint32, tag = 1)]
    state: u32,
}

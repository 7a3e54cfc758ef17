//! Looks in MySQL itself for jobs that nobody finishes.

use std::time::{Duration, Instant};

use anyhow::Result;
use sqlx::{AssertSqlSafe, Connection, MySqlConnection};

use crate::secs;

/// Time for a dead Director's JobDB to be drained, and for the last given-up jobs to reach the archive.
const DRAIN_DEADLINE: Duration = secs(120);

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
        // The states `succeeded`, `discarded`, `archived` and `moved` end a job.
        let query = format!(
            "SELECT COUNT(*) FROM `{jobdb}`.job_state_transitions JOIN \
             (SELECT job_id, MAX(seq) AS seq FROM `{jobdb}`.job_state_transitions GROUP BY job_id) AS latest \
             USING (job_id, seq) WHERE state NOT IN (4, 6, 7, 8)"
        );
        total += sqlx::query_scalar::<_, i64>(AssertSqlSafe(query)).fetch_one(&mut mysql).await?;
    }
    Ok(total.try_into()?)
}

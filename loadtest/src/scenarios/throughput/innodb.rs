//! What MySQL has stored and written, asked of the server itself.

use anyhow::{Result, ensure};
use sqlx::{AssertSqlSafe, MySqlConnection};

use crate::{Cluster, Stack, secs, wait_for};

/// 1.6 MB, which is a few bytes for each job of a turn.
const FEW_PAGES: u64 = 100;

pub struct InnoDb(MySqlConnection);

impl InnoDb {
    /// Fails if the server does not sync at each commit.
    pub async fn connect(stack: &Stack) -> Result<Self> {
        let mut server = Self(stack.mysql().await?);
        let flush = server.number("SELECT CAST(@@innodb_flush_log_at_trx_commit AS UNSIGNED)").await?;
        ensure!(flush == 1, "MySQL does not sync at each commit: innodb_flush_log_at_trx_commit is {flush}");
        Ok(server)
    }

    /// Bytes written to its files so far, once the pages that were changed in memory are among them.
    ///
    /// A commit writes only the redo log. Its pages follow later, or never if their database is dropped first. An idle
    /// server writes them at `innodb_io_capacity`, so stop its clients and keep their databases until this returns.
    pub async fn bytes_written(&mut self) -> Result<u64> {
        let dirty = "SELECT CAST(variable_value AS UNSIGNED) FROM performance_schema.global_status \
                     WHERE variable_name = 'Innodb_buffer_pool_pages_dirty'";
        wait_for("MySQL to write its dirty pages", secs(120), async || {
            let pages = self.number(dirty).await?;
            ensure!(pages <= FEW_PAGES, "{pages} are left; does something else write to this server?");
            Ok(true)
        })
        .await?;
        let written = "SELECT CAST(SUM(sum_number_of_bytes_write) AS UNSIGNED) \
                       FROM performance_schema.file_summary_by_event_name";
        self.number(written).await
    }

    /// The rows of `jobs` in all of the cluster's JobDBs.
    pub async fn jobs_stored(&mut self, cluster: &Cluster) -> Result<u64> {
        let jobdbs = "SELECT CAST(table_schema AS CHAR) FROM information_schema.tables \
                      WHERE table_name = 'jobs' AND INSTR(table_schema, ?)";
        let jobdbs: Vec<String> = sqlx::query_scalar(jobdbs).bind(&cluster.name).fetch_all(&mut self.0).await?;
        let mut jobs = 0;
        for jobdb in jobdbs {
            jobs += self.number(&format!("SELECT CAST(COUNT(*) AS UNSIGNED) FROM `{jobdb}`.jobs")).await?;
        }
        Ok(jobs)
    }

    async fn number(&mut self, question: &str) -> Result<u64> {
        Ok(sqlx::query_scalar(AssertSqlSafe(question)).fetch_one(&mut self.0).await?)
    }
}

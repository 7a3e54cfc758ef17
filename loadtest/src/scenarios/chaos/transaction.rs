//! Catches a Director inside a MySQL transaction.
//!
//! A small commit is one packet, which MySQL finishes whatever becomes of the sender. Only a commit of several packets
//! can be left open, so large jobs are handed in to cause one. Their packs go in prepared statements.

use anyhow::Result;
use rand::distr::{Alphanumeric, SampleString};
use serde_json::json;
use sqlx::MySqlConnection;

use crate::{Replication, millis};

/// The destination of the large jobs.
pub const BALLAST: &str = "ballast";

/// Jobs whose packs take MySQL a while to store, because their random bodies hardly shrink.
pub fn ballast() -> Vec<u8> {
    let payload = Alphanumeric.sample_string(&mut rand::rng(), 4 << 20);
    format!("{}\n", json!({"source": BALLAST, "destination": BALLAST, "payload": payload})).repeat(3).into()
}

/// A connection to MySQL.
pub struct Writer {
    id: u64,
    client_port: u16,
}

impl Writer {
    /// What its client's descriptor links to in `/proc`.
    pub fn socket(&self) -> Result<Option<String>> {
        let local = format!("0100007F:{:04X}", self.client_port);
        Ok(std::fs::read_to_string("/proc/net/tcp")?.lines().find_map(|line| {
            let fields: Vec<_> = line.split_whitespace().collect();
            match fields[..] {
                [_, address, _, "01", _, _, _, _, _, inode, ..] if address == local => {
                    Some(format!("socket:[{inode}]"))
                }
                _ => None,
            }
        }))
    }
}

pub fn has_socket(pid: u32, socket: Option<&str>) -> bool {
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let mut links = descriptors.filter_map(|entry| std::fs::read_link(entry.path()).ok());
    socket.is_some_and(|socket| links.any(|link| link == *socket))
}

pub struct Watch {
    mysql: MySqlConnection,
    replication: Replication,
}

impl Watch {
    pub async fn new(replication: &Replication) -> Result<Self> {
        Ok(Self { mysql: replication.connect().await?, replication: replication.clone() })
    }

    /// The first connection that is seen inserting bound packs.
    pub async fn large_writer(&mut self, too_late: impl Fn() -> bool) -> Result<Option<Writer>> {
        let query = "SELECT id, CAST(SUBSTRING_INDEX(host, ':', -1) AS UNSIGNED) \
                     FROM information_schema.processlist WHERE command = 'Execute' AND info LIKE 'INSERT%job_packs%'";
        while !too_late() {
            let row: Option<(u64, u64)> = sqlx::query_as(query).fetch_optional(&mut self.mysql).await?;
            if let Some((id, port)) = row
                && let Some(client_port) = self.replication.client_port(port.try_into()?)
            {
                return Ok(Some(Writer { id, client_port }));
            }
            tokio::time::sleep(millis(5)).await;
        }
        Ok(None)
    }

    /// Whether `writer`, whose client is frozen, has written rows and now waits for the rest.
    pub async fn is_left_in_transaction(&mut self, writer: &Writer) -> Result<bool> {
        let query = "SELECT trx_query IS NULL FROM information_schema.innodb_trx \
                     WHERE trx_mysql_thread_id = ? AND trx_rows_modified > 0";
        loop {
            // MySQL refreshes this table only after 100 ms without a reader.
            tokio::time::sleep(millis(150)).await;
            match sqlx::query_scalar(query).bind(writer.id).fetch_optional(&mut self.mysql).await? {
                Some(0_i64) => {}
                idle => return Ok(idle.is_some()),
            }
        }
    }
}

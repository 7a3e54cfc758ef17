//! Removes what a cluster left in the shared services.

use anyhow::Result;
use reqwest::Method;
use sqlx::AssertSqlSafe;

use crate::{Api, Cluster, secs};

impl Drop for Cluster {
    fn drop(&mut self) {
        // A private stack's data goes with it, and its services may be dead.
        if self.stack.is_private() {
            return;
        }
        // A runtime cannot be started on a thread that is in one.
        let outcome = std::thread::scope(|scope| scope.spawn(|| self.clean_up()).join());
        if let Ok(Err(error)) = outcome {
            eprintln!("could not clean up after cluster {}: {error:#}", self.name);
        }
    }
}

impl Cluster {
    fn clean_up(&self) -> Result<()> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let archive = self.archive();
            let steps = async {
                tokio::join!(self.drop_databases(), self.delete_keys(), archive.delete(), self.delete_topics())
            };
            let (databases, keys, objects, topics) = tokio::time::timeout(secs(120), steps).await?;
            databases.and(keys).and(objects).and(topics)
        })
    }

    async fn drop_databases(&self) -> Result<()> {
        if self.config.get("jobdb").is_some_and(|jobdb| jobdb.get("servers").is_some()) {
            let mut mysql = self.stack.mysql().await?;
            for name in self.databases_with_catalog().await? {
                sqlx::raw_sql(AssertSqlSafe(format!("DROP DATABASE IF EXISTS `{name}`"))).execute(&mut mysql).await?;
            }
        }
        Ok(())
    }

    async fn delete_topics(&self) -> Result<()> {
        match self.config.get("kafka") {
            Some(_) => self.stack.kafka().delete_topics(&self.name).await,
            None => Ok(()),
        }
    }

    async fn delete_keys(&self) -> Result<()> {
        if self.config.contains_key("consul") {
            let consul = Api::new(&self.stack.consul_url, None)?;
            let path = format!("/v1/kv/centrifuge/{}/?recurse", self.name);
            consul.request(Method::DELETE, &path).send().await?.error_for_status()?;
        }
        Ok(())
    }
}

//! Restate, a peer that also stores every event: its server, and the Node handler in `loadtest/peer/restate/`.

mod isolation;
mod packages;

use anyhow::{Context, Result, bail};
use serde_json::json;

use crate::{Api, Cluster, Process, free_port, secs, wait_for_value};
use packages::Packages;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// Restate's own, not the topic's.
    pub partitions: u32,
    /// Invocations that are open at once.
    pub invocations: u32,
}

/// The server is dropped first, or it would log a failure for each open invocation.
pub struct Restate {
    pub server: Process,
    pub handler: Process,
}

impl Restate {
    /// Delivers `cluster`'s topic to `url`, in its group, and keeps its data in the cluster's folder.
    pub async fn start(cluster: &Cluster, url: &str, tuning: Tuning) -> Result<Self> {
        let (packages, handler_port, admin_port) = (Packages::install().await?, free_port()?, free_port()?);
        let handler = Process::spawn(packages.handler(handler_port, url), &cluster.log_path("restate-handler")?)?;

        let config_path = cluster.directory().join("restate.toml");
        std::fs::write(&config_path, config(cluster, admin_port, tuning)?)?;
        let mut server = isolation::command(&packages.server()?, cluster.directory())?;
        server.arg("--no-logo").arg("--config-file").arg(config_path).current_dir(cluster.directory());
        let server = Process::spawn(server, &cluster.log_path("restate")?).context("cannot isolate Restate")?;

        let (mut this, admin) = (Self { server, handler }, Api::new(&format!("http://127.0.0.1:{admin_port}"), None)?);
        this.register(&admin, handler_port).await?;
        isolation::check_listeners(this.server.pid()).await?;
        isolation::check_listeners(this.handler.pid()).await?;
        let subscription = json!({
            "source": format!("kafka://stack/{}", cluster.topic()),
            "sink": "service://Webhooks/deliver",
            "options": {"group.id": cluster.group(), "auto.offset.reset": "earliest"},
        });
        admin.post("/subscriptions", &subscription).await?;
        Ok(this)
    }

    /// Waits until the server knows the handler; fails at once, with the log, if either ends.
    async fn register(&mut self, admin: &Api, handler_port: u16) -> Result<()> {
        let deployment = json!({"uri": format!("http://127.0.0.1:{handler_port}")});
        let ended = wait_for_value("Restate to register its handler", secs(60), async || {
            for process in [&mut self.server, &mut self.handler] {
                if let Some(status) = process.exited()? {
                    return Ok(Some(Some(format!("{status}; {}", process.log_tail()))));
                }
            }
            admin.post("/deployments", &deployment).await.map(|_| Some(None))
        })
        .await;
        match ended.with_context(|| self.server.log_tail())? {
            Some(cause) => bail!("Restate did not start: {cause}"),
            None => Ok(()),
        }
    }
}

/// Its log is synced at each write, which is the default.
fn config(cluster: &Cluster, admin_port: u16, Tuning { partitions, invocations }: Tuning) -> Result<String> {
    let (node_port, ingress_port, brokers) = (free_port()?, free_port()?, &cluster.stack.kafka_brokers);
    Ok(format!(
        "listen-mode = 'tcp'
         bind-ip = '127.0.0.1'
         advertised-host = '127.0.0.1'
         bind-port = {node_port}
         admin.bind-port = {admin_port}
         ingress.bind-port = {ingress_port}
         disable-telemetry = true
         log-filter = 'warn'
         log-disable-ansi-codes = true
         default-num-partitions = {partitions}
         worker.invoker.concurrent-invocations-limit = {invocations}
         ingress.kafka-clusters = [{{ name = 'stack', brokers = [{brokers:?}] }}]"
    ))
}

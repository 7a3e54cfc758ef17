//! Faults of the services. Each is repaired by a task of its own, so that others can overlap it.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::{Replication, Service, Stack, secs};

pub const NEEDED: [Service; 7] = [
    Service::Kafka,
    Service::Mysql,
    Service::MysqlReplica,
    Service::Disk,
    Service::Consul,
    Service::ConsulAgent,
    Service::Minio,
];

/// How long a former primary falls behind: long enough for a JobDB to be cycled and drained.
const STALE: Duration = secs(12);
/// Longer than a Director's lease.
const FULL: Duration = secs(7);

pub struct Services {
    stack: Stack,
    pub replication: Replication,
    repairs: Vec<(Service, AbortOnDropHandle<Result<()>>)>,
}

impl Services {
    pub async fn new(stack: &Stack) -> Result<Self> {
        Ok(Self { stack: stack.clone(), replication: Replication::start(stack).await?, repairs: Vec::new() })
    }

    /// [`Service::Mysql`] stands for both servers and their disk.
    pub fn is_harmed(&self, service: Service) -> bool {
        // The agent counts as ready only once its server is, and a wiped server must find the agent running.
        let family = |service| if service == Service::ConsulAgent { Service::Consul } else { service };
        self.repairs.iter().any(|(harmed, _)| family(*harmed) == family(service))
    }

    pub fn harmed(&self) -> Vec<Service> {
        self.repairs.iter().map(|(service, _)| *service).collect()
    }

    /// Fails if a repair has.
    pub async fn tend(&mut self) -> Result<()> {
        while let Some(index) = self.repairs.iter().position(|(_, task)| task.is_finished()) {
            self.repairs.swap_remove(index).1.await??;
        }
        Ok(())
    }

    fn repair(&mut self, service: Service, work: impl Future<Output = Result<()>> + Send + 'static) {
        self.repairs.push((service, AbortOnDropHandle::new(tokio::spawn(work))));
    }

    /// An agent is stopped in order, which is the harder case: it leaves, and that ends its sessions.
    pub async fn restart(&mut self, service: Service) -> Result<()> {
        let stack = self.stack.clone();
        let victim = if service == Service::Mysql { self.replication.primary() } else { service };
        if service != Service::ConsulAgent {
            stack.kill(victim).await?;
        }
        self.repair(service, async move {
            if service == Service::ConsulAgent {
                stack.stop(victim).await?;
            }
            stack.up(victim).await
        });
        Ok(())
    }

    pub fn switch_over(&mut self) {
        let replication = self.replication.clone();
        self.repair(Service::Mysql, async move {
            replication.switch_over().await?;
            sleep(STALE).await;
            replication.follow().await
        });
    }

    pub async fn fill_disk(&mut self) -> Result<()> {
        let (stack, replication) = (self.stack.clone(), self.replication.clone());
        stack.leave_room(0).await?;
        self.repair(Service::Mysql, async move {
            sleep(FULL).await;
            stack.free_disk().await?;
            // InnoDB ends its server at some failed writes, and replication stops at any.
            stack.up(Service::Mysql).await?;
            stack.up(Service::MysqlReplica).await?;
            replication.follow().await
        });
        Ok(())
    }

    pub fn wipe_consul(&mut self) {
        let stack = self.stack.clone();
        self.repair(Service::Consul, async move {
            stack.wipe(Service::Consul).await?;
            stack.up(Service::ConsulAgent).await
        });
    }
}

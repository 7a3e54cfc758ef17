//! Seeded schedules of events under steady traffic.

use std::time::Duration;

use tokio::time::sleep;

use crate::cluster::{Cluster, Node};
use crate::consul::Failure;
use crate::sources::tenants;
use crate::world::{Mishap, secs};

/// Three Directors and two Managers, with JobDBs that cycle every few seconds.
pub async fn fleet(seed: u64) -> Cluster {
    let mut cluster = Cluster::new(seed, secs(6));
    for _ in 0..2 {
        cluster.start_manager();
    }
    for _ in 0..3 {
        cluster.start_director(None);
    }
    sleep(secs(2)).await;
    cluster
}

fn any(cluster: &Cluster, nodes: &[Node]) -> Option<Node> {
    (!nodes.is_empty()).then(|| nodes[cluster.world.pick(0..nodes.len() as u64) as usize].clone())
}

/// What operators do: scaling, and restarts by SIGTERM.
pub async fn operate(cluster: &mut Cluster) {
    let directors = cluster.running_directors();
    match (cluster.world.pick(0..4), any(cluster, &directors)) {
        (0, Some(director)) if directors.len() > 1 => director.stop.cancel(),
        (1, Some(director)) => {
            director.stop.cancel();
            director.process.dead.cancelled().await;
            cluster.start_director(Some(director.address));
        }
        (2, _) => {
            cluster.running_managers().iter().take(1).for_each(|leader| leader.stop.cancel());
            cluster.start_manager();
        }
        _ if directors.len() < 4 => drop(cluster.start_director(None)),
        _ => {}
    }
}

pub async fn inject_fault(cluster: &mut Cluster) {
    cluster.ledger.allow_duplicates();
    let world = cluster.world.clone();
    // Half are long enough for a session to lapse.
    let length: Duration = world.millis(500..40_000);
    let mishap = if world.pick(0..2) == 0 { Mishap::Kill } else { Mishap::Freeze(length) };
    let server = &cluster.servers[world.pick(0..2) as usize];
    match world.pick(0..12) {
        0 | 1 => any(cluster, &cluster.running_directors())
            .iter()
            .for_each(|director| director.process.suffer_after(world.pick(0..20), mishap)),
        2 => {
            if let Some(director) = any(cluster, &cluster.running_directors()) {
                director.process.suffer(Mishap::Kill);
                cluster.start_director(Some(director.address));
            }
        }
        3 | 4 => cluster
            .running_managers()
            .iter()
            .take(1)
            .for_each(|leader| leader.process.suffer_after(world.pick(0..100), mishap)),
        5 => {
            let failure = [Failure::Restart, Failure::Partition, Failure::DataLoss][world.pick(0..3) as usize];
            world.note(format_args!("Consul suffers {failure:?} for {length:?}"));
            cluster.consul.fail(failure, length);
        }
        6 => {
            world.note(format_args!("{} is down for {length:?}", server.name));
            server.outage.begin(length);
        }
        7 => {
            world.note(format_args!("{} loses replies for {length:?}", server.name));
            server.lossy.begin(length);
        }
        8 => {
            world.note(format_args!("the catalog is down for {length:?}"));
            cluster.catalog.outage.begin(length);
        }
        9 => {
            if let Some(node) = any(cluster, &[cluster.running_directors(), cluster.running_managers()].concat()) {
                cluster.consul.restart_agent(&node.process, length).await;
            }
        }
        // Long enough, at times, for outcomes to move on alone.
        10 => cluster.outside.topic_outage.begin(length * 2),
        _ => cluster.outside.archive_outage.begin(length * 2),
    }
}

/// Calls off the ambushes, and starts what a supervisor would.
pub fn stop_faults(cluster: &mut Cluster) {
    for node in cluster.running_directors().iter().chain(&cluster.running_managers()) {
        node.process.escape();
    }
    if cluster.running_directors().is_empty() {
        cluster.start_director(None);
    }
    if cluster.running_managers().is_empty() {
        cluster.start_manager();
    }
}

pub async fn with_faults(seed: u64) {
    let mut cluster = fleet(seed).await;
    cluster.hold(true).await;
    let traffic = (tenants(&cluster, secs(1)).await, cluster.traffic(Duration::from_millis(600)));
    for _ in 0..16 {
        sleep(cluster.world.millis(0..10_000)).await;
        match cluster.world.pick(0..4) {
            0 => operate(&mut cluster).await,
            _ => inject_fault(&mut cluster).await,
        }
        if cluster.running_managers().len() < 2 && cluster.world.pick(0..2) == 0 {
            cluster.start_manager();
        }
    }
    drop(traffic);
    stop_faults(&mut cluster);
    cluster.hold(false).await;
    cluster.converge().await;
}

//! Batches of jobs with and without order keys, some of which spoil their batches, while the fleet changes.

use std::time::Duration;

use centrifuge_schemas::Submission;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::{Cluster, submit};
use crate::ledger::{Account, Fate};
use crate::partition::Partition;
use crate::replay::each_seed;
use crate::{chaos, order};

fn traffic(cluster: &Cluster, partition: &Partition) -> AbortOnDropHandle<()> {
    let (world, ledger, log, fan_out) =
        (cluster.world.clone(), cluster.ledger.clone(), partition.log.clone(), cluster.fan_out.clone());
    AbortOnDropHandle::new(tokio::spawn(async move {
        let fate = || if world.pick(0..25) == 0 { Fate::Spoiling } else { Fate::Batched };
        for round in 0.. {
            for _ in 0..world.pick(0..6) {
                log.produce(&order::job(&ledger, round % 2, (round / 8 + world.pick(0..8)).to_string(), fate(), true));
            }
            let unordered = |fate| Submission::New(ledger.add(ledger.draft_job("keyed-0".into(), fate, 0), fate));
            tokio::spawn(submit(fan_out.clone(), (0..world.pick(1..6)).map(|_| unordered(fate())).collect()));
            sleep(Duration::from_millis(700)).await;
        }
    }))
}

async fn endure(seed: u64, disturb: impl AsyncFn(&mut Cluster)) -> Cluster {
    let mut cluster = chaos::fleet(seed).await;
    let partition = Partition::new(&mut cluster);
    let traffic = traffic(&cluster, &partition);
    for _ in 0..10 {
        sleep(cluster.world.millis(0..6_000)).await;
        disturb(&mut cluster).await;
    }
    drop(traffic);
    chaos::stop_faults(&mut cluster);
    cluster.converge().await;
    let was_batched = |account: &Account| account.attempts.iter().any(|(_, size)| *size > 3);
    assert!(cluster.ledger.count(|account| was_batched(account) && account.fate == Fate::Spoiling) > 0);
    assert!(cluster.ledger.count(|account| was_batched(account) && account.job.order.is_some()) > 0);
    cluster
}

#[test]
fn batches_keep_order_and_repeat_nothing_through_cycling_and_scaling() {
    each_seed("batches::batches_keep_order_and_repeat_nothing_through_cycling_and_scaling", 0..3, async |seed| {
        assert!(endure(seed, chaos::operate).await.ledger.count(|account| account.moves > 0) > 0);
    });
}

#[test]
fn batches_lose_nothing_under_faults() {
    each_seed("batches::batches_lose_nothing_under_faults", 0..3, async |seed| {
        drop(endure(seed, chaos::inject_fault).await)
    });
}

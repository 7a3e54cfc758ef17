//! Jobs with order keys, from a partition and from the intake, while the fleet changes.

use std::iter::repeat_n;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::order::Order;
use centrifuge_schemas::{Job, Submission};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::chaos;
use crate::cluster::{Cluster, submit};
use crate::ledger::{Account, Fate, Ledger};
use crate::partition::Partition;
use crate::replay::each_seed;
use crate::world::{Mishap, secs};

/// The ledger expects it in its key's order. Centrifuge is told the key only if the job `has_key`.
pub fn job(ledger: &Ledger, source: u64, key: String, fate: Fate, has_key: bool) -> Arc<Job> {
    let mut job = ledger.draft_job(format!("keyed-{source}").into(), fate, 0);
    ledger.keys.lock().sent(job.id, (job.queue.clone(), key.as_str().into()));
    job.order = has_key.then(|| Order::new(key.into()));
    ledger.add(job, fate)
}

/// Keys get a few jobs in quick succession and then no more, so that many end right at a fault. It goes on until it
/// is dropped. The intake's requests go through two processes by turns.
pub fn traffic(cluster: &mut Cluster, partition: &Partition, has_keys: bool) -> [AbortOnDropHandle<()>; 2] {
    let (world, ledger) = (cluster.world.clone(), cluster.ledger.clone());
    let (clock, log) = (world.clone(), partition.log.clone());
    let next = move |way: &str, round: u64| {
        let key = round / 4 + world.pick(0..3);
        let fate =
            [Fate::Healthy, Fate::Flaky, Fate::Healthy, Fate::Refused, Fate::Healthy, Fate::Throttled, Fate::Paced]
                [key as usize % 7];
        job(&ledger, key % 23, format!("{way}-{key}"), fate, has_keys)
    };
    let (record, intakes) = (next.clone(), [(); 2].map(|()| cluster.start_ingest().1));
    let produce = async move {
        for round in 0.. {
            log.produce(&record("kafka", round));
            sleep(clock.millis(0..400)).await;
        }
    };
    let post = async move {
        for round in 0.. {
            let jobs = Vec::from([(); 2].map(|()| Submission::New(next("intake", round * 2))));
            // A request that has begun goes on when the traffic ends.
            tokio::spawn(submit(intakes[round as usize % 2].clone(), jobs)).await.unwrap();
            sleep(Duration::from_millis(500)).await;
        }
    };
    [tokio::spawn(produce), tokio::spawn(post)].map(AbortOnDropHandle::new)
}

#[test]
fn cycling_scaling_and_rebalances_keep_each_keys_order_and_repeat_nothing() {
    each_seed("order::cycling_scaling_and_rebalances_keep_each_keys_order_and_repeat_nothing", 0..4, async |seed| {
        let mut cluster = chaos::fleet(seed).await;
        let mut partition = Partition::new(&mut cluster);
        let traffic = (traffic(&mut cluster, &partition, true), cluster.traffic(secs(2)));
        for _ in 0..12 {
            sleep(cluster.world.millis(0..6_000)).await;
            match cluster.world.pick(0..4) {
                0 => partition.rebalance(&mut cluster).await,
                _ => chaos::operate(&mut cluster).await,
            }
        }
        drop(traffic);
        cluster.converge().await;
        assert!(cluster.ledger.count(|account| account.job.order.is_some() && account.moves > 0) > 0);
    });
}

#[test]
fn the_check_fails_when_the_same_jobs_bring_no_keys() {
    each_seed("order::the_check_fails_when_the_same_jobs_bring_no_keys", [0], async |seed| {
        let mut cluster = chaos::fleet(seed).await;
        let partition = Partition::new(&mut cluster);
        let traffic = traffic(&mut cluster, &partition, false);
        sleep(secs(30)).await;
        drop(traffic);
        cluster.until("all have ended", secs(900), |cluster| cluster.ledger.count(|it| !it.is_done()) == 0).await;
        let violations = cluster.ledger.keys.lock().violations();
        assert!(["began with", "ends on"].iter().all(|kind| violations.iter().any(|it| it.contains(kind))));
    });
}

#[test]
fn after_any_faults_each_key_has_skipped_no_job_and_ends_on_its_last() {
    each_seed("order::after_any_faults_each_key_has_skipped_no_job_and_ends_on_its_last", 0..8, async |seed| {
        let mut cluster = chaos::fleet(seed).await;
        let mut partition = Partition::new(&mut cluster);
        let traffic = traffic(&mut cluster, &partition, true);
        cluster.ledger.allow_duplicates();
        for _ in 0..16 {
            sleep(cluster.world.millis(0..10_000)).await;
            let frozen = Mishap::Freeze(cluster.world.millis(500..40_000));
            match cluster.world.pick(0..8) {
                0 => partition.lose_reader(&mut cluster, Mishap::Kill),
                1 => partition.lose_reader(&mut cluster, frozen),
                2 => chaos::operate(&mut cluster).await,
                _ => chaos::inject_fault(&mut cluster).await,
            }
            if cluster.running_managers().len() < 2 {
                cluster.start_manager();
            }
        }
        drop(traffic);
        chaos::stop_faults(&mut cluster);
        sleep(secs(45)).await;
        cluster.converge().await;
    });
}

/// The longest that a job of a new key waits for its attempt, beside keys that have backlogs in every slot.
async fn longest_pause(cluster: &mut Cluster, during: impl AsyncFnOnce(&mut Cluster)) -> Duration {
    let (ledger, partition) = (cluster.ledger.clone(), Partition::new(cluster));
    for number in 0..120 {
        partition.log.produce(&job(&ledger, number % 40, "backlog".into(), Fate::Throttled, true));
    }
    sleep(secs(2)).await;
    let log = partition.log.clone();
    let probes = AbortOnDropHandle::new(tokio::spawn(async move {
        for number in 0.. {
            log.produce(&job(&ledger, number % 40, format!("probe-{number}"), Fate::Healthy, true));
            sleep(Duration::from_millis(100)).await;
        }
    }));
    during(cluster).await;
    drop(probes);
    cluster.converge().await;
    let accounts = cluster.ledger.accounts.lock();
    let wait = |account: &Account| account.attempts[0].0.since(account.sent_at);
    accounts.values().filter(|account| account.fate == Fate::Healthy).map(wait).max().unwrap()
}

#[test]
fn a_cycle_or_a_scaling_step_pauses_an_idle_key_for_2_seconds_at_most() {
    each_seed("order::a_cycle_or_a_scaling_step_pauses_an_idle_key_for_2_seconds_at_most", 0..2, async |seed| {
        let mut cluster = chaos::fleet(seed).await;
        let operate = async |cluster: &mut Cluster| {
            for _ in 0..8 {
                chaos::operate(cluster).await;
                sleep(secs(4)).await;
            }
        };
        let pause = longest_pause(&mut cluster, operate).await;
        assert!(pause <= secs(2), "{pause:?}");
    });
}

#[test]
fn a_killed_director_pauses_an_idle_key_for_10_seconds_at_most() {
    each_seed("order::a_killed_director_pauses_an_idle_key_for_10_seconds_at_most", 0..2, async |seed| {
        let mut cluster = chaos::fleet(seed).await;
        let kill = async |cluster: &mut Cluster| {
            sleep(cluster.world.millis(0..6_000)).await;
            cluster.ledger.allow_duplicates();
            cluster.running_directors()[0].process.suffer(Mishap::Kill);
            sleep(secs(15)).await;
        };
        // A job that was stored just before the kill is its key's backlog.
        let pause = longest_pause(&mut cluster, kill).await;
        assert!((secs(2)..=secs(10)).contains(&pause), "{pause:?}");
    });
}

#[test]
fn new_keys_go_on_while_a_server_is_down() {
    each_seed("order::new_keys_go_on_while_a_server_is_down", 0..4, async |seed| {
        let mut cluster = chaos::fleet(seed).await;
        let partition = Partition::new(&mut cluster);
        let traffic = traffic(&mut cluster, &partition, true);
        sleep(secs(10) + cluster.world.millis(0..6_000)).await;
        cluster.ledger.allow_duplicates();
        // The commit that meets the outage may have landed.
        let server = &cluster.servers[seed as usize % 2];
        server.lossy.begin(secs(1));
        sleep(cluster.world.millis(0..1_000)).await;
        server.outage.begin(secs(90));
        (0..40).for_each(|source| {
            partition.log.produce(&job(&cluster.ledger, source, "in doubt".into(), Fate::Flaky, true))
        });
        sleep(secs(30)).await;
        let from = cluster.world.now();
        sleep(secs(50)).await;
        let meanwhile = |it: &Account| (from..from + secs(40)).contains(&it.sent_at) && it.fate == Fate::Healthy;
        assert!(cluster.ledger.count(meanwhile) > 50);
        assert_eq!(cluster.ledger.count(|account| meanwhile(account) && !account.is_done()), 0);
        drop(traffic);
        // Nobody is left to write the commits that have hung.
        if seed >= 2 {
            cluster.running_directors().iter().for_each(|director| director.process.suffer(Mishap::Kill));
            chaos::stop_faults(&mut cluster);
        }
        cluster.converge().await;
    });
}

#[test]
fn a_jobdb_that_is_adopted_a_page_at_a_time_keeps_its_keys_blocked() {
    each_seed("order::a_jobdb_that_is_adopted_a_page_at_a_time_keeps_its_keys_blocked", [0], async |seed| {
        let mut cluster = Cluster::new(seed, secs(3_600));
        cluster.start_manager();
        let leaving = cluster.start_director(None);
        let send = async |cluster: &Cluster| {
            let jobs =
                (0..20).map(|key| Submission::New(job(&cluster.ledger, key, "key".into(), Fate::Throttled, true)));
            submit(cluster.fan_out.clone(), jobs.collect()).await;
        };
        // These are on the earlier pages, and go out while the later ones are read.
        cluster.send(repeat_n(Fate::Paced, 2_000)).await;
        send(&cluster).await;
        cluster.start_director(None);
        sleep(secs(2)).await;
        leaving.stop.cancel();
        leaving.process.dead.cancelled().await;
        send(&cluster).await;
        cluster.start_director(Some(leaving.address));
        sleep(secs(1)).await;
        assert!(cluster.ledger.count(|account| account.job.order.is_some() && !account.attempts.is_empty()) <= 20);
        cluster.converge().await;
    });
}

#[test]
fn slots_that_nobody_may_take_hold_up_no_other_slot_and_no_job_without_a_key() {
    each_seed("order::slots_that_nobody_may_take_hold_up_no_other_slot_and_no_job_without_a_key", [0], async |seed| {
        let mut cluster = Cluster::new(seed, secs(3_600));
        // Every JobDB is made on the other server.
        cluster.retiring.send_replace([cluster.servers[1].name.clone()].into());
        cluster.start_manager();
        sleep(secs(2)).await;
        let [leaving, _] = [(); 2].map(|()| cluster.start_director(None));
        let mut partition = Partition::new(&mut cluster);
        let log = partition.log.clone();
        let produce = |cluster: &Cluster, key: &str, fate| {
            (0..40).for_each(|source| log.produce(&job(&cluster.ledger, source, key.into(), fate, true)));
        };
        sleep(secs(2)).await;
        for _ in 0..8 {
            produce(&cluster, "stuck", Fate::Throttled);
            produce(&cluster, "early", Fate::Healthy);
            cluster.send(repeat_n(Fate::Throttled, 40)).await;
            sleep(secs(1)).await;
        }
        // The new reader does not know who holds which slot.
        partition.rebalance(&mut cluster).await;
        cluster.servers[1].outage.begin(secs(200));
        leaving.stop.cancel();
        sleep(secs(3)).await;
        produce(&cluster, "late", Fate::Healthy);
        sleep(secs(180)).await;
        assert_eq!(cluster.ledger.count(|account| account.job.order.is_none() && !account.is_done()), 0);
        let late = cluster.ledger.count(|account| account.fate == Fate::Healthy && !account.is_done());
        assert!((5..35).contains(&late), "{late} of 40 wait");
        cluster.converge().await;
    });
}

#[test]
fn drains_that_wait_for_a_dead_directors_slots_do_not_keep_its_jobdb_from_freeing_them() {
    let name = "order::drains_that_wait_for_a_dead_directors_slots_do_not_keep_its_jobdb_from_freeing_them";
    each_seed(name, [0], async |seed| {
        let mut cluster = Cluster::new(seed, secs(3_600));
        let [_, dead] = [(); 2].map(|()| cluster.start_director(None));
        let partition = Partition::new(&mut cluster);
        let produce = |cluster: &Cluster, key: &str, fate| {
            (0..40).for_each(|source| partition.log.produce(&job(&cluster.ledger, source, key.into(), fate, true)));
        };
        // Without a Manager, the JobDBs of Directors that have stopped are left, each with jobs of all slots.
        let others = Vec::from_iter((0..30).map(|_| cluster.start_director(None)));
        sleep(secs(2)).await;
        cluster.ledger.allow_duplicates();
        for (round, leaving) in others.iter().rev().enumerate() {
            produce(&cluster, &round.to_string(), Fate::Throttled);
            sleep(secs(1)).await;
            leaving.stop.cancel();
            leaving.process.dead.cancelled().await;
        }
        produce(&cluster, "early", Fate::Healthy);
        sleep(secs(2)).await;
        dead.process.suffer(Mishap::Kill);
        cluster.start_manager();
        produce(&cluster, "late", Fate::Healthy);
        sleep(secs(15)).await;
        assert_eq!(cluster.ledger.count(|account| account.fate == Fate::Healthy && !account.is_done()), 0);
        cluster.converge().await;
    });
}

//! Ownership, cycling and draining on simulated time: real Directors, Managers and Routers over services in memory.
//!
//! Beside what each test asserts, every run fails when a job is altered or never ends, when a paused job is sent, when
//! an attempt lacks its pair's credentials or has another's, when a key skips a job or does not end on its last, when a
//! JobDB with a live job is dropped, when an outcome is missing or wrong, and, unless a fault was injected, when
//! anything happens twice, early, out of order, or changes in a move.

mod batches;
mod catalog;
mod chaos;
mod cluster;
mod consul;
mod jobdb;
mod keys;
mod ledger;
mod order;
mod outside;
mod partition;
mod replay;
mod sources;
mod world;

use std::iter::repeat_n;
use std::ops::Range;
use std::time::Duration;

use centrifuge_cluster::ManagerStatus;
use centrifuge_cluster::registry::Registry;
use centrifuge_schemas::{Name, Submission};
use tokio::time::{Instant, sleep};

use cluster::{Cluster, NARROW_SLOTS, Node, PACED_RATE, SPARES};
use consul::{Consul, Failure};
use jobdb::Contents;
use ledger::{Account, Fate};
use replay::each_seed;
use world::{Mishap, Process, secs};

const NEVER: Duration = secs(86_400);

#[test]
fn faults_lose_nothing() {
    each_seed("faults_lose_nothing", 0..6, chaos::with_faults);
}

#[test]
#[cfg(target_os = "linux")]
fn a_seed_replays_identically() {
    let runs = each_seed("a_seed_replays_identically", [100, 100, 101], chaos::with_faults);
    assert!(runs[0].contains("digest"));
    assert_eq!(runs[0], runs[1]);
    assert_ne!(runs[0], runs[2]);
}

#[test]
fn deliveries_go_on_while_the_catalog_is_down_with_a_change_that_only_its_writer_knows() {
    each_seed(
        "deliveries_go_on_while_the_catalog_is_down_with_a_change_that_only_its_writer_knows",
        0..2,
        async |seed| {
            let cluster = chaos::fleet(seed).await;
            let changes = sources::tenants(&cluster, Duration::from_millis(20)).await;
            sleep(secs(1)).await;
            cluster.catalog.outage.begin(secs(300));
            for _ in 0..5 {
                cluster.send([Fate::Healthy, Fate::Flaky].repeat(20)).await;
                let done = |cluster: &Cluster| cluster.ledger.count(|account| !account.is_done()) == 0;
                cluster.until("the jobs are delivered", secs(30), done).await;
            }
            drop(changes);
            cluster.converge().await;
        },
    );
}

#[test]
fn a_director_that_cannot_read_the_pairs_sends_nothing_without_them_even_after_consul_has_lost_its_data() {
    each_seed(
        "a_director_that_cannot_read_the_pairs_sends_nothing_without_them_even_after_consul_has_lost_its_data",
        0..2,
        async |seed| {
            let mut cluster = Cluster::new(seed, NEVER);
            cluster.join().await;
            drop(sources::tenants(&cluster, NEVER).await);
            cluster.consul.fail(Failure::DataLoss, secs(1));
            sleep(secs(2)).await;
            cluster.catalog.sources_outage.begin(secs(30));
            cluster.start_director(None);
            cluster.send([Fate::Healthy, Fate::Flaky].repeat(40)).await;
            sleep(secs(10)).await;
            assert_eq!(cluster.ledger.count(|account| !account.attempts.is_empty()), 0);
            cluster.start_manager();
            cluster.converge().await;
        },
    );
}

#[test]
fn an_erasure_survives_faults_and_takes_nothing_of_the_other_sources() {
    each_seed("an_erasure_survives_faults_and_takes_nothing_of_the_other_sources", 0..4, async |seed| {
        let (mut cluster, leaver) = (chaos::fleet(seed).await, Name::from("leaver"));
        let its = |cluster: &Cluster, fate| cluster.ledger.add(cluster.ledger.draft_job(leaver.clone(), fate, 0), fate);
        let (traffic, mut sent) = (cluster.traffic(Duration::from_millis(600)), Vec::new());
        for _ in 0..8 {
            let jobs = Fate::ALL.map(|fate| Submission::New(its(&cluster, fate)));
            sent.extend(jobs.clone());
            cluster::submit(cluster.fan_out.clone(), jobs.into()).await;
            sleep(secs(2)).await;
        }
        assert!(matches!(sources::remains(&cluster, &leaver), (1.., 1..)));
        sources::begin_erasure(&cluster.fan_out, &leaver, cluster.world.now()).await;
        for _ in 0..5 {
            chaos::inject_fault(&mut cluster).await;
            sleep(cluster.world.millis(0..3_000)).await;
        }
        drop(traffic);
        chaos::stop_faults(&mut cluster);
        cluster.until("it is erased", secs(900), |cluster| cluster.fan_out.sources.known().erasures.is_empty()).await;
        // As when its records are read again.
        cluster::submit(cluster.fan_out.clone(), sent).await;
        assert_eq!(sources::remains(&cluster, &leaver), (0, 0));
        cluster.ledger.accounts.lock().retain(|_, account| account.job.queue.source != leaver);
        cluster.converge().await;
        let lines = (0..40).map(|number| sources::remains(&cluster, &format!("shop-{number}").into()).1).sum::<usize>();
        assert_eq!(
            lines,
            cluster.ledger.accounts.lock().values().map(|account| account.archived as usize).sum::<usize>()
        );
    });
}

#[test]
fn cycling_and_scaling_repeat_nothing_and_keep_the_limits() {
    each_seed("cycling_and_scaling_repeat_nothing_and_keep_the_limits", 0..3, async |seed| {
        let mut cluster = chaos::fleet(seed).await;
        let traffic = cluster.traffic(Duration::from_millis(400));
        cluster.send(repeat_n(Fate::Paced, 200).chain(repeat_n(Fate::Narrow, 100))).await;
        for _ in 0..10 {
            sleep(cluster.world.millis(0..8_000)).await;
            chaos::operate(&mut cluster).await;
        }
        drop(traffic);
        cluster.converge().await;
        assert!(cluster.ledger.count(|account| account.moves > 0) > 0);
        let busiest = cluster.ledger.busiest(Fate::Paced, secs(5));
        assert!(busiest as f64 <= PACED_RATE * 5.0 * 1.02, "{busiest} attempts in 5 s");
        assert_eq!(cluster.outside.narrow.lock().1, NARROW_SLOTS);
    });
}

/// One running Director, and the JobDB of one that has stopped, in which jobs wait under a `Retry-After` and for the
/// archive. There is no Manager yet.
async fn with_ownerless_jobdb(seed: u64) -> Cluster {
    let mut cluster = Cluster::new(seed, NEVER);
    cluster.outside.archive_outage.begin(secs(50));
    let leaving = cluster.start_director(None);
    cluster.send([Fate::Healthy, Fate::Throttled, Fate::Refused].into_iter().cycle().take(45)).await;
    cluster.start_director(None);
    sleep(secs(1)).await;
    leaving.stop.cancel();
    leaving.process.dead.cancelled().await;
    cluster
}

#[test]
fn retry_after_and_archiving_survive_a_drain() {
    each_seed("retry_after_and_archiving_survive_a_drain", [0], async |seed| {
        let mut cluster = with_ownerless_jobdb(seed).await;
        cluster.start_manager();
        let moved = |cluster: &Cluster| cluster.ledger.count(|account| account.moves == 1) == 30;
        cluster.until("the waiting jobs have moved", secs(6), moved).await;
        assert_eq!(cluster.ledger.count(Account::is_done), 15, "the others were to be moved while they waited");
        cluster.converge().await;
    });
}

#[test]
fn full_archive_objects_follow_each_other_without_a_pause() {
    each_seed("full_archive_objects_follow_each_other_without_a_pause", [0], async |seed| {
        let mut cluster = Cluster::new(seed, NEVER);
        cluster.outside.archive_outage.begin(secs(10));
        cluster.start_director(None);
        // Two of these fill an object.
        cluster.send_padded(repeat_n(Fate::Refused, 10), 4 << 20).await;
        let done = |cluster: &Cluster| cluster.ledger.count(Account::is_done);
        cluster.until("the archive is back", secs(20), |cluster| done(cluster) > 0).await;
        cluster.until("all are archived", Duration::from_millis(100), |cluster| done(cluster) == 10).await;
    });
}

/// Has a drain's Manager suffer at one step after another, until the `span` of seconds is over before the step comes.
async fn at_each_step_in(span: Range<u64>, seed: u64, mishap: Mishap) {
    for step in 0.. {
        let mut cluster = with_ownerless_jobdb(seed).await;
        let victim = cluster.start_manager();
        // By now it has made its spares, and is waiting out the JobDB's grace.
        sleep(secs(2)).await;
        cluster.start_manager();
        sleep(secs(span.start)).await;
        victim.process.suffer_after(step, mishap);
        sleep(secs(span.end - span.start)).await;
        if victim.process.escape() {
            assert!(step >= 20, "{span:?} has more than {step} steps");
            return;
        }
        cluster.converge().await;
        cluster.end();
    }
}

/// While the jobs move, while their outcomes move on alone, and when the archive is back. Between, one try repeats.
async fn at_each_step(seed: u64, mishap: Mishap) {
    for span in [0..4, 31..34, 42..46] {
        at_each_step_in(span, seed, mishap).await;
    }
}

#[test]
fn a_drain_killed_at_any_step_loses_and_repeats_nothing() {
    each_seed("a_drain_killed_at_any_step_loses_and_repeats_nothing", [0], async |seed| {
        at_each_step(seed, Mishap::Kill).await;
    });
}

#[test]
fn a_thawed_former_manager_does_no_harm() {
    each_seed("a_thawed_former_manager_does_no_harm", [0], async |seed| {
        at_each_step(seed, Mishap::Freeze(secs(30))).await;
    });
}

async fn a_lost_directors_jobs_flow_again(seed: u64, mishap: Mishap, within: Duration) {
    let mut cluster = Cluster::new(seed, NEVER);
    cluster.start_manager();
    let [victim, _]: [Node; 2] = [(); 2].map(|()| cluster.start_director(None));
    sleep(secs(2) + cluster.world.millis(0..2_000)).await;
    cluster.send(repeat_n(Fate::Healthy, 200)).await;
    cluster.ledger.allow_duplicates();
    victim.process.suffer(mishap);
    let lost_at = Instant::now();
    if matches!(mishap, Mishap::Kill) {
        tokio::time::timeout(secs(5), cluster.send(repeat_n(Fate::Healthy, 50))).await.expect("new jobs are taken");
    }
    let done = |cluster: &Cluster| cluster.count_jobdbs(|db| db.live() > 0) == 0;
    cluster.until("every job has ended", within - lost_at.elapsed(), done).await;
    assert!(cluster.ledger.count(|account| account.moves > 0) > 0);
    cluster.converge().await;
}

#[test]
fn a_killed_directors_jobs_flow_again_within_8_seconds() {
    each_seed("a_killed_directors_jobs_flow_again_within_8_seconds", 0..2, async |seed| {
        a_lost_directors_jobs_flow_again(seed, Mishap::Kill, secs(8)).await;
    });
}

#[test]
fn a_frozen_director_loses_its_jobs_and_rejoins() {
    each_seed("a_frozen_director_loses_its_jobs_and_rejoins", 0..2, async |seed| {
        a_lost_directors_jobs_flow_again(seed, Mishap::Freeze(secs(45)), secs(30)).await;
    });
}

#[test]
fn a_director_whose_agent_restarts_keeps_its_jobdb_its_limits_and_the_pauses() {
    each_seed("a_director_whose_agent_restarts_keeps_its_jobdb_its_limits_and_the_pauses", 0..2, async |seed| {
        let mut cluster = Cluster::new(seed, NEVER);
        cluster.start_manager();
        let [cut_off, _]: [Node; 2] = [(); 2].map(|()| cluster.start_director(None));
        sleep(secs(2)).await;
        cluster.consul.restart_agent(&cut_off.process, secs(45)).await;
        sleep(secs(10)).await;
        cluster.hold(true).await;
        let traffic = cluster.traffic(Duration::from_millis(400));
        cluster.send(repeat_n(Fate::Paced, 400)).await;
        cluster.start_director(None);
        sleep(secs(20)).await;
        assert!(cluster.managers[0].1.problems()[0].contains(&cut_off.process.id));
        sleep(secs(20)).await;
        drop(traffic);
        cluster.hold(false).await;
        cluster.converge().await;
        assert_eq!(cluster.ledger.count(|account| account.moves > 0), 0);
        let busiest = cluster.ledger.busiest(Fate::Paced, secs(5));
        assert!(busiest as f64 <= PACED_RATE * 5.0 * 1.02, "{busiest} attempts in 5 s");
    });
}

#[test]
fn a_pause_holds_when_consul_loses_its_data_whoever_else_is_down() {
    each_seed("a_pause_holds_when_consul_loses_its_data_whoever_else_is_down", 0..3, async |seed| {
        let mut cluster = chaos::fleet(seed).await;
        let (catalog_is_down, all_restart) = (seed != 0, seed != 1);
        if !all_restart {
            cluster.catalog.outage.begin(secs(10));
        }
        cluster.hold(true).await;
        cluster.send(repeat_n(Fate::Healthy, 400)).await;
        sleep(secs(1)).await;
        if catalog_is_down {
            cluster.catalog.outage.begin(secs(40));
        }
        cluster.consul.fail(Failure::DataLoss, secs(1));
        if all_restart {
            let nodes = [cluster.running_directors(), cluster.running_managers()].concat();
            nodes.iter().for_each(|node| node.process.suffer(Mishap::Kill));
            chaos::stop_faults(&mut cluster);
        }
        cluster.ledger.allow_duplicates();
        sleep(secs(80)).await;
        cluster.send(repeat_n(Fate::Healthy, 400)).await;
        sleep(secs(5)).await;
        assert!((1..100).contains(&cluster.ledger.count(|account| !account.is_done())));
        cluster.hold(false).await;
        cluster.converge().await;
    });
}

#[test]
fn another_clusters_registry_is_not_trusted_while_the_catalog_is_down() {
    each_seed("another_clusters_registry_is_not_trusted_while_the_catalog_is_down", [0], async |seed| {
        let cluster = chaos::fleet(seed).await;
        let (process, its_consul) = (Process::new(&cluster.world, "staging".into()), Consul::start());
        cluster::connect(&process, &its_consul, &Default::default(), &[]).join().await.unwrap();
        cluster.catalog.outage.begin(secs(60));
        let join = async |consul| cluster::connect(&process, consul, &cluster.catalog, &cluster.servers).join().await;
        assert!(join(&its_consul).await.is_err());
        assert_eq!(join(&cluster.consul).await, Ok(()));
    });
}

#[test]
fn a_snapshot_of_consul_can_be_restored_after_the_fleet_has_started_without_it() {
    each_seed("a_snapshot_of_consul_can_be_restored_after_the_fleet_has_started_without_it", [0], async |seed| {
        let mut cluster = chaos::fleet(seed).await;
        let snapshot = cluster.consul.store().list("", None).await.unwrap().entries;
        let nodes = [cluster.running_directors(), cluster.running_managers()].concat();
        nodes.iter().for_each(|node| node.process.suffer(Mishap::Kill));
        cluster.consul.fail(Failure::DataLoss, secs(1));
        chaos::stop_faults(&mut cluster);
        cluster.send(repeat_n(Fate::Healthy, 10)).await;
        cluster.hold(true).await;
        cluster.send(repeat_n(Fate::Healthy, 400)).await;

        cluster.consul.fail(Failure::DataLoss, secs(1));
        for (key, entry) in snapshot.iter().filter(|(_, entry)| entry.session.is_none()) {
            cluster.consul.store().put(key, &entry.value).await.unwrap();
        }
        sleep(secs(40)).await;
        cluster.hold(false).await;
        cluster.converge().await;
    });
}

#[test]
fn five_minutes_without_a_manager_or_consul_stop_and_repeat_nothing() {
    each_seed("five_minutes_without_a_manager_or_consul_stop_and_repeat_nothing", 0..4, async |seed| {
        let mut cluster = chaos::fleet(seed).await;
        let traffic = cluster.traffic(secs(3));
        sleep(secs(5) + cluster.world.millis(0..5_000)).await;
        let began = cluster.world.now();
        match [Failure::Restart, Failure::Partition, Failure::DataLoss].get(seed as usize % 4) {
            Some(failure) => cluster.consul.fail(*failure, secs(300)),
            None => cluster.running_managers().iter().for_each(|manager| manager.process.suffer(Mishap::Kill)),
        }
        sleep(secs(295)).await;
        // Jobs of a JobDB that was cycled out just before, or just after, wait for a drainer.
        let (from, until) = (began + secs(40), cluster.world.now() - secs(60));
        let sent_meanwhile = |account: &Account| (from..until).contains(&account.sent_at);
        assert!(cluster.ledger.count(|account| sent_meanwhile(account) && account.attempts.len() > 1) > 30);
        // Three Directors share the narrow destination's two slots by turns, which only a Manager can give.
        let waits = |account: &Account| sent_meanwhile(account) && !account.is_done() && account.fate != Fate::Narrow;
        assert_eq!(cluster.ledger.count(waits), 0);
        sleep(secs(20)).await;
        drop(traffic);
        chaos::stop_faults(&mut cluster);
        cluster.converge().await;
    });
}

#[test]
fn a_retiring_server_is_emptied() {
    each_seed("a_retiring_server_is_emptied", [0], async |seed| {
        let mut cluster = Cluster::new(seed, NEVER);
        cluster.start_manager();
        for _ in 0..3 {
            cluster.start_director(None);
            sleep(secs(1)).await;
        }
        let traffic = cluster.traffic(Duration::from_millis(200));
        sleep(secs(10)).await;
        assert!(cluster.servers[0].jobdbs.lock().values().any(|db| db.live() > 0));
        cluster.retiring.send_replace([cluster.servers[0].name.clone()].into());
        cluster.until("it is empty", secs(20), |cluster| cluster.servers[0].jobdbs.lock().is_empty()).await;
        drop(traffic);
        cluster.converge().await;
        assert!(cluster.servers[0].jobdbs.lock().is_empty());
    });
}

#[test]
fn leftovers_go_and_a_newer_jobdb_stays_while_a_server_is_down() {
    each_seed("leftovers_go_and_a_newer_jobdb_stays_while_a_server_is_down", [0], async |seed| {
        let mut cluster = Cluster::new(seed, NEVER);
        let [up, down] = cluster.servers.clone();
        cluster.join().await;
        down.outage.begin(NEVER);
        let newer =
            up.add(Contents { complete: true, newer_format: true, claims: 1, sealed: true, ..Contents::default() });
        up.add(Contents::default());
        for _ in 0..SPARES + 3 {
            up.add(Contents { complete: true, ..Contents::default() });
        }
        cluster.start_manager();
        cluster.start_manager();
        cluster.until("only the spares are left", secs(70), |_| up.jobdbs.lock().len() == SPARES + 1).await;
        assert!(up.jobdbs.lock().contains_key(&newer));
        let problems = cluster.managers[0].1.problems();
        assert_eq!(problems, cluster.managers[1].1.problems(), "the standby tells the same");
        assert!(
            problems.len() == 2 && problems[0].contains(&down.name) && problems[1].contains(&newer),
            "{problems:?}"
        );
    });
}

#[test]
fn a_sink_that_stays_down_stops_no_delivery_keeps_no_payload_and_repeats_nothing_in_the_other() {
    let name = "a_sink_that_stays_down_stops_no_delivery_keeps_no_payload_and_repeats_nothing_in_the_other";
    each_seed(name, 0..2, async |seed| {
        let cluster = chaos::fleet(seed).await;
        [&cluster.outside.archive_outage, &cluster.outside.topic_outage][seed as usize % 2].begin(secs(120));
        for _ in 0..30 {
            cluster.send([Fate::Healthy, Fate::Flaky].repeat(5)).await;
            sleep(secs(1)).await;
        }
        sleep(secs(80)).await;
        assert_eq!(cluster.ledger.count(|account| !account.is_done()), 0);
        assert_eq!(cluster.count_jobdbs(|db| db.jobs.values().any(|stored| !stored.job.payload.is_empty())), 0);
        assert!(cluster.count_jobdbs(|db| !db.jobs.is_empty()) > 0);
        assert!(cluster.managers[0].1.problems().iter().any(|problem| problem.contains("outcomes wait")));
        cluster.converge().await;
    });
}

use centrifuge_cluster::home;
use centrifuge_schemas::control::{DestinationShare, Shares, Wait};
use centrifuge_schemas::settings::{Limits, Rate};

use super::world::{CAPACITY, World, allowance, answer, answer_after, busiest, expect, hang, key, member, settings};

fn per_source(rate: f64) -> Limits {
    Limits { rate_per_source: Some(Rate(rate)), ..Limits::default() }
}

fn whole(rate: f64) -> Limits {
    Limits { rate: Some(Rate(rate)), ..Limits::default() }
}

/// Returns the share of its 1,000 calls a second that the big source got, and the share of 429s.
fn noisy_neighbour(limits: Limits, burst: f64, millis: u64, retry_after: Option<f64>) -> (f64, f64) {
    let mut allowances: Vec<_> = (0..3).map(|_| allowance(1000.0, burst)).collect();
    let mut world = World::with(limits, CAPACITY, move |call| match allowances[call.source as usize](call.at) {
        true => answer(200, millis),
        false => retry_after.map_or(answer(429, millis), |seconds| answer_after(429, seconds)),
    });
    [(0, 50_000), (1, 100), (2, 100)].into_iter().for_each(|(source, jobs)| world.produce(source, 0, jobs));
    world.run(120.0);
    let took = world.done_at(|job| job.source == 0);
    expect("the neighbours' time over the big source's", world.done_at(|job| job.source > 0) / took, ..=0.1);
    (50.0 / took, world.share_of(429))
}

#[test]
fn a_configured_limit_is_used_and_not_exceeded() {
    let (used, refused) = noisy_neighbour(per_source(1000.0), 100.0, 1, None);
    expect("used", used, 0.95..=1.0);
    expect("429s", refused, ..=0.0);
}

#[test]
fn an_unknown_limit_is_found() {
    for (burst, millis, retry_after) in
        [(100.0, 1, None), (1000.0, 1, None), (100.0, 200, None), (100.0, 1, Some(1.0)), (1000.0, 1, Some(1.0))]
    {
        println!("burst {burst}, {millis} ms, Retry-After {retry_after:?}");
        let (used, refused) = noisy_neighbour(Limits::default(), burst, millis, retry_after);
        expect("used", used, 0.8..);
        expect("429s", refused, ..0.05);
    }
}

#[test]
fn a_queue_that_only_gets_429s_slows_down_and_speeds_up_again() {
    let mut world = World::new(|call| answer(if call.at < 60.0 { 429 } else { 200 }, 1));
    world.produce(0, 0, 20_000);
    world.run(60.0);
    expect("calls a second", world.calls.iter().filter(|call| call.at > 30.0).count() as f64 / 30.0, ..=1.1);
    assert_eq!(world.longest().waiting, Some(Wait::Throttled));
    world.run(30.0);
    expect("done", world.done_at(|_| true), ..=80.0);
}

#[test]
fn ten_a_minute_go_out_though_the_queue_keeps_emptying() {
    for limits in [per_source(10.0 / 60.0), whole(10.0 / 60.0)] {
        let mut world = World::with(limits, CAPACITY, |_| answer(200, 1));
        world.run_with(600.0, 0.1, |world| {
            if world.jobs.iter().all(|job| job.delivered.is_some()) {
                world.produce(0, 0, 1);
            }
        });
        assert_eq!(busiest(&world.calls, 60.0), 10.0);
    }
}

#[test]
fn an_empty_queue_is_forgotten_only_once_its_limit_has_run_out() {
    for limits in [per_source(1.0 / 3600.0), whole(1.0 / 3600.0)] {
        let mut world = World::with(limits, CAPACITY, |_| answer(200, 1));
        world.run_with(3000.0, 1500.0, |world| world.produce(0, 0, 1));
        assert_eq!(world.calls.len(), 1);
        world.run(5000.0);
        assert_eq!((world.calls.len(), world.scheduler.queue_count()), (2, 0));
        assert_eq!(world.scheduler.next_deadline(true), None);
    }
}

#[test]
fn a_destinations_limit_is_shared_evenly_and_a_source_may_have_its_own() {
    let limits = Limits { source_rates: [("s2".into(), Rate(50.0))].into(), ..whole(1000.0) };
    let mut world = World::with(limits, CAPACITY, |call| answer(200, if call.source == 0 { 1 } else { 10 }));
    [(0, 50_000), (1, 10_000), (2, 10_000)].into_iter().for_each(|(source, jobs)| world.produce(source, 0, jobs));
    world.run(10.0);
    let rate = |source| world.calls.iter().filter(|call| call.source == source).count() as f64 / 10.0;
    expect("the busiest second", busiest(&world.calls, 1.0), 950.0..=1001.0);
    expect("one source over another", rate(0) / rate(1), 0.95..=1.05);
    expect("the source with its own limit", rate(2), 45.0..=50.0);
}

#[test]
fn max_concurrency_holds_and_a_hanging_source_cannot_take_it_all() {
    let limits = Limits { max_concurrency: Some(20), ..Limits::default() };
    let mut world =
        World::with(limits, CAPACITY, |call| if call.source > 0 && call.at > 5.0 { hang() } else { answer(200, 50) });
    world.produce(1, 0, 50_000);
    world.run_with(40.0, 0.1, |world| world.produce(0, 0, 1));
    assert!(world.calls.iter().all(|call| call.open <= 20) && world.calls.iter().any(|call| call.open >= 18));
    expect("latency", world.worst_latency(|job| job.source == 0), ..=0.11);
}

fn shares(epoch: u64, rate: f64) -> Shares {
    let destinations = [("d0".into(), DestinationShare { rate, slots: 0 })].into();
    Shares { epoch, homes: vec!["me".into(), "other".into()], destinations, queues: Vec::new() }
}

fn rate_in_next_second(world: &mut World) -> f64 {
    world.run(0.1);
    let before = world.calls.len();
    world.run(1.0);
    (world.calls.len() - before) as f64
}

#[test]
fn a_share_shrinks_when_proposed_and_grows_only_when_confirmed() {
    let mut world = World::with(whole(1000.0), CAPACITY, |_| answer(200, 1));
    world.produce(0, 0, 50_000);
    world.scheduler.propose_shares(shares(1, 0.25), world.now);
    expect("proposed less", rate_in_next_second(&mut world), 240.0..=250.0);
    assert!(world.scheduler.confirm_shares(1, world.now));
    world.scheduler.propose_shares(shares(2, 0.75), world.now);
    expect("proposed more", rate_in_next_second(&mut world), 240.0..=250.0);
    assert!(!world.scheduler.confirm_shares(1, world.now) && world.scheduler.confirm_shares(2, world.now));
    expect("confirmed", rate_in_next_second(&mut world), 730.0..=750.0);
    assert_eq!(world.scheduler.demand(world.now).destinations["d0"].held_queues, 1);
}

#[test]
fn a_queue_whose_home_is_elsewhere_asks_for_a_share_and_waits_for_it() {
    let homes = shares(1, 1.0).homes;
    let source = (0..).find(|source| home(&key(*source, 0), &homes, String::as_str).unwrap() == "other").unwrap();
    let mut world = World::with(per_source(100.0), CAPACITY, |_| answer(200, 1));
    world.scheduler.propose_shares(shares(1, 1.0), world.now);
    world.scheduler.confirm_shares(1, world.now);
    world.produce(source, 0, 1000);
    assert_eq!(rate_in_next_second(&mut world), 0.0);
    assert!(
        matches!(&world.scheduler.demand(world.now).queues[..], [(queue, demand)] if *queue == key(source, 0) && demand.held)
    );
    world.scheduler.propose_shares(Shares { queues: vec![(key(source, 0), 0.5)], ..shares(2, 1.0) }, world.now);
    world.scheduler.confirm_shares(2, world.now);
    expect("with half", rate_in_next_second(&mut world), 48.0..=50.0);
}

#[test]
fn without_a_manager_directors_split_evenly_unless_a_split_is_in_use() {
    let mut world = World::with(whole(1000.0), CAPACITY, |_| answer(200, 1));
    world.produce(0, 0, 50_000);
    world.scheduler.set_members(&[member("me", false), member("other", false)], world.now);
    expect("even split", rate_in_next_second(&mut world), 480.0..=500.0);
    world.scheduler.set_members(&[member("me", false), member("other", true)], world.now);
    assert!(rate_in_next_second(&mut world) == 0.0 && !world.scheduler.can_deliver());
}

#[test]
fn a_changed_limit_applies_to_waiting_jobs_at_once() {
    let mut world = World::with(per_source(1.0 / 3600.0), CAPACITY, |_| answer(200, 1));
    world.produce(0, 0, 1000);
    world.run(1.0);
    world.scheduler.set_settings(settings(per_source(100.0)), world.now);
    expect("after the reload", rate_in_next_second(&mut world), 97.0..=100.0);
}

fn slots(max_concurrency: u32) -> Limits {
    Limits { max_concurrency: Some(max_concurrency), ..Limits::default() }
}

#[test]
fn many_hanging_sources_get_half_of_max_concurrency() {
    let mut world = World::with(slots(20), CAPACITY, |call| if call.source > 0 { hang() } else { answer(200, 50) });
    (1..=60).for_each(|source| world.produce(source, 0, 100));
    world.run_with(120.0, 0.5, |world| world.produce(0, 0, 1));
    expect("latency", world.worst_latency(|job| job.source == 0 && job.produced > 60.0), ..=0.06);
    assert!((1..=60).all(|source| world.calls.iter().any(|call| call.source == source && call.at > 40.0)));
}

#[test]
fn a_newcomer_gets_its_half_of_max_concurrency() {
    let mut world = World::with(slots(200), CAPACITY, |call| answer(200, 90 + call.job as u64 % 20));
    world.produce(0, 0, 50_000);
    world.run(5.0);
    world.produce(1, 0, 50_000);
    world.run(10.0);
    let rate = |source| world.calls.iter().filter(|call| call.source == source && call.at > 10.0).count() as f64 / 5.0;
    expect("used", (rate(0) + rate(1)) / 2000.0, 0.92..=1.01);
    expect("one source over another", rate(0) / rate(1), 0.9..=1.1);
}

#[test]
fn a_hanging_queue_gets_through_both_its_destinations_limit_and_a_full_pool() {
    let capacity = crate::scheduler::Capacity { slots: 100, ..CAPACITY };
    let mut world = World::with(whole(50.0), capacity, |call| match (call.destination, call.job) {
        (1, _) => hang(),
        (_, 0) => answer(200, 5000),
        _ => answer(200, 1),
    });
    world.produce(0, 0, 1);
    world.produce(1, 0, 10_000);
    (2..80).for_each(|source| world.produce(source, 1, 100));
    world.run(6.0);
    world.produce(0, 0, 10);
    world.run(60.0);
    expect("done", world.done_at(|job| job.source == 0), ..=40.0);
}

#[test]
fn waiting_with_a_small_share_earns_nothing_when_it_grows() {
    let mut world = World::with(whole(10.0 / 60.0), CAPACITY, |_| answer(200, 1));
    world.produce(0, 0, 1000);
    for (epoch, (share, seconds)) in (0..).zip([(0.01, 6.0), (0.98, 1.0)].repeat(60)) {
        world.scheduler.propose_shares(shares(epoch, share), world.now);
        world.scheduler.confirm_shares(epoch, world.now);
        world.run(seconds);
    }
    expect("calls", world.calls.len() as f64, 10.0..=12.0);
}

#[test]
fn a_limit_that_is_lifted_is_noticed_though_each_refusal_stopped_the_queue() {
    let mut allowance = allowance(100.0, 10.0);
    let mut world =
        World::new(
            move |call| if call.at > 60.0 || allowance(call.at) { answer(200, 1) } else { answer_after(429, 1.0) },
        );
    world.produce(0, 0, 50_000);
    world.run(150.0);
    expect("done", world.done_at(|_| true), ..=120.0);
}

#[test]
fn sources_that_all_hang_get_all_of_max_concurrency() {
    let mut world = World::with(slots(20), CAPACITY, |_| hang());
    (0..60).for_each(|source| world.produce(source, 0, 100));
    world.run(65.0);
    assert_eq!(world.scheduler.in_flight(), 20);
}

#[test]
fn a_limit_that_held_a_job_a_moment_ago_is_in_demand() {
    let mut world = World::with(whole(10.0), CAPACITY, |_| answer(200, 1));
    world.produce(0, 0, 2);
    let held = [0.3, 1.0].map(|seconds| {
        world.run(seconds);
        world.scheduler.demand(world.now).destinations["d0"].held_queues
    });
    assert_eq!((world.calls.len(), held), (2, [1, 0]));
}

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::world::{World, allowance, answer, busiest, expect};

const START: f64 = 5.0;
const LENGTH: f64 = 105.0;
const END: f64 = START + LENGTH;

/// 1,000 jobs a second meet 85% failures, and afterwards an endpoint that takes `capacity` a second. Returns the time to
/// catch up, in lengths of the outage, and the most that the endpoint got in one second of that.
fn ride_out(sources: u32, capacity: f64, lengths_to_run: f64) -> (f64, f64) {
    let (mut chance, mut traffic) = (SmallRng::seed_from_u64(1), SmallRng::seed_from_u64(2));
    let mut allowance = allowance(capacity, capacity / 10.0);
    let mut world = World::new(move |call| {
        let up = if (START..END).contains(&call.at) { chance.random_bool(0.15) } else { allowance(call.at) };
        answer(if up || call.destination == 1 { 200 } else { 503 }, 1)
    });
    world.run_with(END + lengths_to_run * LENGTH, 0.01, |world| {
        (0..10).for_each(|_| world.produce(traffic.random_range(0..sources), 0, 1));
        world.produce(0, 1, 1);
    });
    let calls =
        |from: f64, to: f64| world.calls.iter().filter(move |c| c.destination == 0 && (from..to).contains(&c.at));
    expect("traffic in the worst 5 s", busiest(calls(START, END), 5.0) / 5000.0, ..=1.25);
    let settled = world.seconds() - 0.1;
    expect("the others' latency", world.worst_latency(|job| job.destination == 1 && job.produced < settled), ..=0.005);
    ((world.done_at(|job| job.produced < END) - END) / LENGTH, busiest(calls(END, f64::MAX), 1.0))
}

#[test]
fn one_source_rides_out_an_outage() {
    expect("catching up", ride_out(1, 10_000.0, 0.2).0, ..=0.2);
}

#[test]
fn ten_thousand_sources_ride_out_an_outage() {
    expect("catching up", ride_out(10_000, 10_000.0, 0.2).0, ..=0.2);
}

#[test]
fn one_source_does_not_knock_over_a_weak_endpoint() {
    let (catching_up, peak) = ride_out(1, 2000.0, 1.1);
    expect("load over capacity", peak / 2000.0, ..=1.25);
    expect("catching up", catching_up, ..=1.1);
}

#[test]
fn ten_thousand_sources_do_not_knock_over_a_weak_endpoint() {
    let (catching_up, peak) = ride_out(10_000, 2000.0, 1.1);
    expect("load over capacity", peak / 2000.0, ..=1.25);
    expect("catching up", catching_up, ..=1.1);
}

#[test]
fn refusing_thousands_of_quiet_sources_with_429_brings_no_storm() {
    let mut world = World::new(|call| answer(if call.at < 60.0 { 429 } else { 200 }, 1));
    let mut sources = (0..2000).cycle();
    world.run_with(80.0, 0.005, |world| world.produce(sources.next().unwrap(), 0, 1));
    let calls = world.calls.iter().filter(|call| (20.0..60.0).contains(&call.at));
    expect("traffic in the worst 5 s", busiest(calls, 5.0) / 1000.0, ..=1.25);
    expect("catching up", world.done_at(|job| job.produced < 60.0) - 60.0, ..=15.0);
}

#[test]
fn a_dead_endpoint_gets_only_probes_and_its_backlog_soon_after_it_returns() {
    let mut world = World::new(|call| answer(if call.at < 600.0 { 503 } else { 200 }, 1));
    (0..2000).for_each(|source| world.produce(source, 0, 10));
    world.run(630.0);
    let quiet = world.calls.iter().filter(|call| (30.0..600.0).contains(&call.at));
    expect("probes a second", busiest(quiet, 10.0) / 10.0, 5.0..=21.0);
    expect("catching up", world.done_at(|_| true) - 600.0, ..=20.0);
}

#[test]
fn an_endpoint_that_fails_half_of_all_calls_at_any_load_is_kept_up_with() {
    let mut chance = SmallRng::seed_from_u64(3);
    let mut world = World::new(move |_| answer(if chance.random_bool(0.5) { 200 } else { 500 }, 50));
    world.run_with(120.0, 0.01, |world| world.produce(0, 0, 2));
    let early = world.jobs.iter().filter(|job| job.produced < 90.0);
    expect("jobs left behind", early.filter(|job| job.delivered.is_none()).count() as f64 / 18_000.0, ..=0.05);
}

#[test]
fn jobs_that_all_fail_twice_still_get_through() {
    let mut world = World::new(|call| answer(if call.attempt > 2 { 200 } else { 500 }, 1));
    (0..10).for_each(|source| world.produce(source, 0, 200));
    world.run(60.0);
    expect("done", world.done_at(|_| true), ..=40.0);
}

#[test]
fn many_dead_destinations_share_their_probes_and_one_that_returns_is_not_held_back() {
    let mut world = World::new(|call| answer(if call.destination == 0 && call.at > 60.0 { 200 } else { 500 }, 1));
    (0..200).for_each(|destination| (0..50).for_each(|source| world.produce(source, destination, 4)));
    world.run(70.0);
    expect(
        "retries a second",
        busiest(world.calls.iter().filter(|call| (10.0..60.0).contains(&call.at)), 10.0) / 10.0,
        ..=220.0,
    );
    expect("catching up", world.done_at(|job| job.destination == 0) - 60.0, ..=5.0);
}

#[test]
fn quiet_queues_are_told_that_their_destination_has_recovered() {
    let mut world = World::new(|call| answer(if call.at < 1000.0 { 503 } else { 200 }, 1));
    (1..=100).for_each(|source| world.produce(source, 0, 1));
    world.run(1000.0);
    world.run_with(10.0, 0.01, |world| world.produce(0, 0, 1));
    expect("catching up", world.done_at(|job| job.source > 0) - 1000.0, ..=5.0);
}

#[test]
fn a_successful_probe_is_followed_by_the_next_at_once() {
    let mut world = World::new(|call| answer(if call.destination == 0 && call.at > 60.0 { 200 } else { 500 }, 1));
    (0..200).for_each(|destination| (0..50).for_each(|source| world.produce(source, destination, 1)));
    world.run(70.0);
    let successes: Vec<f64> = world.calls.iter().filter(|call| call.status == 200).map(|call| call.at).collect();
    expect("gap", successes[1] - successes[0], ..=0.05);
}

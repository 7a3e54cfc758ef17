use std::time::Duration;

use centrifuge_schemas::control::{QueueQuery, Wait};
use centrifuge_schemas::settings::Limits;
use centrifuge_schemas::{Destination, QueueKey, Selector};

use super::world::{CAPACITY, World, answer, answer_after, expect, hang, key};
use crate::scheduler::Capacity;
use crate::scheduler::tuning::Tuning;
use crate::{Failure, Outcome};

fn neighbours_of(trouble: fn() -> Outcome) -> World {
    let mut world = World::new(move |call| if call.source == 0 { trouble() } else { answer(200, 5) });
    world.produce(0, 0, 50_000);
    world.run_with(30.0, 0.1, |world| (1..3).for_each(|source| world.produce(source, 0, 5)));
    world
}

#[test]
fn a_source_that_hangs_fails_or_is_throttled_delays_no_other() {
    for trouble in [hang, || answer(500, 1), || answer(429, 1), || answer_after(503, 20.0)] {
        expect("latency", neighbours_of(trouble).worst_latency(|job| job.source != 0), ..=0.006);
    }
}

#[test]
fn failing_sources_do_not_slow_the_retries_of_one_that_has_recovered() {
    let mut world = World::new(|call| answer(if call.source == 0 && call.at >= 20.0 { 200 } else { 500 }, 1));
    (1..100).for_each(|source| world.produce(source, 0, 100));
    world.produce(0, 0, 10_000);
    world.run(20.0);
    world.produce(0, 0, 1);
    world.run(10.0);
    expect("done", world.done_at(|job| job.source == 0), ..=28.0);
}

#[test]
fn a_healthy_queues_first_retry_does_not_wait_for_a_probe() {
    let mut world = World::new(|call| answer(if call.source == 0 && call.attempt == 2 { 200 } else { 500 }, 1));
    (1..1000).for_each(|source| world.produce(source, 0, 10));
    world.run(10.0);
    world.produce(0, 0, 1);
    world.run(2.0);
    expect("latency", world.worst_latency(|job| job.source == 0), 1.0..=1.26);
}

#[test]
fn hanging_queues_get_half_of_the_pool_and_the_rest_go_on() {
    let capacity = Capacity { slots: 400, ..CAPACITY };
    let mut world =
        World::with(Limits::default(), capacity, |call| if call.source > 0 { hang() } else { answer(200, 5) });
    (1..=60).for_each(|source| world.produce(source, 1, 1000));
    world.run_with(15.0, 0.1, |world| world.produce(0, 0, 1));
    for source in 61..600 {
        world.produce(source, 1, 1000);
        world.produce(0, 0, 1);
        world.run(0.2);
    }
    world.run(15.0);
    expect("latency", world.worst_latency(|job| job.source == 0), ..=0.006);
    assert_eq!(world.scheduler.in_flight(), 200);
    let queues = world.queues(QueueQuery { limit: 1000, ..QueueQuery::default() });
    assert!(queues.iter().any(|queue| queue.waiting == Some(Wait::SlowEndpoint)));
}

#[test]
fn large_payloads_that_hang_leave_bytes_for_others() {
    let mut world = World::new(|call| if call.source > 0 { hang() } else { answer(200, 5) });
    for source in 1..20 {
        world.size = 4 << 20;
        world.produce(source, 1, 100);
        world.size = 1000;
        world.run_with(5.0, 0.5, |world| world.produce(0, 0, 1));
        assert!(world.scheduler.in_flight() <= 16);
    }
    expect("latency", world.worst_latency(|job| job.source == 0), ..=0.006);
}

#[test]
fn a_queue_starts_its_older_jobs_first() {
    let mut world = World::new(|_| answer(200, 3));
    world.run_with(0.01, 0.001, |world| world.produce(0, 0, 100));
    world.run(1.0);
    assert!(world.calls.iter().map(|call| call.job).eq(0..1000));
}

#[test]
fn concurrency_grows_to_fill_a_long_round_trip() {
    let mut world = World::new(|_| answer(200, 200));
    world.produce(0, 0, 50_000);
    world.run(10.0);
    expect("done", world.done_at(|_| true), ..=8.0);
}

#[test]
fn concurrency_stops_growing_when_the_endpoint_only_queues_more() {
    // Twenty workers, 50 ms each.
    let mut world = World::new(|call| answer(200, 50 * u64::from(call.open.div_ceil(20))));
    world.produce(0, 0, 20_000);
    world.run(60.0);
    expect("most open", world.calls.iter().map(|call| call.open).max().unwrap().into(), 20.0..=128.0);
    expect("done", world.done_at(|_| true), ..=55.0);
}

#[test]
fn concurrency_stays_near_what_an_endpoint_takes_without_failing() {
    let mut world = World::new(|call| if call.open > 30 { answer(503, 1) } else { answer(200, 100) });
    world.produce(0, 0, 20_000);
    world.run(120.0);
    expect("share of 503s", world.share_of(503), ..=0.05);
    expect("done", world.done_at(|_| true), ..=100.0);
}

#[test]
fn one_sources_large_jobs_that_hang_on_many_hosts_stop_nobody() {
    let mut world = World::new(|call| if call.source > 0 { hang() } else { answer(200, 5) });
    world.size = 10 << 20;
    (1..100).for_each(|destination| world.produce(1, destination, 1));
    world.run_with(30.0, 0.5, |world| world.produce(0, 0, 1));
    (2..100).for_each(|source| world.produce(source, 1, 1));
    world.size = 1000;
    world.run_with(30.0, 0.5, |world| world.produce(0, 0, 1));
    expect("latency", world.worst_latency(|job| job.source == 0), ..=0.006);
}

#[test]
fn a_lone_retry_does_not_wait_behind_thousands_of_others_first_retries() {
    let mut world = World::new(|call| answer(if call.source == 0 && call.attempt == 2 { 200 } else { 500 }, 1));
    (1..10_000).for_each(|source| world.produce(source, 0, 1));
    world.run(10.0);
    world.produce(0, 0, 1);
    world.run(2.0);
    expect("latency", world.worst_latency(|job| job.source == 0), 1.0..=1.4);
}

#[test]
fn a_source_that_succeeds_in_between_does_not_wait_behind_others_retries() {
    // Whether each of its jobs fails once.
    for failures in [[true, false, true], [true, true, false]] {
        let mut calls = failures.into_iter();
        let mut world = World::new(move |call| {
            answer(if call.source > 0 || (call.attempt == 1 && calls.next().unwrap()) { 500 } else { 200 }, 1)
        });
        let mut source = 0;
        world.run_with(15.0, 0.002, |world| {
            source += 1;
            world.produce(source, 0, 1);
            if [5000, 5100, 5200].contains(&source) {
                world.produce(0, 0, 1);
            }
        });
        expect("latency", world.worst_latency(|job| job.source == 0), 1.0..=1.5);
    }
}

#[test]
fn a_quiet_sources_retry_does_not_wait_for_a_busy_sources_backlog() {
    let mut world = World::new(|call| {
        let fails = if call.source == 0 { call.attempt == 1 } else { call.at < 20.0 };
        answer(if fails { 500 } else { 200 }, 1)
    });
    world.produce(1, 0, 20_000);
    world.run(20.0);
    world.produce(1, 0, 1);
    world.run(1.0);
    world.produce(0, 0, 1);
    world.run(2.0);
    assert!(world.longest().length > 10_000);
    expect("latency", world.worst_latency(|job| job.source == 0), 1.0..=1.3);
}

#[test]
fn a_new_job_is_expected_to_start_soon_though_its_queue_has_retries_waiting() {
    let mut world = World::new(|_| answer(500, 1));
    world.produce(0, 0, 1000);
    world.run(10.0);
    let mut is_soon = || {
        let entry = world.entry(0, 0);
        world.scheduler.accept(&key(0, 0), entry, None, None, world.now)
    };
    assert_eq!((0..1000).filter(|_| is_soon()).count(), Tuning::SHORT_QUEUE);
}

#[test]
fn a_tenth_of_88_000_queues_turn_bad_and_the_rest_do_not_notice() {
    let mut world = World::new(|call| match call.source % 30 {
        _ if call.at < 22.0 => answer(200, 5),
        0 => hang(),
        1 => answer(500, 1),
        2 => Outcome {
            latency: Duration::from_millis(1),
            ..Outcome::from_failure(Failure::Connection, "refused".into())
        },
        _ => answer(200, 5),
    });
    let mut queues = (0..88_000).cycle();
    world.run_with(55.0, 0.01, |world| {
        queues.by_ref().take(40).for_each(|queue| world.produce(queue % 42_000, (queue + queue / 42_000) % 200, 1));
    });
    assert_eq!(world.scheduler.queue_count(), 88_000);
    expect("latency", world.worst_latency(|job| job.source % 30 > 2), ..=0.006);
}

#[test]
fn a_slow_endpoint_gets_more_calls_than_a_window_of_25_ms_allows() {
    let mut world = World::new(|_| answer(200, 200));
    (0..1000).for_each(|source| world.produce(source, 0, 60));
    world.run(6.0);
    expect("done", world.done_at(|_| true), ..=4.0);
}

#[test]
fn short_pauses_do_not_slow_the_calls_to_a_slow_endpoint() {
    // No reply is taken up in the first 40 ms of every 150.
    let mut world = World::new(|call| {
        let due = (call.at * 1000.0) as u64 + 200;
        answer(200, 200 + 40_u64.saturating_sub(due % 150))
    });
    (0..1000).for_each(|source| world.produce(source, 0, 60));
    world.run(12.0);
    expect("done", world.done_at(|_| true), ..=4.0);
}

#[test]
fn many_queues_do_not_flood_a_shared_bottleneck() {
    // One worker for all, such as a starved processor: 2 ms for each call.
    let mut free_at = 0.0_f64;
    let mut world = World::new(move |call| {
        free_at = free_at.max(call.at) + 0.002;
        answer(200, ((free_at - call.at) * 1000.0).ceil() as u64)
    });
    (0..1000).for_each(|source| world.produce(source, 0, 45));
    world.run(91.0);
    expect("most open", world.calls.iter().map(|call| call.open).max().unwrap().into(), ..=1024.0);
    expect("done", world.done_at(|_| true), ..=90.5);
}

#[test]
fn slow_endpoints_behind_one_bottleneck_do_not_fill_the_pool() {
    // One worker for all, with 1 ms for each call, and then 200 ms.
    let mut free_at = 0.0_f64;
    let mut world = World::new(move |call| {
        free_at = free_at.max(call.at) + 0.001;
        answer(200, ((free_at - call.at) * 1000.0).ceil() as u64 + 200)
    });
    (0..2000).for_each(|source| world.produce(source, 0, 20));
    world.run(42.0);
    assert_eq!(world.calls.len(), 40_000);
    expect("most open", world.calls.iter().map(|call| call.open).max().unwrap().into(), ..=6000.0);
    expect("done", world.done_at(|_| true), ..=41.0);
}

/// A Director that has room for 256 attempts at a time, of 20 ms each, takes 4 s to try each of these once.
const MANY: u32 = 50_000;

#[test]
fn a_destinations_turns_do_not_grow_with_its_queues() {
    let mut world = World::new(|call| if call.destination == 1 { answer(503, 20) } else { answer(200, 5) });
    world.scheduler.set_pauses(vec![Selector { source: None, destination: Some("d1".into()) }]);
    (1..=MANY).for_each(|source| world.produce(source, 1, 1));
    world.run(0.1);
    world.scheduler.set_pauses(Vec::new());
    world.run_with(1.0, 0.1, |world| world.produce(0, 0, 20));
    expect("latency", world.worst_latency(|job| job.source == 0), ..=0.07);
}

#[test]
fn a_sources_turns_do_not_grow_with_its_hosts() {
    let mut world = World::new(|call| if call.source == 1 { hang() } else { answer(200, 5) });
    let send = |world: &mut World, source, host| {
        let destination = Destination::Host(format!("h{host}.example.com").into());
        let entry = world.entry(source, host);
        world.scheduler.accept(&QueueKey { destination, ..key(source, 0) }, entry, None, None, world.now);
    };
    (1..=MANY).for_each(|host| send(&mut world, 1, host));
    world.run_with(2.0, 0.1, |world| send(world, 0, 0));
    expect("latency", world.worst_latency(|job| job.source == 0), ..=0.06);
}

#[test]
fn a_destination_that_hangs_for_any_number_of_sources_leaves_others_their_concurrency() {
    let capacity = Capacity { slots: 1024, ..CAPACITY };
    for (sources, jobs) in [(5000, 1), (200, 50), (5000, 4)] {
        let endpoint = |call: &super::world::Call| if call.source > 0 { hang() } else { answer(200, 50) };
        let mut world = World::with(Limits::default(), capacity, endpoint);
        (1..=sources).for_each(|source| world.produce(source, 1, jobs));
        world.run_with(25.0, 0.2, |world| world.produce(0, 0, 8));
        expect("latency", world.worst_latency(|job| job.source == 0), ..=0.11);
    }
}

#[test]
fn a_source_that_answers_passes_any_number_that_hang_at_its_destination() {
    let capacity = Capacity { slots: 1024, ..CAPACITY };
    let mut world =
        World::with(Limits::default(), capacity, |call| if call.source > 0 { hang() } else { answer(200, 5) });
    world.run_with(0.2, 0.2, |world| world.produce(0, 0, 1));
    (1..=5000).for_each(|source| world.produce(source, 0, 1));
    world.run(0.5);
    world.run_with(25.0, 0.2, |world| world.produce(0, 0, 1));
    expect("latency", world.worst_latency(|job| job.source == 0), ..=0.06);
}

#[test]
fn one_destinations_large_jobs_that_hang_leave_room_for_anothers() {
    let mut world = World::new(|call| if call.source > 0 { hang() } else { answer(200, 5) });
    world.size = 1 << 20;
    (1..100).for_each(|source| world.produce(source, 1, 10));
    world.run(0.5);
    world.size = 10 << 20;
    world.run_with(25.0, 0.5, |world| world.produce(0, 0, 1));
    expect("latency", world.worst_latency(|job| job.source == 0), ..=0.006);
}

#[test]
fn one_late_reply_does_not_put_a_healthy_queue_behind_those_that_hang() {
    let capacity = Capacity { slots: 100, ..CAPACITY };
    let mut world = World::with(Limits::default(), capacity, |call| match call.source {
        0 => answer(200, if (15.0..15.1).contains(&call.at) { 1500 } else { 5 }),
        _ => hang(),
    });
    (1..200).for_each(|source| world.produce(source, 1, 100));
    world.run_with(40.0, 2.5, |world| world.produce(0, 0, 1));
    expect("latency", world.worst_latency(|job| job.source == 0 && job.produced > 16.0), ..=0.006);
}

#[test]
fn queues_that_wake_only_to_wait_are_gone_through_in_slices() {
    let mut world = World::new(|_| answer(200, 5));
    world.scheduler.set_pauses(vec![Selector { source: None, destination: Some("d1".into()) }]);
    (1..=10_000).for_each(|source| world.produce(source, 1, 1));
    world.scheduler.poll(world.now, &mut Vec::new());
    assert!(world.scheduler.is_saturated());
    world.run(0.01);
    assert!(!world.scheduler.is_saturated());
    world.scheduler.set_settings(super::world::settings(Limits::default()), world.now);
    assert!(!world.scheduler.is_saturated(), "a reload that changes nothing for them wakes none");
}

#[test]
fn a_slow_queue_does_not_wait_behind_all_that_hang() {
    let capacity = Capacity { slots: 100, ..CAPACITY };
    let mut world =
        World::with(Limits::default(), capacity, |call| if call.source > 0 { hang() } else { answer(200, 2000) });
    (1..1000).for_each(|source| world.produce(source, 1, 100));
    world.run(300.0);
    world.run_with(100.0, 20.0, |world| world.produce(0, 0, 1));
    expect("latency", world.worst_latency(|job| job.source == 0), ..=13.0);
}

#[test]
fn a_queue_that_has_answered_goes_before_untried_ones_when_its_destination_is_full() {
    let capacity = Capacity { slots: 160, ..CAPACITY };
    let mut world = World::with(Limits::default(), capacity, |call| match call.source {
        0..=140 => answer(200, 500),
        _ => hang(),
    });
    (0..=140).for_each(|source| world.produce(source, 0, 1));
    world.run(2.0);
    (1..1000).chain([0]).for_each(|source| world.produce(source, 0, 1));
    world.run(5.0);
    expect("latency", world.worst_latency(|job| job.source == 0), ..=1.01);
}

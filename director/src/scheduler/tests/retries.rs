use std::time::Duration;

use centrifuge_schemas::Reason;
use centrifuge_schemas::control::Wait;
use centrifuge_schemas::settings::{Limits, Timing};

use super::world::{CAPACITY, Call, World, allowance, answer, answer_after, expect, key};
use crate::Outcome;
use crate::scheduler::backoff::backoff;
use crate::scheduler::{Capacity, Entry, RetryAt};

#[test]
fn backoff_stays_within_its_bounds_at_any_attempt() {
    for coefficient in [1.0, 2.0, 1e300] {
        let timing = Timing { backoff_coefficient: coefficient, ..Timing::default() };
        for attempt in [1, 2, 32, 64, 310, 100_000, u32::MAX] {
            let waits = [0.0, 0.5, 0.999].map(|jitter| backoff(&timing, attempt, jitter));
            assert!(waits.iter().all(|wait| (timing.backoff_min..=timing.backoff_max).contains(wait)), "{waits:?}");
            assert!(waits[0] > waits[2], "no jitter at attempt {attempt}");
        }
    }
}

#[test]
fn waits_double_until_the_attempts_are_exhausted() {
    let mut world = World::new(|_| answer(500, 1));
    world.timing.max_attempts = Some(6);
    world.produce(0, 0, 1);
    world.run(100.0);
    assert_eq!((world.calls.len(), world.archived(0, Reason::Exhausted)), (6, 1));
    for (pair, least) in world.calls.windows(2).zip([1.0, 2.0, 4.0, 8.0, 16.0]) {
        expect("wait", pair[1].at - pair[0].at, least..=least * 1.26);
    }
}

#[test]
fn retry_after_stops_the_whole_queue_and_no_other() {
    let mut world =
        World::new(|call| if call.job == 0 && call.attempt == 1 { answer_after(429, 5.0) } else { answer(200, 1) });
    world.produce(0, 0, 1);
    world.run(1.0);
    (0..2).for_each(|source| world.produce(source, 0, 1));
    world.run(1.0);
    assert_eq!(world.longest().waiting, Some(Wait::RetryAfter));
    world.run(10.0);
    assert!(world.calls[1..].iter().all(|call| (call.at >= 5.0) == (call.source == 0)));
    expect("done", world.done_at(|_| true), ..=5.5);
}

#[test]
fn an_endless_retry_after_lasts_until_the_job_expires() {
    let mut world = World::new(|call| if call.job == 0 { answer_after(429, 1e18) } else { answer(200, 1) });
    world.timing.expire_after = Duration::from_secs(60);
    world.produce(0, 0, 1);
    world.run(30.0);
    world.produce(0, 0, 1);
    world.run(31.0);
    assert_eq!((world.calls.len(), world.archived(0, Reason::Expired)), (2, 1));
    expect("the next job", world.done_at(|job| job.produced > 0.0), 60.0..=60.5);
}

#[test]
fn a_recovery_brings_retries_forward() {
    let mut world = World::new(|call| answer(if call.at < 1000.0 { 500 } else { 200 }, 1));
    world.produce(0, 0, 5);
    world.run(1001.0);
    assert_eq!(world.longest().waiting, Some(Wait::Backoff));
    world.produce(0, 0, 1);
    world.run(2.0);
    expect("done", world.done_at(|_| true), ..=1002.0);
}

#[test]
fn a_job_that_arrives_under_a_retry_after_keeps_it() {
    let mut world = World::new(|_| answer(200, 1));
    let (mut entry, at) = (world.entry(0, 0), world.now + Duration::from_secs(30));
    entry.attempts = 3;
    world.scheduler.accept(&key(0, 0), entry, Some(RetryAt { due: at, not_before: Some(at) }), None, world.now);
    world.run(31.0);
    assert!(matches!(world.calls[..], [call] if call.at == 30.0 && call.attempt == 4));
}

#[test]
fn jobs_that_always_fail_among_good_ones_keep_their_backoff() {
    let mut world = World::new(|call| answer(if call.job < 5 { 500 } else { 200 }, 1));
    world.produce(0, 0, 5);
    world.run_with(600.0, 2.0, |world| world.produce(0, 0, 1));
    expect("attempts", world.calls.iter().map(|call| call.attempt).max().unwrap().into(), ..=18.0);
}

#[test]
fn a_refusal_is_final_and_slows_nothing() {
    let mut world = World::new(|_| answer(404, 1));
    world.produce(0, 0, 10_000);
    world.run(1.0);
    assert_eq!((world.calls.len(), world.archived(0, Reason::Refused)), (10_000, 10_000));
    assert_eq!(world.longest().last_error.unwrap().status, Some(404));
}

#[test]
fn one_success_brings_no_retry_forward_while_others_are_due() {
    let mut world = World::new(|call| answer(if call.job == 5 { 200 } else { 500 }, 1));
    world.produce(0, 0, 5);
    world.run(1001.0);
    world.produce(0, 0, 1);
    for _ in 0..1000 {
        let entry = Entry { attempts: 1, ..world.entry(0, 0) };
        world.scheduler.accept(
            &key(0, 0),
            Entry { created_at: world.now + Duration::from_secs(1), ..entry },
            None,
            None,
            world.now,
        );
    }
    world.run(2.0);
    assert!(world.calls.iter().all(|call| call.job >= 5 || call.at < 1001.0));
}

#[test]
fn retries_get_their_turns_in_a_director_that_is_saturated() {
    let capacity = Capacity { window: 10, ..CAPACITY };
    let mut world = World::with(Limits::default(), capacity, |call| {
        answer(if call.attempt == 1 && (call.at < 0.04 || call.job % 19 == 0) { 500 } else { 200 }, 10)
    });
    (0..40).for_each(|source| world.produce(source, 0, 500));
    world.run(15.0);
    let failed = world.calls.iter().filter(|call| call.status == 500 && call.at < 10.0);
    expect(
        "retries left behind",
        failed.filter(|call| world.jobs[call.job].delivered.is_none()).count() as f64,
        ..=0.0,
    );
}

/// The Director's cores take 5,000 attempts a second, in turn. `fails` says which of them get a 503.
fn on_few_cores(fails: fn(&Call) -> bool) -> World {
    let mut free_at = 0.0_f64;
    World::new(move |call| {
        free_at = free_at.max(call.at) + 0.0002;
        let queued = Duration::from_secs_f64(free_at - call.at);
        Outcome { queued, latency: queued, ..answer(if fails(call) { 503 } else { 200 }, 0) }
    })
}

#[test]
fn a_backlog_of_retries_takes_only_the_spare_capacity() {
    let mut world = on_few_cores(|call| call.destination == 1 && call.at < 20.0);
    world.timing.backoff_max = Duration::from_secs(5);
    (1..=5000).for_each(|source| world.produce(source, 1, 10));
    world.run_with(45.0, 0.002, |world| world.produce(0, 0, 1));
    let others = world.jobs.iter().filter(|job| job.destination == 0 && (20.0..44.0).contains(&job.produced));
    let slow = others.filter(|job| job.delivered.unwrap() - job.produced > 0.02).count();
    expect("the others' jobs that took over 20 ms, of 12,000", slow as f64, ..=120.0);
    expect("caught up", world.done_at(|job| job.destination == 1), ..=42.0);
}

#[test]
fn first_attempts_that_crowd_each_other_do_not_starve_the_retries() {
    let mut world = on_few_cores(|call| call.attempt == 1 && call.job % 4 == 0);
    (0..8).for_each(|source| world.produce(source, source, 12_000));
    world.run(15.0);
    let failed = world.calls.iter().filter(|call| call.status == 503 && call.at < 10.0);
    let left = failed.filter(|call| world.jobs[call.job].delivered.is_none()).count();
    expect("retries left behind", left as f64, ..=0.0);
}

#[test]
fn a_failing_source_beside_a_healthy_one_keeps_its_backoff() {
    let mut world = World::new(|call| answer(if call.source == 0 { 500 } else { 200 }, 1));
    world.produce(0, 0, 80);
    world.run_with(3600.0, 4.0, |world| world.produce(1, 0, 1));
    expect("attempts", world.calls.iter().map(|call| call.attempt).max().unwrap().into(), ..=22.0);
}

#[test]
fn a_busy_sources_429s_do_not_slow_the_retries_of_another() {
    let mut allowed = allowance(20.0, 2.0);
    let mut world = World::new(move |call| match (call.source, call.attempt) {
        (0..20, _) => answer(if allowed(call.at) { 200 } else { 429 }, 5),
        (_, 1) if call.job % 2 == 0 => answer(500, 5),
        _ => answer(200, 5),
    });
    (0..20).for_each(|source| world.produce(source, 0, 2000));
    world.run(20.0);
    world.run_with(20.0, 0.002, |world| world.produce(20, 0, 1));
    world.run(40.0);
    expect("latency", world.worst_latency(|job| job.source == 20), 1.0..=5.0);
}

//! Batches, and attempts that fail before the endpoint.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::batch::Batch;
use centrifuge_schemas::control::Wait;
use centrifuge_schemas::settings::{DestinationSettings, Limits, Rate, Settings};
use centrifuge_schemas::{Job, Reason, Selector};

use super::world::*;
use crate::{Failure, Outcome};

fn batched(batch: Batch, limits: Limits, endpoint: impl FnMut(&Call) -> Outcome + 'static) -> World {
    let (mut world, destination) =
        (World::new(endpoint), DestinationSettings { batch: Some(batch.into()), limits, ..Default::default() });
    let settings = Settings { destinations: [("d0".into(), destination.into())].into(), ..Settings::default() };
    world.scheduler.set_settings(Arc::new(settings), world.now);
    world
}

fn usual() -> World {
    batched(Batch::default(), Limits::default(), |_| answer(200, 10))
}

fn sizes(world: &World) -> Vec<usize> {
    world.batches.iter().map(Vec::len).collect()
}

fn undelivered(world: &World) -> Vec<usize> {
    (0..world.jobs.len()).filter(|job| world.jobs[*job].delivered.is_none()).collect()
}

#[test]
fn a_batch_goes_when_it_is_full_or_its_oldest_job_has_waited() {
    let mut world = usual();
    world.produce(0, 0, 230);
    world.run(0.5);
    assert_eq!((sizes(&world), world.longest().waiting), (vec![100, 100], Some(Wait::Batch)));
    world.produce(0, 0, 5);
    world.produce(1, 0, 1);
    world.run(5.0);
    assert_eq!(sizes(&world), [100, 100, 35, 1]);
    assert_eq!([world.calls[2].at, world.calls[3].at], [1.0, 1.5]);
    assert_eq!(world.scheduler.waiting_bytes(), 0);
}

#[test]
fn a_batch_is_full_by_its_bytes_too_and_waits_for_no_job_to_expire() {
    let mut world = usual();
    world.size = (300 << 10) + Job::FIXED_SIZE as u32;
    world.timing.expire_after = Duration::from_millis(400);
    world.produce(0, 0, 7);
    world.run(5.0);
    assert_eq!((sizes(&world), world.calls[1].at, world.calls[2].at), (vec![3, 3, 1], 0.0, 0.2));
}

#[test]
fn halving_finds_the_bad_job_whatever_max_attempts_is() {
    for (status, bad) in [(400, 0), (413, 37), (422, 99)] {
        let mut world = usual();
        (world.bad, world.timing.max_attempts) = ((vec![bad], status), Some(1));
        world.produce(0, 0, 100);
        world.run(1.0);
        assert_eq!((undelivered(&world), world.archived(0, Reason::Refused)), (vec![bad], 1));
        expect("requests", world.calls.len() as f64, 13.0..=15.0);
        assert!(world.batches.contains(&vec![bad]));
    }
}

#[test]
fn another_refusal_is_of_the_whole_batch() {
    let mut world = usual();
    world.bad = (vec![5], 404);
    world.produce(0, 0, 100);
    world.run(5.0);
    assert_eq!((world.calls.len(), world.archived(0, Reason::Refused)), (1, 100));
}

#[test]
fn an_endpoint_that_refuses_everything_gets_halves_only_within_the_retry_budget() {
    let mut world = batched(Batch::default(), Limits::default(), |_| answer(400, 10));
    world.produce(0, 0, 2_000);
    world.run(30.0);
    expect("requests in 30 s", world.calls.len() as f64, 300.0..700.0);
    world.run(600.0);
    assert_eq!((world.calls.len(), world.archived(0, Reason::Refused)), (20 * 199, 2_000));
}

#[test]
fn a_failed_batch_is_tried_again_whole_and_is_halved_only_while_others_succeed() {
    let mut world =
        batched(Batch::default(), Limits::default(), |call| answer(if call.at < 100.0 { 503 } else { 200 }, 10));
    world.produce(0, 0, 100);
    world.run(300.0);
    assert!(world.calls.len() > 5 && sizes(&world).iter().all(|size| *size == 100), "{:?}", sizes(&world));

    let mut world = usual();
    world.bad = (vec![42], 500);
    world.run_with(1_800.0, 5.0, |world| world.produce(0, 0, 100));
    assert_eq!(undelivered(&world), [42]);
}

#[test]
fn a_job_that_causes_500_is_found_in_a_quiet_queue_and_an_outage_takes_only_one_batch_apart() {
    for max_attempts in [None, Some(1)] {
        let mut world = usual();
        (world.bad, world.timing.max_attempts) = ((vec![42], 500), max_attempts);
        world.produce(0, 0, 100);
        world.run(120.0);
        assert_eq!(undelivered(&world), [42]);
    }
    let mut world =
        batched(Batch::default(), Limits::default(), |call| answer(if call.at < 300.0 { 500 } else { 200 }, 10));
    world.produce(0, 0, 2_000);
    world.run(1_200.0);
    let delivering = world.calls.iter().filter(|call| call.status == 200).count();
    assert!(undelivered(&world).is_empty() && delivering <= 100 + 19, "{delivering}");
}

#[test]
fn a_job_that_lines_up_ends_the_wait_of_the_one_before() {
    let mut world = usual();
    world.produce_ordered("key", 1, false);
    world.run(0.2);
    world.produce_ordered("key", 1, false);
    world.run(0.1);
    assert_eq!(world.calls[0].at, 0.2);
}

#[test]
fn limits_count_requests() {
    let mut world =
        batched(Batch::default(), Limits { rate: Some(Rate(5.0)), ..Limits::default() }, |_| answer(200, 10));
    world.produce(0, 0, 5_000);
    world.run(20.0);
    expect("requests in a second", busiest(&world.calls, 1.0), 4.0..=5.0);
    expect("seconds for all", world.done_at(|_| true), 9.0..11.0);
}

#[test]
fn a_batch_has_one_job_of_a_key_and_a_line_does_not_wait_for_it_to_fill() {
    let mut world = batched(Batch::default(), Limits::default(), |call| {
        answer(if call.job % 7 == 3 && call.attempt == 1 { 500 } else { 200 }, 10)
    });
    world.bad = (vec![11], 422);
    (0..30).for_each(|key| world.produce_ordered(&key.to_string(), 10, false));
    world.run(60.0);
    assert_eq!((undelivered(&world), world.batches[0].len(), world.calls[0].at), (vec![11], 30, 0.0));
    for key in 0..30 {
        let of_key = |batch: &Vec<usize>| Vec::from_iter(batch.iter().copied().filter(|job| job / 10 == key));
        assert!(world.batches.iter().all(|batch| of_key(batch).len() <= 1));
        assert!(world.batches.iter().flat_map(of_key).is_sorted(), "key {key}");
    }
}

#[test]
fn a_cancel_reaches_every_job_of_a_batch_that_is_open() {
    let mut world = batched(Batch::default(), Limits::default(), |_| answer(400, 500));
    world.produce(0, 0, 100);
    world.run(0.1);
    world.scheduler.cancel(&Selector::default());
    world.run(5.0);
    assert_eq!((world.calls.len(), world.archived(0, Reason::Cancelled)), (1, 100));
}

#[test]
fn a_token_server_or_a_proxy_that_fails_uses_up_no_attempts() {
    for failure in [Failure::Token, Failure::Proxy] {
        let mut world = World::new(move |call| match call.attempt {
            ..=5 => Outcome { latency: Duration::from_millis(1), ..Outcome::from_failure(failure, "down".into()) },
            _ => answer(500, 10),
        });
        world.timing.max_attempts = Some(2);
        world.produce(0, 0, 1);
        world.run(600.0);
        assert_eq!((world.calls.len(), world.archived(0, Reason::Exhausted)), (7, 1));
    }
}

//! The lines of order keys.

use std::collections::BTreeSet;
use std::time::Duration;

use centrifuge_schemas::control::Wait;
use centrifuge_schemas::order::{KeyHash, Rank, Slot};
use centrifuge_schemas::settings::Limits;
use centrifuge_schemas::{Reason, Selector};

use super::world::*;
use crate::scheduler::{Capacity, Generation};

fn hash(order_key: &str) -> KeyHash {
    KeyHash::of(&key(0, 0), order_key)
}

fn calls(world: &World, jobs: std::ops::Range<usize>) -> Vec<usize> {
    world.calls.iter().map(|call| call.job).filter(|job| jobs.contains(job)).collect()
}

#[test]
fn a_job_that_fails_holds_back_only_its_key_until_it_succeeds_or_is_given_up() {
    let mut world = World::new(|call| match (call.job, call.attempt) {
        (0, 1..=2) => answer(503, 10),
        (1, _) => answer(400, 10),
        _ => answer(200, 10),
    });
    world.produce_ordered("stuck", 3, false);
    world.produce_ordered("other", 3, false);
    world.produce(0, 0, 3);
    world.run(0.2);
    assert_eq!((calls(&world, 0..3), calls(&world, 3..6), calls(&world, 6..9).len()), (vec![0], vec![3, 4, 5], 3));
    let (queue, third) = (world.longest(), Rank { key: hash("stuck"), sequence: 2 });
    let first = world.scheduler.keys().earlier_job(&key(0, 0), third, &[Generation(0)]).first.unwrap();
    assert_eq!((queue.length, queue.behind, queue.waiting_for, first.0), (3, 2, Some(first.1), 0));
    world.run(60.0);
    assert_eq!(calls(&world, 0..3), [0, 0, 0, 1, 2]);
    assert_eq!(world.scheduler.waiting_bytes(), 0);
    world.run(3_600.0);
    assert_eq!(world.scheduler.queue_count(), 0);
}

#[test]
fn a_job_expires_behind_another_and_the_next_follows_one_that_has_expired() {
    let mut world = World::new(|call| answer(if call.job == 0 { 503 } else { 200 }, 10));
    for seconds in [20, 5, 600] {
        world.timing.expire_after = Duration::from_secs(seconds);
        world.produce_ordered("key", 1, false);
    }
    world.run(10.0);
    assert_eq!((world.archived(0, Reason::Expired), calls(&world, 1..3)), (1, vec![]));
    world.run(15.0);
    assert_eq!((world.archived(0, Reason::Expired), calls(&world, 1..3)), (2, vec![2]));
}

#[test]
fn a_cancel_takes_the_whole_line_and_the_key_then_goes_on() {
    let mut world = World::new(|call| answer(if call.job == 0 { 503 } else { 200 }, 10));
    world.produce_ordered("key", 5, false);
    world.run(0.1);
    assert_eq!(world.scheduler.cancel(&Selector::default()), 5);
    world.produce_ordered("key", 1, false);
    world.run(1.0);
    assert_eq!((world.archived(0, Reason::Cancelled), calls(&world, 1..6)), (5, vec![5]));
}

#[test]
fn blocked_jobs_wait_whatever_ends_before_them_and_forgotten_keys_stay_live() {
    let mut world = World::new(|_| answer(200, 10));
    world.produce_ordered("one", 1, false);
    world.produce_ordered("one", 2, true);
    world.produce_ordered("two", 1, true);
    world.run(5.0);
    assert_eq!((calls(&world, 0..4), world.longest().waiting), (vec![0], Some(Wait::EarlierJob)));
    assert!(world.scheduler.oldest_age(world.now) > Duration::from_secs(4) && world.longest().oldest_at.is_some());
    let still_blocked = world.scheduler.keys().unblock(Generation(0), |key| key == hash("two"));
    world.run(5.0);
    assert_eq!((calls(&world, 0..4), still_blocked), (vec![0, 1, 2], [Slot::of(&key(0, 0))].into()));
    world.scheduler.forget(Generation(0));
    world.run(5.0);
    assert_eq!(world.scheduler.keys().live(Generation(0), &BTreeSet::new()), [hash("two")]);
    world.scheduler.keys().forget(Generation(0));
    assert_eq!(world.scheduler.keys().live(Generation(0), &BTreeSet::new()), []);
}

#[test]
fn the_longest_line_overflows_from_its_end() {
    let mut world = World::with(Limits::default(), Capacity { jobs: 100, ..CAPACITY }, |_| answer(200, 500));
    world.produce_ordered("long", 150, false);
    (0..8).for_each(|key| world.produce_ordered(&key.to_string(), 5, false));
    world.run(120.0);
    let delivered = calls(&world, 0..150);
    assert!((10..=70).contains(&delivered.len()) && delivered.iter().copied().eq(0..delivered.len()));
    assert_eq!((world.archived(0, Reason::Overflow), calls(&world, 150..190).len()), (150 - delivered.len(), 40));
}

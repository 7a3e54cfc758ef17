use std::time::Duration;

use centrifuge_schemas::control::{QueueQuery, Wait};
use centrifuge_schemas::settings::{Limits, Rate};
use centrifuge_schemas::{Reason, Selector};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::world::{CAPACITY, World, answer, answer_after, expect, hang, key, settings};
use crate::scheduler::{Capacity, Exit, Generation};

fn source(number: u32) -> Selector {
    Selector { source: Some(format!("s{number}").into()), destination: None }
}

#[test]
fn a_pause_holds_until_it_is_lifted_and_expiry_runs_meanwhile() {
    let mut world = World::new(|_| answer(200, 1));
    world.scheduler.set_pauses(vec![source(0)]);
    world.timing.expire_after = Duration::from_secs(10);
    world.run_with(12.0, 6.0, |world| (0..2).for_each(|source| world.produce(source, 0, 3)));
    assert!(world.calls.iter().all(|call| call.source == 1));
    assert_eq!((world.archived(0, Reason::Expired), world.longest().waiting), (3, Some(Wait::Paused)));
    world.scheduler.set_pauses(Vec::new());
    world.run(0.1);
    assert_eq!(world.calls.len(), 9);
}

#[test]
fn a_job_waits_for_its_destination_to_be_configured() {
    let mut world = World::new(|_| answer(200, 1));
    world.scheduler.set_settings(Default::default(), world.now);
    world.produce(0, 0, 1);
    world.run(60.0);
    assert_eq!(world.longest().waiting, Some(Wait::UnknownDestination));
    world.scheduler.set_settings(settings(Limits::default()), world.now);
    world.run(0.1);
    expect("done", world.done_at(|_| true), 60.0..);
}

#[test]
fn a_full_director_sheds_from_the_longest_held_queue_only() {
    let capacity = Capacity { jobs: 10_000, ..CAPACITY };
    let mut world =
        World::with(Limits::default(), capacity, |call| if call.source < 2 { hang() } else { answer(200, 1) });
    [(0, 9000), (1, 500)].into_iter().for_each(|(source, jobs)| world.produce(source, 0, jobs));
    world.run(2.0);
    world.produce(2, 0, 5000);
    world.scheduler.shed(world.now);
    world.run(2.0);
    expect("shed", world.archived(0, Reason::Overflow) as f64, 4400.0..=4600.0);
    assert_eq!(world.archived(1, Reason::Overflow) + world.archived(2, Reason::Overflow), 0);
}

#[test]
fn bytes_overflow_from_the_held_queue_that_has_most_of_them() {
    let mut world = World::new(|_| answer(503, 1));
    world.scheduler.set_room(10_000_000, 10_000_000);
    world.produce(1, 0, 200);
    world.size = 100_000;
    world.run_with(10.0, 0.1, |world| world.produce(0, 0, 5));
    world.run(1.0);
    expect("shed", world.archived(0, Reason::Overflow) as f64, 405.0..=412.0);
    expect("waiting", world.scheduler.waiting_bytes() as f64, 9.7e6..=10e6);
    assert_eq!(world.archived(1, Reason::Overflow), 0);
    let long = |world: &World| [0, 1].map(|source| world.scheduler.has_long_queue([key(source, 0)].iter(), world.now));
    assert_eq!(long(&world), [true, false]);
    world.scheduler.forget(Generation(0));
    assert_eq!(long(&world), [true, false], "while its jobs are moved");
    world.run(11.0);
    assert_eq!(long(&world), [false, false]);
}

#[test]
fn small_jobs_overflow_by_their_histories() {
    let mut world = World::new(|_| answer(503, 1));
    world.scheduler.set_room(200_000, 200_000);
    world.size = 500;
    world.produce(0, 0, 100);
    world.run(120.0);
    expect("shed", world.archived(0, Reason::Overflow) as f64, 50.0..=99.0);
}

#[test]
fn a_director_that_is_itself_the_bottleneck_stays_full() {
    let mut world = World::with(Limits::default(), Capacity { jobs: 1000, ..CAPACITY }, |_| answer(200, 1));
    world.scheduler.set_pauses(vec![source(1)]);
    world.produce(1, 0, 100);
    world.run(0.1);
    world.produce(0, 0, 5000);
    world.scheduler.shed(world.now);
    assert!(world.scheduler.is_full());
    world.run(2.0);
    expect("done", world.done_at(|job| job.source == 0), ..=2.0);
    assert_eq!(world.archived(1, Reason::Overflow), 0);
}

#[test]
fn cancel_takes_waiting_jobs_and_those_whose_open_attempt_fails() {
    let mut world = World::new(|_| hang());
    (0..2).for_each(|source| world.produce(source, 0, 20));
    world.run(1.0);
    assert_eq!(world.scheduler.cancel(&source(0)), 12);
    world.run(10.0);
    assert_eq!((world.archived(0, Reason::Cancelled), world.archived(1, Reason::Cancelled)), (20, 0));
}

#[test]
fn retry_makes_waiting_jobs_due() {
    let mut world = World::new(|call| if call.attempt == 1 { answer_after(503, 3000.0) } else { answer(200, 1) });
    (0..2).for_each(|source| world.produce(source, 0, 3));
    world.run(10.0);
    assert_eq!(world.scheduler.retry(&source(0)), 3);
    world.run(1.0);
    expect("done", world.done_at(|job| job.source == 0), ..=11.0);
    assert_eq!(world.calls.len(), 9);
}

#[test]
fn cycling_forgets_the_old_jobs_but_not_what_the_queue_has_learned() {
    let mut world = World::new(|call| if call.at < 1.0 { answer_after(429, 30.0) } else { answer(200, 1) });
    world.produce(0, 0, 20);
    world.run(2.0);
    world.generation = Generation(1);
    world.scheduler.begin(Generation(1));
    world.scheduler.forget(Generation(0));
    world.produce(0, 0, 1);
    world.run(40.0);
    assert!(world.jobs[..20].iter().all(|job| job.left == Some(Exit::Forgotten)));
    expect("the new job", world.done_at(|job| job.produced > 0.0), 30.0..=31.0);
}

#[test]
fn the_longest_of_many_queues_are_listed_and_found() {
    let mut world = World::new(|_| hang());
    (0..3000)
        .for_each(|source| world.produce(source, source % 7, 1 + source as usize % 1000 / 990 * source as usize / 100));
    let names = |query| world.queues(query).iter().map(|queue| queue.source.to_string()).collect::<Vec<_>>();
    assert_eq!(names(QueueQuery { limit: 2, ..QueueQuery::default() }), ["s2990", "s2991"]);
    assert_eq!(names(QueueQuery { limit: 9, search: Some("S1234".into()), ..QueueQuery::default() }), ["s1234"]);
}

/// Whatever happens, every job leaves exactly once and nothing stays behind.
#[test]
fn after_any_mix_of_events_everything_converges() {
    for seed in 0..20 {
        let (mut chance, mut events) = (SmallRng::seed_from_u64(seed), SmallRng::seed_from_u64(!seed));
        let capacity = Capacity { slots: 64, window: 8, jobs: 2000, ..CAPACITY };
        let mut world = World::with(Limits::default(), capacity, move |call| match chance.random_range(0..40) {
            _ if call.at > 60.0 => answer(200, 5),
            0 => hang(),
            1 => answer_after(429, 3.0),
            2 => answer(404, 1),
            3..15 => answer(500, 30),
            _ => answer(200, chance.random_range(1..1500)),
        });
        world.run_with(60.0, 0.25, |world| disturb(world, &mut events));
        world.scheduler.set_pauses(Vec::new());
        world.run(3000.0);
        assert!(world.jobs.iter().all(|job| job.delivered.is_some() != job.left.is_some()), "seed {seed}");
        assert!(world.jobs.iter().all(|job| job.left != Some(Exit::Archive(Reason::Expired))), "seed {seed}");
        let scheduler = &world.scheduler;
        assert_eq!(
            (scheduler.queues.jobs, scheduler.waiting_bytes(), scheduler.next_deadline(true)),
            (0, 0, None),
            "seed {seed}"
        );
    }
}

fn disturb(world: &mut World, chance: &mut SmallRng) {
    let who = chance.random_range(0..12);
    match chance.random_range(0..30) {
        0 => world.scheduler.set_pauses(vec![source(who)]),
        1 => drop(world.scheduler.cancel(&source(who))),
        2 => drop(world.scheduler.retry(&source(who))),
        3 => {
            let rate = chance.random_bool(0.5).then_some(Rate(50.0));
            let max_concurrency = chance.random_bool(0.5).then(|| chance.random_range(1..30));
            world.scheduler.set_settings(
                settings(Limits { rate, max_concurrency, rate_per_source: rate, ..Limits::default() }),
                world.now,
            );
        }
        4 if who < 3 => {
            let old = std::mem::replace(&mut world.generation, Generation(world.jobs.len() as u32 + 1));
            world.scheduler.begin(world.generation);
            world.run(1.0);
            world.scheduler.forget(old);
            world.produce(who, 0, 1);
        }
        _ => world.produce(who, chance.random_range(0..2), chance.random_range(1..40)),
    }
}

#[test]
fn a_queue_overflows_whose_endpoint_answers_well_but_too_slowly() {
    let capacity = Capacity { slots: 16, jobs: 1000, ..CAPACITY };
    let mut world = World::with(Limits::default(), capacity, |_| answer(200, 500));
    world.produce(0, 0, 2000);
    world.run(7.0);
    assert!(!world.scheduler.is_full() && world.archived(0, Reason::Overflow) > 0);
}

#[test]
fn a_hanging_queue_starts_no_job_of_a_jobdb_that_is_being_let_go() {
    let mut world = World::new(|_| hang());
    world.produce(0, 0, 20);
    world.run(2.0);
    world.scheduler.begin(Generation(1));
    world.run(20.0);
    assert_eq!((world.calls.len(), world.scheduler.open_attempts(Generation(0))), (8, (false, false)));
}

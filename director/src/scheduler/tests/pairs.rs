use std::sync::Arc;

use centrifuge_cluster::sources::Update;
use centrifuge_schemas::pair::{Disabled, DisabledBy, LoadedPair, Pair, PairSettings, SourceChange};
use centrifuge_schemas::settings::{Limits, Rate};
use centrifuge_schemas::{Overrides, Reason, Timestamp};

use super::world::{CAPACITY, World, answer, busiest, expect, key};
use crate::scheduler::Exit;

fn own() -> PairSettings {
    PairSettings { url: Some("https://shop.example/".into()), ..PairSettings::default() }
}

fn tell(world: &mut World, changes: Vec<SourceChange>, hold: Option<String>) {
    world.scheduler.update_pairs(Update { changes, hold, problem: None }, Default::default(), world.now);
}

/// The pair of this source and destination 0.
fn set(world: &mut World, source: u32, pair: Pair, settings: Option<PairSettings>) {
    let own = settings.as_ref().is_some_and(|settings| settings.url.is_some());
    let pair = Pair { source: key(source, 0).source, name: "d0".into(), own, ..pair };
    tell(world, vec![SourceChange::Pair(Arc::new(LoadedPair { pair, settings }))], None);
}

#[test]
fn a_pairs_limits_hold_for_its_queue_alone() {
    let limits = Limits { rate_per_source: Some(Rate(10.0)), ..Limits::default() };
    let mut world = World::with(limits, CAPACITY, |_| answer(200, 100));
    set(&mut world, 1, Pair::default(), Some(PairSettings { rate: Some(Rate(50.0)), ..PairSettings::default() }));
    set(
        &mut world,
        2,
        Pair::default(),
        Some(PairSettings { lowered_rate: Some(Rate(5.0)), ..PairSettings::default() }),
    );
    set(&mut world, 3, Pair::default(), Some(PairSettings { max_concurrency: Some(2), ..own() }));
    (0..4).for_each(|source| world.produce(source, 0, 1000));
    world.run(10.0);
    for (source, limit) in [(0, 10.0), (1, 50.0), (2, 5.0), (3, 20.0)] {
        let calls = world.calls.iter().filter(|call| call.source == source);
        expect("the share of its limit", busiest(calls, 8.0) / 8.0 / limit, 0.9..=1.03);
    }
}

#[test]
fn a_queue_leaves_a_shared_destinations_limit_once_it_has_a_url_of_its_own() {
    let mut world = World::with(Limits { rate: Some(Rate(10.0)), ..Limits::default() }, CAPACITY, |_| answer(200, 300));
    (0..2).for_each(|source| world.produce(source, 0, 300));
    world.run(2.0);
    set(&mut world, 1, Pair::default(), Some(own()));
    world.run(40.0);
    expect("the time of its own", world.done_at(|job| job.source == 1), ..=8.0);
    expect("the other's", world.done_at(|job| job.source == 0), 29.0..=33.0);
}

#[test]
fn a_new_url_ends_the_backoff_of_that_pair_and_no_other() {
    let mut world = World::new(|call| answer(if call.at < 600.0 { 503 } else { 200 }, 1));
    for source in 0..2 {
        set(&mut world, source, Pair::default(), Some(own()));
        world.produce(source, 0, 1);
    }
    world.run(600.0);
    set(&mut world, 1, Pair::default(), Some(PairSettings { url: Some("https://new.example/".into()), ..own() }));
    world.run(2.0);
    assert_eq!([0, 1].map(|job| world.jobs[job].delivered.is_some()), [false, true]);
}

#[test]
fn no_job_goes_out_for_a_pair_that_is_disabled_removed_unreadable_or_erased() {
    let mut world = World::new(|call| answer(if call.at < 1.0 { 503 } else { 200 }, 500));
    (0..4).for_each(|source| world.produce(source, 0, 50));
    world.run(0.1);
    let (now, calls) = (world.now, world.calls.len());
    set(
        &mut world,
        0,
        Pair { disabled: Some(Disabled { at: now, cause: DisabledBy::Request }), ..Pair::default() },
        Some(own()),
    );
    set(&mut world, 1, Pair { removed_at: Some(now), ..Pair::default() }, None);
    set(&mut world, 2, Pair::default(), None);
    tell(&mut world, vec![SourceChange::Erased(key(3, 0).source, Timestamp::NEVER)], None);
    world.run(5.0);
    assert_eq!(world.calls.len(), calls);
    (0..4).for_each(|source| world.produce(source, 0, 1));
    world.run(5.0);
    assert_eq!([0, 1, 2].map(|source| world.archived(source, Reason::Disabled)), [51, 50, 0]);
    assert_eq!(world.jobs.iter().filter(|job| job.left == Some(Exit::Erased)).count(), 51);
    // The config still has the removed pair's name.
    assert_eq!(Vec::from_iter(world.calls[calls..].iter().map(|call| call.source)), [1]);
}

#[test]
fn jobs_wait_while_a_change_is_known_to_be_missing() {
    let mut world = World::new(|_| answer(200, 1));
    tell(&mut world, Vec::new(), Some("the catalog is down".into()));
    world.produce(0, 0, 1);
    world.run(5.0);
    tell(&mut world, Vec::new(), None);
    world.run(1.0);
    expect("its delivery", world.done_at(|_| true), 5.0..=5.1);
}

#[test]
fn a_pairs_expiry_holds_for_its_queue_alone() {
    let mut world = World::new(|_| answer(200, 1));
    let (configured, short) = (world.scheduler.expire_after(&key(0, 0)), std::time::Duration::from_secs(7));
    let overrides = Overrides { expire_after: Some(short), ..Overrides::default() };
    set(&mut world, 1, Pair::default(), Some(PairSettings { overrides, ..own() }));
    assert_eq!([0, 1].map(|source| world.scheduler.expire_after(&key(source, 0))), [configured, short]);
}

use std::collections::{BTreeMap, BTreeSet};

use centrifuge_cluster::home;
use centrifuge_schemas::control::{Demand, DestinationDemand, DestinationShare, QueueDemand};
use centrifuge_schemas::{Destination, QueueKey};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::split::{MAX_SPLIT_QUEUES, SPLIT_QUEUE_TURNS, Split, split};

/// Demand for 1,000 attempts a second.
fn rate(rate: f64, held_queues: u32) -> DestinationDemand {
    DestinationDemand { rate_limit: Some(1000.0), rate, held_queues, ..DestinationDemand::default() }
}

fn slots(limit: u32, in_flight: u32, held_queues: u32) -> DestinationDemand {
    DestinationDemand { max_concurrency: Some(limit), in_flight, held_queues, ..DestinationDemand::default() }
}

/// Directors `d0`, `d1` and so on.
fn fleet(wants: impl IntoIterator<Item = DestinationDemand>) -> BTreeMap<String, Demand> {
    let demand = |want| Demand { takes_jobs: true, destinations: [("crm".into(), want)].into(), queues: Vec::new() };
    wants.into_iter().enumerate().map(|(index, want)| (format!("d{index}"), demand(want))).collect()
}

fn crm(split: &Split) -> Vec<DestinationShare> {
    split.values().map(|shares| shares.destinations["crm"]).collect()
}

fn percents(demands: &BTreeMap<String, Demand>) -> Vec<u32> {
    crm(&split(demands, &Split::new(), 0)).iter().map(|share| (share.rate * 100.0).round() as u32).collect()
}

fn slot_counts(split: &Split) -> Vec<u32> {
    crm(split).iter().map(|share| share.slots).collect()
}

#[test]
fn a_lone_director_gets_the_whole_of_each_limit() {
    let want = DestinationDemand { max_concurrency: Some(7), ..rate(3.0, 0) };
    assert_eq!(crm(&split(&fleet([want]), &Split::new(), 0)), [DestinationShare { rate: 1.0, slots: 7 }]);
}

#[test]
fn when_nobody_is_held_the_split_is_as_even_as_use_allows() {
    assert_eq!(percents(&fleet([rate(0.0, 0), rate(100.0, 0), rate(200.0, 0), rate(0.0, 0)])), [25; 4]);
    assert_eq!(percents(&fleet([rate(0.0, 0), rate(700.0, 0), rate(0.0, 0)])), [11, 78, 11]);
}

#[test]
fn a_backlog_gets_all_that_others_do_not_need() {
    assert_eq!(percents(&fleet([rate(0.0, 0), rate(10.0, 1), rate(0.0, 0)])), [1, 98, 1]);
    assert_eq!(percents(&fleet([rate(100.0, 0), rate(500.0, 400)])), [12, 88]);
    let crowd = fleet((0..50).map(|index| rate(0.0, u32::from(index == 0))));
    assert_eq!(percents(&crowd)[0], 95);
}

#[test]
fn backlogs_share_by_their_queues() {
    assert_eq!(percents(&fleet([rate(500.0, 1), rate(500.0, 3)])), [25, 75]);
}

#[test]
fn a_new_backlog_reaches_its_fair_part_within_a_few_rounds() {
    let mut parts = [99, 1];
    for _ in 0..4 {
        let next = percents(&fleet(parts.map(|part| rate(f64::from(part) * 10.0, 1))));
        parts = [next[0], next[1]];
    }
    assert_eq!(parts, [50, 50]);
}

#[test]
fn a_director_that_takes_no_jobs_is_no_home_but_keeps_what_it_uses() {
    let mut demands = fleet([rate(0.0, 0), rate(100.0, 0), rate(0.0, 0)]);
    demands.get_mut("d1").unwrap().takes_jobs = false;
    assert_eq!(percents(&demands), [44, 12, 44]);
    assert!(split(&demands, &Split::new(), 0).values().all(|shares| shares.homes == ["d0", "d2"]));
}

#[test]
fn a_slot_changes_hands_only_after_its_attempt_has_ended() {
    let first = split(&fleet([slots(10, 10, 1), slots(10, 0, 0)]), &Split::new(), 0);
    assert_eq!(slot_counts(&first), [10, 0]);
    let second = split(&fleet([slots(10, 10, 1), slots(10, 0, 1)]), &first, 0);
    assert_eq!(slot_counts(&second), [9, 0]);
    let still_open = split(&fleet([slots(10, 10, 1), slots(10, 0, 1)]), &second, 0);
    assert_eq!(slot_counts(&still_open), [9, 0]);
    assert_eq!(slot_counts(&split(&fleet([slots(10, 9, 1), slots(10, 0, 1)]), &still_open, 0)), [9, 1]);
}

#[test]
fn an_idle_director_keeps_a_slot_when_there_are_plenty() {
    let split = |limit| split(&fleet([slots(limit, 5, 1), slots(limit, 0, 0), slots(limit, 0, 0)]), &Split::new(), 0);
    assert_eq!(slot_counts(&split(25)), [23, 1, 1]);
    assert_eq!(slot_counts(&split(15)), [15, 0, 0]);
}

#[test]
fn too_few_slots_go_round() {
    let demands = fleet([slots(1, 0, 1), slots(1, 0, 0), slots(1, 0, 5), slots(1, 0, 1)]);
    let mut last = Split::new();
    let mut turns = [0; 4];
    for round in 0..24 {
        last = split(&demands, &last, round / 4);
        assert!(slot_counts(&last).iter().sum::<u32>() <= 1);
        turns.iter_mut().zip(slot_counts(&last)).for_each(|(turns, slots)| *turns += slots);
    }
    assert_eq!(turns, [7, 0, 6, 6]);
}

#[test]
fn a_queue_away_from_its_home_is_split_with_it_until_it_is_only_there() {
    let queue = QueueKey { source: "shop".into(), destination: Destination::Named("crm".into()) };
    let mut demands = fleet([rate(0.0, 0), rate(0.0, 0), rate(0.0, 0)]);
    let mut ids: Vec<String> = demands.keys().cloned().collect();
    let home = home(&queue, &ids, String::as_str).unwrap().clone();
    ids.retain(|id| *id != home);
    let parts = |split: &Split| [&home, &ids[0], &ids[1]].map(|id| (split[id].queues[0].1 * 100.0).round());
    let backlog = vec![(queue, QueueDemand { rate_limit: 100.0, rate: 100.0, held: true })];

    demands.get_mut(&ids[0]).unwrap().queues = backlog.clone();
    let first = split(&demands, &Split::new(), 0);
    assert_eq!(parts(&first), [50.0, 50.0, 0.0]);
    let second = split(&demands, &first, 0);
    assert_eq!(parts(&second), [1.0, 99.0, 0.0]);

    demands.get_mut(&ids[0]).unwrap().queues.clear();
    demands.get_mut(&home).unwrap().queues = backlog;
    assert!(split(&demands, &second, 0).values().all(|shares| shares.queues.is_empty()));
}

#[test]
fn too_many_split_queues_take_turns_and_held_ones_come_first() {
    let away = |number: usize| {
        let queue = QueueKey { source: format!("{number:05}").into(), destination: Destination::Named("crm".into()) };
        (queue, QueueDemand { rate_limit: 1.0, rate: 0.0, held: number >= 100 })
    };
    let queues = (0..MAX_SPLIT_QUEUES + 200).map(away).collect();
    let demands = BTreeMap::from([("leaving".to_owned(), Demand { queues, ..Demand::default() })]);
    let mut served = BTreeSet::new();
    for turn in [0, SPLIT_QUEUE_TURNS] {
        let queues = split(&demands, &Split::new(), turn).remove("leaving").unwrap().queues;
        assert_eq!(queues.len(), MAX_SPLIT_QUEUES);
        served.extend(queues.into_iter().map(|(queue, _)| queue));
    }
    assert!(served.into_iter().eq((100..MAX_SPLIT_QUEUES + 200).map(|number| away(number).0)));
}

#[test]
fn no_demand_makes_the_parts_exceed_a_limit_or_leaves_the_rate_unused() {
    let mut rng = StdRng::seed_from_u64(5);
    for _ in 0..300 {
        let (directors, limit) = (rng.random_range(1..9), [1, 2, 5, 200, u32::MAX][rng.random_range(0..5)]);
        let mut last = Split::new();
        let mut in_flight = vec![0; directors];
        for turn in 0..6 {
            let want = |in_flight: &u32| DestinationDemand {
                max_concurrency: Some(limit),
                in_flight: *in_flight,
                ..rate(
                    [0.0, 3.0, 400.0, 5000.0, f64::NAN][rng.random_range(0..5)],
                    [0, 0, 1, 7, 88_000][rng.random_range(0..5)],
                )
            };
            let demands = fleet(in_flight.iter().map(want));
            last = split(&demands, &last, turn);
            let total: f64 = crm(&last).iter().map(|share| share.rate).sum();
            assert!((0.9999..=1.0).contains(&total), "{total} for {demands:?}");
            let possible = slot_counts(&last).into_iter().zip(&in_flight).map(|(slots, open)| slots.max(*open));
            let possible: Vec<u32> = possible.collect();
            assert!(possible.iter().copied().map(u64::from).sum::<u64>() <= limit.into(), "{possible:?} of {limit}");
            in_flight = possible.into_iter().map(|most| rng.random_range(0..=most)).collect();
        }
    }
}

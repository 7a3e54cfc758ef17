use std::collections::BTreeSet;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;

fn partition(id: usize) -> Partition {
    ("jobs".into(), id as i32)
}

fn ledger() -> Ledger {
    let mut ledger = Ledger::default();
    ledger.assign(&[partition(0), partition(1), partition(2)]);
    ledger
}

fn read(ledger: &mut Ledger, id: usize, offsets: Range<i64>, bytes: usize, now: Instant) -> FlightId {
    let flight = ledger.launch(Cargo::Jobs, &[(partition(id), offsets.clone())], bytes, now);
    ledger.advance(&partition(id), offsets.end);
    flight
}

#[test]
fn the_safe_offset_is_the_first_record_that_has_not_landed() {
    for seed in 0..100 {
        let (mut rng, mut ledger, now) = (SmallRng::seed_from_u64(seed), ledger(), Instant::now());
        let (mut next, mut open, mut flights) = ([None::<i64>; 3], <[BTreeSet<i64>; 3]>::default(), Vec::new());
        for _ in 0..100 {
            if flights.is_empty() || rng.random() {
                let id = rng.random_range(0..3);
                // Offsets have gaps.
                let start = next[id].unwrap_or(0) + rng.random_range(0..3);
                let end = start + rng.random_range(1..9);
                flights.push((read(&mut ledger, id, start..end, 1, now), id, start));
                open[id].insert(start);
                next[id] = Some(end);
            } else {
                let (flight, id, start) = flights.swap_remove(rng.random_range(0..flights.len()));
                ledger.land(flight);
                open[id].remove(&start);
            }
            for id in 0..3 {
                assert_eq!(ledger.safe(&partition(id)), open[id].first().copied().or(next[id]), "seed {seed}");
            }
        }
    }
}

#[test]
fn a_topic_with_a_new_id_has_offset_0_until_it_is_read_from_its_beginning() {
    let (mut ledger, now) = (Ledger::default(), Instant::now());
    ledger.assign(&[partition(0)]);
    assert!(!ledger.note_topic_id("jobs", (1, 1)));
    let landed = read(&mut ledger, 0, 10..20, 1, now);
    ledger.land(landed);
    assert!(!ledger.note_topic_id("jobs", (1, 1)) && !ledger.note_topic_id("other", (2, 2)));
    assert!(ledger.note_topic_id("jobs", (2, 2)));
    let old = read(&mut ledger, 0, 20..30, 1, now);
    assert_eq!((ledger.uncommitted(), ledger.seeks()), (vec![(partition(0), 0)], vec![(partition(0), 0)]));

    ledger.note_seek(&partition(0), 0);
    assert_eq!(
        (ledger.refuse(old, now), ledger.safe(&partition(0)), ledger.seeks()),
        (vec![partition(0)], Some(0), vec![])
    );
    let landed = read(&mut ledger, 0, 0..3, 1, now);
    ledger.land(landed);
    assert_eq!(ledger.uncommitted(), [(partition(0), 3)]);

    // Others may have read the new topic by the time that a partition comes back.
    ledger.revoke(&[partition(0)]);
    ledger.assign(&[partition(0)]);
    assert!(!ledger.note_topic_id("jobs", (3, 3)));
}

#[test]
fn deleted_records_are_counted_once_and_passed_only_after_those_before_them() {
    let mut ledger = ledger();
    assert!(!ledger.note_missed(&partition(0), 0));
    ledger.resume_at(&partition(0), 40);
    assert!(ledger.note_missed(&partition(0), 100));
    assert_eq!(ledger.in_doubt(false), [(partition(0), 100)].into());
    assert_eq!(ledger.write_off(&partition(0), 100..1_000), 900);
    assert_eq!((ledger.safe(&partition(0)), ledger.in_doubt(false)), (Some(40), [].into()));

    // A pause throws away the prefetched records, which are then lost too.
    ledger.advance(&partition(0), 70);
    assert_eq!(ledger.in_doubt(true), [(partition(0), 70)].into());
    assert_eq!(ledger.write_off(&partition(0), 70..1_000), 30);
    ledger.advance(&partition(0), 70);
    assert_eq!(ledger.uncommitted(), [(partition(0), 1_000)]);
}

#[test]
fn a_batch_from_an_earlier_assignment_counts_for_nothing() {
    let (mut ledger, now) = (ledger(), Instant::now());
    let old = read(&mut ledger, 0, 10..20, 1, now);
    ledger.revoke(&[partition(0)]);
    ledger.assign(&[partition(0)]);
    assert_eq!((ledger.refuse(old, now), ledger.uncommitted()), (vec![], vec![]));
    read(&mut ledger, 0, 5..30, 1, now);
    ledger.land(old);
    assert_eq!(ledger.uncommitted(), [(partition(0), 5)]);
    ledger.note_committed(&[(partition(0), 5)]);
    assert_eq!(ledger.uncommitted(), []);
}

#[test]
fn overdue_batches_leave_the_pipeline_but_not_the_memory_bound() {
    let (mut ledger, now) = (ledger(), Instant::now());
    for offset in 0..PIPELINE as i64 {
        assert_eq!(ledger.hold(now), None);
        read(&mut ledger, 0, offset..offset + 1, 1, now);
    }
    assert_eq!(ledger.hold(now), Some(Hold::Pipeline(OVERDUE)));
    assert_eq!(ledger.hold(now + 2 * OVERDUE), None);
    let large = read(&mut ledger, 1, 0..1, FLIGHT_BYTES, now);
    assert_eq!(ledger.hold(now + 2 * OVERDUE), Some(Hold::SlowDirector));
    ledger.land(large);
    assert_eq!(ledger.hold(now + 2 * OVERDUE), None);
}

#[test]
fn refused_jobs_stop_reading_but_refused_rejects_only_hold_the_offset() {
    let (mut ledger, now) = (ledger(), Instant::now());
    let rejects = ledger.launch(Cargo::Rejects, &[(partition(0), 3..4)], 1, now);
    let jobs = read(&mut ledger, 0, 3..9, 1, now);
    ledger.refuse(rejects, now);
    assert_eq!(ledger.hold(now), None);
    ledger.refuse(jobs, now);
    assert_eq!(ledger.hold(now), Some(Hold::NoDirector));
    assert!(ledger.awaits(&[partition(0)], now) && !ledger.awaits(&[partition(0)], now + HOPELESS));
    ledger.land(jobs);
    assert_eq!((ledger.hold(now), ledger.safe(&partition(0))), (None, Some(3)));
}

use std::collections::BTreeSet;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;

fn partition(id: usize) -> Partition {
    ("jobs".into(), id as i32)
}

fn tracker() -> OffsetTracker {
    let mut tracker = OffsetTracker::default();
    tracker.assign(&[partition(0), partition(1), partition(2)]);
    tracker
}

fn read(tracker: &mut OffsetTracker, id: usize, offsets: Range<i64>, bytes: usize, now: Instant) -> BatchId {
    let batch = tracker.begin(BatchKind::Jobs, &[(partition(id), offsets.clone())], bytes, now);
    tracker.advance(&partition(id), offsets.end);
    batch
}

#[test]
fn the_safe_offset_is_the_first_record_that_has_not_completed() {
    for seed in 0..100 {
        let (mut rng, mut tracker, now) = (SmallRng::seed_from_u64(seed), tracker(), Instant::now());
        let (mut next, mut open, mut batches) = ([None::<i64>; 3], <[BTreeSet<i64>; 3]>::default(), Vec::new());
        for _ in 0..100 {
            if batches.is_empty() || rng.random() {
                let id = rng.random_range(0..3);
                // Offsets have gaps.
                let start = next[id].unwrap_or(0) + rng.random_range(0..3);
                let end = start + rng.random_range(1..9);
                batches.push((read(&mut tracker, id, start..end, 1, now), id, start));
                open[id].insert(start);
                next[id] = Some(end);
            } else {
                let (batch, id, start) = batches.swap_remove(rng.random_range(0..batches.len()));
                tracker.complete(batch);
                open[id].remove(&start);
            }
            for id in 0..3 {
                assert_eq!(tracker.safe(&partition(id)), open[id].first().copied().or(next[id]), "seed {seed}");
            }
        }
    }
}

#[test]
fn a_topic_with_a_new_id_has_offset_0_until_it_is_read_from_its_beginning() {
    let (mut tracker, now) = (OffsetTracker::default(), Instant::now());
    tracker.assign(&[partition(0)]);
    assert!(!tracker.note_topic_id("jobs", (1, 1)));
    let completed = read(&mut tracker, 0, 10..20, 1, now);
    tracker.complete(completed);
    assert!(!tracker.note_topic_id("jobs", (1, 1)) && !tracker.note_topic_id("other", (2, 2)));
    assert!(tracker.note_topic_id("jobs", (2, 2)));
    let old = read(&mut tracker, 0, 20..30, 1, now);
    assert_eq!((tracker.uncommitted(), tracker.seeks()), (vec![(partition(0), 0)], vec![(partition(0), 0)]));

    tracker.note_seek(&partition(0), 0);
    assert_eq!(
        (tracker.refuse(old, now), tracker.safe(&partition(0)), tracker.seeks()),
        (vec![partition(0)], Some(0), vec![])
    );
    let completed = read(&mut tracker, 0, 0..3, 1, now);
    tracker.complete(completed);
    assert_eq!(tracker.uncommitted(), [(partition(0), 3)]);

    // Others may have read the new topic by the time that a partition comes back.
    tracker.revoke(&[partition(0)]);
    tracker.assign(&[partition(0)]);
    assert!(!tracker.note_topic_id("jobs", (3, 3)));
}

#[test]
fn deleted_records_are_counted_once_and_passed_only_after_those_before_them() {
    let mut tracker = tracker();
    assert!(!tracker.note_missed(&partition(0), 0));
    tracker.resume_at(&partition(0), 40, 40);
    assert!(tracker.note_missed(&partition(0), 100));
    assert_eq!(tracker.possibly_lost(false), [(partition(0), 100)].into());
    assert_eq!(tracker.mark_lost(&partition(0), 100..1_000), 900);
    assert_eq!((tracker.safe(&partition(0)), tracker.possibly_lost(false)), (Some(40), [].into()));

    // A pause throws away the prefetched records, which are then lost too.
    tracker.advance(&partition(0), 70);
    assert_eq!(tracker.possibly_lost(true), [(partition(0), 70)].into());
    assert_eq!(tracker.mark_lost(&partition(0), 70..1_000), 30);
    tracker.advance(&partition(0), 70);
    assert_eq!(tracker.uncommitted(), [(partition(0), 1_000)]);
}

#[test]
fn what_is_safe_but_not_committed_is_counted_and_saved_with_kafkas_offset() {
    let mut tracker = tracker();
    tracker.resume_at(&partition(0), 40, 50);
    let _open = read(&mut tracker, 0, 50..90, 1, Instant::now());
    let last = Landmark { offset: 89, id: centrifuge_schemas::JobId::from_bytes([1; 20]) };
    tracker.note_last_read(&partition(0), last);
    assert_eq!((tracker.uncommitted_records(), tracker.safe_offsets()["jobs"].ahead_of(0, 40)), (10, Some((50, last))));
    tracker.note_committed(&tracker.uncommitted());
    assert_eq!((tracker.uncommitted_records(), tracker.safe_offsets()["jobs"].ahead_of(0, 40)), (0, None));
}

#[test]
fn a_batch_from_an_earlier_assignment_counts_for_nothing() {
    let (mut tracker, now) = (tracker(), Instant::now());
    let old = read(&mut tracker, 0, 10..20, 1, now);
    tracker.revoke(&[partition(0)]);
    tracker.assign(&[partition(0)]);
    assert_eq!((tracker.refuse(old, now), tracker.uncommitted()), (vec![], vec![]));
    read(&mut tracker, 0, 5..30, 1, now);
    tracker.complete(old);
    assert_eq!(tracker.uncommitted(), [(partition(0), 5)]);
    tracker.note_committed(&[(partition(0), 5)]);
    assert_eq!(tracker.uncommitted(), []);
}

#[test]
fn overdue_batches_leave_the_pipeline_but_not_the_memory_bound() {
    let (mut tracker, now) = (tracker(), Instant::now());
    for offset in 0..PIPELINE_DEPTH as i64 {
        assert_eq!(tracker.backpressure(now), None);
        read(&mut tracker, 0, offset..offset + 1, 1, now);
    }
    assert_eq!(tracker.backpressure(now), Some(Backpressure::Pipeline(OVERDUE_AFTER)));
    assert_eq!(tracker.backpressure(now + 2 * OVERDUE_AFTER), None);
    let large = read(&mut tracker, 1, 0..1, MAX_BYTES, now);
    assert_eq!(tracker.backpressure(now + 2 * OVERDUE_AFTER), Some(Backpressure::SlowDirector));
    tracker.complete(large);
    assert_eq!(tracker.backpressure(now + 2 * OVERDUE_AFTER), None);
}

#[test]
fn refused_jobs_stop_reading_but_refused_rejects_only_hold_the_offset() {
    let (mut tracker, now) = (tracker(), Instant::now());
    let rejects = tracker.begin(BatchKind::Rejects, &[(partition(0), 3..4)], 1, now);
    let jobs = read(&mut tracker, 0, 3..9, 1, now);
    tracker.refuse(rejects, now);
    assert_eq!(tracker.backpressure(now), None);
    tracker.refuse(jobs, now);
    assert_eq!(tracker.backpressure(now), Some(Backpressure::NoDirector));
    assert!(
        tracker.awaits(&[partition(0)], false, now) && !tracker.awaits(&[partition(0)], false, now + REFUSED_TOO_LONG)
    );
    tracker.complete(jobs);
    assert_eq!((tracker.backpressure(now), tracker.safe(&partition(0))), (None, Some(3)));
}

#[test]
fn ordered_jobs_that_nobody_takes_hold_their_offsets_but_not_the_reading() {
    let (mut tracker, now) = (tracker(), Instant::now());
    let mut begin = |offset: i64| {
        let id = offset as usize / 1_000;
        tracker.advance(&partition(id), offset + 1);
        tracker.begin(BatchKind::OrderedJobs, &[(partition(id), offset..offset + 1)], 100, now)
    };
    let batches = Vec::from_iter((0..2_000).map(&mut begin));
    assert_eq!(tracker.backpressure(now + OVERDUE_AFTER * 2), None);
    batches[..1_999].iter().for_each(|batch| tracker.complete(*batch));
    assert!(tracker.safe(&partition(0)) < Some(1_000) && tracker.safe(&partition(1)) == Some(1_000));
    tracker.complete(batches[1_999]);
    assert_eq!([0, 1].map(|id| tracker.safe(&partition(id))), [Some(1_000), Some(2_000)]);
}

#[test]
fn a_pass_goes_on_until_an_offset_falls_and_a_new_one_is_committed_at_once() {
    let (mut tracker, progress) = (tracker(), Progress::from_metadata(r#"{"centrifuge_pass":17}"#));
    let pass = progress.map(|progress| progress.pass);
    for (id, progress) in [(0, progress), (1, None)] {
        tracker.resume_at(&partition(id), 10, 10);
        tracker.set_progress(&partition(id), progress);
    }
    assert_eq!(tracker.uncommitted(), [(partition(1), 10)]);
    let passes = [10, 12, 11].map(|offset| Some(tracker.pass_at(&partition(0), offset)));
    assert!(
        passes[0] == pass
            && passes[1] == pass
            && passes[2] != pass
            && passes[2] == tracker.progress(&partition(0)).map(|progress| progress.pass)
    );
}

#[test]
fn the_next_reader_skips_the_unordered_records_that_were_stored_behind_an_ordered_one() {
    let (mut first, mut next, now, at) = (tracker(), tracker(), Instant::now(), partition(0));
    first.resume_at(&at, 0, 0);
    first.set_progress(&at, None);
    let ordered = first.begin(BatchKind::OrderedJobs, &[(at.clone(), 0..1)], 1, now);
    first.advance(&at, 1);
    assert_eq!(first.progress(&at).unwrap().unordered, None, "a route's records may all be ordered today only");
    first.note_committed(&first.uncommitted());
    assert!((1..20).all(|offset| first.is_new(&at, offset, 500)));
    let (stored, _open) = (read(&mut first, 0, 1..10, 1, now), read(&mut first, 0, 10..20, 1, now));
    first.complete(stored);
    assert_eq!((first.uncommitted(), first.uncommitted_records()), (vec![(at.clone(), 0)], 10));
    first.note_committed_progress(&at, first.progress(&at));
    assert_eq!((first.uncommitted(), first.uncommitted_records()), (Vec::new(), 0));

    next.resume_at(&at, 0, 0);
    next.set_progress(&at, Progress::from_metadata(&first.progress(&at).unwrap().metadata()));
    let records = [(9, 500), (9, 501), (10, 500)];
    assert_eq!(records.map(|(offset, timestamp)| next.is_new(&at, offset, timestamp)), [false, true, true]);
    assert_eq!(next.progress(&at), first.progress(&at));
    first.complete(ordered);
    assert_eq!(first.progress(&at).unwrap().unordered, None);
}

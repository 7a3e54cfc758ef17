//! Order keys, and the watermarks that tell a repeat from a new job.

use std::time::Duration;

use crate::order::{KeyHash, Position, Slot, Watermarks, key_text};
use crate::{Destination, JobId, QueueKey, Timestamp};

const SLOT: Slot = Slot(1);

fn at(second: i64) -> Timestamp {
    Timestamp::from_micros((1_800_000_000 + second) * 1_000_000)
}

fn record(offset: i64, second: i64, digest: u64) -> (Position, JobId) {
    (Position { stream: 7, offset }, JobId::new(at(second), [0; 16]).with_digest(digest))
}

fn store(marks: &mut Watermarks, (position, id): (Position, JobId)) {
    marks.note(SLOT, Some(position), id, marks.next_sequence(at(0)));
}

fn covers(marks: &Watermarks, (position, id): (Position, JobId)) -> bool {
    marks.covers(SLOT, position, id)
}

#[test]
fn a_watermark_covers_only_what_has_been_stored_in_its_slot_from_its_stream() {
    let mut marks = Watermarks::default();
    [record(8, 5, 9), record(10, 3, 2)].into_iter().for_each(|job| store(&mut marks, job));
    assert!([record(8, 5, 9), record(10, 3, 1), record(10, 3, 2)].into_iter().all(|job| covers(&marks, job)));
    assert!(![record(10, 3, 3), record(11, 0, 0)].into_iter().any(|job| covers(&marks, job)));
    let (position, id) = record(8, 5, 9);
    assert!(!marks.covers(Slot(2), position, id) && !marks.covers(SLOT, Position { stream: 8, ..position }, id));
    marks.forget_silent_streams(at(0) + Duration::from_hours(25));
    assert!(marks.is_empty() && marks.next_sequence(at(-60)) > at(0).as_micros() as u64);
}

#[test]
fn offsets_that_a_broker_gives_out_again_are_not_covered_even_after_a_merge() {
    let mut marks = Watermarks::default();
    store(&mut marks, record(100, 5, 0));
    let before = marks.clone();
    assert!(!covers(&marks, record(90, 6, 0)));
    store(&mut marks, record(90, 6, 0));
    marks.merge(&before);
    assert!(covers(&marks, record(90, 6, 0)) && !covers(&marks, record(91, 6, 0)));
    assert_eq!(serde_json::from_str::<Watermarks>(&serde_json::to_string(&marks).unwrap()).unwrap(), marks);
}

#[test]
fn any_bytes_make_a_key_and_other_bytes_another() {
    assert_eq!(
        [key_text("é-17".as_bytes()), key_text(b"\0\0\x01"), key_text(b"\xff")],
        ["é-17", "hex:000001", "hex:ff"]
    );
    let [one, other] = [300, 301].map(|length| key_text(&vec![b'k'; length]));
    assert!(one.starts_with("sha256:") && one.len() == 71 && one != other);
}

#[test]
fn a_keys_hash_is_stored_so_it_never_changes() {
    let queue = QueueKey { source: "shop".into(), destination: Destination::Named("crm".into()) };
    let hash = KeyHash::of(&queue, "17");
    assert_eq!(
        (serde_json::to_string(&hash).unwrap().as_str(), hash.slot()),
        ("14447174297963535187", Slot::of(&queue))
    );
}

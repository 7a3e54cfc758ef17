use std::io::{Read, Write};
use std::sync::Arc;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::json;

use super::read;
use crate::archive::{Damage, ObjectReader, ObjectWriter, object_key};
use crate::{Job, JobId, Origin, Reason, State, StoredJob, Timestamp, Transition};

fn at() -> Timestamp {
    "2027-01-15T08:00:00Z".parse::<jiff::Timestamp>().unwrap().into()
}

fn line(traced: bool) -> String {
    let job = read(r#"{"source":"s","endpoint":"https://example.com/hook","payload":{"n": 1.10}}"#).unwrap();
    let origin = Some(Origin { topic: "jobs".into(), partition: 2, offset: 17 });
    let failed = Transition { status: Some(503), traced, ..Transition::new(State::AwaitingRetry, at(), 2) };
    let history = vec![failed, Transition::new(State::Archiving, at(), 2)];
    let job = Arc::new(Job { id: JobId::new(at(), [7; 16]), origin, ..job });
    let (mut object, mut text) = (ObjectWriter::default(), String::new());
    object.push(&StoredJob { job, created_at: at(), expire_at: at(), history }, Reason::Expired, at()).unwrap();
    GzDecoder::new(&object.finish().unwrap()[..]).read_to_string(&mut text).unwrap();
    text
}

/// Uncompressed, so that a test can damage a chosen byte.
fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn numbers(object: Vec<u8>) -> Vec<Result<u64, Damage>> {
    ObjectReader::new(object.into()).unwrap().map(|line| line.map(|line| line.number)).collect()
}

#[test]
fn a_line_and_its_key_have_the_documented_shape() {
    let id = JobId::new(at(), [7; 16]);
    assert_eq!(object_key(at(), [7; 16]), format!("v1/date=2027-01-15/hour=08/{id}.jsonl.gz"));
    let expected = json!({
        "id": id, "reason": "expired", "attempts": 2, "last_status": 503, "last_error": null, "last_reply": null,
        "created_at": "2027-01-15T08:00:00.000000Z", "archived_at": "2027-01-15T08:00:00.000000Z", "origin": "jobs/2/17",
        "host": "example.com", "source": "s", "endpoint": "https://example.com/hook", "idempotency_key": id,
        "headers": {"content-type": "application/json"}, "payload_text": "{\"n\": 1.10}",
    });
    assert_eq!(serde_json::from_str::<serde_json::Value>(&line(false)).unwrap(), expected);
}

#[test]
fn an_unsampled_job_with_a_traced_attempt_keeps_its_trace() {
    let job = ObjectReader::new(gzip(&line(true)).into()).unwrap().next().unwrap().unwrap().job().unwrap();
    assert_eq!(job.trace.unwrap().trace_id, Job { trace: None, ..job }.trace_id());
}

#[test]
fn a_damaged_line_costs_only_itself() {
    let read = numbers(gzip(&format!("{0}{{\"id\":\n\n{0}", line(false))));
    assert!(matches!(read[..], [Ok(1), Err(Damage::Line(2, _)), Ok(4)]), "{read:?}");
}

#[test]
fn the_whole_lines_of_a_truncated_object_are_used() {
    let mut object = gzip(&line(false).repeat(3));
    object.truncate(object.len() - 100);
    assert_eq!(numbers(object), [Ok(1), Ok(2), Err(Damage::CutShort(2))]);
    assert_eq!(numbers(Vec::new()), [Err(Damage::CutShort(0))]);
}

#[test]
fn an_altered_payload_is_never_used() {
    let mut object = gzip(&line(false).repeat(3));
    let digit = object.windows(4).position(|bytes| bytes == b"1.10").unwrap();
    object[digit] = b'9';
    assert!(matches!(ObjectReader::new(object.into()), Err(Damage::Object(_))));
}

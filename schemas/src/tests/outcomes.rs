//! Keeps the outcome's published JSON Schema true to its record.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::read;
use crate::{JobOutcome, Origin, Reason, RecordWriter, State, Timestamp, Transition};

fn outcome() -> JobOutcome {
    let mut job =
        read(r#"{"source": "s", "destination": "d", "type": "t", "headers": {"x-key": "hush"}, "payload": "hush"}"#)
            .unwrap();
    job.origin = Some(Origin { topic: "jobs".into(), partition: 1, offset: 7 });
    let at = Timestamp::from_micros(1_800_000_000_000_001);
    let failed = Transition {
        status: Some(400),
        error: Some("refused".into()),
        excerpt: Some("no \"way\"".into()),
        reason: Some(Reason::Refused),
        retry_at: Some(at),
        not_before: Some(at),
        traced: true,
        ..Transition::new(State::Archiving, at, 1)
    };
    let end = Transition { reason: Some(Reason::Refused), ..Transition::new(State::Discarded, at, 1) };
    JobOutcome::new(&job, at, vec![failed], end)
}

#[test]
fn a_record_has_the_schemas_fields_and_no_payload_or_header() {
    let schema: Value = serde_json::from_str(include_str!("../../outcome.schema.json")).unwrap();
    let record: Value = serde_json::from_slice(RecordWriter::default().write(&outcome()).unwrap()).unwrap();
    let names = |object: &Value| object.as_object().unwrap().keys().cloned().collect::<BTreeSet<_>>();
    assert_eq!(names(&record), names(&schema["properties"]));
    assert_eq!(names(&record), serde_json::from_value(schema["required"].clone()).unwrap());
    assert_eq!(names(&record["transitions"][0]), names(&schema["properties"]["transitions"]["items"]["properties"]));
    assert_eq!(schema["$defs"]["reason"]["enum"], json!(Reason::ALL));
    let shown = ["state", "last_status", "last_reply", "origin", "finished_at"].map(|name| &record[name]);
    assert_eq!(json!(shown), json!(["discarded", 400, "no \"way\"", "jobs/1/7", "2027-01-15T08:00:00.000001Z"]));
    assert_eq!(record["idempotency_key"], record["id"]);
    assert!(!record.to_string().contains("hush"));
}

#[test]
fn an_outcome_alone_is_a_job_that_gives_it_back() {
    let stored = outcome().into_stored();
    assert!(JobOutcome::is_all_of(&stored) && stored.job.payload.is_empty() && stored.job.headers.is_empty());
    assert_eq!(JobOutcome::of(stored), Some(outcome()));
}

#[test]
fn a_record_has_its_own_texts_and_times_whatever_was_written_before() {
    let mut writer = RecordWriter::default();
    for (text, micros) in [("\"\\\n\u{0}é", 999_999), ("plain", 1_000_000), ("", 1_234_567), ("}", 0)] {
        let mut job = JobOutcome { source: text.into(), idempotency_key: Some(text.into()), ..outcome() };
        job.end.at = Timestamp::from_micros(1_800_000_000_000_000 + micros);
        let record: Value = serde_json::from_slice(writer.write(&job).unwrap()).unwrap();
        let names = ["source", "idempotency_key", "created_at", "finished_at"];
        assert_eq!(json!(names.map(|name| &record[name])), json!([text, text, job.created_at, job.end.at]));
    }
}

//! Tests of the parsers and formats, through the crate's public interface.

mod archive;
mod files;
mod json;
mod json_schema;
mod mask;
mod order;
mod outcomes;
mod pairs;
mod records;
mod round_trips;
mod settings;
mod traces;
mod values;

use crate::Job;
use crate::form::{Decoded, Header, Record};
use crate::route::Route;
use crate::settings::Settings;

fn decode(value: Option<&[u8]>, headers: &[Header], route: Option<&Route>) -> Result<Decoded, String> {
    let topic = "orders".into();
    let record = Record {
        topic: &topic,
        partition: 3,
        offset: 7,
        timestamp: 1_800_000_000_000,
        key: Some(b"k-1"),
        value,
        headers,
    };
    crate::form::decode(&record, route, &Settings::default()).map_err(|cause| cause.0)
}

fn only_job(decoded: Decoded) -> Job {
    let [job] = decoded.into_jobs().collect::<Vec<_>>().try_into().expect("exactly one job");
    anonymous(job)
}

/// Without what depends on the record's place and spelling.
fn anonymous(job: Job) -> Job {
    Job { id: crate::JobId::from_bytes([0; 20]), origin: None, ..job }
}

fn read(json: &str) -> Result<Job, String> {
    decode(Some(json.as_bytes()), &[], None).map(only_job)
}

fn headers_of(job: &Job) -> Vec<(&str, &str)> {
    job.headers.iter().map(|(name, value)| (name.as_str(), str::from_utf8(value.as_bytes()).unwrap())).collect()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, impl ToString>, words: &str) {
    let cause = outcome.expect_err(words).to_string();
    assert!(cause.contains(words), "{cause:?} does not say {words:?}");
    assert!(cause.len() < 400 && !cause.contains(char::is_control), "{cause:?} is not fit for a log or a header");
}

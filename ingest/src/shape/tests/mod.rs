mod codecs;
mod envelopes;
mod expressions;
mod templates;

use std::time::Duration;

use centrifuge_schemas::form::{Decoded, Header, Record};
use centrifuge_schemas::route::Route;
use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::{Job, keys};
use serde_json::Value;

use super::{Shapers, Unshaped};

fn route(mut keys: Value) -> Route {
    for (name, value) in [("topic", "rows"), ("destinations", "crm"), ("start", "earliest")] {
        keys[name] = value.into();
    }
    keys::read(keys).unwrap()
}

fn shape_with(keys: Value, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header]) -> Result<Decoded, String> {
    let record = Record { topic: &"rows".into(), partition: 2, offset: 7, timestamp: 1_000, key, value, headers };
    let mut shapers = Shapers::new(&[route(keys)], None, &Settings::default()).unwrap();
    shapers.decode(&record, &Settings::default(), Duration::ZERO).map_err(|unshaped| match unshaped {
        Unshaped::Invalid(cause) => cause.0,
        Unshaped::Waits(id) => panic!("it waits for {id}"),
    })
}

fn shape(keys: Value, key: &str, value: &str) -> Result<Decoded, String> {
    shape_with(keys, Some(key.as_bytes()), Some(value.as_bytes()), &[(b"tenant", Some(b"t-1"))])
}

fn job(decoded: Result<Decoded, String>) -> Job {
    decoded.unwrap().into_jobs().next().expect("a job")
}

fn body(decoded: Result<Decoded, String>) -> String {
    String::from_utf8(job(decoded).payload.to_vec()).unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, String>, words: &str) {
    assert!(outcome.as_ref().is_err_and(|cause| cause.contains(words)), "{words:?} is missing from {outcome:?}");
}

//! Keeps the published JSON Schema true to the parser.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::read;
use crate::form::Field;

fn schema() -> Value {
    serde_json::from_str(include_str!("../../job.schema.json")).unwrap()
}

fn properties() -> Map<String, Value> {
    schema()["properties"].as_object().unwrap().clone()
}

/// Whether the parser takes an otherwise valid job that has this value.
fn takes(name: &str, value: &Value) -> bool {
    let mut job = json!({"source": "s", "destination": "d", "endpoint": "http://a/"});
    if value.is_null() || !name.starts_with("payload") {
        job[if name == "payload" { "payload_text" } else { "payload" }] = json!("x");
    }
    job[name] = value.clone();
    read(&job.to_string()).is_ok()
}

#[test]
fn it_has_the_parsers_fields_and_valid_examples() {
    let fields: BTreeSet<_> = Field::ALL.iter().map(|field| field.name().to_owned()).collect();
    assert_eq!(properties().keys().cloned().collect::<BTreeSet<_>>(), fields);
    for (name, property) in properties() {
        let listed = property["enum"].as_array().into_iter().flatten();
        for value in property["examples"].as_array().unwrap().iter().chain(listed) {
            assert!(takes(&name, value), "{name}: {value}");
        }
        let required = schema()["required"].as_array().unwrap().contains(&json!(name));
        assert_eq!(takes(&name, &Value::Null), !required, "{name}");
    }
}

#[test]
fn the_methods_that_it_takes_without_a_body_are_the_parsers() {
    let bodiless = |method: &Value| read(&json!({"source": "s", "destination": "d", "method": method}).to_string());
    for method in schema()["oneOf"][3]["properties"]["method"]["examples"].as_array().unwrap() {
        assert_eq!(bodiless(method).map(|job| (job.payload.len(), job.headers.len())), Ok((0, 0)), "{method}");
    }
    for method in [json!("POST"), json!("PUT"), json!("PATCH"), Value::Null] {
        super::assert_refused(bodiless(&method), "payload: is missing");
    }
}

#[test]
fn its_bounds_are_the_parsers() {
    let mut checked = 0;
    for (name, property) in properties() {
        let text = |length: u64| json!(format!("http://a/{}", "x".repeat(length as usize - 9)));
        let edges = [
            property["maxLength"].as_u64().map(|length| (text(length), text(length + 1))),
            property["maximum"].as_u64().map(|most| (json!(most), json!(most + 1))),
            property["minimum"].as_u64().map(|least| (json!(least), json!(least - 1))),
        ];
        for (inside, outside) in edges.into_iter().flatten() {
            assert!(takes(&name, &inside) && !takes(&name, &outside), "{name}");
            checked += 1;
        }
    }
    assert_eq!(checked, 10);
}

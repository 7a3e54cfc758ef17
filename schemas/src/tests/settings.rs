use std::time::Duration;

use serde_json::{Value, json};

use super::assert_refused;
use crate::destination::DestinationKeys;
use crate::keys::{self, KeyError};
use crate::route::{Route, Start};
use crate::settings::{Delivery, DestinationSettings, Rate, Settings};

fn destination(json: Value) -> Result<DestinationSettings, KeyError> {
    keys::read::<DestinationKeys>(json)?.validate(&Delivery::default(), &mut |_| Err("no file may be named".into()))
}

#[test]
fn a_destination_is_read_from_json() {
    let crm = destination(json!({
        "url": "https://crm.example.com/${NOT_FILLED_IN}",
        "method": null,
        "headers": {"X-Key": 7},
        "sources": {"shop": {"rate_limit": "60/m"}},
        "timeout": "5s",
        "max_attempts": null,
        "retry_statuses": [401, "404"],
        "discard_statuses": 501,
    }))
    .unwrap();
    assert_eq!((crm.url.as_deref(), crm.method), (Some("https://crm.example.com/${NOT_FILLED_IN}"), None));
    assert_eq!((crm.headers["x-key"].as_bytes(), crm.limits.rate_for(&"shop".into())), (&b"7"[..], Some(Rate(1.0))));
    assert_eq!((crm.delivery.timing.timeout, crm.delivery.timing.max_attempts), (Duration::from_secs(5), None));
    assert_eq!((crm.delivery.retry_statuses, crm.delivery.discard_statuses), (vec![401, 404], vec![501]));
}

#[test]
fn a_bad_destination_is_told_its_field_and_repeats_no_secret() {
    for (json, key, cause) in [
        (json!("hunter22"), "", "expected a table"),
        (json!({"url": "ftp://hunter22"}), "url", "must start with http"),
        (json!({"url": ["hunter22"]}), "url", "expected a single value"),
        (json!({"headers": "hunter22"}), "headers", "expected a table"),
        (json!({"headers": {"Key": "hunter22"}}), "url", "it is required with headers"),
        (json!({"headers": {"Key": "hunter22\nx"}}), "headers.Key", "line break"),
        (json!({"signing_secrets": ["c2VjcmV0", "hunter22!"]}), "signing_secrets[1]", "base64"),
        (json!({"signing_secrets": {"a": "hunter22"}}), "signing_secrets", "expected a list"),
        (json!({"sources": {"a.b": {"rate_limit": 0}}}), "sources.\"a.b\".rate_limit", "is not a rate"),
        (json!({"timeout": "6m"}), "timeout", "at most 5m"),
        (json!({"max_attempts": -1}), "max_attempts", "whole number"),
        (json!({"ca_file": "ca.pem"}), "ca_file", "no file may be named"),
        (json!({"batch": {"prefix": "[", "suffix": "]"}}), "batch.prefix", "has its own brackets"),
        (json!({"batch": {"prefix": "{\"records\": [", "suffix": "]}"}}), "batch.prefix", "has its own brackets"),
        (json!({"batch": true}), "batch", "{} is one with the defaults"),
        (json!({"batch": {"prefix": "{\"records\":"}}), "batch.prefix", "must make JSON"),
        (json!({"batch": {"format": "lines", "suffix": "}"}}), "batch.format", "no prefix or suffix"),
        (json!({"batch": {"format": "csv"}}), "batch.format", "is not a format"),
        (json!({"batch": {"max_wait": "6m"}}), "batch.max_wait", "at most 5m"),
        (json!({"batch": {"max_bytes": "11MiB"}}), "batch.max_bytes", "at most 10MiB"),
        (json!({"timout": "1s"}), "timout", "did you mean timeout?"),
        (json!({"rateLimit": null}), "rateLimit", "did you mean rate_limit?"),
        (json!({"backoff_jitter": "hunter22"}), "backoff_jitter", "the keys here are url, "),
    ] {
        let error = destination(json).expect_err(key);
        assert!(error.key == key && !error.cause.contains("hunter22"), "{error}");
        assert_refused::<()>(Err(error), cause);
    }
}

#[test]
fn a_route_is_read_from_json() {
    let mut settings = Settings::default();
    settings.destinations.insert("crm".into(), destination(json!({"url": "http://crm"})).unwrap().into());
    settings.destinations.insert("each".into(), destination(json!({"url": "http://crm/{{key}}"})).unwrap().into());
    let route = |json| keys::read::<Route>(json).and_then(|route| route.validate(&settings).map(|()| route));
    assert_eq!(route(json!({"topic": "a", "destinations": "crm", "start": "latest"})).unwrap().start, Start::Latest);
    assert_refused(
        route(json!({"topic": "a", "destinations": ["crm", "erp"], "start": "latest"})),
        "destinations[1]: there is no",
    );
    assert_refused(route(json!({"topic": "a", "destinations": "each", "start": "latest"})), "request.path");
    for (key, parts, cause) in [
        ("source", json!(["json:/tenant", "text:unknown"]), "source: with on_delete"),
        ("order_key", json!(["key", "json:/id", "partition"]), "order_key: with on_delete"),
        ("idempotency_key", json!(["header:id", "partition"]), "the same one"),
    ] {
        let keys = |parts| json!({"topic": "a", "destinations": "crm", "start": "latest", "on_delete": {}, key: parts});
        assert_refused(route(keys(parts)), cause);
        route(keys(json!(["header:id", "json:/id"]))).unwrap();
    }
}

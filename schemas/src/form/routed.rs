//! The records of a routed topic: the value is the body, and the route says the rest.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::builder::JobBuilder;
use super::field::Field;
use super::record::{Record, header_text};
use super::{cloudevents, json};
use crate::parse::{Invalid, refuse};
use crate::route::{Field as Part, Route};
use crate::settings::Settings;
use crate::{Job, order};

const JSON: &str = "application/json";

pub fn jobs(record: &Record, value: &[u8], route: &Route, settings: &Settings) -> Result<Vec<Job>, Invalid> {
    let mut builder = JobBuilder::default();
    cloudevents::pass_attributes(record, &mut builder)?;
    if let Some(content_type) = content_type(record, value, route, settings)? {
        builder.add_header(CONTENT_TYPE.as_str(), content_type)?;
    }
    if route.source.is_none() {
        builder.set(Field::Source, record.topic)?;
    }
    let parts = [
        (Field::Source, &route.source),
        (Field::Type, &route.event_type),
        (Field::IdempotencyKey, &route.idempotency_key),
        (Field::OrderKey, &route.order_key),
    ];
    for (field, part) in parts {
        let Some(part) = part else { continue };
        let set = bytes_of(record, value, part).and_then(|bytes| match field {
            Field::OrderKey => builder.set(field, &order::key_text(&bytes)),
            _ => builder.set(field, str::from_utf8(&bytes).map_err(|_| Invalid("is not UTF-8".to_owned()))?),
        });
        set.map_err(|cause| cause.of(format_args!("{} ({part})", field.name())))?;
    }
    let (payload, digest) = (Bytes::copy_from_slice(value), record.digest());
    if route.destinations.is_empty() {
        return Ok(vec![builder.build(record.id_from(digest), payload)?]);
    }
    let job = |destination: &crate::Name| {
        let mut builder = builder.clone();
        builder.set(Field::Destination, destination).map_err(|cause| cause.of("destination"))?;
        builder.build(record.id_from(xxh3_64_with_seed(destination.as_bytes(), digest)), payload.clone())
    };
    route.destinations.iter().map(job).collect()
}

/// The job's own, if it has one. A destination's is added to each attempt, as all of its headers are.
fn content_type<'a>(
    record: &Record<'a>,
    value: &[u8],
    route: &'a Route,
    settings: &Settings,
) -> Result<Option<&'a str>, Invalid> {
    let stated = [record.header(CONTENT_TYPE.as_str()), cloudevents::content_type(record)];
    let stated = stated.into_iter().flatten().find(|stated| !stated.is_empty());
    let stated = stated.map(|stated| header_text(CONTENT_TYPE.as_str(), stated)).transpose()?;
    let binary_event = cloudevents::is_binary(record);
    let structured_event = || !binary_event && cloudevents::is_structured(value);
    let has_type = |name| settings.destinations.get(name).is_some_and(|known| known.headers.contains_key(CONTENT_TYPE));
    Ok(match (stated, route.content_type.as_deref()) {
        (Some(stated), _) if !stated.contains("cloudevents") && structured_event() => Some(cloudevents::STRUCTURED),
        (Some(given), _) | (None, Some(given)) => Some(given),
        (None, None) => match document(value) {
            Ok(_) => Some(if structured_event() { cloudevents::STRUCTURED } else { JSON }),
            Err(_) if binary_event || (!route.destinations.is_empty() && route.destinations.iter().all(has_type)) => {
                None
            }
            Err(cause) => refuse!("{cause}; give the record a content-type header, or the route a content_type"),
        },
    })
}

/// The value as JSON text.
fn document(value: &[u8]) -> Result<&str, Invalid> {
    let value = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value);
    match (serde_json::from_slice::<&RawValue>(value), value) {
        (Ok(document), _) => Ok(document.get()),
        (_, []) => refuse!("the value is empty, not JSON"),
        (_, [0, _, _, _, _, ..]) => {
            refuse!("the value is not JSON: it starts like a record framed for a schema registry")
        }
        (Err(error), _) => refuse!("the value is not JSON: {error}"),
    }
}

fn bytes_of<'a>(record: &Record<'a>, value: &'a [u8], part: &Part) -> Result<Cow<'a, [u8]>, Invalid> {
    let found = match part {
        Part::Key => record.key.map(Cow::Borrowed),
        Part::Header(name) => record.header(name).map(Cow::Borrowed),
        Part::Json(pointer) => {
            let text = follow(document(value)?, pointer).map(json::string_or_integer).transpose()?;
            text.map(|text| text.into_owned().into_bytes().into())
        }
    };
    match found {
        Some(bytes) if !bytes.is_empty() => Ok(bytes),
        _ => refuse!("the record has none"),
    }
}

/// Follows a JSON Pointer through the text, so that a long integer keeps its digits.
fn follow<'a>(document: &'a str, pointer: &str) -> Option<&'a str> {
    pointer.split('/').skip(1).try_fold(document, |value, step| {
        if value.starts_with('[') {
            let items: Vec<&RawValue> = serde_json::from_str(value).ok()?;
            return items.get(step.parse::<usize>().ok()?).map(|item| item.get());
        }
        let (step, mut found) = (step.replace("~1", "/").replace("~0", "~"), None);
        json::each_member(value, |name, member| found = if name == step { Some(member) } else { found }).ok()?;
        found
    })
}

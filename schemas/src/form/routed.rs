//! The records of a routed topic: the value is the body, and the route says the rest.

use std::borrow::Cow;

use bytes::Bytes;
use http::Method;
use http::header::CONTENT_TYPE;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::builder::JobBuilder;
use super::field::Field;
use super::framing::{self, VALUE_SCHEMA_HEADER};
use super::record::{Record, header_text};
use super::{cloudevents, json};
use crate::parse::{self, Invalid, refuse};
use crate::route::{Field as Part, Route};
use crate::settings::Settings;
use crate::{Job, order};

pub const JSON: &str = "application/json";

/// What a route has made of a record.
#[derive(Default)]
pub struct Shaped<'a> {
    /// The key and the value that the route's fields are found in.
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub method: Option<&'a Method>,
    pub path: Option<String>,
    pub headers: Vec<(&'a str, String)>,
    /// With its type. `None` sends the record's value as it is.
    pub body: Option<(&'a [u8], Option<&'a str>)>,
}

pub fn jobs(record: &Record, shaped: &Shaped, route: &Route, settings: &Settings) -> Result<Vec<Job>, Invalid> {
    let mut builder = JobBuilder::default();
    cloudevents::pass_attributes(record, &mut builder)?;
    shaped.headers.iter().try_for_each(|(name, value)| builder.add_header(name, value))?;
    let body = shaped.body.map_or(record.value.unwrap_or_default(), |(body, _)| body);
    let content_type = match shaped.body {
        Some((_, content_type)) => content_type,
        None => content_type(record, body, builder.content_type(), route, settings)?,
    };
    if let Some(content_type) = content_type.filter(|_| builder.content_type().is_none()) {
        builder.add_header(CONTENT_TYPE.as_str(), content_type)?;
    }
    shaped.method.iter().try_for_each(|method| builder.set(Field::Method, method.as_str()))?;
    shaped.path.iter().try_for_each(|path| builder.set(Field::Endpoint, path))?;
    set_fields(&mut builder, record, shaped, route)?;
    let (payload, digest) = (Bytes::copy_from_slice(body), record.digest());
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

fn set_fields(builder: &mut JobBuilder, record: &Record, shaped: &Shaped, route: &Route) -> Result<(), Invalid> {
    if route.source.is_empty() {
        builder.set(Field::Source, record.topic)?;
    }
    if let Some(key) = shaped.key.filter(|_| route.has_rows() && route.order_key.is_empty()) {
        builder.set(Field::OrderKey, &order::key_text(key))?;
    }
    let fields = [
        (Field::Source, &route.source),
        (Field::Type, &route.event_type),
        (Field::IdempotencyKey, &route.idempotency_key),
        (Field::OrderKey, &route.order_key),
    ];
    for (field, parts) in fields.into_iter().filter(|(_, parts)| !parts.is_empty()) {
        let found = parts.iter().find_map(|part| bytes_of(record, shaped, part).transpose());
        let set = found.unwrap_or_else(|| refuse!("the record has none")).and_then(|bytes| match field {
            Field::OrderKey => builder.set(field, &order::key_text(&bytes)),
            _ => builder.set(field, str::from_utf8(&bytes).map_err(|_| Invalid("is not UTF-8".to_owned()))?),
        });
        let names = || Vec::from_iter(parts.iter().map(Part::to_string)).join(", ");
        set.map_err(|cause| cause.of(format_args!("{} ({})", field.name(), names())))?;
    }
    Ok(())
}

/// The job's own, if it has one. A destination's is added to each attempt, as all of its headers are. `requested` is
/// the one among the route's headers.
fn content_type<'a>(
    record: &Record<'a>,
    value: &[u8],
    requested: Option<&str>,
    route: &'a Route,
    settings: &Settings,
) -> Result<Option<&'a str>, Invalid> {
    let stated = [record.header(CONTENT_TYPE.as_str()), cloudevents::content_type(record)];
    let stated = stated.into_iter().flatten().find(|stated| !stated.is_empty());
    let stated = stated.map(|stated| header_text(CONTENT_TYPE.as_str(), stated)).transpose()?;
    let binary_event = cloudevents::is_binary(record);
    let structured_event = || !binary_event && cloudevents::is_structured(value);
    let types = || route.destinations.iter().map(|name| settings.destinations.get(name)?.content_type());
    let is_typed = || binary_event || requested.is_some() || (types().len() > 0 && types().all(|it| it.is_some()));
    if framing::is_framed(record.header(VALUE_SCHEMA_HEADER), value) && document(value).is_err() {
        let own = requested.or(stated).or(route.content_type.as_deref());
        if types().chain([own]).flatten().any(parse::is_json_type) || (own.is_none() && !is_typed()) {
            refuse!("{}", framing::NEEDS_FORMAT);
        }
    }
    Ok(match (stated, route.content_type.as_deref()) {
        (Some(stated), _) if !stated.contains("cloudevents") && structured_event() => Some(cloudevents::STRUCTURED),
        (Some(given), _) | (None, Some(given)) => Some(given),
        (None, None) => match document(value) {
            Ok(_) => Some(if structured_event() { cloudevents::STRUCTURED } else { JSON }),
            Err(_) if is_typed() => None,
            Err(cause) => refuse!("{cause}; give the record a content-type header, or the route a content_type"),
        },
    })
}

/// The value as JSON text.
pub fn document(value: &[u8]) -> Result<&str, Invalid> {
    let value = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value);
    match (serde_json::from_slice::<&RawValue>(value), value) {
        (Ok(document), _) => Ok(document.get()),
        (_, []) => refuse!("the value is empty, not JSON"),
        _ if framing::is_framed(None, value) => refuse!("{}", framing::NEEDS_FORMAT),
        (Err(error), _) => refuse!("the value is not JSON: {error}"),
    }
}

/// `None` if the record does not have it, or has it null or empty.
fn bytes_of<'a>(record: &Record<'a>, shaped: &Shaped<'a>, part: &'a Part) -> Result<Option<Cow<'a, [u8]>>, Invalid> {
    let within = |document: Option<&str>, pointer| {
        let found = document.and_then(|document| follow(document, pointer)).filter(|found| *found != "null");
        Ok(found.map(json::string_or_integer).transpose()?.map(|text| text.into_owned().into_bytes().into()))
    };
    let found = match part {
        Part::Key => shaped.key.map(Cow::Borrowed),
        Part::Partition => Some(format!("{}/{}", record.topic, record.partition).into_bytes().into()),
        Part::Header(name) => record.header(name).map(Cow::Borrowed),
        Part::Text(text) => Some(text.as_bytes().into()),
        Part::Json(pointer) => within(shaped.value.map(document).transpose()?, pointer)?,
        Part::InKey(pointer) => within(shaped.key.and_then(|key| document(key).ok()), pointer)?,
    };
    Ok(found.filter(|bytes| !bytes.is_empty()))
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

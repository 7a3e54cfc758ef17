//! The JSON form. One pass finds the text of each field, so `payload` keeps the very bytes that were written.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};
use bytes::Bytes;
use http::Method;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::builder::JobBuilder;
use super::field::Field;
use super::syntax::{expect_object, syntax_error};
use crate::parse::{Invalid, quoted, refuse};
use crate::{Job, JobId};

/// A JSON string, borrowed unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Calls a function with the name and the text of each member of an object.
struct EachMember<F>(F);

impl<'de, F: FnMut(&str, &'de str)> Visitor<'de> for EachMember<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<(), M::Error> {
        while let Some((Text(name), value)) = map.next_entry::<Text<'de>, &'de RawValue>()? {
            (self.0)(&name, value.get());
        }
        Ok(())
    }
}

pub fn each_member<'a>(object: &'a str, visit: impl FnMut(&str, &'a str)) -> serde_json::Result<()> {
    serde_json::Deserializer::from_str(object).deserialize_map(EachMember(visit))
}

/// A job's object, whose syntax is right and whose values are not yet checked.
#[derive(Default)]
pub struct Members<'a> {
    values: [Option<&'a str>; Field::ALL.len()],
    unknown: Option<Invalid>,
    repeated: Option<Field>,
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut members = Self::default();
        deserializer.deserialize_map(EachMember(|name: &str, value| match Field::named(name) {
            Some(_) if value == "null" => {}
            Some(field) if members.values[field as usize].replace(value).is_some() => members.repeated = Some(field),
            None if members.unknown.is_none() => members.unknown = Some(Field::unknown(name)),
            _ => {}
        }))?;
        Ok(members)
    }
}

impl Members<'_> {
    pub fn into_job(self, id: JobId) -> Result<Job, Invalid> {
        if let Some(unknown) = self.unknown {
            return Err(unknown);
        }
        if let Some(field) = self.repeated {
            refuse!("{}: is given twice", field.name());
        }
        let (mut builder, mut body) = (JobBuilder::default(), None::<(Field, Bytes)>);
        for (&field, value) in Field::ALL.iter().zip(self.values) {
            let Some(value) = value else { continue };
            let read = match (field, &body) {
                (Field::Payload | Field::PayloadText | Field::PayloadBase64, Some((earlier, _))) => {
                    Err(Invalid(format!("cannot be given beside {}; a job has one body", earlier.name())))
                }
                (Field::Payload | Field::PayloadText | Field::PayloadBase64, None) => {
                    payload(field, value).map(|bytes| body = Some((field, bytes)))
                }
                (Field::Headers, _) => headers(&mut builder, value),
                _ => scalar(field, value).and_then(|text| builder.set(field, &text)),
            };
            read.map_err(|cause| cause.of(field.name()))?;
        }
        if let Some((Field::Payload, _)) = body {
            builder.default_to_json()?;
        }
        let missing = body.is_none();
        let job = builder.build(id, body.map(|(_, bytes)| bytes).unwrap_or_default())?;
        if missing && !job.method.as_ref().is_some_and(|method| method.is_safe() || method == Method::DELETE) {
            refuse!(
                "payload: is missing or null; for an empty body write \"payload_text\": \"\", or give a method that \
                 has none, such as DELETE"
            );
        }
        Ok(job)
    }
}

/// Reads a text that is exactly one job.
pub fn job(text: &str, id: JobId) -> Result<Job, Invalid> {
    members(text)?.into_job(id)
}

/// Reads the job of an archive line, which has other fields beside it.
pub fn archived_job(line: &str, id: JobId) -> Result<Job, Invalid> {
    Members { values: members(line)?.values, ..Members::default() }.into_job(id)
}

fn members(text: &str) -> Result<Members<'_>, Invalid> {
    expect_object(text.trim_start())?;
    serde_json::from_str(text).map_err(|error| syntax_error(&error, text, 0))
}

fn kind(value: &str) -> &'static str {
    match value.as_bytes().first() {
        Some(b'"') => "a string",
        Some(b'{') => "an object",
        Some(b'[') => "an array",
        Some(b't' | b'f') => "true or false",
        Some(b'n') => "null",
        _ => "a number",
    }
}

fn string(value: &str) -> Result<Cow<'_, str>, Invalid> {
    match value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        None => refuse!("must be a string, not {}", kind(value)),
        Some(plain) if !plain.contains('\\') => Ok(Cow::Borrowed(plain)),
        Some(_) => match serde_json::from_str(value) {
            Ok(text) => Ok(Cow::Owned(text)),
            Err(_) => refuse!("has half of a surrogate pair in a \\u escape, which is no character"),
        },
    }
}

/// A string, or an integer of any size as its digits.
pub fn string_or_integer(value: &str) -> Result<Cow<'_, str>, Invalid> {
    match kind(value) {
        "a string" => string(value),
        "a number" if !value.contains(['.', 'e', 'E']) => Ok(Cow::Borrowed(value)),
        "a number" => refuse!("must be a string or an integer, not {}", quoted(value)),
        other => refuse!("must be a string or an integer, not {other}"),
    }
}

fn scalar(field: Field, value: &str) -> Result<Cow<'_, str>, Invalid> {
    match field {
        Field::Source | Field::Destination | Field::IdempotencyKey | Field::OrderKey => string_or_integer(value),
        Field::Endpoint | Field::Type | Field::Method | Field::Encoding | Field::Traceparent | Field::ReplayOf => {
            string(value)
        }
        _ if kind(value) == "a number" => Ok(Cow::Borrowed(value)),
        Field::BackoffCoefficient | Field::MaxAttempts if kind(value) != "a string" => {
            refuse!("must be a number, not {}", kind(value))
        }
        _ => string(value),
    }
}

fn payload(field: Field, value: &str) -> Result<Bytes, Invalid> {
    let bytes = match field {
        Field::PayloadText => string(value)?.into_owned().into_bytes(),
        Field::PayloadBase64 => base64(&string(value)?)?,
        _ => value.as_bytes().to_vec(),
    };
    Ok(bytes.into_boxed_slice().into())
}

/// Either alphabet, padded or not, and wrapped into lines as `base64` and MIME encoders do.
fn base64(text: &str) -> Result<Vec<u8>, Invalid> {
    let decoded = STANDARD_PAD_INDIFFERENT.decode(text).or_else(|_| {
        let joined: String = text.split_ascii_whitespace().collect();
        let engine = if joined.contains(['-', '_']) { &URL_SAFE_PAD_INDIFFERENT } else { &STANDARD_PAD_INDIFFERENT };
        engine.decode(joined)
    });
    decoded.map_err(|error| Invalid(format!("is not base64: {error}")))
}

fn headers(builder: &mut JobBuilder, value: &str) -> Result<(), Invalid> {
    // PHP and Lua write an empty map as an empty array.
    if value.starts_with('[') && value[1..].trim_start() == "]" {
        return Ok(());
    }
    if kind(value) != "an object" {
        refuse!("must be an object such as {{\"X-Name\": \"value\"}}, not {}", kind(value));
    }
    let mut outcome = Ok(());
    let add = |name: &str, value| {
        if outcome.is_ok() {
            outcome = header(builder, name, value);
        }
    };
    each_member(value, add).map_err(|error| syntax_error(&error, value, 0))?;
    outcome
}

/// An array repeats the header, which is how Go and Java hold them.
fn header(builder: &mut JobBuilder, name: &str, value: &str) -> Result<(), Invalid> {
    let mut add = |value: &str| match kind(value) {
        "null" => Ok(()),
        "a number" | "true or false" => builder.add_header(name, value),
        _ => builder.add_header(name, &string(value).map_err(|cause| cause.of(quoted(name)))?),
    };
    if kind(value) != "an array" {
        return add(value);
    }
    let values: Vec<&RawValue> = serde_json::from_str(value).map_err(|error| syntax_error(&error, value, 0))?;
    values.iter().try_for_each(|value| add(value.get()))
}

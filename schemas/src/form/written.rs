//! A job written in the JSON form, so that reading it gives the same job.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderName, HeaderValue};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::field::Field;
use crate::parse::duration_text;
use crate::{Encoding, Job};

/// Serialises as the job's JSON form, with the body as `payload_text` or, when it is not UTF-8, `payload_base64`.
pub struct JsonForm<'a> {
    job: &'a Job,
    binary: bool,
}

impl<'a> JsonForm<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self { job, binary: false }
    }

    /// Always writes `payload_base64`, which grows a body by a third where escapes can grow it sixfold.
    pub fn base64(job: &'a Job) -> Self {
        Self { job, binary: true }
    }
}

/// The text of a field that the job has, other than its body and headers.
pub fn field_text(job: &Job, field: Field) -> Option<Cow<'_, str>> {
    let (overrides, destination) = (&job.overrides, &job.queue.destination);
    Some(match field {
        Field::Payload | Field::PayloadText | Field::PayloadBase64 | Field::Headers => return None,
        // It is among the headers.
        Field::Tracestate => return None,
        Field::Source => Cow::Borrowed(&job.queue.source),
        Field::Destination => Cow::Borrowed(destination.is_named().then_some(destination.name())?),
        Field::Endpoint => job.endpoint.as_deref()?.into(),
        Field::Method => job.method.as_ref()?.as_str().into(),
        Field::Encoding => job.encoding.map(|Encoding::Gzip| "gzip")?.into(),
        Field::IdempotencyKey => job.idempotency_key.as_deref()?.into(),
        Field::Traceparent => job.trace?.to_string().into(),
        Field::ReplayOf => job.replay_of?.to_string().into(),
        Field::Timeout => duration_text(overrides.timeout?).into(),
        Field::BackoffMin => duration_text(overrides.backoff_min?).into(),
        Field::BackoffMax => duration_text(overrides.backoff_max?).into(),
        Field::BackoffCoefficient => overrides.backoff_coefficient?.to_string().into(),
        Field::ExpireAfter => duration_text(overrides.expire_after?).into(),
        Field::MaxAttempts => overrides.max_attempts?.to_string().into(),
    })
}

impl Serialize for JsonForm<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (job, mut map) = (self.job, serializer.serialize_map(None)?);
        for &field in Field::ALL {
            match (field, field_text(job, field)) {
                (Field::Headers, _) if !job.headers.is_empty() => {
                    map.serialize_entry("headers", &Headers(&job.headers))?
                }
                (Field::BackoffCoefficient, Some(_)) => {
                    map.serialize_entry(field.name(), &job.overrides.backoff_coefficient)?;
                }
                (Field::MaxAttempts, Some(_)) => map.serialize_entry(field.name(), &job.overrides.max_attempts)?,
                (_, Some(text)) => map.serialize_entry(field.name(), &text)?,
                (_, None) => {}
            }
        }
        match str::from_utf8(&job.payload) {
            Ok(text) if !self.binary => map.serialize_entry(Field::PayloadText.name(), text)?,
            _ => map.serialize_entry(Field::PayloadBase64.name(), &STANDARD.encode(&job.payload))?,
        }
        map.end()
    }
}

struct Headers<'a>(&'a [(HeaderName, HeaderValue)]);

impl Serialize for Headers<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for repeats in self.0.chunk_by(|a, b| a.0 == b.0) {
            let values: Vec<_> = repeats.iter().map(|(_, value)| String::from_utf8_lossy(value.as_bytes())).collect();
            match values.as_slice() {
                [value] => map.serialize_entry(repeats[0].0.as_str(), value)?,
                values => map.serialize_entry(repeats[0].0.as_str(), values)?,
            }
        }
        map.end()
    }
}

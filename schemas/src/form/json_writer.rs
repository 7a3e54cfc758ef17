//! A job written in the JSON form, so that reading it gives the same job.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderName, HeaderValue};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::field::Field;
use crate::Job;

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

impl Serialize for JsonForm<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (job, mut map) = (self.job, serializer.serialize_map(None)?);
        for &field in Field::ALL {
            match (field, field.text_in(job)) {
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

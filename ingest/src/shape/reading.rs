//! A record's key and value as its route reads them.

use std::sync::Arc;

use centrifuge_schemas::form::framing::{self, KEY_SCHEMA_HEADER, SchemaId, VALUE_SCHEMA_HEADER};
use centrifuge_schemas::form::{Record, document};
use centrifuge_schemas::limits::PAYLOAD_BYTES;
use centrifuge_schemas::parse::{Invalid, refuse};
use centrifuge_schemas::route::{Envelope, Format, Route};
use minijinja::Value;

use super::connect::Envelopes;
use super::json;
use super::registry::{SchemaRegistry, Unshaped};

pub struct Reading {
    /// With `format = "registry"`.
    registry: Option<Arc<SchemaRegistry>>,
    has_raw_keys: bool,
    unwrap: Option<Envelope>,
    envelopes: Envelopes,
}

impl Reading {
    pub fn new(registry: Option<Arc<SchemaRegistry>>, route: &Route) -> Self {
        Self {
            registry,
            has_raw_keys: route.key_format == Some(Format::Raw),
            unwrap: route.unwrap,
            envelopes: Envelopes::default(),
        }
    }

    /// None for a tombstone. Without a format or an envelope, a value that is not JSON is text.
    pub fn value(&mut self, record: &Record) -> Result<Value, Unshaped> {
        let (Some(bytes), header) = (record.value, record.header(VALUE_SCHEMA_HEADER)) else { return Ok(().into()) };
        if bytes.len() > PAYLOAD_BYTES {
            return Err(
                Invalid(format!("the value has {} bytes; the limit is {PAYLOAD_BYTES} (10 MiB)", bytes.len())).into()
            );
        } else if self.registry.is_some() {
            let unframed = "the value is not framed for a schema registry, as format = \"registry\" needs";
            return self.framed(header, bytes, "the value").unwrap_or_else(|| Err(Invalid(unframed.to_owned()).into()));
        }
        Ok(self.plain_value(header, bytes)?)
    }

    fn plain_value(&mut self, header: Option<&[u8]>, bytes: &[u8]) -> Result<Value, Invalid> {
        let is_text = |text: &&str| self.unwrap.is_none() && !text.trim_start().starts_with('{');
        let document = match (document(bytes), str::from_utf8(bytes).ok().filter(is_text)) {
            (Ok(document), _) => document,
            _ if framing::is_framed(header, bytes) => refuse!("{}", framing::NEEDS_FORMAT),
            (Err(_), Some(text)) => return Ok(text.into()),
            (Err(cause), None) => return Err(cause),
        };
        let read = match self.payload(document) {
            Ok(None) if self.unwrap == Some(Envelope::Connect) => {
                refuse!("the value is not {{\"schema\": …, \"payload\": …}}, as unwrap = \"connect\" needs")
            }
            payload => payload.transpose().unwrap_or_else(|| json::read(document)),
        };
        read.map_err(|cause| cause.of("the value"))
    }

    /// Producers choose a key's serializer apart from the value's, so a key may be framed, JSON or text. One that is
    /// none of these is missing.
    pub fn key(&mut self, record: &Record) -> Result<Value, Unshaped> {
        let (Some(bytes), header) = (record.key, record.header(KEY_SCHEMA_HEADER)) else { return Ok(().into()) };
        if bytes.len() > PAYLOAD_BYTES {
            return Ok(Value::UNDEFINED);
        }
        // No schema has that id, and an integer of eight bytes begins so.
        let is_integer = framing::split(header.unwrap_or(bytes)).is_some_and(|(id, _)| id == SchemaId::Number(0));
        if let Some(framed) =
            (!is_integer && !self.has_raw_keys).then(|| self.framed(header, bytes, "the key")).flatten()
        {
            return framed.map_err(|unshaped| match unshaped {
                Unshaped::Invalid(cause) => {
                    Invalid(format!("{cause}; keys that only look framed need key_format = \"raw\"")).into()
                }
                waits => waits,
            });
        }
        let read = match document(bytes).ok().filter(|document| document.starts_with(['{', '[', '"'])) {
            Some(document) => self.payload(document).transpose().unwrap_or_else(|| json::read(document)),
            None if framing::is_framed(header, bytes) => Ok(Value::UNDEFINED),
            None => Ok(str::from_utf8(bytes).map_or(Value::UNDEFINED, Value::from)),
        };
        Ok(read.map_err(|cause| cause.of("the key"))?)
    }

    fn payload(&mut self, document: &str) -> Result<Option<Value>, Invalid> {
        if self.unwrap.is_some() { self.envelopes.open(document) } else { Ok(None) }
    }

    fn framed(&self, header: Option<&[u8]>, bytes: &[u8], part: &str) -> Option<Result<Value, Unshaped>> {
        let (id, after_id) = framing::split(header.unwrap_or(bytes))?;
        Some(match self.registry.as_ref()?.codec(id) {
            Ok(codec) => codec
                .decode(after_id, header.map(|_| bytes))
                .map_err(|cause| cause.of(format_args!("{part} cannot be read with schema {id}")).into()),
            Err(Unshaped::Invalid(cause)) => Err(cause.of(part).into()),
            Err(waits) => Err(waits),
        })
    }
}

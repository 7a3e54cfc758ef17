//! A registered schema, ready to decode with.

use centrifuge_schemas::parse::{Invalid, quoted, refuse};
use minijinja::Value;
use serde_json::value::RawValue;

use super::avro::Avro;
use super::json;
use super::protobuf::{self, Protobuf};

pub enum Codec {
    Avro(Box<Avro>),
    Protobuf(Protobuf),
    /// Its records are plain JSON, which the producer has checked against the schema.
    Json,
}

impl Codec {
    /// `references` are names and schemas, each after those that it refers to.
    pub fn new(kind: &str, schema: String, references: Vec<(String, String)>) -> Result<Self, Invalid> {
        match kind {
            "AVRO" => Avro::new(&schema, references.iter().map(|(_, text)| &**text)).map(Box::new).map(Self::Avro),
            "PROTOBUF" => Protobuf::new(schema, references.into_iter()).map(Self::Protobuf),
            "JSON" => Ok(Self::Json),
            other => refuse!("its type, {}, is not AVRO, PROTOBUF or JSON", quoted(other)),
        }
    }

    /// `after_id` is what follows the schema's id. If that was in a header, `apart` is the key or the value.
    pub fn decode(&self, mut after_id: &[u8], apart: Option<&[u8]>) -> Result<Value, Invalid> {
        match self {
            Self::Avro(avro) => avro.decode(apart.unwrap_or(after_id)),
            Self::Protobuf(file) => protobuf::decode(file.message(&mut after_id)?, apart.unwrap_or(after_id)),
            Self::Json => {
                json::read(serde_json::from_slice::<&RawValue>(apart.unwrap_or(after_id)).map_err(json::invalid)?.get())
            }
        }
    }
}

//! Confluent's framing, which names a record's schema in a prefix or in a header.

use std::fmt;

/// These hold the prefix in place of the value and the key, and win over theirs.
pub const VALUE_SCHEMA_HEADER: &str = "__value_schema_id";
pub const KEY_SCHEMA_HEADER: &str = "__key_schema_id";
pub const NEEDS_FORMAT: &str = "the value is not JSON: it is framed for a schema registry; give the route format = \"registry\", and the config a [schema_registry]";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaId {
    Number(u32),
    Guid([u8; 16]),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Guid(bytes) => f.write_str(&uuid_text(*bytes)),
        }
    }
}

pub fn uuid_text(bytes: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// The id in a prefix, and what follows it.
pub fn split(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes.split_first()? {
        (0, rest) => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Number(u32::from_be_bytes(*id)), rest)),
        (1, rest) => rest.split_first_chunk().map(|(guid, rest)| (SchemaId::Guid(*guid), rest)),
        _ => None,
    }
}

pub fn is_framed(header: Option<&[u8]>, bytes: &[u8]) -> bool {
    split(header.unwrap_or(bytes)).is_some()
}

//! Fills a struct from a tree of values, such as the config or a request's JSON, with errors that are fit for people.
//!
//! It differs from `serde_json::from_value` in four ways:
//!
//! - An error names its key and repeats no value, where serde's own would quote a secret.
//! - Every single value is read as text, and text with commas as a list, since the environment can give only text.
//! - `null` is the same as leaving the key out.
//! - A field with `#[serde(rename = "..")]` takes the keys that its struct does not know. That is `#[serde(flatten)]`,
//!   which would lose both the key of an error and `deny_unknown_fields`.

use std::fmt::Display;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Expected, IntoDeserializer, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};
use serde_path_to_error::Segment;

/// The name of the field that takes the remaining keys.
const REST: &str = "..";

/// What is wrong with a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}{}{cause}", if key.is_empty() { "" } else { ": " })]
pub struct KeyError {
    /// As TOML writes it, such as `routes[0].topic`.
    pub key: String,
    pub cause: String,
    pub kind: Kind,
}

/// For a caller that has more advice to give.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    BadValue,
    UnexpectedTable,
    /// The table has no such key, but a near one, which the cause names.
    Misspelt,
    /// The table has no key like it. These are the names that lead to it, and then its own.
    Unknown(Vec<String>),
}

impl KeyError {
    pub fn new(key: impl Into<String>, cause: impl Display) -> Self {
        Self { key: key.into(), cause: cause.to_string(), kind: Kind::BadValue }
    }

    /// The same error, of a key that stands in `table`.
    pub fn within(self, table: &str) -> Self {
        let key = if self.key.is_empty() { table.to_owned() } else { format!("{table}.{}", self.key) };
        Self { key, ..self }
    }
}

/// A key's full name, as TOML writes it.
pub fn join(table: &str, name: &str) -> String {
    let bare = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    let dot = if table.is_empty() { "" } else { "." };
    if bare { format!("{table}{dot}{name}") } else { format!("{table}{dot}{name:?}") }
}

pub fn read<T: DeserializeOwned>(value: Value) -> Result<T, KeyError> {
    serde_path_to_error::deserialize(Node::new(value)).map_err(|error| {
        let (mut table, mut key, mut names) = (String::new(), String::new(), Vec::new());
        for segment in error.path() {
            match segment {
                Segment::Seq { index } => key = format!("{key}[{index}]"),
                Segment::Map { key: name } if name != REST => {
                    (key, table) = (join(&key, name), key);
                    names.push(name.clone());
                }
                _ => {}
            }
        }
        let (cause, kind) = match error.into_inner() {
            Fault::BadValue(cause) => (cause, Kind::BadValue),
            fault @ Fault::UnexpectedTable(_) => (fault.to_string(), Kind::UnexpectedTable),
            Fault::Unknown { name, known } => match crate::parse::nearest(&name, known.iter().copied()) {
                Some(near) => (format!("unknown key; did you mean {}?", join(&table, near)), Kind::Misspelt),
                None => (format!("unknown key; the keys here are {}", known.join(", ")), Kind::Unknown(names)),
            },
        };
        KeyError { key, cause, kind }
    })
}

/// The keys of the struct that these names lead to in a `T`. serde tells them only when it meets one that it lacks.
pub fn known<T: DeserializeOwned>(names: &[&str]) -> Vec<&'static str> {
    let probe = names.iter().rev().fold(json!({"": ""}), |inner, name| json!({*name: inner}));
    match T::deserialize(Node::new(probe)) {
        Err(Fault::Unknown { known, .. }) => known,
        _ => Vec::new(),
    }
}

/// Reads a single value with `parse`.
pub fn parsed<'de, D: Deserializer<'de>, T, E: Display>(
    deserializer: D,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, D::Error> {
    parse(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}

/// Declares types for a struct's fields. `Name(Type) = parser;` holds what the parser makes of the value's text, and
/// `Name(Type) = parser, default value;` also has a value for a key that is left out.
#[macro_export]
macro_rules! parsed_types {
    ($($(#[$attribute:meta])* $visibility:vis $name:ident($inner:ty) = $parser:expr $(, default $default:expr)?;)*) => {$(
        $(#[$attribute])*
        #[derive(PartialEq)]
        $visibility struct $name($visibility $inner);

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::keys::parsed(deserializer, $parser).map(Self)
            }
        }

        $(impl Default for $name {
            fn default() -> Self {
                Self($default)
            }
        })?
    )*};
}

/// An error before its key is known.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("{0}")]
    BadValue(String),
    #[error("expected {0}, but found a table")]
    UnexpectedTable(&'static str),
    #[error("unknown key")]
    Unknown { name: String, known: Vec<&'static str> },
}

impl de::Error for Fault {
    fn custom<T: Display>(cause: T) -> Self {
        Self::BadValue(cause.to_string())
    }

    fn invalid_type(found: Unexpected, _: &dyn Expected) -> Self {
        match found {
            Unexpected::Map => Self::UnexpectedTable("a single value"),
            _ => Self::custom("expected a single value, but found a list"),
        }
    }

    fn unknown_field(name: &str, known: &'static [&'static str]) -> Self {
        Self::Unknown { name: name.to_owned(), known: known.to_vec() }
    }
}

struct Node {
    value: Value,
    /// Where this is the [`REST`] of a table, the table's other keys.
    beside: &'static [&'static str],
}

impl Node {
    fn new(value: Value) -> Self {
        Self { value, beside: &[] }
    }

    fn table(self) -> Result<Map<String, Value>, Fault> {
        match self.value {
            Value::Object(table) => Ok(table),
            Value::Array(_) => Err(Fault::BadValue("expected a table, but found a list".into())),
            _ => Err(Fault::BadValue("expected a table, but found a single value".into())),
        }
    }
}

impl<'de> Deserializer<'de> for Node {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.value {
            Value::Null => visitor.visit_unit(),
            Value::String(text) => visitor.visit_str(text.trim()),
            Value::Bool(_) | Value::Number(_) => visitor.visit_string(self.value.to_string()),
            Value::Array(_) => self.deserialize_seq(visitor),
            Value::Object(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let elements = match self.value {
            Value::Array(elements) => elements,
            Value::String(text) => {
                text.split([',', '\n']).filter(|part| !part.trim().is_empty()).map(Value::from).collect()
            }
            Value::Object(_) => return Err(Fault::UnexpectedTable("a list")),
            single => vec![single],
        };
        visitor.visit_seq(SeqDeserializer::new(elements.into_iter().filter(|value| !value.is_null()).map(Self::new)))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let entries = self.table()?.into_iter().filter(|(_, value)| !value.is_null());
        visitor.visit_map(MapDeserializer::new(entries.map(|(name, value)| (name, Self::new(value)))))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let (beside, has_rest) = (self.beside, fields.contains(&REST));
        let (mut entries, mut rest) = (Vec::new(), Map::new());
        for (name, value) in self.table()? {
            match name != REST && fields.contains(&name.as_str()) {
                true if value.is_null() => {}
                false if has_rest => drop(rest.insert(name, value)),
                _ => entries.push((name, Self::new(value))),
            }
        }
        entries.extend(has_rest.then(|| (REST.to_owned(), Self { value: rest.into(), beside: fields })));
        visitor.visit_map(MapDeserializer::new(entries.into_iter())).map_err(|mut fault| {
            if let Fault::Unknown { known, .. } = &mut fault {
                known.splice(..0, beside.iter().copied().filter(|name| *name != REST));
            }
            fault
        })
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf
        unit unit_struct newtype_struct tuple tuple_struct enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, Fault> for Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

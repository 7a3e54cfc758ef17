//! Fills a struct from a tree of values, such as the config or a request's JSON. Unlike `serde_json::from_value`:
//!
//! - An error names its key and repeats no value, where serde's own would quote a secret.
//! - Every single value is read as text, and text with commas as a list, since the environment can give only text.
//! - `null` is the same as leaving the key out.
//! - A field with `#[serde(rename = "..")]` takes the keys that its struct does not know. That is `#[serde(flatten)]`,
//!   which would lose both the key of an error and `deny_unknown_fields`.

use std::fmt::Display;

use serde::Deserializer;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Expected, IntoDeserializer, Unexpected, Visitor};
use serde_json::{Map, Value, json};
use serde_path_to_error::Segment;

use crate::parse;

/// The name of the field that takes the remaining keys.
const REST: &str = "..";
/// Causes that a caller may have more to say about.
pub const REQUIRED: &str = "it is required";
pub const NOT_SINGLE: &str = "expected a single value, not a list or a table";

pub type Result<T, E = KeyError> = std::result::Result<T, E>;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{key}{}{cause}", if key.is_empty() { "" } else { ": " })]
pub struct KeyError {
    /// As TOML writes it, such as `routes[0].topic`.
    pub key: String,
    pub cause: String,
    /// If there is no such key, those that may stand in its place.
    pub known: Vec<&'static str>,
}

impl KeyError {
    pub fn new(key: &str, cause: impl Display) -> Self {
        Self { key: key.to_owned(), cause: cause.to_string(), known: Vec::new() }
    }

    /// The same error, of a key that stands in `table`.
    pub fn within(self, table: &str) -> Self {
        Self { key: if self.key.is_empty() { table.to_owned() } else { format!("{table}.{}", self.key) }, ..self }
    }

    /// The known key that this one is probably a misspelling of.
    pub fn near(&self) -> Option<&'static str> {
        parse::nearest(self.key.rsplit('.').next()?, self.known.iter().copied())
    }
}

/// serde makes these without the key, which [`read`] adds.
impl de::Error for KeyError {
    fn custom<T: Display>(cause: T) -> Self {
        Self::new("", cause)
    }

    fn invalid_type(_: Unexpected, _: &dyn Expected) -> Self {
        Self::custom(NOT_SINGLE)
    }

    fn missing_field(name: &'static str) -> Self {
        Self::new(name, REQUIRED)
    }

    fn unknown_field(_: &str, known: &'static [&'static str]) -> Self {
        Self { known: known.to_vec(), ..Self::custom("unknown key") }
    }
}

/// Blames `key` unless the condition holds.
pub fn ensure(condition: bool, key: &str, cause: impl Display) -> Result<()> {
    if condition { Ok(()) } else { Err(KeyError::new(key, cause)) }
}

/// For `map_err`: blames `key`.
pub fn at<E: Display>(key: &str) -> impl FnOnce(E) -> KeyError {
    move |cause| KeyError::new(key, cause)
}

/// A key's full name, as TOML writes it.
pub fn join(table: &str, name: &str) -> String {
    let bare = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    let dot = if table.is_empty() { "" } else { "." };
    if bare { format!("{table}{dot}{name}") } else { format!("{table}{dot}{name:?}") }
}

pub fn read<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_path_to_error::deserialize(Node(value, &[])).map_err(|error| {
        let (mut table, mut key) = (String::new(), String::new());
        for segment in error.path() {
            match segment {
                Segment::Seq { index } => key = format!("{key}[{index}]"),
                Segment::Map { key: name } if name != REST => (key, table) = (join(&key, name), key),
                _ => {}
            }
        }
        let mut error = if key.is_empty() { error.into_inner() } else { error.into_inner().within(&key) };
        if let Some(near) = error.near() {
            error.cause += &format!("; did you mean {}?", join(&table, near));
        } else if !error.known.is_empty() {
            error.cause += &format!("; the keys here are {}", error.known.join(", "));
        }
        error
    })
}

/// The keys of the struct that these names lead to in a `T`. serde tells them only when it meets one that it lacks.
pub fn known<T: DeserializeOwned>(names: &[&str]) -> Vec<&'static str> {
    let probe = names.iter().rev().fold(json!({"": ""}), |inner, name| json!({*name: inner}));
    read::<T>(probe).err().map(|error| error.known).unwrap_or_default()
}

/// Declares types that serde reads with a parser of text: `Name(Inner) = parser;`, or with `, default value` before the
/// semicolon. A field of the type `Inner` or `Option<Inner>` takes `#[serde(deserialize_with = "Name::inner")]`.
#[macro_export]
macro_rules! parsed_types {
    ($($(#[$meta:meta])* $visibility:vis $name:ident($inner:ty) = $parser:expr $(, default $default:expr)?;)*) => {$(
        $(#[$meta])*
        #[derive(Clone)]
        #[allow(dead_code, reason = "some serve only through `inner`")]
        $visibility struct $name($visibility $inner);

        impl $name {
            pub fn inner<'de, D: serde::Deserializer<'de>, T: From<$inner>>(from: D) -> Result<T, D::Error> {
                let parse: &dyn Fn(&str) -> Result<$inner, _> = &$parser;
                parse(&<String as serde::Deserialize>::deserialize(from)?).map(T::from).map_err(serde::de::Error::custom)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                Self::inner(from).map(Self)
            }
        }

        $(impl Default for $name {
            fn default() -> Self {
                Self($default)
            }
        })?
    )*};
}

/// A value and, where it is the [`REST`] of a table, that table's own keys.
struct Node(Value, &'static [&'static str]);

impl<'de> Deserializer<'de> for Node {
    type Error = KeyError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match &self.0 {
            Value::Null => visitor.visit_unit(),
            Value::String(text) => visitor.visit_str(text.trim()),
            Value::Bool(_) | Value::Number(_) => visitor.visit_string(self.0.to_string()),
            Value::Array(_) => self.deserialize_seq(visitor),
            Value::Object(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let elements = match self.0 {
            Value::Array(elements) => elements,
            Value::String(text) => {
                text.split([',', '\n']).filter(|it| !it.trim().is_empty()).map(Value::from).collect()
            }
            Value::Object(_) => return Err(KeyError::new("", "expected a list, not a table")),
            single => vec![single],
        };
        visitor.visit_seq(SeqDeserializer::new(elements.into_iter().map(|value| Self(value, &[]))))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_struct("", &[], visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, own: &'static [&str], visitor: V) -> Result<V::Value> {
        let advice = if self.0 == true { "; {} is one with the defaults" } else { "" };
        let Self(Value::Object(table), outer) = self else {
            return Err(KeyError::new("", format!("expected a table{advice}")));
        };
        let (mut entries, mut rest) = (Vec::new(), own.contains(&REST).then(Map::new));
        for (name, value) in table {
            let is_own = own.is_empty() || name != REST && own.contains(&name.as_str());
            match &mut rest {
                _ if is_own && value.is_null() => {}
                Some(rest) if !is_own => drop(rest.insert(name, value)),
                _ => entries.push((name, Self(value, &[]))),
            }
        }
        entries.extend(rest.map(|rest| (REST.to_owned(), Self(rest.into(), own))));
        visitor.visit_map(MapDeserializer::new(entries.into_iter())).map_err(|mut error: KeyError| {
            if !error.known.is_empty() {
                error.known.splice(..0, outer.iter().copied().filter(|name| *name != REST));
            }
            error
        })
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf
        unit unit_struct tuple tuple_struct enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, KeyError> for Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

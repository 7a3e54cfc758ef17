//! Routed topics: existing topics whose records are delivered as they are.

use std::fmt;
use std::str::FromStr;

use crate::Name;
use crate::parse::{Invalid, quoted, refuse};

/// One `[[routes]]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub topic: Name,
    /// Each record becomes one job for each.
    pub destinations: Vec<Name>,
    pub start: Start,
    /// Absent: the topic's name.
    pub source: Option<Field>,
    /// Absent: the job's id.
    pub idempotency_key: Option<Field>,
    /// For records that state none.
    pub content_type: Option<String>,
}

/// Where reading begins in a partition for which the group has no offset yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Start {
    Latest,
    Earliest,
    /// Where this other consumer group stopped.
    Group(String),
}

/// A part of a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    Key,
    Header(String),
    /// A JSON Pointer into the value.
    Json(String),
}

/// Splits `kind:argument`, or a bare `kind`.
fn kind_and_argument(text: &str) -> (String, &str) {
    let (kind, argument) = text.split_once(':').unwrap_or((text, ""));
    (kind.trim().to_ascii_lowercase(), argument.trim())
}

impl FromStr for Start {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (kind, argument) = kind_and_argument(text);
        match (kind.as_str(), argument) {
            ("latest", "") => Ok(Self::Latest),
            ("earliest", "") => Ok(Self::Earliest),
            ("group", name) if !name.is_empty() => Ok(Self::Group(name.to_owned())),
            _ => refuse!("{} is not a start; use \"latest\", \"earliest\" or \"group:NAME\"", quoted(text)),
        }
    }
}

impl FromStr for Field {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (kind, argument) = kind_and_argument(text);
        match (kind.as_str(), argument) {
            ("key", "") => Ok(Self::Key),
            ("header", name) if !name.is_empty() => Ok(Self::Header(name.to_owned())),
            ("json", pointer) if pointer.starts_with('/') => Ok(Self::Json(pointer.to_owned())),
            ("json", _) => refuse!("{} needs a JSON Pointer, such as \"json:/account/id\"", quoted(text)),
            _ => refuse!("{} is no part of a record; use \"key\", \"header:NAME\" or \"json:/PATH\"", quoted(text)),
        }
    }
}

impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Latest => f.write_str("latest"),
            Self::Earliest => f.write_str("earliest"),
            Self::Group(name) => write!(f, "group:{name}"),
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key => f.write_str("key"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Json(pointer) => write!(f, "json:{pointer}"),
        }
    }
}

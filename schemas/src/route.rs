//! Routed topics: existing topics whose records are delivered as they are.

use std::str::FromStr;

use serde::Deserialize;

use crate::keys::{KeyError, at, ensure};
use crate::parse::{self, Invalid, quoted, refuse};
use crate::settings::Settings;
use crate::{Name, parsed_types};

/// One `[[routes]]` table. [`crate::keys::read`] fills it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    #[serde(deserialize_with = "Topic::inner")]
    pub topic: Name,
    /// Each record becomes one job for each. With none, it goes to its source's pairs, by its type.
    #[serde(default)]
    pub destinations: Vec<Name>,
    #[serde(deserialize_with = "StartText::inner")]
    pub start: Start,
    /// Absent: the topic's name.
    #[serde(default, deserialize_with = "FieldText::inner")]
    pub source: Option<Field>,
    #[serde(default, rename = "type", deserialize_with = "FieldText::inner")]
    pub event_type: Option<Field>,
    /// Absent: the job's id.
    #[serde(default, deserialize_with = "FieldText::inner")]
    pub idempotency_key: Option<Field>,
    /// Absent: its jobs go out in any order.
    #[serde(default, deserialize_with = "FieldText::inner")]
    pub order_key: Option<Field>,
    /// For records that state none.
    #[serde(default, deserialize_with = "MediaType::inner")]
    pub content_type: Option<String>,
}

parsed_types! {
    pub Topic(String) = topic;
    StartText(Start) = str::parse;
    FieldText(Field) = str::parse;
    MediaType(String) = media_type;
}

impl Route {
    pub fn validate(&self, settings: &Settings) -> Result<(), KeyError> {
        for (index, name) in self.destinations.iter().enumerate() {
            check_destination(name, settings).map_err(at(&format!("destinations[{index}]")))?;
            ensure(!self.destinations[..index].contains(name), "destinations", format!("{name:?} is listed twice"))?;
        }
        let cause = "it needs at least one destination, unless the route has a type";
        ensure(!self.destinations.is_empty() || self.event_type.is_some(), "destinations", cause)
    }
}

fn check_destination(name: &str, settings: &Settings) -> Result<(), Invalid> {
    match settings.destinations.get(name) {
        Some(destination) if destination.url.is_some() => Ok(()),
        Some(_) => refuse!("the destination {name:?} needs a url, since a routed record brings no endpoint"),
        None => match parse::nearest(name, settings.destinations.keys().map(|known| &**known)) {
            Some(near) => refuse!("there is no destination {name:?}; did you mean {near:?}?"),
            None => refuse!("there is no destination {name:?}; add it under [destinations]"),
        },
    }
}

fn topic(text: &str) -> Result<String, Invalid> {
    let legal = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if !legal || !(1..=249).contains(&text.len()) || matches!(text, "." | "..") {
        refuse!("{} is not a topic's name: use up to 249 letters, digits, '.', '_' and '-'", quoted(text));
    }
    Ok(text.to_owned())
}

fn media_type(text: &str) -> Result<String, Invalid> {
    parse::header("content-type", text)?;
    match text.split_once('/') {
        Some((kind, rest)) if !kind.is_empty() && !rest.is_empty() => Ok(text.to_owned()),
        _ => refuse!("{} is not a media type such as \"application/xml\"", quoted(text)),
    }
}

/// Where reading begins in a partition for which the group has no offset yet.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Start {
    Latest,
    Earliest,
    /// Where this other consumer group stopped.
    #[display("group:{_0}")]
    Group(String),
}

/// A part of a record.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Field {
    Key,
    #[display("header:{_0}")]
    Header(String),
    /// A JSON Pointer into the value.
    #[display("json:{_0}")]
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

//! Routed topics: existing topics whose records are delivered, as they are or as the route shapes them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use http::Method;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::destination::HttpMethod;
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
    /// Empty: the topic's name.
    #[serde(default)]
    pub source: Fields,
    #[serde(default, rename = "type")]
    pub event_type: Fields,
    /// Empty: the job's id.
    #[serde(default)]
    pub idempotency_key: Fields,
    /// Empty: its jobs go out in any order, unless [`Self::has_rows`].
    #[serde(default)]
    pub order_key: Fields,
    /// For records that state none, and for the body that a template makes.
    #[serde(default, deserialize_with = "MediaType::inner")]
    pub content_type: Option<String>,
    #[serde(default, deserialize_with = "FormatText::inner")]
    pub format: Format,
    /// Absent: with the registry, a key that looks framed is.
    #[serde(default, deserialize_with = "FormatText::inner")]
    pub key_format: Option<Format>,
    #[serde(default, deserialize_with = "EnvelopeText::inner")]
    pub unwrap: Option<Envelope>,
    /// An expression. Like the templates, it is checked by the ingest, which runs it.
    pub when: Option<String>,
    pub request: Option<RequestTemplate>,
    pub on_delete: Option<RequestTemplate>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RequestTemplate {
    #[serde(deserialize_with = "HttpMethod::inner")]
    pub method: Option<Method>,
    pub path: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub body: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Raw,
    /// In Confluent's framing, with its schema in a registry.
    Registry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Envelope {
    Debezium,
    /// `{"schema": …, "payload": …}`.
    Connect,
}

parsed_types! {
    pub Topic(String) = topic;
    StartText(Start) = str::parse;
    MediaType(String) = media_type;
    FormatText(Format) = format;
    EnvelopeText(Envelope) = envelope;
}

impl Route {
    pub fn validate(&self, settings: &Settings) -> Result<(), KeyError> {
        for (index, name) in self.destinations.iter().enumerate() {
            check_destination(name, settings).map_err(at(&format!("destinations[{index}]")))?;
            ensure(!self.destinations[..index].contains(name), "destinations", format!("{name:?} is listed twice"))?;
        }
        let cause = "it needs at least one destination, unless the route has a type";
        ensure(!self.destinations.is_empty() || !self.event_type.is_empty(), "destinations", cause)?;
        let cause = "all records of a partition would have the same one";
        ensure(!self.idempotency_key.contains(&Field::Partition), "idempotency_key", cause)?;
        for (key, parts) in [("source", &self.source), ("order_key", &self.order_key)] {
            let falls_back = parts.iter().rev().skip(1).any(|part| matches!(part, Field::Json(_)));
            let cause = "with on_delete, nothing may follow a \"json:\" part: a delete that lacks the field would take \
                         the next part, and overtake its row's updates";
            ensure(!falls_back || self.on_delete.is_none(), key, cause)?;
        }
        let is_only_key = (self.key_format, self.format) == (Some(Format::Registry), Format::Raw);
        ensure(!is_only_key, "key_format", "keys can come from the registry only where values do; set format")?;
        let cause = "only JSON without a registry has Connect's envelope; with format = \"registry\" leave it out";
        ensure((self.format, self.unwrap) != (Format::Registry, Some(Envelope::Connect)), "unwrap", cause)
    }

    /// Whether a record is the latest state of what its key names, which an earlier one must not overtake.
    pub fn has_rows(&self) -> bool {
        self.unwrap == Some(Envelope::Debezium) || self.on_delete.is_some()
    }

    /// Whether keys and values are decoded, and sent as JSON.
    pub fn decodes(&self) -> bool {
        self.format == Format::Registry || self.unwrap.is_some()
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        [&self.source, &self.event_type, &self.idempotency_key, &self.order_key].into_iter().flat_map(|all| &all.0)
    }
}

fn format(text: &str) -> Result<Format, Invalid> {
    match text.to_ascii_lowercase().as_str() {
        "raw" => Ok(Format::Raw),
        "registry" => Ok(Format::Registry),
        _ => refuse!(
            "{} is not a format; use \"registry\" for Avro, Protobuf or JSON with a schema registry, or else \"raw\"",
            quoted(text)
        ),
    }
}

fn envelope(text: &str) -> Result<Envelope, Invalid> {
    match text.to_ascii_lowercase().as_str() {
        "debezium" => Ok(Envelope::Debezium),
        "connect" => Ok(Envelope::Connect),
        _ => refuse!("{} is not an envelope; use \"debezium\" or \"connect\"", quoted(text)),
    }
}

fn check_destination(name: &str, settings: &Settings) -> Result<(), Invalid> {
    match settings.destinations.get(name) {
        Some(destination) if destination.url.as_ref().is_some_and(|url| url.contains("{{")) => {
            refuse!("the url of the destination {name:?} is no template; put that part in the route's request.path")
        }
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
    Partition,
    #[display("header:{_0}")]
    Header(String),
    /// A JSON Pointer into the value.
    #[display("json:{_0}")]
    Json(String),
    /// One into the key.
    #[display("key:{_0}")]
    InKey(String),
    /// The same for every record.
    #[display("text:{_0}")]
    Text(String),
}

/// The first of these that a record has counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, derive_more::Deref)]
pub struct Fields(pub Vec<Field>);

/// A comma in a single one belongs to it.
impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a part of a record, or a list of them")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        text.parse().map(|field| Self(vec![field])).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(Self(fields)) = list.next_element()? {
            self.0.extend(fields);
        }
        Ok(self)
    }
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
            ("partition", "") => Ok(Self::Partition),
            ("header", name) if !name.is_empty() => Ok(Self::Header(name.to_owned())),
            ("json", pointer) if pointer.starts_with('/') => Ok(Self::Json(pointer.to_owned())),
            ("json", _) => refuse!("{} needs a JSON Pointer, such as \"json:/account/id\"", quoted(text)),
            ("key", pointer) if pointer.starts_with('/') => Ok(Self::InKey(pointer.to_owned())),
            ("text", given) if !given.is_empty() => Ok(Self::Text(given.to_owned())),
            _ => refuse!(
                "{} is no part of a record; use \"key\", \"key:/PATH\", \"header:NAME\", \"json:/PATH\", \"partition\" or \"text:TEXT\"",
                quoted(text)
            ),
        }
    }
}

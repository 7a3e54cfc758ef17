//! An event's type, and the patterns by which a pair chooses its events.

use serde::{Deserialize, Serialize};

use crate::limits::NAME_BYTES;
use crate::parse::{Invalid, quoted, refuse};

/// That of the event which `POST …/test` sends.
pub const TEST_EVENT_TYPE: &str = "centrifuge.test";

/// It travels in a header, so it is printable ASCII.
pub fn event_type(text: &str) -> Result<&str, Invalid> {
    let text = text.trim();
    if !(1..=NAME_BYTES).contains(&text.len()) {
        refuse!("has {} bytes; a type has 1 to {NAME_BYTES}", text.len());
    }
    match text.chars().find(|c| !matches!(c, ' '..='~') || *c == '*') {
        Some('*') => refuse!("{} has a *, which only a pair's types may have, at their end", quoted(text)),
        Some(other) => refuse!("has {other:?}, but a type is printable ASCII, such as \"order.paid\""),
        None => Ok(text),
    }
}

/// A whole type, or its start and a `*`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TypePattern(Box<str>);

impl TypePattern {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        if let Some(mark) = text.chars().find(|c| "\"[],;".contains(*c)) {
            refuse!("{} has a {mark}; give each type by itself, such as order.paid", quoted(text));
        }
        match text.strip_suffix('*') {
            Some("") => {}
            start => _ = event_type(start.unwrap_or(text))?,
        }
        Ok(Self(text.into()))
    }

    pub fn matches(&self, event_type: &str) -> bool {
        self.0.strip_suffix('*').map_or(*self.0 == *event_type, |start| event_type.starts_with(start))
    }
}

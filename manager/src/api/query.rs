//! Reading a request's query.

use std::fmt::Display;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};

use super::Problem;

const DEFAULT_PAGE: usize = 50;
/// Keeps a reply to about a megabyte.
pub const MAX_PAGE: usize = 1_000;

/// An empty parameter, as forms send it, is an absent one.
pub(super) fn optional<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(from: D) -> Result<Option<T>, D::Error> {
    let text = String::deserialize(from)?;
    (!text.is_empty()).then(|| text.parse().map_err(de::Error::custom)).transpose()
}

pub(super) fn page_size(limit: Option<usize>) -> Result<usize, Problem> {
    match limit.unwrap_or(DEFAULT_PAGE) {
        limit @ 1..=MAX_PAGE => Ok(limit),
        limit => Err(Problem::bad_request(format!("limit is {limit}; it must be from 1 to {MAX_PAGE}"))),
    }
}

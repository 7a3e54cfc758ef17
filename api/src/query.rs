//! Reading a request's query.

use std::fmt::Display;
use std::ops::Range;
use std::str::FromStr;

use axum::extract::Request;
use centrifuge_schemas::parse::quoted;
use centrifuge_schemas::{Moment, Timestamp};
use serde::{Deserialize, Deserializer, de};

use crate::problem::Problem;

const DEFAULT_PAGE: usize = 50;
/// Keeps a reply to about a megabyte.
pub const MAX_PAGE: usize = 1_000;

/// For a route that takes no parameter. A caller who gives one expects it to narrow the reply, or the action.
pub async fn refuse_parameters(request: Request) -> Result<Request, Problem> {
    let first = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).next();
    let Some((name, _)) = first else { return Ok(request) };
    let (name, method, path) = (quoted(&name), request.method(), request.uri().path());
    Err(Problem::bad_request(format!("unknown query parameter {name}; {method} {path} takes none")))
}

/// An empty parameter, as forms send it, is an absent one. Spaces around a value come with copying it.
pub fn optional<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(from: D) -> Result<Option<T>, D::Error> {
    let text = String::deserialize(from)?;
    let text = text.trim();
    (!text.is_empty()).then(|| text.parse().map_err(de::Error::custom)).transpose()
}

/// A source's or destination's name, which may well end in a space.
pub fn name<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Ok(Some(String::deserialize(from)?).filter(|name| !name.is_empty()))
}

pub fn page_size(limit: Option<usize>) -> Result<usize, Problem> {
    match limit.unwrap_or(DEFAULT_PAGE) {
        limit @ 1..=MAX_PAGE => Ok(limit),
        limit => Err(Problem::bad_request(format!("limit is {limit}; it must be from 1 to {MAX_PAGE}"))),
    }
}

pub fn window(since: Option<Moment>, until: Option<Moment>) -> Result<Range<Timestamp>, Problem> {
    let now = Timestamp::now();
    match (since.map(|since| since.at(now)), until.map(|until| until.at(now))) {
        (Some(since), Some(until)) if until <= since => Err(Problem::bad_request(format!(
            "since ({since}) must be before until ({until}); for a whole day, until is the next"
        ))),
        (since, until) => Ok(since.unwrap_or(Timestamp::ZERO)..until.unwrap_or(Timestamp::NEVER)),
    }
}

//! Hides what may be a credential. Any header or part of a URL can be one, so only what is known to be harmless shows.
//!
//! What [`header`] and [`url`] hide, [`crate::Secrets`] cuts out of any text that may repeat it.

use http::{HeaderName, HeaderValue};
use url::{Position, Url};

use crate::relative;

pub(crate) const MASK: &str = "***";

const HARMLESS_HEADERS: &[&str] = &[
    "accept",
    "accept-encoding",
    "accept-language",
    "cache-control",
    "ce-id",
    "ce-specversion",
    "ce-time",
    "ce-type",
    "content-encoding",
    "content-language",
    "content-type",
    "date",
    "traceparent",
    "tracestate",
    "user-agent",
    "x-correlation-id",
    "x-request-id",
];

/// Longer than the words in a path, and shorter than a token that is worth having.
const WORD_LETTERS: usize = 15;
/// The same, for numbers.
const NUMBER_DIGITS: usize = 5;

pub fn is_harmless(name: &HeaderName) -> bool {
    HARMLESS_HEADERS.contains(&name.as_str())
}

pub fn header(name: &HeaderName, value: &HeaderValue) -> String {
    if is_harmless(name) { String::from_utf8_lossy(value.as_bytes()).into_owned() } else { MASK.to_owned() }
}

/// All that a log, a span or an error shows of a URL. Only an operator who looks a job up gets more, from [`url`].
pub fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

/// Keeps the origin, the words of the path and the names in the query. Many services put the secret in the path.
pub fn url(text: &str) -> String {
    let Ok(url) = Url::parse(&relative::whole(text)) else { return MASK.to_owned() };
    let user = if url.username().is_empty() && url.password().is_none() { String::new() } else { format!("{MASK}@") };
    let host = &url[Position::BeforeHost..Position::AfterPort];
    let path = url.path().split('/').map(word).collect::<Vec<_>>().join("/");
    let parameter = |pair: &str| match pair.split_once('=') {
        Some((name, _)) => format!("{}={MASK}", word(name)),
        None => MASK.to_owned(),
    };
    let query = url.query().map(|query| format!("?{}", query.split('&').map(parameter).collect::<Vec<_>>().join("&")));
    let origin = if relative::is_relative(text) { String::new() } else { format!("{}://{user}{host}", url.scheme()) };
    format!("{origin}{path}{}", query.unwrap_or_default())
}

fn word(text: &str) -> &str {
    if is_plain(text) { text } else { MASK }
}

/// Such as `order-events`, `v2` and `17`.
pub(crate) fn is_plain(text: &str) -> bool {
    let plain = |part: &str| {
        let digits = part.strip_prefix('v').unwrap_or(part);
        (part.len() <= WORD_LETTERS && part.bytes().all(|byte| byte.is_ascii_lowercase()))
            || (digits.len() <= NUMBER_DIGITS && digits.bytes().all(|byte| byte.is_ascii_digit()))
    };
    text.len() <= 2 * WORD_LETTERS && text.split(['-', '_', '.']).all(plain)
}

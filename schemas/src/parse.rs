//! The small values that jobs and the config file share. An error gives the cause; the caller adds the field's name.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::time::Duration;

use encoding_rs::{Encoding, UTF_8};
use http::{HeaderName, HeaderValue, Method};
use jiff::{Span, SpanRelativeTo};
use url::Url;

use crate::limits;

/// Far beyond any use, and short enough for every format that stores a duration.
const LONGEST: Duration = Duration::from_secs(36_500 * 86_400);
/// How much of a user's text an error repeats.
const QUOTED_CHARS: usize = 80;

/// Why some input was refused, in words. It never repeats a URL or a header's value, which may be secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl Invalid {
    /// Puts the name of the field before the cause.
    pub fn of(self, field: impl std::fmt::Display) -> Self {
        Self(format!("{field}: {}", self.0))
    }
}

/// Attempts a second; above zero.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Rate(pub f64);

/// Returns from the function with an [`Invalid`].
#[macro_export]
macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::parse::Invalid(format!($($message)*))) };
}
pub use refuse;

/// A user's text as an error shows it: short, and with control characters escaped.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The one of `known` that a few slips would turn into `wanted`. A common start is not enough: many names share one.
pub fn nearest<'a>(wanted: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain =
        |text: &str| text.chars().take(QUOTED_CHARS).collect::<String>().to_lowercase().replace(['_', '-', ' '], "");
    let wanted = plain(wanted);
    let scored = known.into_iter().map(|name| (strsim::normalized_damerau_levenshtein(&wanted, &plain(name)), name));
    scored.filter(|(likeness, _)| *likeness >= 0.66).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// Reads `1h30m`, `500ms`, `2 days`, `PT5S` or `00:00:05`. A day is 24 hours.
pub fn duration(text: &str) -> Result<Duration, Invalid> {
    let text = text.trim();
    if text.bytes().any(|byte| byte.is_ascii_digit()) && text.parse::<f64>().is_ok() {
        refuse!("{} has no unit; write a duration such as \"30s\", \"500ms\" or \"1h30m\"", quoted(text));
    }
    // A lone capital M means months to some and minutes to others, so it is not guessed at.
    let months = text.match_indices('M').any(|(at, _)| !text[at + 1..].starts_with(char::is_alphabetic));
    let span = text.parse::<Span>().ok().or_else(|| text.to_lowercase().parse().ok().filter(|_| !months));
    let Some(span) = span else {
        refuse!("{} is not a duration; write one such as \"30s\", \"500ms\", \"1h30m\" or \"PT5S\"", quoted(text));
    };
    if span.get_years() != 0 || span.get_months() != 0 {
        refuse!("{} counts months or years, whose length varies; write it in days", quoted(text));
    }
    match span.to_duration(SpanRelativeTo::days_are_24_hours()).map(Duration::try_from) {
        Ok(Ok(duration)) if duration <= LONGEST => Ok(duration),
        _ if span.is_negative() => refuse!("{} is negative", quoted(text)),
        _ => refuse!("{} is longer than 100 years", quoted(text)),
    }
}

/// Writes a duration so that [`duration`] reads it back.
pub fn duration_text(duration: Duration) -> String {
    use jiff::fmt::friendly::{Spacing, SpanPrinter};
    SpanPrinter::new().spacing(Spacing::None).unsigned_duration_to_string(&duration)
}

/// A reader of whole numbers in `range`, which may be written as `5_000`.
pub fn whole<T: TryFrom<u64>>(range: RangeInclusive<u64>) -> impl Fn(&str) -> Result<T, Invalid> {
    move |text| {
        let number = text.replace('_', "").parse().ok().filter(|number| range.contains(number));
        let (least, most) = (range.start(), range.end());
        number
            .and_then(|number| T::try_from(number).ok())
            .ok_or_else(|| Invalid(format!("{text:?} is not a whole number from {least} to {most}")))
    }
}

/// Reads `128MiB`, `4GB` or a number of bytes.
pub fn size(text: &str) -> Result<u64, Invalid> {
    /// Less is a number whose unit was forgotten.
    const LEAST: u64 = 4 << 10;
    let size = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64()).filter(|size| *size >= LEAST);
    size.ok_or_else(|| Invalid(format!("{text:?} is not a size of 4KiB or more; write it like \"128MiB\"")))
}

/// Reads `5000/s`, `10/m`, `100 per hour` or `600/10s`.
pub fn rate(text: &str) -> Result<Rate, Invalid> {
    let read = || {
        let lower = text.to_lowercase();
        let (count, period) = lower.split_once('/').or_else(|| lower.split_once(" per "))?;
        let count: f64 = count.trim().replace('_', "").parse().ok()?;
        let period = duration(period).or_else(|_| duration(&format!("1{period}"))).ok()?;
        Some(count / period.as_secs_f64()).filter(|rate| rate.is_finite())
    };
    match read() {
        Some(rate) if rate > 0.0 => Ok(Rate(rate)),
        Some(_) => refuse!("{} must be above zero", quoted(text)),
        None => refuse!("{} is not a rate; write one such as \"100/s\", \"600/m\" or \"5000/h\"", quoted(text)),
    }
}

/// Checks an http or https URL. What could not be sent as it is written is refused.
pub fn endpoint(text: &str) -> Result<Url, Invalid> {
    let web = |scheme: &str| scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https");
    let Some((_, rest)) = text.split_once("://").filter(|(scheme, _)| web(scheme)) else {
        refuse!("the URL must start with http:// or https://");
    };
    check_url_text(text)?;
    if rest.starts_with('/') {
        refuse!("the URL has no host");
    }
    Url::parse(text).map_err(|error| Invalid(format!("not a valid URL: {error}")))
}

/// Checks a URL, or the end of one.
pub fn check_url_text(text: &str) -> Result<(), Invalid> {
    if text.len() > limits::ENDPOINT_BYTES {
        refuse!("the URL has {} bytes; the limit is {}", text.len(), limits::ENDPOINT_BYTES);
    }
    // The URL parser would silently drop or rewrite these.
    match text.bytes().find(|byte| matches!(byte, 0..=b' ' | b'\\' | 0x7f)) {
        Some(byte) => refuse!("the URL contains {:?}; write it as %{byte:02X}", char::from(byte)),
        None => Ok(()),
    }
}

/// Checks a request header that a job or a destination adds.
pub fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), Invalid> {
    let Ok(parsed) = HeaderName::try_from(name) else {
        // A whole line may have been given as the name, with its secret after the colon.
        let name = name.split_inclusive(':').next().unwrap_or_default();
        refuse!("{} is not a header name: use letters, digits and hyphens, without spaces", quoted(name));
    };
    match parsed.as_str() {
        "host" | "content-length" | "transfer-encoding" | "connection" | "keep-alive" | "proxy-connection" | "te"
        | "trailer" | "upgrade" | "expect" => {
            refuse!("the header {} belongs to the connection and cannot be set; leave it out", quoted(name))
        }
        "idempotency-key" | "centrifuge-job-id" | "centrifuge-attempt" => {
            refuse!("the header {} is set by Centrifuge on each attempt; leave it out", quoted(name))
        }
        _ => {}
    }
    match HeaderValue::from_bytes(value.as_bytes()) {
        Ok(value) => Ok((parsed, value)),
        Err(_) => refuse!("the value of the header {} has a line break or another control character", quoted(name)),
    }
}

/// Reads an HTTP method, in any letter case.
pub fn method(text: &str) -> Result<Method, Invalid> {
    let name = text.trim().to_ascii_uppercase();
    let plain = name.len() <= 32 && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-');
    match name.parse() {
        Ok(Method::CONNECT) => refuse!("CONNECT opens a tunnel and delivers nothing"),
        Ok(method) if plain => Ok(method),
        _ => refuse!("{} is not an HTTP method such as POST, PUT or PATCH", quoted(text)),
    }
}

/// Decodes a file or a record. It is UTF-8, unless a byte-order mark says UTF-16. Line ends stay as they are.
pub fn text(bytes: &[u8]) -> Result<Cow<'_, str>, Invalid> {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    match encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]) {
        // No format that is read here allows one, and other encodings can pass for UTF-8 that is full of them.
        Some(text) if text.contains('\0') => {
            refuse!("the text has a NUL character; write it as UTF-8, or as UTF-16 with a byte-order mark")
        }
        Some(text) => Ok(text),
        None if encoding == UTF_8 => {
            let (before, after) = bytes.split_at(Encoding::utf8_valid_up_to(bytes));
            let line = 1 + before.iter().filter(|byte| **byte == b'\n').count();
            refuse!("line {line} is not UTF-8 (it has the byte 0x{:02X}); write it as UTF-8", after[0])
        }
        None => refuse!("the text starts as UTF-16 but is damaged or cut short; write it as UTF-8"),
    }
}

/// As [`text`], without a copy of what is already plain UTF-8.
pub fn owned_text(bytes: Vec<u8>) -> Result<String, Invalid> {
    match text(&bytes)? {
        Cow::Borrowed(text) if text.len() == bytes.len() => {
            String::from_utf8(bytes).map_err(|e| Invalid(e.to_string()))
        }
        text => Ok(text.into_owned()),
    }
}

/// Whether a media type is JSON's, or one that is built on it.
pub fn is_json_type(media_type: &str) -> bool {
    let essence = media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    essence.ends_with("/json") || essence.ends_with("+json")
}

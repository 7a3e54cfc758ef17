//! CloudEvents, from the specification's Kafka binding to its HTTP binding.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::builder::JobBuilder;
use super::json;
use super::record::{Record, after_prefix, header_text};
use crate::parse::Invalid;

/// The type of an event in the structured mode, where the body is the whole event.
pub const STRUCTURED: &str = "application/cloudevents+json";
/// With all that is not ASCII, what the HTTP binding percent-encodes in a header's value.
const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
/// HTTP has it as `Content-Type`, and must not have it twice. The JavaScript SDK writes both.
const CONTENT_TYPE: &str = "datacontenttype";

/// Go's SDK for confluent-kafka writes `ce-` in place of `ce_`.
fn attributes<'a>(record: &Record<'a>) -> impl DoubleEndedIterator<Item = (&'a [u8], &'a [u8])> {
    record.headers.iter().filter_map(|&(name, value)| after_prefix("ce", name).zip(value))
}

fn attribute<'a>(record: &Record<'a>, wanted: &str) -> Option<&'a [u8]> {
    attributes(record).rfind(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes())).map(|(_, value)| value)
}

/// Whether the headers are an event, and the value only its data, which it need not have.
pub fn is_binary(record: &Record) -> bool {
    attribute(record, "specversion").is_some()
}

pub fn content_type<'a>(record: &Record<'a>) -> Option<&'a [u8]> {
    attribute(record, CONTENT_TYPE)
}

/// An attribute has one value, and Kafka's clients take a header's last.
pub fn pass_attributes(record: &Record, builder: &mut JobBuilder) -> Result<(), Invalid> {
    let mut passed = Vec::new();
    for (name, value) in attributes(record).rev() {
        let name = format!("ce-{}", String::from_utf8_lossy(name).to_ascii_lowercase());
        if !name["ce-".len()..].eq(CONTENT_TYPE) && !passed.contains(&name) {
            builder.add_header(&name, &utf8_percent_encode(header_text(&name, value)?, ENCODED).to_string())?;
            passed.push(name);
        }
    }
    Ok(())
}

/// Whether a value is a whole event. Python's SDK gives such a record the type of the data inside it, or none.
pub fn is_structured(value: &[u8]) -> bool {
    const REQUIRED: [&str; 4] = ["specversion", "id", "source", "type"];
    let Some(text) = str::from_utf8(value).ok().filter(|text| text.contains("\"specversion\"")) else { return false };
    let mut found = [false; REQUIRED.len()];
    let note = |name: &str, member: &str| {
        if let Some(at) = REQUIRED.iter().position(|required| *required == name) {
            found[at] = member.starts_with('"');
        }
    };
    json::each_member(text, note).is_ok() && found.iter().all(|found| *found)
}

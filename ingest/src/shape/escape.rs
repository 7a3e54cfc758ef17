//! How a value is written where a template puts it, so that it stays text there.
//!
//! What is right in a path or in JSON depends on the template's text before the value. So `value` only marks those,
//! with a character that no template may have, and `finish` goes over the whole output.

use std::borrow::Cow;

use centrifuge_schemas::form::document;
use centrifuge_schemas::parse::{self, Invalid, refuse};
use minijinja::Value;
use minijinja::value::ValueKind;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::json;

pub const MARK: char = '\0';
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escape {
    Path,
    Json,
    Form,
    Xml,
    /// For a header, whose value is checked as a whole, and for bodies of other types.
    Plain,
}

impl Escape {
    pub fn for_body(content_type: &str) -> Self {
        match content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase().as_str() {
            json if parse::is_json_type(json) || json.ends_with("ndjson") => Self::Json,
            "application/x-www-form-urlencoded" => Self::Form,
            markup if markup.ends_with("xml") || markup.ends_with("html") => Self::Xml,
            _ => Self::Plain,
        }
    }

    pub fn value(self, value: &Value, mut write: impl FnMut(&str)) -> Result<(), Invalid> {
        // What `{{ a if b }}` gives without `b`. Any other missing value has failed before.
        let is_nothing = value.is_undefined();
        let mut marked = |text: &str| ["\0", text, "\0"].into_iter().for_each(&mut write);
        match (self, value.as_str().filter(|_| value.is_safe())) {
            (Self::Path, _) if is_nothing => marked(""),
            _ if is_nothing => {}
            (Self::Json, Some(safe)) if safe.contains(MARK) => refuse!("JSON cannot have a NUL character"),
            (Self::Json, Some(safe)) => marked(safe),
            (Self::Json, None) => marked(&json::text(value)?),
            (Self::Path, _) => marked(&percent_encoded(&text(value)?)),
            (Self::Form | Self::Xml, Some(safe)) => write(safe),
            (Self::Form, None) => write(&percent_encoded(&text(value)?)),
            (Self::Xml, None) => {
                let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
                write(&entities.into_iter().fold(text(value)?.into_owned(), |text, (c, name)| text.replace(c, name)));
            }
            (Self::Plain, _) => write(&text(value)?),
        }
        Ok(())
    }

    pub fn finish(self, output: String) -> Result<String, Invalid> {
        match self {
            Self::Path => finish_path(&output),
            Self::Json => finish_json(&output),
            _ => Ok(output),
        }
    }
}

pub fn percent_encoded(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, RESERVED).into()
}

pub fn text(value: &Value) -> Result<Cow<'_, str>, Invalid> {
    match value.kind() {
        ValueKind::None => refuse!("the value is null; `or ''` after it allows that"),
        ValueKind::Map | ValueKind::Seq | ValueKind::Iterable => {
            refuse!("the value is an object or a list; name one of its members, or add `| tojson`")
        }
        _ => value.as_str().map_or_else(|| json::text(value).map(Cow::Owned), |text| Ok(text.into())),
    }
}

/// The template's own text and the values take turns. Each comes with whether it is a value.
fn pieces(output: &str) -> impl Iterator<Item = (&str, bool)> {
    output.split(MARK).zip([false, true].into_iter().cycle())
}

fn finish_path(output: &str) -> Result<String, Invalid> {
    let (mut path, mut in_query) = (String::with_capacity(output.len()), false);
    for (piece, is_value) in pieces(output) {
        if is_value && piece.is_empty() && !in_query {
            refuse!("a value is empty, so the path would name something else");
        }
        in_query |= piece.contains('?');
        path.push_str(piece);
    }
    // Some servers decode a path before they resolve it.
    let segments = path.split('?').next().unwrap_or_default().split('/').flat_map(|it| it.split("%2F"));
    let mut names = segments.flat_map(|it| it.split("%5C")).filter_map(|it| it.split("%3B").next());
    if path.contains('.') && names.any(|name| matches!(name, "." | "..")) {
        refuse!("it has \".\" or \"..\" as a segment, so it would name something else");
    }
    Ok(path)
}

fn finish_json(output: &str) -> Result<String, Invalid> {
    if let Some(only) =
        output.strip_prefix(MARK).and_then(|rest| rest.strip_suffix(MARK)).filter(|it| !it.contains(MARK))
    {
        return Ok(only.to_owned());
    }
    let (mut body, mut in_string, mut escaped) = (String::with_capacity(output.len()), false, false);
    for (piece, is_value) in pieces(output) {
        let is_string = || piece.starts_with('"') && document(piece.as_bytes()).is_ok_and(|whole| whole == piece);
        match (is_value, in_string) {
            (false, _) => {
                for byte in piece.bytes() {
                    in_string ^= byte == b'"' && !escaped;
                    escaped = byte == b'\\' && !escaped;
                }
                body.push_str(piece);
            }
            (true, false) => body.push_str(piece),
            _ if escaped => refuse!("a value stands right after a backslash"),
            _ if piece == "null" => refuse!("a value between quotes is null; leave out the quotes, or add `or ''`"),
            _ => {
                let string = if is_string() { Cow::Borrowed(piece) } else { json::text(&piece.into())?.into() };
                body.push_str(&string[1..string.len() - 1]);
            }
        }
    }
    Ok(body)
}

//! Keeps a URL's path and query as they were given.
//!
//! Parsing a URL resolves `..` and escapes characters such as `'`, which breaks signed URLs, and reqwest takes only
//! parsed URLs. So where parsing has changed anything, the given text is put back through the `url` crate's internal
//! representation.

use serde_json::Value;
use url::{Position, Url};

/// `None` if `text` is no URL.
pub fn parse(text: &str) -> Option<Url> {
    let mut url = Url::parse(text).ok()?;
    url.set_fragment(None);
    let after_scheme = text.split_once("://")?.1.split('#').next()?;
    let given = after_scheme.find(['/', '?']).map_or("", |start| &after_scheme[start..]);
    if given.is_empty() || given == &url[Position::BeforePath..] {
        return Some(url);
    }
    Some(with_target(&url, &escape(given)).unwrap_or(url))
}

/// Escapes only what HTTP cannot carry in a request line.
fn escape(given: &str) -> String {
    let mut target = String::from(if given.starts_with('/') { "" } else { "/" });
    for byte in given.bytes() {
        match byte {
            b'"' | b'<' | b'>' | b'`' | ..=b' ' | 0x7f.. => target.push_str(&format!("%{byte:02X}")),
            _ => target.push(char::from(byte)),
        }
    }
    target
}

fn with_target(url: &Url, target: &str) -> Option<Url> {
    const TEXT: usize = 0;
    const QUERY_START: usize = 8;
    let origin = &url[..Position::BeforePath];
    let mut parts = url.serialize_internal(serde_json::value::Serializer).ok()?;
    *parts.get_mut(TEXT)? = Value::from(format!("{origin}{target}"));
    *parts.get_mut(QUERY_START)? = Value::from(target.find('?').map(|start| origin.len() + start));
    Url::deserialize_internal(parts).ok()
}

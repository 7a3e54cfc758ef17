//! Whether a path stays at or below another, whichever server reads it.
//!
//! Servers disagree about paths. Some decode `%2F` before they resolve `..`, some take `\` for `/`, drop `;parameters`
//! or merge slashes, and a chain of proxies decodes more than once. A path passes only if it stays below in all of
//! these readings.

use http::HeaderName;
use percent_encoding::percent_decode;

/// More layers of encoding than this are nobody's honest path.
const DECODINGS: usize = 4;

/// IIS and some frameworks route by these in place of the request's path.
pub fn replaces_path(header: &HeaderName) -> bool {
    matches!(header.as_str(), "x-original-url" | "x-rewrite-url" | "x_original_url" | "x_rewrite_url")
}

/// Both paths are as they are sent.
pub fn is_at_or_below(path: &str, base: &str) -> bool {
    let base = base.trim_end_matches('/');
    if base.is_empty() {
        return true;
    }
    let mut segments = path.split('/');
    let same = |a: &str, b: &str| percent_decode(a.as_bytes()).eq(percent_decode(b.as_bytes()));
    base.split('/').all(|expected| segments.next().is_some_and(|segment| same(segment, expected)))
        && segments.try_fold(0_usize, |depth, segment| depth.checked_add_signed(least_descent(segment)?)).is_some()
}

/// How many levels down a segment leads, in the reading that leads highest. `None` if that cannot be told.
fn least_descent(segment: &str) -> Option<isize> {
    if !segment.is_empty() && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        return Some(1);
    }
    let decoded = decode(segment)?;
    // A server may end a name at any of these, and ignore the space in it.
    let name = |piece: &str| -> String {
        let start = piece.split([';', '?', '#', '\0']).next().unwrap_or_default();
        start.chars().filter(|c| !c.is_whitespace() && !c.is_control() && *c != '+').collect()
    };
    let names: Vec<String> = decoded.split(['/', '\\']).map(name).collect();
    let only_dots = |name: &String| name.bytes().all(|byte| byte == b'.');
    match names.iter().filter(|name| name.len() >= 2 && only_dots(name)).count() {
        0 => Some(names.first().is_some_and(|name| !only_dots(name)).into()),
        ups => isize::try_from(ups).ok().map(|ups| -ups),
    }
}

/// Takes off every layer of encoding, and folds what Unicode normalisation turns into dots and slashes.
fn decode(segment: &str) -> Option<String> {
    let mut bytes = segment.as_bytes().to_vec();
    for _ in 0..=DECODINGS {
        let decoded: Vec<u8> = percent_decode(&bytes).collect();
        if decoded == bytes {
            // Overlong UTF-8 and IIS's `%u002e` are further ways to write a dot, which no client uses.
            let odd = |pair: &[u8]| matches!(pair, [0xc0 | 0xc1, _] | [0xe0 | 0xf0 | 0xf8 | 0xfc, 0x80]);
            let wide =
                |six: &[u8]| matches!(six, [b'%', b'u' | b'U', hex @ ..] if hex.iter().all(u8::is_ascii_hexdigit));
            if bytes.windows(2).any(odd) || bytes.windows(6).any(wide) {
                return None;
            }
            let text = String::from_utf8_lossy(&bytes).replace(['\u{2024}', '\u{fe52}', '\u{ff0e}'], ".");
            return Some(text.replace('\u{2025}', "..").replace(['\u{2215}', '\u{fe68}', '\u{ff0f}', '\u{ff3c}'], "/"));
        }
        bytes = decoded;
    }
    None
}

//! The start of a reply, as text that is fit to store and show.

use std::io::Read;

use centrifuge_schemas::Secrets;
use centrifuge_schemas::limits::EXCERPT_BYTES;
use flate2::read::GzDecoder;
use http::HeaderValue;

/// More than the excerpt, so that a secret that straddles its end is still recognised.
pub const KEPT_BYTES: usize = 16 * EXCERPT_BYTES;
const CUT_SHORT: &str = "[the reply was cut short]";

/// `encoding` is the reply's `Content-Encoding`. `secrets` is called only if there is text to cut them from.
pub fn excerpt(
    start: Vec<u8>,
    encoding: Option<&HeaderValue>,
    is_cut_short: bool,
    secrets: impl FnOnce() -> Secrets,
) -> Option<String> {
    let mut text = match decode(start, encoding) {
        Ok(bytes) if bytes.is_empty() => String::new(),
        Ok(bytes) if bytes.contains(&0) => "[the reply is not text]".to_owned(),
        // Endpoints echo what they get: a token, a path.
        Ok(bytes) => secrets().cut_from(&String::from_utf8_lossy(&bytes)),
        Err(words) => words.to_owned(),
    };
    let note = if is_cut_short { CUT_SHORT } else { "" };
    text.truncate(text.floor_char_boundary(EXCERPT_BYTES - note.len()));
    text.push_str(note);
    text.shrink_to_fit();
    Some(text).filter(|text| !text.is_empty())
}

fn decode(start: Vec<u8>, encoding: Option<&HeaderValue>) -> Result<Vec<u8>, &'static str> {
    match encoding.filter(|_| !start.is_empty()).map(|name| name.as_bytes().to_ascii_lowercase()).as_deref() {
        Some(b"gzip" | b"x-gzip") => {
            let mut plain = Vec::new();
            // Only the start is here, so an error after some text is expected.
            let ended = GzDecoder::new(&start[..]).take(KEPT_BYTES as u64).read_to_end(&mut plain);
            if plain.is_empty() && ended.is_err() { Err("[the reply is gzip that cannot be read]") } else { Ok(plain) }
        }
        Some(b"br" | b"deflate" | b"zstd" | b"compress") => Err("[the reply is compressed, and not with gzip]"),
        _ => Ok(start),
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::GzEncoder;

    use super::*;

    #[test]
    fn what_is_no_plain_whole_text_is_decoded_or_said_in_words() {
        let mut gzip = Vec::new();
        GzEncoder::new(&b"no such user"[..], Compression::fast()).read_to_end(&mut gzip).unwrap();
        let shown = |start: &[u8], encoding: Option<&'static str>, is_cut_short| {
            excerpt(start.to_vec(), encoding.map(HeaderValue::from_static).as_ref(), is_cut_short, Secrets::default)
        };
        for (start, encoding, is_cut_short, expected) in [
            (&gzip[..], Some("GZIP"), false, "no such user"),
            (&gzip[..gzip.len() - 4], Some("gzip"), true, "no such user[the reply was cut short]"),
            (b"plain", Some("gzip"), false, "[the reply is gzip that cannot be read]"),
            (&gzip, None, false, "[the reply is not text]"),
            (b"\x1b\x03", Some("br"), false, "[the reply is compressed, and not with gzip]"),
            (b"", None, true, CUT_SHORT),
        ] {
            assert_eq!(shown(start, encoding, is_cut_short).as_deref(), Some(expected));
        }
        assert_eq!(shown(b"", Some("gzip"), false), None);
        assert_eq!(shown(&[b'x'; 600], None, true).unwrap().len(), EXCERPT_BYTES);
    }
}

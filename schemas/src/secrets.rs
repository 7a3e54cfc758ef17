//! Cuts known secrets out of a text, however the text spells them.

use std::collections::BTreeSet;
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, STANDARD_PAD_INDIFFERENT};
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};
use url::Url;

use crate::mask::{MASK, is_harmless, is_plain};
use crate::{Job, Target, Timestamp, relative};

/// A shorter secret is cut only where it stands alone, as it would be found inside ordinary words.
const MIN_BYTES_INSIDE_WORD: usize = 6;
/// A shorter one that is also a plain word or number, such as the `1` of `page=1`, is cut only after a `=`.
const MIN_BYTES_ALONE: usize = 4;
/// This much of a secret gives it away, also where the text has only its start.
const REVEALING_BYTES: usize = 12;
/// An escaped URL within an escaped URL within JSON.
const ESCAPE_LAYERS: usize = 3;
/// With more secrets than this, or more places that have one, all of a text is cut. A tenant writes both.
const MAX_MATCHES: usize = 1_000;

#[derive(Default)]
pub struct Secrets(BTreeSet<String>);

impl Secrets {
    /// The job's own.
    pub fn of(job: &Job) -> Self {
        let mut secrets = Self::default();
        job.headers.iter().for_each(|(name, value)| secrets.add_header(name, value));
        job.endpoint.iter().for_each(|url| secrets.add_url(&relative::whole(url), |segment| !is_plain(segment)));
        secrets
    }

    /// With those that an attempt adds.
    pub fn and(mut self, target: Target) -> Self {
        target.headers().for_each(|(name, value)| self.add_header(name, value));
        target.signing_keys(Timestamp::ZERO).for_each(|key| self.add(&STANDARD_NO_PAD.encode(key)));
        // No reply shows any part of the config's URLs, and a passphrase is made of plain words.
        let hidden = |segment: &str| !is_plain(segment) || segment.len() >= REVEALING_BYTES;
        target.url().iter().for_each(|url| self.add_url(url, hidden));
        target.proxy().iter().for_each(|proxy| self.add_url(proxy.url.as_str(), hidden));
        target.oauth2().iter().flat_map(|oauth2| &oauth2.client_secret).for_each(|secret| self.add(secret));
        self
    }

    /// With the credentials of these `Authorization` headers.
    pub fn and_authorizations<'a>(mut self, values: impl IntoIterator<Item = &'a HeaderValue>) -> Self {
        values.into_iter().for_each(|value| self.add_header(&AUTHORIZATION, value));
        self
    }

    /// Values that an error may quote, such as those that the config takes from the environment. A short one is no
    /// secret, and would be found all over the message.
    pub fn among<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        let mut secrets = Self::default();
        for value in values.into_iter().filter(|value| value.len() >= MIN_BYTES_INSIDE_WORD) {
            secrets.add(value);
            secrets.add(&value.escape_debug().to_string());
        }
        secrets
    }

    fn add(&mut self, secret: &str) {
        self.0.extend(Spelling::all(secret).map(|spelling| spelling.folded()).filter(|secret| !secret.is_empty()));
    }

    /// Also each of its parts, as in a cookie, but for short words.
    fn add_compound(&mut self, secret: &str, separators: &[char]) {
        self.add(secret);
        let parts = secret.split(separators).filter(|part| part.len() >= MIN_BYTES_INSIDE_WORD || !is_plain(part));
        parts.filter(|part| (MIN_BYTES_ALONE..secret.len()).contains(&part.len())).for_each(|part| self.add(part));
    }

    fn add_header(&mut self, name: &HeaderName, value: &HeaderValue) {
        if is_harmless(name) {
            return;
        }
        let value = String::from_utf8_lossy(value.as_bytes());
        let is_scheme = |word: &str| ["basic", "bearer", "token"].iter().any(|known| word.eq_ignore_ascii_case(known));
        let (scheme, credentials) = value.split_once(' ').filter(|(word, _)| is_scheme(word)).unwrap_or(("", &value));
        self.add_compound(credentials, &[' ', ';', ',', '=', '"', ':']);
        if scheme.eq_ignore_ascii_case("basic")
            && let Ok(pair) = STANDARD_PAD_INDIFFERENT.decode(credentials.trim())
        {
            String::from_utf8_lossy(&pair).splitn(2, ':').for_each(|part| self.add(part));
        }
    }

    fn add_url(&mut self, text: &str, hides_segment: impl Fn(&str) -> bool) {
        let Ok(url) = Url::parse(text) else { return };
        let credentials = [url.username(), url.password().unwrap_or_default()];
        if credentials != ["", ""] {
            credentials.iter().for_each(|part| self.add(part));
            let sent = percent_encoding::percent_decode_str(&credentials.join(":")).collect::<Vec<u8>>();
            self.add(&STANDARD_NO_PAD.encode(sent));
        }
        // The path as it is sent, with the segments that parsing drops before a `..`.
        for segment in text.split(['?', '#']).next().unwrap_or_default().split('/').skip(3) {
            if hides_segment(segment) {
                self.add_compound(segment, &[';', ',', '=', ':']);
            }
        }
        for pair in url.query().unwrap_or_default().split('&') {
            let (name, value) = pair.split_once('=').unwrap_or(("", pair));
            self.add(value);
            if !is_plain(name) {
                self.add(name);
            }
        }
    }

    pub fn cut_from(&self, text: &str) -> String {
        if self.0.len() > MAX_MATCHES {
            return MASK.to_owned();
        }
        let mut found: Vec<Range<usize>> = Vec::new();
        for spelling in Spelling::all(text).take_while(|_| !self.0.is_empty()) {
            let folded = spelling.folded();
            let places = self.0.iter().flat_map(|secret| places(secret, &folded)).take(MAX_MATCHES + 1);
            found.extend(places.map(|place| spelling.start_of(place.start)..spelling.start_of(place.end)));
            if found.len() > MAX_MATCHES {
                return MASK.to_owned();
            }
        }
        found.sort_unstable_by_key(|place| place.start);
        let (mut cut, mut done) = (String::new(), 0);
        for place in found {
            let start = text.floor_char_boundary(place.start);
            if start > done || cut.is_empty() {
                cut.extend([&text[done..start], MASK]);
            }
            done = done.max(text.ceil_char_boundary(place.end));
        }
        cut + &text[done..]
    }
}

/// Both texts are folded, and so ASCII.
fn places<'a>(secret: &'a str, text: &'a str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices(&secret[..secret.len().min(REVEALING_BYTES)]).filter_map(move |(start, _)| {
        let end = start + text[start..].bytes().zip(secret.bytes()).take_while(|(a, b)| a == b).count();
        let in_word = |c: char| c.is_ascii_alphanumeric();
        let alone = !text[..start].ends_with(in_word) && !text[end..].starts_with(in_word);
        let counts = match secret.len() {
            MIN_BYTES_INSIDE_WORD.. => true,
            MIN_BYTES_ALONE.. => alone,
            _ => alone && text[..start].ends_with(if is_plain(secret) { &['='][..] } else { &['=', '/'] }),
        };
        counts.then_some(start..end)
    })
}

/// A text with some layers of escapes taken off.
struct Spelling {
    bytes: Vec<u8>,
    /// Where each byte, and the end, stands in the text as it was written. Empty for that text itself.
    starts: Vec<usize>,
}

impl Spelling {
    fn all(text: &str) -> impl Iterator<Item = Self> {
        let written = Self { bytes: text.into(), starts: Vec::new() };
        std::iter::successors(Some(written), Self::unescaped).take(1 + ESCAPE_LAYERS)
    }

    fn start_of(&self, index: usize) -> usize {
        self.starts.get(index).copied().unwrap_or(index)
    }

    /// One ASCII character for each byte, without the differences that servers introduce: letter case, and `+` for
    /// a space.
    fn folded(&self) -> String {
        let fold = |byte: &u8| if *byte == b'+' { ' ' } else { char::from(byte.to_ascii_lowercase() & 0x7f) };
        self.bytes.iter().map(fold).collect()
    }

    /// `None` if it has no escape.
    fn unescaped(&self) -> Option<Self> {
        (0..self.bytes.len()).find_map(|at| escape(&self.bytes[at..]))?;
        let (mut plain, mut at) = (Self { bytes: Vec::new(), starts: Vec::new() }, 0);
        while let Some(&byte) = self.bytes.get(at) {
            let (unescaped, length) = escape(&self.bytes[at..]).unwrap_or((Unescaped::Byte(byte), 1));
            match unescaped {
                Unescaped::Byte(byte) => plain.bytes.push(byte),
                Unescaped::Char(c) => plain.bytes.extend(c.encode_utf8(&mut [0; 4]).bytes()),
            }
            plain.starts.resize(plain.bytes.len(), self.start_of(at));
            at += length;
        }
        plain.starts.push(self.start_of(at));
        Some(plain)
    }
}

enum Unescaped {
    Byte(u8),
    Char(char),
}

/// What the escape of a URL, JSON or HTML at the start of `text` means, and its length.
fn escape(text: &[u8]) -> Option<(Unescaped, usize)> {
    const LONGEST_ENTITY: usize = 10;
    let number = |digits: &[u8], radix| u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
    let character = |digits, radix| char::from_u32(number(digits, radix)?).map(Unescaped::Char);
    match text {
        [b'%', rest @ ..] => Some((Unescaped::Byte(u8::try_from(number(rest.get(..2)?, 16)?).ok()?), 3)),
        [b'\\', b'u', rest @ ..] => Some((character(rest.get(..4)?, 16)?, 6)),
        [b'\\', byte @ (b'/' | b'\\' | b'"' | b'\''), ..] => Some((Unescaped::Byte(*byte), 2)),
        [b'&', rest @ ..] => {
            let name = &rest[..rest.iter().take(LONGEST_ENTITY).position(|byte| *byte == b';')?];
            let unescaped = match name {
                [b'#', b'x' | b'X', digits @ ..] => character(digits, 16)?,
                [b'#', digits @ ..] => character(digits, 10)?,
                b"amp" => Unescaped::Byte(b'&'),
                b"lt" => Unescaped::Byte(b'<'),
                b"gt" => Unescaped::Byte(b'>'),
                b"quot" => Unescaped::Byte(b'"'),
                b"apos" => Unescaped::Byte(b'\''),
                _ => return None,
            };
            Some((unescaped, name.len() + 2))
        }
        _ => None,
    }
}

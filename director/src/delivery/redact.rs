//! Endpoints echo what they refuse: a wrong token, an unknown path. Excerpts are stored and shown, so it is cut out.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderName;
use percent_encoding::percent_decode_str;
use url::Url;

use super::Attempt;

const MASK: &str = "***";
/// Anything shorter is no secret, and would match ordinary words.
const SHORTEST: usize = 6;
/// In a URL's path, which is mostly ordinary words, only what is this long counts as a token.
const SHORTEST_IN_PATH: usize = 12;

pub fn redact(mut text: String, attempt: &Attempt) -> String {
    let mut secrets = secrets(attempt);
    secrets.retain(|secret| secret.len() >= SHORTEST);
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    for secret in secrets {
        // JSON encoders may escape the slashes of a base64 token.
        text = text.replace(&secret, MASK).replace(&secret.replace('/', "\\/"), MASK);
    }
    text
}

fn is_harmless(name: &HeaderName) -> bool {
    let name = name.as_str();
    name.starts_with("content-") || name.starts_with("accept") || name.starts_with("ce-") || name == "user-agent"
}

fn secrets(attempt: &Attempt) -> Vec<String> {
    let destination = attempt.settings.destination(&attempt.job.queue.destination);
    let configured = destination.into_iter().flat_map(|destination| &destination.headers);
    let mut secrets = Vec::new();
    for (name, value) in configured.chain(attempt.job.headers.iter().map(|(name, value)| (name, value))) {
        if !is_harmless(name) {
            let value = String::from_utf8_lossy(value.as_bytes());
            let credentials = value.strip_prefix("Bearer ").unwrap_or(&value);
            secrets.extend(credentials.split([' ', ';', ',', '=', '"']).chain([credentials]).map(str::to_owned));
        }
    }
    if let Some(url) = attempt.url().and_then(|url| Url::parse(url).ok()) {
        let written = [url.username(), url.password().unwrap_or_default()];
        let sent = written.map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned());
        secrets.push(STANDARD.encode(sent.join(":")));
        secrets.extend(written.map(str::to_owned).into_iter().chain(sent));
        secrets.extend(url.path().split('/').filter(|part| part.len() >= SHORTEST_IN_PATH).map(str::to_owned));
        let pairs = url.query().unwrap_or_default().split('&');
        secrets.extend(pairs.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value).to_owned()));
        secrets.extend(url.query_pairs().map(|(_, value)| value.into_owned()));
    }
    secrets
}

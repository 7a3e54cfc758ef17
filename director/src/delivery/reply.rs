//! From a reply, or the lack of one, to an outcome.

use std::error::Error;
use std::time::{Duration, SystemTime};

use centrifuge_cluster::tls;
use centrifuge_schemas::Secrets;
use http::header::{CONTENT_ENCODING, RETRY_AFTER};
use http::{HeaderValue, Response};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::time::Instant;

use super::attempt::{Attempt, Failure, Outcome, Verdict};
use super::dialer::Handshake;
use super::excerpt::{KEPT_BYTES, excerpt};
use super::lookups::Unresolved;
use super::proxy::ProxyError;

/// A body is read to its end so that the connection can be used again, but only within these bounds.
const DRAIN_BYTES: usize = 64 << 10;
const DRAIN_TIME: Duration = Duration::from_millis(500);

/// `token` is the OAuth2 one that the request had.
pub async fn read(
    response: Response<Incoming>,
    attempt: &Attempt,
    token: Option<&HeaderValue>,
    started: Instant,
    deadline: Instant,
) -> Outcome {
    let now = Instant::now();
    let status = response.status().as_u16();
    // It speaks of the token, which is the same for every job, and can be mended.
    let refuses_token = token.is_some() && status == 401;
    let mut outcome = Outcome::judge(status, || attempt.target().retries(status).or(refuses_token.then_some(true)));
    outcome.latency = now - started;
    if outcome.verdict == Verdict::Retry {
        let header = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        outcome.retry_after = header.and_then(|value| retry_after(value, SystemTime::now()));
    }
    let (head, mut body) = response.into_parts();
    if body.is_end_stream() {
        return outcome;
    }
    let mut start = Vec::new();
    // The status has decided the outcome; a body that breaks off changes nothing.
    let drain = async {
        let mut read = 0;
        while read < DRAIN_BYTES
            && let Some(frame) = body.frame().await
        {
            let Ok(chunk) = frame.map(|frame| frame.into_data().unwrap_or_default()) else { return true };
            read += chunk.len();
            start.extend_from_slice(&chunk[..chunk.len().min(KEPT_BYTES - start.len())]);
        }
        false
    };
    let is_cut_short = tokio::select! {
        biased;
        broke_off = drain => broke_off,
        () = tokio::time::sleep_until(deadline.min(now + DRAIN_TIME)) => true,
    };
    let secrets = || Secrets::of(&attempt.job).and(attempt.target()).and_authorizations(token);
    outcome.excerpt = excerpt(start, head.headers.get(CONTENT_ENCODING), is_cut_short, secrets);
    outcome
}

/// `None` for a value that asks for no wait, or that makes no sense.
pub fn retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    let value = value.trim();
    let wait = if value.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        Duration::try_from_secs_f64(value.parse().ok()?).unwrap_or(Duration::MAX)
    } else {
        httpdate::parse_http_date(value).ok()?.duration_since(now).ok()?
    };
    Some(wait).filter(|wait| !wait.is_zero())
}

/// `stage` says what was being done.
pub fn explain(stage: &str, error: &(dyn Error + 'static)) -> Outcome {
    let root = centrifuge_schemas::root_cause(error);
    let (failure, words) = if error.is::<ProxyError>() {
        (Failure::Proxy, error.to_string())
    } else if let Some(words) = tls::explain(error, "ca_file") {
        (Failure::Tls, words)
    } else if error.is::<Handshake>() {
        let hint = "it may not speak TLS on this port, or not for this name";
        (Failure::Tls, format!("TLS failed: the server hung up during the handshake ({root}); {hint}"))
    } else if error.is::<Unresolved>() {
        (Failure::Dns, error.to_string())
    } else if root.downcast_ref().is_some_and(hyper::Error::is_parse) {
        (Failure::Connection, format!("{stage}: the reply is not HTTP ({root}); a port that speaks TLS needs https://"))
    } else {
        (Failure::Connection, format!("{stage}: {root}"))
    };
    Outcome::from_failure(failure, words)
}

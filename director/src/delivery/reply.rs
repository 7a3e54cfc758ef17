//! From a reply, or the lack of one, to an outcome.

use std::error::Error;
use std::time::{Duration, SystemTime};

use centrifuge_schemas::limits::EXCERPT_BYTES;
use http::Response;
use http::header::RETRY_AFTER;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::time::Instant;

use super::guard::{Blocked, Unresolved};
use super::{Attempt, Failure, Outcome, Verdict, redact};

/// A body is read to its end so that the connection can be used again, but only within these bounds.
const DRAIN_BYTES: usize = 64 << 10;
const DRAIN_TIME: Duration = Duration::from_millis(500);
/// More than the excerpt, so that a secret that straddles its end is still recognised.
const KEPT_BYTES: usize = 16 * EXCERPT_BYTES;

pub async fn read(response: Response<Incoming>, attempt: &Attempt, started: Instant, deadline: Instant) -> Outcome {
    let now = Instant::now();
    let mut outcome =
        Outcome::judge(response.status().as_u16(), attempt.settings.delivery(&attempt.job.queue.destination));
    outcome.latency = now - started;
    if outcome.verdict == Verdict::Retry {
        let header = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        outcome.retry_after = header.and_then(|value| retry_after(value, SystemTime::now()));
    }
    let mut body = response.into_body();
    if body.is_end_stream() {
        return outcome;
    }
    let keep = if outcome.verdict == Verdict::Succeeded { 0 } else { KEPT_BYTES };
    let mut start = Vec::new();
    let drain = async {
        let mut read = 0;
        // The status has decided the outcome; a body that breaks off changes nothing.
        while read < DRAIN_BYTES
            && let Some(Ok(frame)) = body.frame().await
        {
            let chunk = frame.into_data().unwrap_or_default();
            read += chunk.len();
            start.extend_from_slice(&chunk[..chunk.len().min(keep - start.len())]);
        }
    };
    tokio::select! {
        biased;
        () = drain => {}
        () = tokio::time::sleep_until(deadline.min(now + DRAIN_TIME)) => {}
    }
    if !start.is_empty() {
        let text = redact::redact(String::from_utf8_lossy(&start).into_owned(), attempt);
        outcome.excerpt = Some(text[..text.floor_char_boundary(EXCERPT_BYTES)].to_owned());
    }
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

/// An `io::Error` hides what it wraps from `source`.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| match error.downcast_ref::<std::io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => (*error).source(),
    })
}

/// `stage` says what was being done.
pub fn explain(stage: &str, error: &(dyn Error + 'static)) -> Outcome {
    for cause in causes(error) {
        if cause.is::<Blocked>() {
            return Outcome::from_failure(Failure::Blocked, cause.to_string());
        } else if cause.is::<Unresolved>() {
            return Outcome::from_failure(Failure::Dns, cause.to_string());
        } else if cause.is::<rustls::Error>() {
            return Outcome::from_failure(Failure::Tls, format!("TLS failed: {cause}"));
        }
    }
    Outcome::from_failure(Failure::Connection, format!("{stage}: {}", causes(error).last().unwrap_or(error)))
}

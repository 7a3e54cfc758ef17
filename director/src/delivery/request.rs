//! From a job and its destination's settings to a request.

use std::io::Write;
use std::net::IpAddr;

use bytes::Bytes;
use centrifuge_schemas::{Encoding, Job, Timestamp};
use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Request};
use url::{Host, Url};

use super::{Attempt, Failure, Outcome, guard, signature, verbatim};

const AGENT: HeaderValue = HeaderValue::from_static(concat!("Centrifuge/", env!("CARGO_PKG_VERSION")));
const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const JOB_ID: HeaderName = HeaderName::from_static("centrifuge-job-id");
const ATTEMPT: HeaderName = HeaderName::from_static("centrifuge-attempt");
/// Compressing more than this would hold up other tenants' attempts on the same thread.
const INLINE_BYTES: usize = 32 << 10;

fn config(error: impl ToString) -> Outcome {
    Outcome::from_failure(Failure::Config, error.to_string())
}

/// The URL, and whether the operator vouches for its origin.
pub fn locate(attempt: &Attempt) -> Result<(Url, bool), Outcome> {
    let destination = &attempt.job.queue.destination;
    let name = destination.name();
    let text = attempt.url().ok_or_else(|| config(format!("the job has no endpoint, and {name:?} has no url")))?;
    let url = verbatim::parse(text).ok_or_else(|| config("the URL is not valid"))?;
    if let Some(configured) = attempt.settings.destination(destination).and_then(|settings| settings.url.as_deref()) {
        if text == configured || Url::parse(configured).is_ok_and(|configured| configured.origin() == url.origin()) {
            return Ok((url, true));
        }
        let error = format!("the endpoint's origin is not that of the url of the destination {name:?}");
        return Err(Outcome::from_failure(Failure::Blocked, error));
    }
    // Literal addresses never reach the resolver.
    let literal = match url.host() {
        Some(Host::Ipv4(address)) => IpAddr::V4(address),
        Some(Host::Ipv6(address)) => IpAddr::V6(address),
        _ => return Ok((url, false)),
    };
    guard::check(literal, &attempt.settings.delivery(destination).allow_networks)
        .map_err(|blocked| Outcome::from_failure(Failure::Blocked, blocked.to_string()))?;
    Ok((url, false))
}

pub async fn body(job: &Job) -> Result<Bytes, Outcome> {
    let payload = job.payload.clone();
    match job.encoding {
        None => Ok(payload),
        Some(Encoding::Gzip) if payload.len() <= INLINE_BYTES => gzip(&payload).map_err(config),
        Some(Encoding::Gzip) => {
            tokio::task::spawn_blocking(move || gzip(&payload)).await.map_err(config)?.map_err(config)
        }
    }
}

fn gzip(payload: &[u8]) -> std::io::Result<Bytes> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(payload)?;
    Ok(encoder.finish()?.into())
}

pub fn build(client: &Client, attempt: &Attempt, url: Url, body: Bytes) -> Result<Request, Outcome> {
    let headers = headers(attempt, body.is_empty()).map_err(config)?;
    let request = client.request(attempt.method(), url).headers(headers).body(body);
    request.build().map_err(|error| config(error.without_url()))
}

/// The job's, then the destination's, then Centrifuge's own: the later win.
fn headers(attempt: &Attempt, empty: bool) -> Result<HeaderMap, http::header::InvalidHeaderValue> {
    let job = &attempt.job;
    let destination = attempt.settings.destination(&job.queue.destination);
    let mut headers = HeaderMap::with_capacity(job.headers.len() + 6);
    for (name, value) in &job.headers {
        headers.append(name, value.clone());
    }
    if let Some(destination) = destination.filter(|destination| !destination.headers.is_empty()) {
        headers.extend(destination.headers.clone());
    }
    headers.entry(USER_AGENT).or_insert(AGENT);
    let id = HeaderValue::from_bytes(&job.id.to_ascii())?;
    headers.insert(IDEMPOTENCY_KEY, job.idempotency_key.as_deref().map_or(Ok(id.clone()), HeaderValue::from_str)?);
    headers.insert(JOB_ID, id);
    headers.insert(ATTEMPT, attempt.number.into());
    if let Some(trace) = attempt.trace {
        headers.insert("traceparent", trace.to_string().try_into()?);
    }
    if job.encoding == Some(Encoding::Gzip) {
        headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    // Some servers answer 411 to a POST that has no length.
    if empty && !attempt.method().is_safe() {
        headers.insert(CONTENT_LENGTH, 0.into());
    }
    if let Some(destination) = destination.filter(|destination| !destination.signing_keys.is_empty()) {
        let seconds = Timestamp::now().as_secs();
        for (name, value) in signature::headers(&destination.signing_keys, &job.key(), seconds, &job.payload) {
            headers.insert(name, value.try_into()?);
        }
    }
    Ok(headers)
}

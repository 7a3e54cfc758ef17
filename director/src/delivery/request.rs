//! From a job and its destination's settings to a request.

use std::io::{self, Write};

use bytes::Bytes;
use centrifuge_schemas::{Encoding, Job, Timestamp};
use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH, HOST, InvalidHeaderValue, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request};
use http_body_util::Full;

use super::attempt::Attempt;
use super::location::Location;
use super::signature;

pub const AGENT: HeaderValue = HeaderValue::from_static(concat!("Centrifuge/", env!("CARGO_PKG_VERSION")));
const ANYTHING: HeaderValue = HeaderValue::from_static("*/*");
const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const JOB_ID: HeaderName = HeaderName::from_static("centrifuge-job-id");
const EVENT_TYPE: HeaderName = HeaderName::from_static("centrifuge-event-type");
const ATTEMPT: HeaderName = HeaderName::from_static("centrifuge-attempt");
/// Compressing more than this would hold up other tenants' attempts on the same thread.
const INLINE_BYTES: usize = 32 << 10;

pub async fn body(job: &Job) -> io::Result<Bytes> {
    let payload = job.payload.clone();
    match job.encoding {
        None => Ok(payload),
        Some(Encoding::Gzip) if payload.len() <= INLINE_BYTES => gzip(&payload),
        Some(Encoding::Gzip) => tokio::task::spawn_blocking(move || gzip(&payload)).await.map_err(io::Error::other)?,
    }
}

fn gzip(payload: &[u8]) -> io::Result<Bytes> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(payload)?;
    Ok(encoder.finish()?.into())
}

/// Its headers are the job's, then the destination's, the pair's and Centrifuge's own: the later win.
pub fn build(attempt: &Attempt, location: &Location, body: Bytes) -> Result<Request<Full<Bytes>>, InvalidHeaderValue> {
    let job = &attempt.job;
    let target = attempt.target();
    let mut headers = HeaderMap::with_capacity(job.headers.len() + 8);
    for (name, value) in &job.headers {
        headers.append(name, value.clone());
    }
    for (name, value) in target.headers() {
        headers.insert(name, value.clone());
    }
    if let Some(authorization) = &location.authorization {
        headers.entry(AUTHORIZATION).or_insert(authorization.clone());
    }
    headers.entry(HOST).or_insert(location.host.clone());
    headers.entry(ACCEPT).or_insert(ANYTHING);
    headers.entry(USER_AGENT).or_insert(AGENT);
    let id = HeaderValue::from_bytes(&job.id.to_ascii())?;
    headers.insert(IDEMPOTENCY_KEY, job.idempotency_key.as_deref().map_or(Ok(id.clone()), HeaderValue::from_str)?);
    headers.insert(JOB_ID, id);
    headers.insert(ATTEMPT, attempt.number.into());
    if let Some(event_type) = &job.event_type {
        headers.insert(EVENT_TYPE, HeaderValue::from_str(event_type)?);
    }
    if let Some(trace) = attempt.trace {
        headers.insert("traceparent", trace.to_string().try_into()?);
    }
    if job.encoding == Some(Encoding::Gzip) {
        headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    // Some servers answer 411 to a POST that has no length.
    if body.is_empty() && !attempt.method().is_safe() {
        headers.insert(CONTENT_LENGTH, 0.into());
    }
    if target.signing_keys(Timestamp::ZERO).next().is_some() {
        let now = Timestamp::now();
        for (name, value) in signature::headers(target.signing_keys(now), &job.key(), now.as_secs(), &job.payload) {
            headers.insert(name, value.try_into()?);
        }
    }
    let mut request = Request::new(Full::new(body));
    *request.method_mut() = attempt.method();
    *request.uri_mut() = location.target.clone();
    *request.headers_mut() = headers;
    Ok(request)
}

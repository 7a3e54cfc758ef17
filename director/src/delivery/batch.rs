//! Several jobs as one request.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use centrifuge_schemas::Job;
use centrifuge_schemas::batch::{Batch, BatchFormat};
use centrifuge_schemas::form::{JSON, document};
use centrifuge_schemas::parse::is_json_type;
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue};
use sha2::{Digest, Sha256};

const SIZE: HeaderName = HeaderName::from_static("centrifuge-batch-size");
const ENVELOPE: [&str; 3] = [r#"{"idempotency_key":"#, r#","payload":"#, "}"];

/// For each of `others`, whether it can go with `first`. `None` if that can be in no batch, and goes as it is.
pub fn select(first: &Job, others: &[Arc<Job>], batch: &Batch) -> Option<Vec<bool>> {
    let size = |job: &Job| {
        let wrapping = || ENVELOPE.concat().len() + quoted_key(job).len();
        1 + job.payload.len() + if batch.format == BatchFormat::Envelopes { wrapping() } else { 0 }
    };
    // Those that join it have its headers.
    let is_text = batch.format == BatchFormat::Lines && !is_json(first);
    let fits_format = |job: &Job| {
        if is_text { is_line(job) } else { stated_type(job).is_none_or(is_json_type) && document(&job.payload).is_ok() }
    };
    let mut bytes = 1 + batch.prefix.len() + batch.suffix.len() + size(first);
    let joins = |job: &Arc<Job>| {
        let joins = is_same_request(first, job) && bytes + size(job) <= batch.max_bytes && fits_format(job);
        bytes += if joins { size(job) } else { 0 };
        joins
    };
    fits_format(first).then(|| others.iter().map(joins).collect())
}

/// One that states no type has its destination's, which is for the batch as a whole.
fn is_json(job: &Job) -> bool {
    stated_type(job).map_or_else(|| document(&job.payload).is_ok(), is_json_type)
}

fn stated_type(job: &Job) -> Option<&str> {
    job.headers.iter().find(|(name, _)| name == CONTENT_TYPE).map(|(_, value)| value.to_str().unwrap_or_default())
}

fn is_line(job: &Job) -> bool {
    str::from_utf8(&job.payload).is_ok_and(|text| !text.is_empty() && !text.trim_end().contains(['\n', '\r']))
}

/// But for the body, and for what Centrifuge says about the job itself.
fn is_same_request(one: &Job, other: &Job) -> bool {
    let is_own = |(name, _): &&(HeaderName, HeaderValue)| name != "tracestate";
    (&one.endpoint, &one.method, &one.event_type, one.encoding, one.overrides)
        == (&other.endpoint, &other.method, &other.event_type, other.encoding, other.overrides)
        && one.headers.iter().filter(is_own).eq(other.headers.iter().filter(is_own))
}

fn quoted_key(job: &Job) -> String {
    serde_json::Value::from(job.key()).to_string()
}

/// The job that stands for `first` and those that [`select`] has chosen. Its key is a digest of theirs.
pub fn merge<'a>(first: &'a Job, others: impl Iterator<Item = &'a Job> + Clone, batch: &Batch) -> Job {
    let Batch { format, ref prefix, ref suffix, .. } = *batch;
    let (mut body, mut digest, mut count) = (Vec::from(prefix.as_bytes()), Sha256::new(), 0_usize);
    let jobs = [first].into_iter().chain(others);
    body.reserve(jobs.clone().map(|job| 2 + job.payload.len()).sum::<usize>() + suffix.len());
    for job in jobs {
        let payload = job.payload.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&job.payload);
        body.extend((format != BatchFormat::Lines).then_some(if count == 0 { b'[' } else { b',' }));
        match format {
            BatchFormat::Array => body.extend(payload),
            // In JSON a line break can only be space.
            BatchFormat::Lines => {
                match payload.contains(&b'\n') || payload.contains(&b'\r') {
                    true => body.extend(payload.iter().filter(|byte| !b"\r\n".contains(byte))),
                    false => body.extend(payload),
                }
                body.push(b'\n');
            }
            BatchFormat::Envelopes => {
                let [start, middle, end] = ENVELOPE.map(str::as_bytes);
                [start, quoted_key(job).as_bytes(), middle, payload, end].into_iter().for_each(|it| body.extend(it));
            }
        }
        digest.update(job.key() + "\n");
        count += 1;
    }
    body.extend((format != BatchFormat::Lines).then_some(b']'));
    body.extend(suffix.as_bytes());
    let mut headers = first.headers.clone();
    let stated = headers.extract_if(.., |(name, _)| *name == CONTENT_TYPE).next().map(|(_, value)| value);
    let is_event = stated.as_ref().is_some_and(|stated| stated.as_bytes().starts_with(b"application/cloudevents+json"));
    let content_type = match format {
        BatchFormat::Array if is_event && prefix.is_empty() => {
            Some(HeaderValue::from_static("application/cloudevents-batch+json"))
        }
        BatchFormat::Array | BatchFormat::Envelopes => Some(HeaderValue::from_static(JSON)),
        BatchFormat::Lines if is_json(first) => Some(HeaderValue::from_static("application/x-ndjson")),
        BatchFormat::Lines => stated,
    };
    headers.retain(|(name, _)| name != SIZE);
    headers.extend(content_type.map(|value| (CONTENT_TYPE, value)).into_iter().chain([(SIZE, count.into())]));
    Job {
        headers,
        payload: body.into(),
        idempotency_key: Some(URL_SAFE_NO_PAD.encode(digest.finalize())),
        ..first.clone()
    }
}

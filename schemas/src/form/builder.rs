//! A job while it is being read. Every form fills one in, so all of them share the same checks and limits.

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderName, HeaderValue, Method};

use super::field::Field;
use crate::destination::check_overrides;
use crate::order::Order;
use crate::parse::{self, Invalid, quoted, refuse};
use crate::{Destination, Encoding, Job, JobId, Name, Overrides, QueueKey, TraceContext, limits, pair, relative};

#[derive(Clone, Default)]
pub struct JobBuilder {
    source: Option<Name>,
    destination: Option<Name>,
    endpoint: Option<String>,
    event_type: Option<Name>,
    method: Option<Method>,
    headers: Vec<(HeaderName, HeaderValue)>,
    header_bytes: usize,
    encoding: Option<Encoding>,
    idempotency_key: Option<String>,
    order_key: Option<Name>,
    trace: Option<TraceContext>,
    tracestate: Option<String>,
    replay_of: Option<JobId>,
    overrides: Overrides,
}

impl JobBuilder {
    /// Sets a field from its text. An empty option is an absent one, as Go and protobuf write it.
    pub fn set(&mut self, field: Field, text: &str) -> Result<(), Invalid> {
        let overrides = &mut self.overrides;
        match field {
            Field::Payload | Field::PayloadText | Field::PayloadBase64 | Field::Headers => {
                refuse!("exists only in the JSON form")
            }
            Field::Source => self.source = Some(name(text)?),
            _ if text.is_empty() => {}
            Field::Destination => self.destination = Some(name(text)?),
            Field::Endpoint => self.endpoint = Some(text.trim().to_owned()),
            Field::Type => self.event_type = Some(pair::event_type(text)?.into()),
            Field::Method => self.method = Some(parse::method(text)?),
            Field::Encoding => self.encoding = encoding(text)?,
            Field::IdempotencyKey => self.set_key(text)?,
            Field::OrderKey => self.order_key = Some(name(text)?),
            Field::Traceparent => self.trace = TraceContext::parse(text),
            Field::Tracestate => self.tracestate = Some(text.to_owned()),
            Field::ReplayOf => self.replay_of = Some(text.parse::<JobId>().map_err(|e| Invalid(e.to_string()))?),
            Field::Timeout => overrides.timeout = Some(parse::duration(text)?),
            Field::BackoffMin => overrides.backoff_min = Some(parse::duration(text)?),
            Field::BackoffMax => overrides.backoff_max = Some(parse::duration(text)?),
            Field::BackoffCoefficient => overrides.backoff_coefficient = Some(number(text)?),
            Field::ExpireAfter => overrides.expire_after = Some(parse::duration(text)?),
            Field::MaxAttempts => overrides.max_attempts = Some(count(text)?),
        }
        Ok(())
    }

    fn set_key(&mut self, key: &str) -> Result<(), Invalid> {
        within_name_limit(key)?;
        if let Some(other) = key.chars().find(|c| !matches!(c, ' '..='~')) {
            refuse!("has {other:?}, but only printable ASCII can be sent as a key");
        }
        if key.trim() != key {
            refuse!("begins or ends with a space, which HTTP would drop");
        }
        if self.idempotency_key.as_ref().is_some_and(|earlier| earlier != key) {
            refuse!("the Idempotency-Key header differs from idempotency_key; give only one");
        }
        self.idempotency_key = Some(key.to_owned());
        Ok(())
    }

    pub fn add_header(&mut self, name: &str, value: &str) -> Result<(), Invalid> {
        if name.eq_ignore_ascii_case("idempotency-key") {
            return self.set(Field::IdempotencyKey, value).map_err(|cause| cause.of(name));
        }
        self.count_header(name, value)?;
        self.headers.push(parse::header(name, value)?);
        Ok(())
    }

    fn count_header(&mut self, name: &str, value: &str) -> Result<(), Invalid> {
        if self.headers.len() == limits::HEADER_COUNT {
            refuse!("there are more than {} headers, which is the limit", limits::HEADER_COUNT);
        }
        self.header_bytes += name.len() + value.len();
        if self.header_bytes > limits::HEADER_BYTES {
            refuse!("the headers have more than {} bytes, which is the limit", limits::HEADER_BYTES);
        }
        Ok(())
    }

    pub fn content_type(&self) -> Option<&str> {
        self.headers.iter().find(|(name, _)| name == CONTENT_TYPE).map(|(_, value)| value.to_str().unwrap_or_default())
    }

    /// Marks the body as JSON, unless the job says what it is.
    pub fn default_to_json(&mut self) -> Result<(), Invalid> {
        const JSON: &str = "application/json";
        if self.content_type().is_none() {
            self.count_header(CONTENT_TYPE.as_str(), JSON)?;
            self.headers.reserve_exact(1);
            self.headers.push((CONTENT_TYPE, HeaderValue::from_static(JSON)));
        }
        Ok(())
    }

    pub fn build(mut self, id: JobId, payload: Bytes) -> Result<Job, Invalid> {
        let Some(source) = self.source else { refuse!("source: is missing; every job names its tenant") };
        let has_base = self.destination.is_some() || self.event_type.is_some();
        let url = match self.endpoint.as_deref() {
            Some(path) if has_base && relative::is_relative(path) => parse::check_url_text(path).map(|()| None),
            given => given.map(parse::endpoint).transpose(),
        };
        let url = url.map_err(|cause| cause.of("endpoint"))?;
        let destination = match (self.destination, url) {
            (Some(name), _) => Destination::Named(name),
            (None, Some(url)) => Destination::Host(host(&url).map_err(|cause| cause.of("endpoint's host"))?),
            (None, None) if self.event_type.is_some() => Destination::default(),
            (None, None) => refuse!("endpoint: is missing; a job needs an endpoint, a destination or a type"),
        };
        if payload.len() > limits::PAYLOAD_BYTES {
            refuse!("payload: has {} bytes; the limit is {} (10 MiB)", payload.len(), limits::PAYLOAD_BYTES);
        }
        if self.encoding.is_some() && self.headers.iter().any(|(name, _)| name == CONTENT_ENCODING) {
            refuse!("encoding: sets the Content-Encoding header itself; give only one of the two");
        }
        check_overrides(&self.overrides).map_err(|error| Invalid(error.to_string()))?;
        // One order, whatever the form, with a repeated header's values side by side and in their own order.
        self.headers.sort_by(|a, b| a.0.as_str().cmp(b.0.as_str()));
        let mut job = Job {
            id,
            queue: QueueKey { source, destination },
            endpoint: self.endpoint,
            event_type: self.event_type,
            method: self.method,
            headers: self.headers,
            payload,
            encoding: self.encoding,
            idempotency_key: self.idempotency_key,
            order: self.order_key.map(Order::new),
            trace: self.trace,
            replay_of: self.replay_of,
            overrides: self.overrides,
            origin: None,
        };
        if let Some(state) = self.tracestate {
            job.keep_tracestate(state.as_bytes());
        }
        Ok(job)
    }
}

fn within_name_limit(text: &str) -> Result<(), Invalid> {
    if text.len() > limits::NAME_BYTES {
        refuse!("has {} bytes; the limit is {}", text.len(), limits::NAME_BYTES);
    }
    Ok(())
}

fn name(text: &str) -> Result<Name, Invalid> {
    if text.is_empty() {
        refuse!("is empty");
    }
    within_name_limit(text).map(|()| text.into())
}

fn host(url: &url::Url) -> Result<Name, Invalid> {
    name(&url[url::Position::BeforeHost..url::Position::AfterPort])
}

fn encoding(text: &str) -> Result<Option<Encoding>, Invalid> {
    match text.trim().to_ascii_lowercase().as_str() {
        "gzip" => Ok(Some(Encoding::Gzip)),
        "identity" => Ok(None),
        _ => refuse!("{} is not supported; use \"gzip\", or leave it out", quoted(text)),
    }
}

fn number(text: &str) -> Result<f64, Invalid> {
    text.trim().parse().map_err(|_| Invalid(format!("{} is not a number", quoted(text))))
}

/// Takes `3.0` too: some languages have no other kind of number.
fn count(text: &str) -> Result<u32, Invalid> {
    let number = number(text)?;
    if number.fract() != 0.0 || !(0.0..=f64::from(u32::MAX)).contains(&number) {
        refuse!("{} is not a whole number from 1 to {}", quoted(text), u32::MAX);
    }
    Ok(number as u32)
}

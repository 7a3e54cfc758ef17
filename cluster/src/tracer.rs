//! A job's spans. A span is exported only when it ends, and a job may outlive the process, so the job carries its
//! trace and each step is a short span of its own beneath it.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::{Job, Reason, Timestamp, TraceContext, mask};
use opentelemetry::trace::{Link, SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};
use parking_lot::Mutex;
use url::Url;

/// Failed attempts of unsampled jobs that get a span, each second. An outage must not become one of the tracing too.
const FAILURES_PER_SECOND: u32 = 100;

pub type SpanSink = Arc<dyn Fn(SpanData) + Send + Sync>;

/// An attempt that has ended, as its span tells it.
pub struct AttemptSpan<'a> {
    pub job: &'a Job,
    /// What it sent as `traceparent`.
    pub trace: Option<TraceContext>,
    pub method: &'a str,
    pub url: Option<&'a str>,
    pub number: u32,
    /// From when it was due until it began.
    pub waited: Duration,
    pub latency: Duration,
    pub status: Option<u16>,
    pub error: Option<&'a str>,
    /// The kind of error, if no reply came.
    pub failure: Option<&'a str>,
    /// An earlier attempt has a span, so a success gets one too.
    pub has_spans: bool,
}

#[derive(Clone)]
pub struct Tracer(Option<Arc<Active>>);

struct Active {
    sink: SpanSink,
    sample_ratio: f64,
    /// A second, and the failures traced in it.
    failures: Mutex<(i64, u32)>,
}

impl Tracer {
    /// Makes no spans. A producer's `traceparent` still reaches the endpoint.
    pub fn off() -> Self {
        Self(None)
    }

    /// `sink` must not block.
    pub fn new(sink: SpanSink, sample_ratio: f64) -> Self {
        Self(Some(Arc::new(Active { sink, sample_ratio, failures: Mutex::default() })))
    }

    /// Decides whether a new job is sampled and, if so, makes the span that all its others go under.
    pub fn ingested(&self, job: &mut Job, began: Timestamp, group: Option<&str>) {
        let first_trace = job.replay_of.and_then(|_| job.take_trace()).filter(|trace| trace.sampled);
        let Some(active) = &self.0 else { return };
        let by_chance = || first_trace.is_some() || rand::random::<f64>() < active.sample_ratio;
        if !job.trace.map_or_else(by_chance, |trace| trace.sampled) {
            return;
        }
        let context = child(job);
        let mut span = span(job, context, "accept job".into(), SpanKind::Server, began);
        if let Some(origin) = &job.origin {
            (span.name, span.span_kind) = (format!("process {}", origin.topic).into(), SpanKind::Consumer);
            span.attributes.extend([
                KeyValue::new("messaging.system", "kafka"),
                KeyValue::new("messaging.operation.name", "process"),
                KeyValue::new("messaging.operation.type", "process"),
                KeyValue::new("messaging.destination.name", origin.topic.to_string()),
                KeyValue::new("messaging.destination.partition.id", origin.partition.to_string()),
                KeyValue::new("messaging.kafka.offset", origin.offset),
                KeyValue::new("messaging.message.id", job.id.to_string()),
            ]);
            span.attributes.extend(group.map(|group| KeyValue::new("messaging.consumer.group.name", group.to_owned())));
        }
        span.attributes.extend(job.replay_of.map(|id| KeyValue::new("centrifuge.replay_of", id.to_string())));
        span.links.links.extend(first_trace.map(|trace| Link::with_context(span_context(trace, None))));
        (active.sink)(span);
        job.trace = Some(context);
    }

    pub fn written(&self, job: &Job, jobdb: &str, took: Duration) {
        if let Some(active) = self.0.as_ref().filter(|_| is_sampled(job)) {
            let mut span = span(job, child(job), "jobdb write".into(), SpanKind::Client, Timestamp::now() - took);
            span.attributes.extend([
                KeyValue::new("db.operation.name", "INSERT"),
                KeyValue::new("db.collection.name", "jobs"),
                KeyValue::new("db.namespace", jobdb.to_owned()),
            ]);
            (active.sink)(span);
        }
    }

    /// What an attempt sends as `traceparent`.
    pub fn attempt_context(&self, job: &Job) -> Option<TraceContext> {
        if self.0.is_some() && is_sampled(job) { Some(child(job)) } else { job.trace }
    }

    /// Returns whether the attempt got a span.
    pub fn attempted(&self, attempt: &AttemptSpan) -> bool {
        let Some(active) = &self.0 else { return false };
        let context = match attempt.trace.filter(|trace| trace.sampled) {
            Some(context) => context,
            None if attempt.error.is_some() && active.may_trace_failure() => child(attempt.job),
            None if attempt.error.is_none() && attempt.has_spans => child(attempt.job),
            None => return false,
        };
        let (method, began) = (attempt.method.to_owned(), Timestamp::now() - attempt.latency);
        let mut span = span(attempt.job, context, method.clone(), SpanKind::Client, began);
        span.attributes.extend([
            KeyValue::new("http.request.method", method),
            KeyValue::new("centrifuge.attempt", i64::from(attempt.number)),
            KeyValue::new("centrifuge.waited_ms", i64::try_from(attempt.waited.as_millis()).unwrap_or(i64::MAX)),
        ]);
        if attempt.number > 1 {
            span.attributes.push(KeyValue::new("http.request.resend_count", i64::from(attempt.number - 1)));
        }
        span.attributes.extend(attempt.url.and_then(|url| Url::parse(url).ok()).into_iter().flat_map(server));
        span.attributes
            .extend(attempt.status.map(|status| KeyValue::new("http.response.status_code", i64::from(status))));
        if let Some(error) = attempt.error {
            let kind = attempt.failure.map(str::to_owned).or(attempt.status.map(|s| s.to_string()));
            span.attributes.extend(kind.map(|kind| KeyValue::new("error.type", kind)));
            span.status = Status::error(error.to_owned());
        }
        (active.sink)(span);
        true
    }

    /// `has_spans` is whether one of an unsampled job's attempts was traced.
    pub fn archived(&self, job: &Job, has_spans: bool, reason: Reason, key: &str, took: Duration) {
        if let Some(active) = self.0.as_ref().filter(|_| has_spans || is_sampled(job)) {
            let mut span = span(job, child(job), "archive".into(), SpanKind::Client, Timestamp::now() - took);
            span.attributes.extend([
                KeyValue::new("centrifuge.reason", reason.as_str()),
                KeyValue::new("centrifuge.archive.key", key.to_owned()),
            ]);
            (active.sink)(span);
        }
    }
}

impl Active {
    fn may_trace_failure(&self) -> bool {
        let (second, mut failures) = (Timestamp::now().as_secs(), self.failures.lock());
        *failures = (second, if failures.0 == second { failures.1.saturating_add(1) } else { 1 });
        failures.1 <= FAILURES_PER_SECOND
    }
}

fn is_sampled(job: &Job) -> bool {
    job.trace.is_some_and(|trace| trace.sampled)
}

fn child(job: &Job) -> TraceContext {
    TraceContext { trace_id: job.trace_id(), span_id: rand::random::<u64>().max(1), sampled: true }
}

fn span_context(trace: TraceContext, state: Option<&str>) -> SpanContext {
    let state = state.and_then(|state| state.parse().ok()).unwrap_or(TraceState::NONE);
    SpanContext::new(trace.trace_id.into(), trace.span_id.into(), TraceFlags::SAMPLED, false, state)
}

/// A webhook's path and query are often its secret, so `url.full` stops at the origin.
fn server(url: Url) -> [KeyValue; 3] {
    [
        KeyValue::new("server.address", url.host_str().unwrap_or_default().to_owned()),
        KeyValue::new("server.port", i64::from(url.port_or_known_default().unwrap_or_default())),
        KeyValue::new("url.full", format!("{}/REDACTED", mask::origin(&url))),
    ]
}

/// A span that ends now, under the job's.
fn span(job: &Job, context: TraceContext, name: String, span_kind: SpanKind, began: Timestamp) -> SpanData {
    SpanData {
        span_context: span_context(context, job.tracestate()),
        parent_span_id: job.trace.map_or(SpanId::INVALID, |trace| trace.span_id.into()),
        parent_span_is_remote: job.trace.is_some(),
        span_kind,
        name: name.into(),
        start_time: began.into(),
        end_time: Timestamp::now().max(began).into(),
        attributes: vec![
            KeyValue::new("centrifuge.job.id", job.id.to_string()),
            KeyValue::new("centrifuge.source", job.queue.source.to_string()),
            KeyValue::new("centrifuge.destination", job.queue.destination.name().to_string()),
            KeyValue::new("centrifuge.idempotency_key", job.key()),
        ],
        dropped_attributes_count: 0,
        events: SpanEvents::default(),
        links: SpanLinks::default(),
        status: Status::Unset,
        instrumentation_scope: InstrumentationScope::builder("centrifuge").build(),
    }
}

//! `POST /v1/jobs`: jobs over HTTP, acknowledged once a JobDB has them.

mod uploads;

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use centrifuge_cluster::{FanOut, Tracer};
use centrifuge_ingest::batch;
use centrifuge_ingest::send::check_all;
use centrifuge_schemas::form::{BadJob, JobFile};
use centrifuge_schemas::pair::SourceTable;
use centrifuge_schemas::parse::{self, nearest, quoted};
use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::{Destination, Job, JobId, Submission, Timestamp, relative};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};
use utoipa::ToSchema;

use self::uploads::Uploads;
use crate::problem::{InvalidJob, Problem};

/// How long a batch waits for a Director before the client is told to try again.
const SUBMIT_TIMEOUT: Duration = Duration::from_secs(10);
/// A Director that has a batch gets this much longer to answer, because giving up leaves the outcome unknown.
const REPLY_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// Checking more than this would hold up the deliveries that share the thread.
const INLINE_BYTES: usize = 64 << 10;

/// The jobs' ids, in the order of the request. The jobs that an event fans out to have ids of their own, and its id as
/// their idempotency key, unless it has brought one.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Accepted {
    pub ids: Vec<JobId>,
}

pub struct Intake {
    fan_out: FanOut,
    settings: watch::Receiver<Arc<Settings>>,
    tracer: Tracer,
    uploads: Uploads,
    requests: Family<[(&'static str, u16); 1], Counter>,
    jobs: Counter,
}

/// Submit jobs
///
/// Takes one job, an array of jobs or JSON Lines, and answers once they are durable. If any is invalid, none is taken.
#[utoipa::path(
    post,
    path = "/v1/jobs",
    request_body(
        content = Object,
        description = "Jobs as `schemas/job.schema.json` describes them; at most 32 MiB",
        example = json!({"source": "shop-42", "destination": "crm", "payload": {"order": 17}}),
    ),
    responses(
        (status = 202, description = "The jobs are durable", body = Accepted),
        (status = 400, description = "A job is invalid", body = Problem, content_type = "application/problem+json"),
        (status = 408, description = "The body came too slowly", body = Problem, content_type = "application/problem+json"),
        (status = 413, description = "The request is too large", body = Problem, content_type = "application/problem+json"),
        (status = 503, description = "No Director takes jobs", body = Problem, content_type = "application/problem+json"),
    ),
)]
pub async fn submit_jobs(State(intake): State<Arc<Intake>>, headers: HeaderMap, body: Body) -> Response {
    let response = match intake.take(&headers, body).await {
        Ok(ids) => (StatusCode::ACCEPTED, Json(Accepted { ids })).into_response(),
        Err(problem) => problem.into_response(),
    };
    intake.requests.get_or_create(&[("status", response.status().as_u16())]).inc();
    response
}

impl Intake {
    pub fn new(
        fan_out: FanOut,
        settings: watch::Receiver<Arc<Settings>>,
        tracer: Tracer,
        metrics: &mut Registry,
    ) -> Self {
        let (requests, jobs) = (Family::default(), Counter::default());
        metrics.register("intake_requests", "Requests to POST /v1/jobs, by the status of the reply", requests.clone());
        metrics.register("intake_jobs", "Jobs taken by POST /v1/jobs", jobs.clone());
        Self { fan_out, settings, tracer, uploads: Uploads::default(), requests, jobs }
    }

    /// Reads the text twice, to check it and to submit it, so that only one batch of jobs is in memory at a time.
    async fn take(&self, headers: &HeaderMap, body: Body) -> Result<Vec<JobId>, Problem> {
        let began = Timestamp::now();
        let (body, _memory) = self.uploads.receive(body).await?;
        let text = self.check(body).await?;
        let traceparent = headers.get("traceparent").map(HeaderValue::as_bytes);
        let tracestate = Vec::from_iter(headers.get_all("tracestate").iter().map(HeaderValue::as_bytes)).join(&b',');
        // Ids that ascend within a request are the cheapest to insert.
        let mut unique = rand::random::<u128>() >> 1;
        let mut jobs = JobFile::new(&text).flatten().map(|mut job| {
            // Fan-out replaces the lower half.
            unique += 1 << 64;
            job.id = JobId::new(began, unique.to_be_bytes());
            job.continue_trace(traceparent, Some(&tracestate));
            self.tracer.ingested(&mut job, began, None);
            job
        });
        let mut ids = Vec::new();
        loop {
            let batch = batch::next(&mut jobs);
            if batch.is_empty() {
                return Ok(ids);
            }
            let batch_ids: Vec<_> = batch.iter().map(|job| job.id).collect();
            if let Err(cause) = self.submit(batch).await {
                let detail =
                    format!("no Director takes jobs ({cause}); send them again under the same idempotency keys");
                return Err(Problem { ids, ..Problem::unavailable(detail) });
            }
            self.jobs.inc_by(batch_ids.len() as u64);
            ids.extend(batch_ids);
        }
    }

    async fn check(&self, body: Vec<u8>) -> Result<String, Problem> {
        let inline = body.len() <= INLINE_BYTES;
        let text = off_thread(inline, move || parse::owned_text(body)).await?.map_err(Problem::bad_request)?;
        if text.trim().is_empty() {
            return Err(Problem::bad_request(
                "the request has no body; send one job as JSON, an array of jobs, or JSON Lines",
            ));
        }
        let check = |text: String| {
            let (settings, sources) = (Arc::clone(&self.settings.borrow()), self.fan_out.sources.clone());
            off_thread(inline, move || {
                (check_all(&text, |job| deliverable(job, &settings, &sources.known().table)), text)
            })
        };
        match check(text).await? {
            (Ok(_), text) => Ok(text),
            // A pair may have been made a moment ago, through another process.
            (Err(_), text) => {
                self.fan_out.sources.refresh().await.map_err(Problem::unavailable)?;
                let (checked, text) = check(text).await?;
                checked.map(|_| text).map_err(invalid)
            }
        }
    }

    async fn submit(&self, jobs: Vec<Job>) -> Result<(), String> {
        let mut jobs: Vec<_> = jobs.into_iter().map(|job| Submission::New(Arc::new(job))).collect();
        let deadline = Instant::now() + SUBMIT_TIMEOUT;
        loop {
            match timeout_at(deadline + REPLY_TIMEOUT, self.fan_out.submit(jobs)).await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(untaken)) if Instant::now() < deadline => jobs = untaken.jobs,
                Ok(Err(untaken)) => return Err(untaken.cause),
                Err(_) => return Err("none has answered in time".to_owned()),
            }
            sleep(RETRY_DELAY).await;
        }
    }
}

async fn off_thread<T: Send + 'static>(inline: bool, work: impl FnOnce() -> T + Send + 'static) -> Result<T, Problem> {
    if inline { Ok(work()) } else { tokio::task::spawn_blocking(work).await.map_err(Problem::internal) }
}

fn invalid(jobs: Vec<BadJob>) -> Problem {
    let first = jobs.first().map(ToString::to_string).unwrap_or_default();
    let errors = jobs.into_iter().map(|bad| InvalidJob { line: bad.line, job: bad.number, detail: bad.cause });
    Problem { errors: errors.collect(), ..Problem::bad_request(format!("no job was taken: {first}")) }
}

/// Unlike a Kafka producer, the caller is there to be told that its job has nowhere to go.
fn deliverable(job: &Job, settings: &Settings, sources: &SourceTable) -> Result<(), String> {
    if sources.is_being_erased(&job.queue.source) {
        return Err(format!("source: {} is being erased", quoted(&job.queue.source)));
    }
    if job.replay_of.is_some() && sources.is_erased(job) {
        return Err("replay_of: that job was erased with its source".to_owned());
    }
    let Destination::Named(name) = &job.queue.destination else { return Ok(()) };
    if sources.pair(&job.queue).is_some_and(|loaded| loaded.pair.own) {
        return Ok(());
    }
    match settings.destinations.get(name) {
        Some(known) if known.url.is_some() => Ok(()),
        Some(_) if job.endpoint.as_deref().is_some_and(relative::is_relative) => {
            Err(format!("endpoint: is only a path, and the destination {} has no url", quoted(name)))
        }
        Some(_) if job.endpoint.is_some() => Ok(()),
        Some(_) => Err(format!("endpoint: is missing, and the destination {} has no url", quoted(name))),
        None => Err(match nearest(name, settings.destinations.keys().map(|known| &**known)) {
            Some(meant) => format!("destination: {} is not configured; did you mean {}?", quoted(name), quoted(meant)),
            None => format!(
                "destination: {} is not configured; add it under [destinations], or give it to the source",
                quoted(name)
            ),
        }),
    }
}

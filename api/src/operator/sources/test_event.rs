//! A test event. It is a job with one attempt, so limits, pauses and the address guard hold for it as for any other.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderValue, header};
use centrifuge_schemas::pair::{Pair, TEST_EVENT_TYPE};
use centrifuge_schemas::{Job, JobId, Overrides, State as JobState, Submission, Timestamp};
use centrifuge_storage::retry::backoff;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, sleep};
use utoipa::ToSchema;

use super::pairs::{find, refuse_shared};
use super::path::PairPath;
use crate::caller::Caller;
use crate::operator::state::Api;
use crate::operator::{JobView, job};
use crate::problem::Problem;

/// For its turn, and then for the reply. Together they are less than the dashboard and the commands wait.
const TURN_TIMEOUT: Duration = Duration::from_secs(10);
const REPLY_TIMEOUT: Duration = Duration::from_secs(35);

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TestResult {
    /// Its job's.
    pub id: JobId,
    pub succeeded: bool,
    pub status: Option<u16>,
    pub error: Option<String>,
    /// The start of the reply.
    pub reply: Option<String>,
}

/// Send a test event to a source's destination
///
/// It has the type `centrifuge.test`, gets one attempt, and is left out of replays.
#[utoipa::path(
    post,
    path = "/v1/sources/{source}/destinations/{name}/test",
    params(PairPath),
    responses((status = 200, body = TestResult)),
)]
pub async fn send_test(State(api): Api, caller: Caller, path: PairPath) -> Result<Json<TestResult>, Problem> {
    let pair = api.sources.edit(move |catalog| find(catalog, &path)).await?.pair;
    refuse_shared(&pair, caller.source().is_some(), "test")?;
    if pair.disabled.is_some() {
        return Err(Problem::conflict("the destination is disabled; enable it first"));
    }
    let (_claim, event) = (api.testing.claim(pair.queue(), "a test of this destination is under way")?, event(&pair));
    let (id, deadline) = (event.id, Instant::now() + TURN_TIMEOUT + REPLY_TIMEOUT);
    let submitted = api.router.submit(vec![Submission::New(Arc::new(event))]).await;
    submitted.map_err(|untaken| Problem::unavailable(format!("no Director takes jobs ({})", untaken.cause)))?;
    let (mut status, mut error, mut reply) = (None, Some("it has no reply yet; look its id up later".to_owned()), None);
    for pause in backoff(Duration::from_millis(100), Duration::from_secs(1)).take_while(|_| Instant::now() < deadline) {
        sleep(pause).await;
        let has_ended = |job: &JobView| job.state == JobState::Succeeded || job.reason.is_some();
        if let Some(job) = job::find(&api, id, None).await.ok().filter(has_ended) {
            let unsent = || "it was not sent: a pause, a limit or earlier jobs held it back".to_owned();
            (status, error, reply) =
                (job.last_status, job.last_error.or_else(|| (job.attempts == 0).then(unsent)), job.last_reply);
            break;
        }
    }
    Ok(Json(TestResult { id, succeeded: error.is_none(), status, error, reply }))
}

fn event(pair: &Pair) -> Job {
    let now = Timestamp::now();
    let payload =
        json!({"type": TEST_EVENT_TYPE, "timestamp": now, "data": {"source": pair.source, "destination": pair.name}});
    Job {
        event_type: Some(TEST_EVENT_TYPE.into()),
        headers: vec![(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))],
        overrides: Overrides { max_attempts: Some(1), expire_after: Some(TURN_TIMEOUT), ..Overrides::default() },
        ..Job::new(JobId::new(now, rand::random()), pair.queue(), payload.to_string().into())
    }
}

//! Following jobs to their end, for `centrifuge send --wait`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use centrifuge_api::operator::{JobView, Jobs, Queues};
use centrifuge_api::{Client, ClientError};
use centrifuge_schemas::control::Wait;
use centrifuge_schemas::{JobId, Name, State, Timestamp};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::format::{detail, label, state};
use crate::terminal::{escape, note, say};

/// Polling starts quickly, since most jobs succeed at once, and slows down.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How long a job may be out of sight: still in Kafka, or behind an API that restarts.
const NOT_FOUND_TIMEOUT: Duration = Duration::from_secs(60);
/// After this long without news, it says what is being waited for.
const EXPLAIN_AFTER: Duration = Duration::from_secs(3);
const CALLS_AT_ONCE: usize = 8;

struct Followed {
    id: JobId,
    /// Transitions that have been printed.
    told: usize,
    /// When it was last found; or when the wait began.
    seen: Option<Instant>,
    last: Option<JobView>,
}

/// An event that was fanned out, as a search finds its jobs.
pub struct SentEvent {
    pub source: Name,
    pub idempotency_key: String,
    /// Earlier events may have had the same key.
    pub since: Timestamp,
}

impl SentEvent {
    /// Its jobs may reach their Directors a moment apart, so it looks until it has twice found the same.
    pub async fn jobs(&self, client: &Client) -> Result<Vec<JobId>> {
        let (began, mut before) = (Instant::now(), Vec::new());
        loop {
            let (mut ids, mut after) = (Vec::new(), None);
            loop {
                let query = [
                    ("source", json!(self.source)),
                    ("idempotency_key", json!(self.idempotency_key)),
                    ("since", json!(self.since)),
                ];
                let query = Vec::from_iter(query.into_iter().chain(after.map(|id: JobId| ("after", json!(id)))));
                let page: Jobs =
                    client.get("jobs", &query).await.context("an event was sent, but cannot be followed")?;
                ids.extend(page.jobs.iter().map(|job| job.id));
                after = page.next;
                if after.is_none() {
                    break;
                }
            }
            if !ids.is_empty() && ids == before {
                return Ok(ids);
            }
            ensure!(began.elapsed() < NOT_FOUND_TIMEOUT, "no job of the event {} was found", self.idempotency_key);
            before = ids;
            sleep(FIRST_PAUSE * 10).await;
        }
    }
}

/// Prints each attempt, or with `json` each job once it has ended. Fails unless all succeed.
pub async fn follow(client: &Client, ids: &[JobId], json: bool) -> Result<()> {
    let mut open: Vec<_> = ids.iter().map(|&id| Followed { id, told: 0, seen: None, last: None }).collect();
    let (began, mut pause, mut failed, mut explained) = (Instant::now(), FIRST_PAUSE, 0, false);
    while let Some(first) = open.first() {
        if !explained && began.elapsed() > EXPLAIN_AFTER {
            explained = true;
            explain(client, first).await;
        }
        stream::iter(&mut open).map(Ok).try_for_each_concurrent(CALLS_AT_ONCE, |job| job.look(client, json)).await?;
        failed += open.iter().filter(|job| job.end().is_some_and(|end| end != State::Succeeded)).count();
        open.retain(|job| job.end().is_none());
        if !open.is_empty() {
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 3 / 2);
        }
    }
    ensure!(failed == 0, "{failed} of {} did not succeed; `centrifuge replay --id ID` sends a job again", ids.len());
    Ok(())
}

impl Followed {
    fn end(&self) -> Option<State> {
        self.last.as_ref().map(|job| job.state).filter(|state| !state.is_live() && *state != State::Moved)
    }

    async fn look(&mut self, client: &Client, json: bool) -> Result<()> {
        let seen = *self.seen.get_or_insert_with(Instant::now);
        let job: JobView = match client.get(&format!("jobs/{}", self.id), &()).await {
            Ok(job) => job,
            Err(error) if seen.elapsed() < NOT_FOUND_TIMEOUT && self.may_pass(&error) => return Ok(()),
            Err(error) => {
                return Err(error).with_context(|| format!("job {} was sent, but cannot be followed", self.id));
            }
        };
        if !json {
            self.tell(&job);
        }
        (self.seen, self.last) = (Some(Instant::now()), Some(job));
        if json && self.end().is_some() {
            say!("{}", serde_json::to_string(&self.last)?);
        }
        Ok(())
    }

    /// An API that has never answered is more likely the wrong address than a restart.
    fn may_pass(&self, error: &ClientError) -> bool {
        match error {
            ClientError::Refused(problem) => matches!(problem.status, 404 | 500..),
            ClientError::Failed(_) => self.last.is_some(),
        }
    }

    fn tell(&mut self, job: &JobView) {
        for step in job.transitions.iter().skip(self.told) {
            let news = match step.state {
                State::AwaitingScheduling | State::Executing | State::Moved => continue,
                State::Succeeded => format!("attempt {} succeeded: {}", step.attempt, detail(step)),
                State::Discarded | State::Archived => state(step.state, step.reason),
                State::AwaitingRetry | State::Archiving => match detail(step) {
                    detail if detail.is_empty() => continue,
                    detail if step.attempt == 0 => detail,
                    detail => format!("attempt {} failed: {detail}", step.attempt),
                },
            };
            say!("{}  {}", job.id, escape(&news));
        }
        self.told = self.told.max(job.transitions.len());
    }
}

/// Only a remark, so it is left out when the API cannot say.
async fn explain(client: &Client, followed: &Followed) {
    let Some(job) = &followed.last else {
        return note!("Waiting for a Director to take job {} from Kafka.", followed.id);
    };
    let query = [("source", &job.source), ("destination", &job.destination)];
    let page = client.get::<Queues>("queues", &query).await.ok();
    if let Some(wait) = page.and_then(|page| page.queues.first()?.queue.waiting).filter(|wait| *wait != Wait::Backoff) {
        note!("The queue of job {} waits: {}. Ctrl-C stops following, not the job.", job.id, label(wait));
    }
}

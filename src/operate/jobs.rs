//! `centrifuge jobs` and `centrifuge job`.

use anyhow::Result;
use centrifuge_api::MAX_PAGE;
use centrifuge_api::operator::{JobRow, JobView, Jobs};
use centrifuge_schemas::{JobId, State, Transition};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;

use super::call::{self, Call};
use super::format::{ago, detail, moment, outcome, shorten, state};
use crate::config::Api;
use crate::terminal::{count, escape, note, table};

// Serialized, they are the request's query.
#[derive(Args, Serialize)]
pub struct Arguments {
    #[command(flatten)]
    #[serde(flatten)]
    queues: call::Queues,
    #[command(flatten)]
    #[serde(flatten)]
    times: call::Times,
    /// Only jobs in this state
    #[arg(long, ignore_case = true, value_parser = state_parser())]
    state: Option<State>,
    /// Only jobs with this key
    #[arg(long, value_name = "KEY", visible_alias = "key", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    idempotency_key: Option<String>,
    /// Only jobs with this order key
    #[arg(long, value_name = "KEY", allow_negative_numbers = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    order_key: Option<String>,
    /// How many to show
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=MAX_PAGE as u64))]
    limit: u64,
    /// Only jobs older than this one
    #[arg(long, value_name = "ID")]
    after: Option<JobId>,
    #[command(flatten)]
    #[serde(skip)]
    call: Call,
}

fn state_parser() -> impl TypedValueParser<Value = State> {
    PossibleValuesParser::new(State::ALL.iter().map(|state| state.as_str())).try_map(|name| name.parse())
}

/// The API hands back after some seconds of reading; this goes on until the page is full or all is searched.
pub async fn search(mut arguments: Arguments, api: &Api) -> Result<()> {
    let client = arguments.call.client(api)?;
    let mut found = Jobs::default();
    loop {
        let mut page: Jobs = match client.get("jobs", &arguments).await {
            Err(error) if !found.jobs.is_empty() => break note!("warning: {}", escape(&error.to_string())),
            page => page?,
        };
        arguments.limit = arguments.limit.saturating_sub(page.jobs.len() as u64);
        arguments.after = page.next;
        page.unanswered.retain(|silent| !found.unanswered.contains(silent));
        found.unanswered.extend(page.unanswered);
        found.jobs.extend(page.jobs);
        found.damaged.extend(page.damaged);
        (found.next, found.reach) = (page.next, page.reach);
        if found.next.is_none() || arguments.limit == 0 {
            break;
        }
    }
    arguments.call.print(&found, &found.unanswered, || match &found.jobs[..] {
        [] if arguments.state.is_some_and(|state| !state.is_finished()) => "No job matches.".to_owned(),
        [] => format!("No job matches. {}.", found.reach.describe()),
        jobs => job_table(jobs),
    })?;
    if found.jobs.is_empty() && arguments.idempotency_key.is_some() && !arguments.call.json {
        note!("A job that was given up earlier is still in the archive: `centrifuge replay --dry-run --key KEY`.");
    }
    for damage in found.damaged.iter().filter(|_| !arguments.call.json) {
        note!("Left out: {damage}");
    }
    if let (Some(next), false) = (found.next, arguments.call.json) {
        note!("--after {next} shows older jobs.");
    }
    Ok(())
}

fn replayed(state: State) -> String {
    if state.is_live() { ", replay waiting".to_owned() } else { format!(", replay {state}") }
}

fn job_table(jobs: &[JobRow]) -> String {
    let row = |job: &JobRow| {
        vec![
            job.id.to_string(),
            job.source.to_string(),
            job.destination.to_string(),
            state(job.state, job.reason) + &job.replayed.map(replayed).unwrap_or_default(),
            job.attempts.to_string(),
            ago(job.created_at),
            shorten(outcome(job.status, job.error.as_deref(), job.reply.as_deref())),
        ]
    };
    let mut header = vec!["JOB", "SOURCE", "DESTINATION", "STATE", "ATTEMPTS", "ACCEPTED", "OUTCOME"];
    let mut rows = Vec::from_iter(jobs.iter().map(row));
    if jobs.iter().any(|job| job.order_key.is_some()) {
        header.insert(3, "ORDER KEY");
        for (row, job) in rows.iter_mut().zip(jobs) {
            row.insert(3, shorten(job.order_key.as_deref().unwrap_or("-").to_owned()));
        }
    }
    table(&header, rows)
}

pub async fn show(id: JobId, call: &Call, api: &Api) -> Result<()> {
    let job: JobView = call.client(api)?.get(&format!("jobs/{id}"), &()).await?;
    let step = |step: &Transition| {
        vec![moment(step.at), state(step.state, step.reason), step.attempt.to_string(), detail(step)]
    };
    let history = || {
        let mut rows: Vec<_> = job.transitions.iter().map(step).collect();
        for (row, pair) in rows.iter_mut().zip(job.transitions.windows(2)) {
            if pair[0].state == State::Executing && !pair[1].ends_attempt() {
                row[3] = "cut off by a crash or a takeover; the endpoint may have got it".to_owned();
            }
        }
        let skipped = |pair: &[Transition]| pair[1].attempt.saturating_sub(pair[0].attempt) > 1;
        if let Some(last) = job.transitions.windows(2).position(skipped) {
            let (from, to) = (job.transitions[last].attempt + 1, job.transitions[last + 1].attempt - 1);
            rows.insert(last + 1, vec![String::new(), "not kept".to_owned(), format!("{from} to {to}"), String::new()]);
        }
        table(&["TIME", "STATE", "ATTEMPT", "OUTCOME"], rows)
    };
    call.print(&job, &job.unanswered, || format!("{}\n\n{}", facts(&job), history()))
}

fn facts(job: &JobView) -> String {
    let elsewhere = "earlier-job, which is on its way from another JobDB".to_owned();
    let mut rows = vec![
        ("Job", Some(job.id.to_string())),
        ("State", Some(state(job.state, job.reason))),
        ("Waits for", job.waiting.map(|_| job.waiting_for.map_or(elsewhere, |id| format!("earlier-job {id}")))),
        ("Source", Some(job.source.to_string())),
        ("Destination", Some(job.destination.to_string())),
        ("Idempotency key", Some(job.idempotency_key.clone())),
        ("Order key", job.order_key.as_ref().map(ToString::to_string)),
        ("Endpoint", job.endpoint.clone()),
        ("Method", job.method.clone()),
    ];
    rows.extend(job.headers.iter().map(|header| ("Header", Some(format!("{}: {}", header.name, header.value)))));
    rows.extend([
        ("Payload", job.payload_bytes.map(|bytes| format!("{} bytes", count(bytes as u64)))),
        ("Expires", job.expire_at.filter(|_| job.state.is_live()).map(moment)),
        ("Kafka record", job.origin.clone()),
        ("Replay of", job.replay_of.map(|id| id.to_string())),
        ("Trace", job.trace_url.clone().or_else(|| job.trace_id.clone())),
    ]);
    rows.extend(job.replays.iter().map(|replay| ("Replayed as", Some(format!("{}, {}", replay.id, replay.state)))));
    if job.reason.is_some()
        && job.replays.iter().all(|replay| matches!(replay.state, State::Discarded | State::Archived))
    {
        rows.push(("To send again", Some(format!("centrifuge replay --id {} --since {}", job.id, job.created_at))));
    }
    table(&[], rows.into_iter().filter_map(|(name, value)| Some(vec![name.to_owned(), value?])).collect())
}

//! Pause, resume, retry and cancel.

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use centrifuge_schemas::control::{Reply, Request, Verb};
use centrifuge_schemas::{Name, Selector, Timestamp, limits, parse};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::apply::apply;
use super::broadcast::{CALL_TIMEOUT, Unanswered, ask_all, within};
use super::state::{Api, Operator};
use crate::problem::Problem;

/// What an action did.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Outcome {
    /// The same in words, with what to watch out for.
    pub message: String,
    /// The jobs that a retry or cancel applied to.
    pub jobs: Option<u64>,
    /// The pauses that now hold some or all of these queues.
    pub pauses: Vec<Selector>,
    /// The action has not reached these. A pause or resume will by itself; repeat a retry or cancel.
    pub unanswered: Vec<Unanswered>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pauses {
    pub pauses: Vec<Selector>,
}

/// List pauses
#[utoipa::path(get, path = "/v1/pauses", responses((status = 200, body = Pauses)))]
pub async fn list_pauses(State(api): Api) -> Result<Json<Pauses>, Problem> {
    Ok(Json(Pauses { pauses: in_registry(api.fleet.pauses()).await? }))
}

/// Pause queues
///
/// Attempts in flight finish, new jobs are still accepted, and expiry goes on. A pause lasts through restarts.
#[utoipa::path(post, path = "/v1/pause", request_body = Selector, responses((status = 200, body = Outcome)))]
pub async fn pause(State(api): Api, body: Bytes) -> Result<Json<Outcome>, Problem> {
    let selector = selector(&body)?;
    in_registry(api.fleet.pause(&selector)).await?;
    let mut unanswered = reload_pauses(&api).await;
    let message = format!(
        "Paused {}. Expiry runs during a pause: a job that waits past its expire_after goes to the archive.",
        describe(&selector)
    );
    let pauses = overlapping_pauses(&api, &selector, &mut unanswered).await;
    Ok(Json(Outcome { message, jobs: None, pauses, unanswered }))
}

/// Resume queues
///
/// Lifts the pause that has exactly this source and destination, and names any other that still holds.
#[utoipa::path(post, path = "/v1/resume", request_body = Selector, responses((status = 200, body = Outcome)))]
pub async fn resume(State(api): Api, body: Bytes) -> Result<Json<Outcome>, Problem> {
    let selector = selector(&body)?;
    let before = in_registry(api.fleet.pauses()).await?;
    in_registry(api.fleet.resume(&selector)).await?;
    let unanswered = reload_pauses(&api).await;
    let lifted = if before.contains(&selector) { "Lifted the pause on" } else { "There was no pause on" };
    let pauses: Vec<_> = before.into_iter().filter(|pause| *pause != selector && overlap(pause, &selector)).collect();
    let message = format!("{lifted} {}.{}", describe(&selector), still_paused(&pauses, &selector));
    Ok(Json(Outcome { message, jobs: None, pauses, unanswered }))
}

/// Make waiting jobs due now
#[utoipa::path(post, path = "/v1/retry", request_body = Selector, responses((status = 200, body = Outcome)))]
pub async fn retry(State(api): Api, body: Bytes) -> Result<Json<Outcome>, Problem> {
    let selector = selector(&body)?;
    let (jobs, mut unanswered) = apply(&api, Verb::Retry, &selector).await?;
    let pauses = overlapping_pauses(&api, &selector, &mut unanswered).await;
    let message =
        format!("Made {} of {} due now.{}", count(jobs), describe(&selector), still_paused(&pauses, &selector));
    Ok(Json(Outcome { message, jobs: Some(jobs), pauses, unanswered }))
}

/// Archive waiting jobs
///
/// They get the reason `cancelled`, and can be replayed.
#[utoipa::path(post, path = "/v1/cancel", request_body = Selector, responses((status = 200, body = Outcome)))]
pub async fn cancel(State(api): Api, body: Bytes) -> Result<Json<Outcome>, Problem> {
    let selector = selector(&body)?;
    let since = Timestamp::now() - limits::CLOCK_SKEW;
    let (jobs, mut unanswered) = apply(&api, Verb::Cancel, &selector).await?;
    let mut message = format!("Cancelled {} of {}.", count(jobs), describe(&selector));
    if jobs > 0 {
        message += " They reach the archive a few seconds after a Director has them. To send them again: ";
        message += &undo_command(&selector, since);
    }
    let pauses = overlapping_pauses(&api, &selector, &mut unanswered).await;
    Ok(Json(Outcome { message, jobs: Some(jobs), pauses, unanswered }))
}

/// Without the names and the time, a replay would send everything that was ever cancelled.
pub(super) fn undo_command(selector: &Selector, since: Timestamp) -> String {
    let flag = |flag: &str, name: &Option<Name>| match name {
        Some(name) => format!(" --{flag}{}{}", if name.starts_with('-') { '=' } else { ' ' }, shell_word(name)),
        None => String::new(),
    };
    let (source, destination) = (flag("source", &selector.source), flag("destination", &selector.destination));
    format!("centrifuge replay --reason cancelled{source}{destination} --since {since}")
}

/// The text as one word of a shell's command.
pub fn shell_word(text: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_@%+:,./-".contains(&byte);
    if text.bytes().all(plain) {
        text.to_owned()
    } else if text.contains(char::is_control) {
        // A line break or an escape must not reach a terminal as itself.
        format!("$'{}'", text.as_bytes().escape_ascii())
    } else {
        format!("'{}'", text.replace('\'', r#"'"'"'"#))
    }
}

async fn reload_pauses(api: &Operator) -> Vec<Unanswered> {
    ask_all(&api.router, &[], Request::ReloadPauses, |reply| (reply == Reply::Done).then_some(())).await.1
}

/// The action is done by now, so a registry that does not answer must not make it look failed.
async fn overlapping_pauses(api: &Operator, selector: &Selector, unanswered: &mut Vec<Unanswered>) -> Vec<Selector> {
    let pauses = within(CALL_TIMEOUT, api.fleet.pauses()).await;
    let mut pauses = pauses.map_err(|error| unanswered.push(Unanswered::registry(error))).unwrap_or_default();
    pauses.retain(|pause| overlap(pause, selector));
    pauses
}

async fn in_registry<T>(call: impl Future<Output = centrifuge_storage::Result<T>>) -> Result<T, Problem> {
    let silent =
        |error| Problem::unavailable(format!("pauses are kept in the registry, which did not answer: {error}"));
    within(CALL_TIMEOUT, call).await.map_err(silent)
}

/// Whether some queue matches both.
fn overlap(one: &Selector, other: &Selector) -> bool {
    let agree = |one: &Option<Name>, other: &Option<Name>| one.is_none() || other.is_none() || one == other;
    agree(&one.source, &other.source) && agree(&one.destination, &other.destination)
}

fn still_paused(pauses: &[Selector], selector: &Selector) -> String {
    let covers = |pause: &&Selector| {
        (pause.source.is_none() || pause.source == selector.source)
            && (pause.destination.is_none() || pause.destination == selector.destination)
    };
    match (pauses.iter().find(covers), pauses) {
        (Some(pause), _) => format!(" Nothing goes out yet: the pause on {} still holds.", describe(pause)),
        (None, []) => String::new(),
        (None, [pause]) => format!(" The pause on {} still holds a part of it.", describe(pause)),
        (None, several) => format!(" {} other pauses still hold parts of it.", several.len()),
    }
}

fn count(jobs: u64) -> String {
    format!("{jobs} waiting job{}", if jobs == 1 { "" } else { "s" })
}

/// `source "shop-42" to destination "crm"`, with the names escaped.
pub fn describe(selector: &Selector) -> String {
    match (&selector.source, &selector.destination) {
        (Some(source), Some(destination)) => format!("source {source:?} to destination {destination:?}"),
        (Some(source), None) => format!("source {source:?}"),
        (None, Some(destination)) => format!("destination {destination:?}"),
        (None, None) => "every queue".to_owned(),
    }
}

/// Strict about names, because a misspelt or empty field would widen a cancel. The content type is not looked at.
pub(super) fn selector(body: &[u8]) -> Result<Selector, Problem> {
    let refuse = |cause: String| {
        Problem::bad_request(format!(r#"{cause}; send {{"source": ..., "destination": ...}}, with one or both"#))
    };
    let text = parse::text(body).map_err(|error| refuse(error.to_string()))?;
    let fields: Map<String, Value> =
        serde_json::from_str(&text).map_err(|error| refuse(format!("the body is no JSON object: {error}")))?;
    let mut selector = Selector::default();
    for (field, value) in fields {
        let slot = match field.to_ascii_lowercase().as_str() {
            "source" => &mut selector.source,
            "destination" => &mut selector.destination,
            _ => return Err(refuse(format!("unknown field {field:?}"))),
        };
        let name = match value {
            Value::Null => continue,
            Value::Number(number) if !number.is_f64() => number.to_string(),
            Value::String(name) if (1..=limits::NAME_BYTES).contains(&name.len()) => name,
            _ => return Err(refuse(format!("{field} must be a name of 1 to {} bytes", limits::NAME_BYTES))),
        };
        if slot.replace(name.into()).is_some() {
            return Err(refuse(format!("{field} is given twice")));
        }
    }
    if selector == Selector::default() { Err(refuse("no queue is named".to_owned())) } else { Ok(selector) }
}

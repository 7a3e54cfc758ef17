//! `centrifuge replays`: those that were started through the API or the dashboard.

use anyhow::Result;
use centrifuge_api::operator::{Replay, ReplayState, Replays};
use centrifuge_schemas::JobId;
use clap::Args;
use serde::Serialize;
use serde_json::{Value, json};

use super::call::Call;
use super::format::{ago, label};
use crate::config::Api;
use crate::terminal::{count, table};

#[derive(Args)]
pub struct Arguments {
    /// Only this one
    id: Option<JobId>,
    /// Stop it; what it has published is still delivered
    #[arg(long, requires = "id")]
    stop: bool,
    #[command(flatten)]
    call: Call,
}

pub async fn run(Arguments { id, stop, call }: &Arguments, api: &Api) -> Result<()> {
    let client = call.client(api)?;
    let Some(path) = id.map(|id| format!("replays/{id}")) else {
        let all: Replays = client.get("replays", &()).await?;
        return call.print(&all, &[], || text(&all.replays));
    };
    let replay: Replay = if *stop { client.delete(&path).await? } else { client.get(&path, &()).await? };
    call.print(&replay, &[], || text(std::slice::from_ref(&replay)))
}

fn text(replays: &[Replay]) -> String {
    if replays.is_empty() {
        return "No replay has been started through the API or the dashboard.".to_owned();
    }
    let row = |Replay { id, state, started_at, request, counts, error, .. }: &Replay| {
        let left_out = counts.already_delivered + counts.still_waiting + counts.cancelled;
        let problems = Vec::from_iter(error.iter().chain(&counts.problems).map(String::as_str)).join("; ");
        let matched = count(counts.matched) + if *state == ReplayState::Running { " so far" } else { "" };
        let (published, left_out) = (count(counts.published), count(left_out));
        vec![id.to_string(), label(state), ago(*started_at), matched, published, left_out, filters(request), problems]
    };
    table(
        &["REPLAY", "STATE", "STARTED", "MATCHED", "PUBLISHED", "LEFT OUT", "FILTERS", "PROBLEMS"],
        replays.iter().map(row).collect(),
    )
}

/// The fields of the request that were given.
fn filters(request: &impl Serialize) -> String {
    let given = |(name, value): (&String, &Value)| match value {
        Value::Bool(true) => Some(name.clone()),
        Value::String(text) => Some(format!("{name}={text}")),
        Value::Array(list) if !list.is_empty() => {
            Some(format!("{name}={}", Vec::from_iter(list.iter().filter_map(Value::as_str)).join(",")))
        }
        _ => None,
    };
    Vec::from_iter(json!(request).as_object().into_iter().flatten().filter_map(given)).join(" ")
}

//! `centrifuge replays`: those that were started through the API or the dashboard.

use anyhow::Result;
use centrifuge_api::operator::{Replay, Replays};
use centrifuge_schemas::JobId;
use clap::Args;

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
    let row = |Replay { id, state, started_at, counts, error, .. }: &Replay| {
        let left_out = counts.already_delivered + counts.still_waiting + counts.cancelled;
        let problems = Vec::from_iter(error.iter().chain(&counts.problems).map(String::as_str)).join("; ");
        let figures = [counts.matched, counts.published, left_out].map(count);
        [id.to_string(), label(state), ago(*started_at)].into_iter().chain(figures).chain([problems]).collect()
    };
    table(
        &["REPLAY", "STATE", "STARTED", "MATCHED", "PUBLISHED", "LEFT OUT", "PROBLEMS"],
        replays.iter().map(row).collect(),
    )
}

//! `centrifuge queues` and `centrifuge destinations`.

use anyhow::Result;
use centrifuge_api::MAX_PAGE;
use centrifuge_api::operator::{DestinationView, Destinations, QueueView, Queues};
use centrifuge_schemas::Timestamp;
use clap::Args;
use serde::Serialize;

use super::call::{self, Call};
use super::format::{duration, label, last_error, or_none};
use crate::config::Api;
use crate::terminal::{count, escape, plural, table};

// Serialized, they are the request's query.
#[derive(Args, Serialize)]
pub struct Arguments {
    #[command(flatten)]
    #[serde(flatten)]
    queues: call::Queues,
    /// Part of a name, in any letter case
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only queues whose latest attempt failed
    #[arg(long)]
    failing: bool,
    /// How many to show
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=MAX_PAGE as u64))]
    limit: u64,
    /// How many to skip
    #[arg(long, value_name = "N", default_value_t = 0)]
    offset: u32,
    #[command(flatten)]
    #[serde(skip)]
    call: Call,
}

impl Arguments {
    fn note_rest(&self, total: u64) {
        self.call.note_rest(u64::from(self.offset) + self.limit, total);
    }
}

pub async fn list_queues(arguments: &Arguments, api: &Api) -> Result<()> {
    let page: Queues = arguments.call.client(api)?.get("queues", arguments).await?;
    arguments.call.print(&page, &page.unanswered, || match &page.queues[..] {
        [] => "No queue to show. An idle queue is forgotten.".to_owned(),
        queues => queue_table(queues),
    })?;
    arguments.note_rest(page.total);
    Ok(())
}

pub async fn list_destinations(arguments: &Arguments, api: &Api) -> Result<()> {
    let page: Destinations = arguments.call.client(api)?.get("destinations", arguments).await?;
    arguments.call.print(&page, &page.unanswered, || match &page.destinations[..] {
        [] => "No destination to show. One that is not configured is forgotten when it is idle.".to_owned(),
        destinations => destination_table(destinations),
    })?;
    arguments.note_rest(page.total);
    Ok(())
}

fn queue_table(queues: &[QueueView]) -> String {
    let row = |QueueView { queue, oldest_seconds }: &QueueView| {
        let left = queue.waiting_until.map(|until| until.since(Timestamp::now()).as_secs()).filter(|left| *left > 0);
        vec![
            queue.source.to_string(),
            queue.destination.to_string(),
            count(queue.length),
            count(queue.in_flight),
            or_none(oldest_seconds.map(duration)),
            label(queue.waiting) + &left.map(|left| format!(" ({})", duration(left))).unwrap_or_default(),
            last_error(queue.last_error.as_ref()),
        ]
    };
    let header = ["SOURCE", "DESTINATION", "PENDING", "IN FLIGHT", "OLDEST", "WAITS FOR", "LAST ERROR"];
    let behind = |QueueView { queue, .. }: &QueueView| {
        let (source, destination, jobs) =
            (escape(&queue.source), escape(&queue.destination), plural(queue.behind, "job"));
        let example =
            queue.waiting_for.map(|id| format!(" One job that holds others back is {id}.")).unwrap_or_default();
        format!("\n{source} to {destination}: {jobs} waiting for an earlier job of the same order key.{example}")
    };
    let notes = String::from_iter(queues.iter().filter(|view| view.queue.behind > 0).map(behind));
    table(&header, queues.iter().map(row).collect()) + if notes.is_empty() { "" } else { "\n" } + &notes
}

pub fn destination_table(destinations: &[DestinationView]) -> String {
    let row = |DestinationView { destination, health, oldest_seconds }: &DestinationView| {
        vec![
            destination.destination.to_string(),
            label(health),
            count(destination.length),
            count(destination.queues),
            or_none(oldest_seconds.map(duration)),
            label(destination.waiting),
            last_error(destination.last_error.as_ref()),
        ]
    };
    let header = ["DESTINATION", "HEALTH", "PENDING", "QUEUES", "OLDEST", "WAITS FOR", "LAST ERROR"];
    table(&header, destinations.iter().map(row).collect())
}

//! `centrifuge source erase`

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use centrifuge_api::operator::sources::ErasureView;
use centrifuge_api::{Client, ClientError};
use centrifuge_cluster::sources::{Erasure, ErasureStep};
use clap::Args;

use super::call::{Call, SourceName};
use crate::config::Api;
use crate::exit::Usage;
use crate::terminal::{escape, note, plural};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    source: SourceName,
    /// Do not ask first
    #[arg(long)]
    yes: bool,
    /// Only show how far its erasure is
    #[arg(long, conflicts_with = "yes")]
    status: bool,
    #[command(flatten)]
    call: Call,
}

pub async fn run(Arguments { source, yes, status, call }: Arguments, api: &Api) -> Result<()> {
    let (client, path) = (call.client(api)?, source.path(&["erasure"]));
    let view = if status {
        client.get(&path, &()).await?
    } else {
        if !yes {
            let name = source.source.clone();
            tokio::task::spawn_blocking(move || confirm(&name)).await??;
        }
        follow(&client, &path, client.delete(&source.path(&[])).await?).await?
    };
    call.print(&view, &[], || format!("{}\n{}", describe(&view.erasure), out_of_reach()))?;
    view.erasure.problems.iter().for_each(|problem| note!("error: {}", escape(problem)));
    ensure!(view.erasure.problems.is_empty(), "what is named above may still have the source's data");
    Ok(())
}

fn confirm(source: &str) -> Result<()> {
    if !io::stdin().is_terminal() {
        bail!(Usage("an erasure cannot be undone, so without a terminal to ask at it needs --yes".into()));
    }
    note!("This erases every job, archive line, history row, destination and token of {source:?}, for good.");
    note!("{}\nType the source's name to go on:", out_of_reach());
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(answer.trim() == source.trim(), "that is not its name, so nothing was erased");
    Ok(())
}

/// It goes on by itself, so a Manager that restarts is waited for.
async fn follow(client: &Client, path: &str, mut view: ErasureView) -> Result<ErasureView> {
    note!("Erasing. Ctrl-C stops following, not the erasure.");
    let mut told = String::new();
    while view.erasure.ended_at.is_none() {
        tokio::time::sleep(POLL_INTERVAL).await;
        let news = match client.get(path, &()).await {
            Ok(latest) => {
                view = latest;
                describe(&view.erasure)
            }
            Err(ClientError::Refused(problem)) if problem.status < 500 => bail!(problem.detail),
            Err(error) => escape(&error.to_string()).into_owned(),
        };
        if news != told && view.erasure.ended_at.is_none() {
            note!("{news}");
            told = news;
        }
    }
    Ok(view)
}

fn describe(erasure: &Erasure) -> String {
    let (lines, rows) = (plural(erasure.archive_lines, "archive line"), plural(erasure.history_rows, "history row"));
    let read = plural(erasure.objects_read, "object");
    let step = match erasure.step {
        ErasureStep::Jobdbs => {
            format!("Waiting for {} with its jobs to be dropped.", plural(erasure.jobdbs_left, "JobDB"))
        }
        ErasureStep::Archive => format!("Reading the archive: {lines} erased, {read} read."),
        ErasureStep::History => format!("Reading the history: {rows} erased, {read} read."),
        ErasureStep::Catalog => "Writing the catalog anew.".to_owned(),
        ErasureStep::Done if !erasure.found => {
            format!("Found nothing of {:?}. Is that its exact name?", erasure.source)
        }
        ErasureStep::Done => {
            format!("Erased {:?}: its waiting jobs, destinations and tokens, {lines} and {rows}.", erasure.source)
        }
    };
    step + &erasure.error.as_ref().map(|error| format!(" It waits: {}", escape(error))).unwrap_or_default()
}

fn out_of_reach() -> String {
    let places: String = ErasureView::OUT_OF_REACH.iter().map(|place| format!("\n  - {place}")).collect();
    format!("No erasure reaches:{places}")
}

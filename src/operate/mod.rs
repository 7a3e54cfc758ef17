//! The commands that show the fleet and act on its queues, through the operator API.

mod call;
mod erase;
mod follow;
mod format;
mod jobs;
mod queues;
mod replays;
mod source;
mod stats;
mod status;

use anyhow::{Result, bail};
use centrifuge_api::OwnToken;
use centrifuge_api::operator::{Flushed, Outcome};
use centrifuge_schemas::JobId;
use clap::{Args, Subcommand};

pub use call::client;
pub use follow::{SentEvent, follow};

use crate::config::Api;
use crate::terminal::escape;
use call::{Call, Queues};

#[derive(Subcommand)]
pub enum Command {
    /// Show the fleet: jobs, failing destinations, Directors, JobDBs and Kafka lag
    Status(Call),
    /// List destinations, worst first
    Destinations(queues::Arguments),
    /// List queues, longest first, with why each waits
    Queues(queues::Arguments),
    /// Search waiting and finished jobs, newest first
    Jobs(jobs::Arguments),
    /// Show one job and its attempts
    Job {
        /// The job's id
        id: JobId,
        #[command(flatten)]
        call: Call,
    },
    /// Count events by how they ended, for a source or a destination
    Stats(stats::Arguments),
    /// Show or stop the replays that were started through the API or the dashboard
    Replays(replays::Arguments),
    /// Give a source destinations and tokens of its own, or erase it
    #[command(subcommand)]
    Source(source::Command),
    /// Show what this command's token is for
    Whoami(Call),
    /// Bring the archive and the history up to date now
    Flush(Call),
    /// Start no more attempts for these queues; their jobs still expire
    Pause(Action),
    /// Lift a pause
    Resume(Action),
    /// Make these queues' waiting jobs due now
    Retry(Action),
    /// Archive these queues' waiting jobs; they can be replayed
    Cancel(Action),
}

#[derive(Args)]
#[command(mut_group("queues", |group| group.required(true)))]
pub struct Action {
    #[command(flatten)]
    queues: Queues,
    #[command(flatten)]
    call: Call,
}

pub async fn run(command: Command, api: &Api) -> Result<()> {
    match command {
        Command::Status(call) => status::show(&call, api).await,
        Command::Destinations(arguments) => queues::list_destinations(&arguments, api).await,
        Command::Queues(arguments) => queues::list_queues(&arguments, api).await,
        Command::Jobs(arguments) => jobs::search(arguments, api).await,
        Command::Job { id, call } => jobs::show(id, &call, api).await,
        Command::Stats(arguments) => stats::show(&arguments, api).await,
        Command::Replays(arguments) => replays::run(&arguments, api).await,
        Command::Source(command) => source::run(command, api).await,
        Command::Whoami(call) => whoami(&call, api).await,
        Command::Flush(call) => flush(&call, api).await,
        Command::Pause(action) => action.run("pause", api).await,
        Command::Resume(action) => action.run("resume", api).await,
        Command::Retry(action) => action.run("retry", api).await,
        Command::Cancel(action) => action.run("cancel", api).await,
    }
}

async fn whoami(call: &Call, api: &Api) -> Result<()> {
    let token: OwnToken = call.client(api)?.get("token", &()).await?;
    let source = token.source.as_ref().map(|source| format!(", for the source {source:?} alone")).unwrap_or_default();
    call.print(&token, &[], || format!("The token {:?} has the role {}{source}.", token.name, escape(&token.role)))
}

async fn flush(call: &Call, api: &Api) -> Result<()> {
    let flushed: Flushed = call.client(api)?.post("flush", &()).await?;
    let is_whole = flushed.unanswered.is_empty();
    let text = if is_whole {
        "Every job that has ended is written out."
    } else {
        "Some jobs that have ended may not be written out."
    };
    call.print(&flushed, &flushed.unanswered, || text.to_owned())?;
    if is_whole { Ok(()) } else { bail!("the flush is incomplete; run it again") }
}

impl Action {
    async fn run(self, verb: &str, api: &Api) -> Result<()> {
        let outcome: Outcome = self.call.client(api)?.post(verb, &self.queues).await?;
        self.call.print(&outcome, &outcome.unanswered, || escape(&outcome.message).into_owned())?;
        match (outcome.unanswered.is_empty(), outcome.jobs) {
            (true, _) => Ok(()),
            (false, Some(_)) => bail!("the {verb} may not have reached the whole fleet; run it again"),
            (false, None) => bail!("the {verb} is recorded, but a Director that did not answer may not follow it yet"),
        }
    }
}

//! The command line.

use std::path::PathBuf;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand, ValueHint};

use crate::config::{self, Log, Source};
use crate::serve::{self, Role};
use crate::telemetry::logs;
use crate::terminal::say;
use crate::{catalog, check, demo, operate, preview, replay, send};

/// Delivers events from Kafka to HTTP endpoints that fail, hang and throttle, and loses none.
#[derive(Parser)]
#[command(version, after_help = "New here? `centrifuge demo` needs no service and no file.")]
pub struct Cli {
    /// The config file [default: centrifuge.toml, if there is one]
    #[arg(short, long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath, display_order = 100)]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch it work, with an in-memory Kafka broker, sample tenants and local endpoints
    Demo(demo::Arguments),
    /// Run every role in one process
    Run {
        /// Allow loopback endpoints, trace every job and archive at once
        #[arg(long)]
        dev: bool,
    },
    /// Run one ingest of a fleet: it hands jobs from Kafka and HTTP to the Directors
    Ingest,
    /// Run one Director of a fleet: it stores and delivers jobs
    Director,
    /// Run one Manager of a fleet: it looks after JobDBs and limits, and serves the API and dashboard
    Manager,
    /// Publish jobs from JSON Lines, one object or an array
    Send(send::Arguments),
    /// Publish archived jobs again
    Replay(replay::Arguments),
    #[command(flatten)]
    Operate(operate::Command),
    /// Validate the config, and try each service that it names
    Check {
        /// Only print the requests that this routed topic's latest records would become; nothing is sent
        #[arg(long, value_name = "TOPIC")]
        route: Option<String>,
        /// How many records --route shows
        #[arg(long, value_name = "N", default_value_t = 5, requires = "route", value_parser = clap::value_parser!(u32).range(1..=1000))]
        records: u32,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Move the cluster to another Consul, or give up a lost MySQL server
    Catalog(catalog::Arguments),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Cli {
    pub async fn run(self) -> Result<()> {
        let source = Source::from_process(self.config);
        if !matches!(self.command, Command::Run { .. } | Command::Ingest | Command::Director | Command::Manager) {
            logs::start(Log::WARNINGS);
        }
        match self.command {
            Command::Demo(arguments) => demo::run(arguments, source).await,
            Command::Run { dev } => serve::run(Role::All, Source { dev, ..source }).await,
            Command::Ingest => serve::run(Role::Ingest, source).await,
            Command::Director => serve::run(Role::Director, source).await,
            Command::Manager => serve::run(Role::Manager, source).await,
            Command::Send(arguments) => send::run(arguments, &source).await,
            Command::Replay(arguments) => replay::run(arguments, &source).await,
            Command::Operate(command) => operate::run(command, &config::api(&source)?).await,
            Command::Check { route: Some(topic), records, json } => preview::run(&source, &topic, records, json),
            Command::Check { json, .. } => check::run(&source, json).await,
            Command::Catalog(arguments) => catalog::run(arguments, &source).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "centrifuge", &mut script);
                say!("{}", String::from_utf8_lossy(&script).trim());
                Ok(())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arguments_are_consistent() {
        Cli::command().debug_assert();
    }
}

//! The `centrifuge` command: arguments, the config file, telemetry, and the wiring of the roles.

mod catalog;
mod check;
mod cli;
mod config;
mod demo;
mod exit;
mod operate;
mod preview;
mod publisher;
mod replay;
mod send;
mod serve;
mod telemetry;
mod terminal;

use std::process::ExitCode;

use clap::Parser;
use nix::sys::stat::{Mode, umask};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // What this process writes holds payloads and jobs' own credentials.
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    let cli = cli::Cli::parse();
    exit::report(tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(cli.run());
        // All that matters has been awaited. A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    }))
}

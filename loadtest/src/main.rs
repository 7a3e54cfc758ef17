//! Runs one scenario against the real services, and prints its figures beside their targets.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use centrifuge_loadtest::scenarios::{Relay, Scenario, Settings};
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures Centrifuge against the services of `compose/stack up`. Exits 1 if a target is missed.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, disable_help_subcommand = true)]
struct Arguments {
    #[arg(required = true)]
    scenario: Option<Scenario>,
    /// Run only these parts of the scenario
    #[arg(long = "part", value_name = "NAME", value_delimiter = ',')]
    parts: Vec<String>,
    /// Multiply numbers of jobs, and lengths of time, by this
    #[arg(long, default_value_t = 1.0, value_parser = positive)]
    scale: f64,
    /// Multiply the rates of steady traffic, and the limits on them, by this
    #[arg(long, default_value_t = 1.0, value_parser = positive)]
    pace: f64,
    /// How often each contender runs [default: 3 in throughput and tenants, 1 in queues]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Run the parts at the same time, each on its own cluster; they then compete for the CPU
    #[arg(long)]
    together: bool,
    /// Seed of the schedule of faults
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The command to test [default: build it with `cargo build --release`]
    #[arg(long, value_name = "PATH")]
    centrifuge: Option<PathBuf>,
    /// An earlier build of the command, to compare with in the same run
    #[arg(long, value_name = "PATH", value_parser = existing)]
    baseline: Option<PathBuf>,
    /// Draw SVG charts into this folder
    #[arg(long, value_name = "FOLDER")]
    charts: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(subcommand)]
    internal: Option<Internal>,
}

#[derive(Subcommand)]
enum Internal {
    /// The bare relay, which `throughput` runs as a process of its own
    #[command(hide = true)]
    Relay(Relay),
}

fn positive(text: &str) -> Result<f64, String> {
    text.parse().ok().filter(|factor| (0.0001..=100.0).contains(factor)).ok_or("expected 0.0001 to 100".into())
}

fn existing(text: &str) -> std::io::Result<PathBuf> {
    std::fs::canonicalize(text)
}

fn main() -> ExitCode {
    run(Arguments::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(arguments: Arguments) -> Result<ExitCode> {
    if let Some(Internal::Relay(relay)) = arguments.internal {
        return relay.run().map(|()| ExitCode::SUCCESS);
    }
    let scenario = arguments.scenario.context("name a scenario")?;
    if let Some(unknown) = arguments.parts.iter().find(|part| !scenario.parts().contains(&part.as_str())) {
        let message = format!("there is no part {unknown:?}; there are: {}", scenario.parts().join(", "));
        Arguments::command().error(ErrorKind::InvalidValue, message).exit();
    }
    let Arguments { baseline, parts, scale, pace, rounds, together, seed, charts, .. } = arguments;
    let binary = arguments.centrifuge.map_or_else(build, Ok)?;
    let settings = Settings { baseline, parts, scale, pace, rounds, together, seed, charts, ..Settings::new(binary) };

    let runtime = tokio::runtime::Runtime::new()?;
    let report = runtime.block_on(async {
        // Dropping the scenario stops its processes and removes its data.
        tokio::select! {
            report = scenario.run(&settings) => report,
            _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
        }
    })?;
    println!("{}", if arguments.json { serde_json::to_string(&report)? } else { report.to_string() });
    Ok(if report.passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn build() -> Result<PathBuf> {
    let output = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
        .args(["build", "--release", "--bin", "centrifuge", "--message-format=json-render-diagnostics"])
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."))
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "cannot build centrifuge");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<serde_json::Value>()
        .find_map(|message| message.ok()?["executable"].as_str().map(PathBuf::from))
        .context("cargo named no executable")
}

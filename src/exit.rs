//! How the command ends: 0 for success, 1 for a failure, 2 for a wrong call or config.

use std::process::ExitCode;

use crate::config::ConfigError;
use crate::telemetry::logs;
use crate::terminal::{check_output, escape, note};

/// The call or a setting is wrong, so trying again unchanged cannot help.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

pub fn report(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result.and_then(|()| check_output()) else { return ExitCode::SUCCESS };
    let message = format!("{error:#}");
    if logs::are_json() {
        tracing::error!(cause = message, "exiting");
    } else {
        note!("error: {}", message.split('\n').map(escape).collect::<Vec<_>>().join("\n  "));
    }
    ExitCode::from(if error.is::<Usage>() || error.is::<ConfigError>() { 2 } else { 1 })
}

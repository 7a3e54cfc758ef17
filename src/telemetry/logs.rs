use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::Log;

static JSON: AtomicBool = AtomicBool::new(false);

/// Whether a program reads standard error, and expects nothing there but JSON.
pub fn are_json() -> bool {
    JSON.load(Ordering::Relaxed)
}

/// Sends logs to standard error.
///
/// The level applies to Centrifuge's own lines. Libraries stay at warnings, because their debug lines hold URLs and
/// headers; those that repeat what Centrifuge reports once, at every retry, are off.
pub fn start(log: Log) {
    JSON.store(log.json, Ordering::Relaxed);
    let filter = Targets::new()
        .with_default(log.level.min(LevelFilter::WARN))
        .with_target("centrifuge", log.level)
        .with_target("opentelemetry", LevelFilter::OFF)
        .with_target("sqlx", LevelFilter::OFF);
    let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let layer = if log.json {
        layer.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
    } else {
        let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        layer.with_ansi(colour).with_target(false).boxed()
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
}

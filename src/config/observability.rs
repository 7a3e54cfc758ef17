//! `[tracing]`, with the standard `OTEL_*` variables, and `[log]`.

use std::time::Duration;

use tracing::level_filters::LevelFilter;
use url::Url;

use super::ConfigError;
use super::otel::{Variables, ratio, with_traces_path};
use super::reader::Section;
use super::services::http_url;

/// A burst of some 5,000 traced jobs.
const QUEUE_SPANS: usize = 16_384;
/// The specification's default.
const BATCH_SPANS: usize = 512;
/// Short enough that a trace is there by the time someone looks for it.
const EXPORT_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Tracing {
    /// Where spans are posted; `None` turns tracing off.
    pub endpoint: Option<Url>,
    pub sample_ratio: f64,
    pub jaeger_url: Option<Url>,
    /// Spans that may wait for the collector. More are dropped.
    pub queue_spans: usize,
    pub batch_spans: usize,
    pub export_every: Duration,
    /// About `OTEL_*` variables that are ignored.
    pub warnings: Vec<String>,
}

impl Tracing {
    pub fn read(root: &Section) -> Result<Self, ConfigError> {
        let (section, source) = (root.section("tracing")?, root.document.source);
        let mut standard = Variables::new(source);
        let endpoint = section.parse("endpoint", http_url)?.map(with_traces_path).or(standard.endpoint());
        let sample_ratio = section.parse("sample_ratio", ratio)?.or(standard.sample_ratio()).unwrap_or(0.01);
        standard.check_the_rest();
        Ok(Self {
            endpoint: if standard.is_disabled() { None } else { endpoint },
            sample_ratio: if source.dev { 1.0 } else { sample_ratio },
            jaeger_url: section.parse("jaeger_url", http_url)?,
            queue_spans: standard.spans("OTEL_BSP_MAX_QUEUE_SIZE").unwrap_or(QUEUE_SPANS),
            batch_spans: standard.spans("OTEL_BSP_MAX_EXPORT_BATCH_SIZE").unwrap_or(BATCH_SPANS),
            export_every: standard.millis("OTEL_BSP_SCHEDULE_DELAY").unwrap_or(EXPORT_EVERY),
            warnings: standard.warnings,
        })
    }
}

#[derive(Clone, Copy)]
pub struct Log {
    pub json: bool,
    pub level: LevelFilter,
}

impl Log {
    /// For commands that report: their result says the rest.
    pub const WARNINGS: Self = Self { json: false, level: LevelFilter::WARN };

    pub fn read(root: &Section) -> Result<Self, ConfigError> {
        let section = root.section("log")?;
        let json = section.parse("format", |text| match text.to_lowercase().as_str() {
            "text" => Ok(false),
            "json" => Ok(true),
            _ => Err(format!("{text:?} is neither text nor json")),
        })?;
        let level = section.parse("level", |text| match text.to_lowercase().as_str() {
            "error" => Ok(LevelFilter::ERROR),
            "warn" | "warning" => Ok(LevelFilter::WARN),
            "info" => Ok(LevelFilter::INFO),
            "debug" => Ok(LevelFilter::DEBUG),
            "trace" => Ok(LevelFilter::TRACE),
            _ => Err(format!("{text:?} is not one of error, warn, info, debug and trace")),
        })?;
        Ok(Self { json: json.unwrap_or(false), level: level.unwrap_or(LevelFilter::INFO) })
    }
}

//! `[tracing]`, with the standard `OTEL_*` variables, and `[log]`.

use std::time::Duration;

use centrifuge_schemas::{parse, parsed_types};
use serde::Deserialize;
use tracing::level_filters::LevelFilter;
use url::Url;

use super::otel::{Variables, ratio, with_traces_path};
use super::source::Source;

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

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TracingKeys {
    endpoint: Option<HttpUrl>,
    sample_ratio: Option<Ratio>,
    jaeger_url: Option<HttpUrl>,
}

parsed_types! {
    HttpUrl(Url) = parse::endpoint;
    Ratio(f64) = ratio;
    IsJson(bool) = |text| match text.to_lowercase().as_str() {
        "text" => Ok(false),
        "json" => Ok(true),
        _ => Err(format!("{text:?} is neither text nor json")),
    };
    Level(LevelFilter) = |text| match text.to_lowercase().as_str() {
        "error" => Ok(LevelFilter::ERROR),
        "warn" | "warning" => Ok(LevelFilter::WARN),
        "info" => Ok(LevelFilter::INFO),
        "debug" => Ok(LevelFilter::DEBUG),
        "trace" => Ok(LevelFilter::TRACE),
        _ => Err(format!("{text:?} is not one of error, warn, info, debug and trace")),
    };
}

impl TracingKeys {
    pub fn validate(self, source: &Source) -> Tracing {
        let mut standard = Variables { source, warnings: Vec::new() };
        let endpoint = self.endpoint.map(|url| with_traces_path(url.0)).or(standard.endpoint());
        let sample_ratio = self.sample_ratio.map(|ratio| ratio.0).or(standard.sample_ratio()).unwrap_or(0.01);
        standard.check_the_rest();
        Tracing {
            endpoint: if standard.is_disabled() { None } else { endpoint },
            sample_ratio: if source.dev { 1.0 } else { sample_ratio },
            jaeger_url: self.jaeger_url.map(|url| url.0),
            queue_spans: standard.spans("OTEL_BSP_MAX_QUEUE_SIZE").unwrap_or(QUEUE_SPANS),
            batch_spans: standard.spans("OTEL_BSP_MAX_EXPORT_BATCH_SIZE").unwrap_or(BATCH_SPANS),
            export_every: standard.millis("OTEL_BSP_SCHEDULE_DELAY").unwrap_or(EXPORT_EVERY),
            warnings: standard.warnings,
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    #[serde(rename = "format", deserialize_with = "IsJson::inner")]
    pub json: bool,
    #[serde(deserialize_with = "Level::inner")]
    pub level: LevelFilter,
}

impl Default for Log {
    fn default() -> Self {
        Self { json: false, level: LevelFilter::INFO }
    }
}

impl Log {
    /// For commands that report: their result says the rest.
    pub const WARNINGS: Self = Self { json: false, level: LevelFilter::WARN };
}

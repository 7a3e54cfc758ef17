//! `[tracing]`, with the standard `OTEL_*` variables, and `[log]`.

use tracing::level_filters::LevelFilter;
use url::Url;

use super::reader::Section;
use super::services::http_url;
use super::{ConfigError, Source};

const TRACES_PATH: &str = "/v1/traces";

#[derive(Clone)]
pub struct Tracing {
    /// Where spans are posted; `None` turns tracing off.
    pub endpoint: Option<Url>,
    pub sample_ratio: f64,
    pub jaeger_url: Option<Url>,
}

impl Tracing {
    pub fn read(root: &Section) -> Result<Self, ConfigError> {
        let (section, source) = (root.section("tracing")?, root.document.source);
        let endpoint = match section.parse("endpoint", http_url)? {
            _ if is_disabled(source) => None,
            Some(base) => Some(with_traces_path(base)),
            None => standard_endpoint(source)?,
        };
        let sample_ratio = match section.parse("sample_ratio", ratio)? {
            _ if source.dev => 1.0,
            Some(ratio) => ratio,
            None => standard_ratio(source)?.unwrap_or(0.01),
        };
        Ok(Self { endpoint, sample_ratio, jaeger_url: section.parse("jaeger_url", http_url)? })
    }
}

fn is_disabled(source: &Source) -> bool {
    let is = |name, word| source.variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
    is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none")
}

fn with_traces_path(mut url: Url) -> Url {
    let base = url.path().trim_end_matches('/');
    url.set_path(&format!("{}{TRACES_PATH}", base.strip_suffix(TRACES_PATH).unwrap_or(base)));
    url
}

fn variable<T>(source: &Source, name: &str, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>, ConfigError> {
    source.variable(name).map(parse).transpose().map_err(|cause| ConfigError(format!("{name}: {cause}")))
}

fn standard_endpoint(source: &Source) -> Result<Option<Url>, ConfigError> {
    match variable(source, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", http_url)? {
        Some(url) => Ok(Some(url)),
        None => Ok(variable(source, "OTEL_EXPORTER_OTLP_ENDPOINT", http_url)?.map(with_traces_path)),
    }
}

fn standard_ratio(source: &Source) -> Result<Option<f64>, ConfigError> {
    let argument = || variable(source, "OTEL_TRACES_SAMPLER_ARG", ratio);
    let Some(sampler) = source.variable("OTEL_TRACES_SAMPLER").map(str::to_lowercase) else { return argument() };
    match sampler.strip_prefix("parentbased_").unwrap_or(&sampler) {
        "always_on" => Ok(Some(1.0)),
        "always_off" => Ok(Some(0.0)),
        "traceidratio" => Ok(argument()?.or(Some(1.0))),
        _ => Err(ConfigError(format!(
            "OTEL_TRACES_SAMPLER: {sampler:?} is not supported; use parentbased_traceidratio, or set tracing.sample_ratio"
        ))),
    }
}

fn ratio(text: &str) -> Result<f64, String> {
    let ratio = text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
    ratio.ok_or_else(|| format!("{text:?} is not a number from 0 to 1, such as 0.01"))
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

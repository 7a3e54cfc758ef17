//! The standard `OTEL_*` variables. Platforms set them for all programs alike, so the specification demands that a
//! value which is not understood gives a warning and is then treated as unset.

use std::fmt::Display;
use std::time::Duration;

use centrifuge_schemas::parse::{endpoint, whole};
use url::Url;

use super::source::Source;

const TRACES_PATH: &str = "/v1/traces";
/// The queue is allocated at the start.
const MOST_SPANS: u64 = 1 << 20;
const HOUR_MILLIS: u64 = 3_600_000;

pub struct Variables<'a> {
    pub source: &'a Source,
    pub warnings: Vec<String>,
}

impl Variables<'_> {
    fn get<T, E: Display>(&mut self, name: &str, parse: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
        let parsed = parse(self.source.variable(name)?);
        parsed.map_err(|cause| self.warnings.push(format!("{name} is ignored: {cause}"))).ok()
    }

    fn word(&mut self, name: &str, known: &[&'static str]) -> Option<&'static str> {
        self.get(name, |text| {
            let found = known.iter().copied().find(|word| word.eq_ignore_ascii_case(text));
            found.ok_or_else(|| format!("{text:?} is not supported; Centrifuge takes {}", known.join(", ")))
        })
    }

    /// The members of a list that are supported.
    fn words(&mut self, name: &str, known: &[&str]) -> Vec<String> {
        let given = self.source.variable(name).unwrap_or_default().split(',').map(|word| word.trim().to_lowercase());
        let (supported, others): (Vec<_>, Vec<_>) =
            given.filter(|word| !word.is_empty()).partition(|word| known.contains(&word.as_str()));
        self.warnings.extend(others.iter().map(|word| format!("{word:?} in {name} is ignored: it is not supported")));
        supported
    }

    pub fn is_disabled(&mut self) -> bool {
        self.word("OTEL_SDK_DISABLED", &["true", "false"]) == Some("true")
            || self.words("OTEL_TRACES_EXPORTER", &["otlp", "none"]) == ["none"]
    }

    pub fn endpoint(&mut self) -> Option<Url> {
        self.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", endpoint)
            .or_else(|| self.get("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint).map(with_traces_path))
    }

    pub fn sample_ratio(&mut self) -> Option<f64> {
        const SAMPLERS: &[&str] = &[
            "always_on",
            "always_off",
            "traceidratio",
            "parentbased_always_on",
            "parentbased_always_off",
            "parentbased_traceidratio",
        ];
        match self.word("OTEL_TRACES_SAMPLER", SAMPLERS).map(|sampler| sampler.trim_start_matches("parentbased_")) {
            Some("always_on") => Some(1.0),
            Some("always_off") => Some(0.0),
            Some(_) => self.get("OTEL_TRACES_SAMPLER_ARG", ratio).or(Some(1.0)),
            None => self.get("OTEL_TRACES_SAMPLER_ARG", ratio),
        }
    }

    pub fn spans(&mut self, name: &str) -> Option<usize> {
        self.get(name, whole(1..=MOST_SPANS))
    }

    pub fn millis(&mut self, name: &str) -> Option<Duration> {
        self.get(name, whole(1..=HOUR_MILLIS)).map(Duration::from_millis)
    }

    /// Those that only the exporter's library reads, which passes over a bad value in silence, or that nothing reads.
    pub fn check_the_rest(&mut self) {
        for exporter in ["OTEL_EXPORTER_OTLP", "OTEL_EXPORTER_OTLP_TRACES"] {
            self.get(&format!("{exporter}_PROTOCOL"), |text| match text.eq_ignore_ascii_case("http/protobuf") {
                true => Ok(()),
                false => Err(format!("spans go out as http/protobuf, not {text:?}; the port for that is usually 4318")),
            });
            self.word(&format!("{exporter}_COMPRESSION"), &["none"]);
            self.get(&format!("{exporter}_TIMEOUT"), whole::<u64>(0..=u64::MAX));
            self.check_pairs(&format!("{exporter}_HEADERS"));
        }
        self.check_pairs("OTEL_RESOURCE_ATTRIBUTES");
        self.words("OTEL_PROPAGATORS", &["tracecontext", "baggage"]);
    }

    /// The warning quotes nothing, as headers hold keys.
    fn check_pairs(&mut self, name: &str) {
        let mut parts = self.source.variable(name).unwrap_or_default().split(',').map(str::trim);
        if parts.any(|part| !part.is_empty() && part.split_once('=').is_none_or(|(key, _)| key.is_empty())) {
            self.warnings.push(format!("a part of {name} is ignored: it is not KEY=VALUE"));
        }
    }
}

pub fn with_traces_path(mut url: Url) -> Url {
    let base = url.path().trim_end_matches('/');
    url.set_path(&format!("{}{TRACES_PATH}", base.strip_suffix(TRACES_PATH).unwrap_or(base)));
    url
}

pub fn ratio(text: &str) -> Result<f64, String> {
    let ratio = text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
    ratio.ok_or_else(|| format!("{text:?} is not a number from 0 to 1, such as 0.01"))
}

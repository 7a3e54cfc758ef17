//! A destination's `batch`. [`crate::keys::read`] fills it.

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::keys::{KeyError, ensure};
use crate::parse::{self, Invalid, duration_text, quoted, refuse};
use crate::{limits, parsed_types};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Batch {
    #[serde(deserialize_with = "Jobs::inner")]
    pub max_jobs: usize,
    /// Of the request's body. A larger job goes in a batch of its own.
    #[serde(deserialize_with = "Size::inner")]
    pub max_bytes: usize,
    #[serde(deserialize_with = "Wait::inner")]
    pub max_wait: Duration,
    #[serde(deserialize_with = "FormatText::inner")]
    pub format: BatchFormat,
    /// What the array stands between.
    pub prefix: String,
    pub suffix: String,
}

impl Batch {
    pub(crate) fn validate(&self) -> Result<(), KeyError> {
        let is_bare = self.prefix.is_empty() && self.suffix.is_empty();
        ensure(self.format != BatchFormat::Lines || is_bare, "format", "lines have no prefix or suffix")?;
        let has_brackets = self.prefix.trim_end().ends_with('[') && self.suffix.trim_start().starts_with(']');
        ensure(!has_brackets, "prefix", "the array has its own brackets, so leave these out")?;
        let cause = r#"with suffix, it must make JSON of an array between them, as '{"records":' and '}' do"#;
        let sample = [&self.prefix, r#"["a"]"#, &self.suffix].concat();
        ensure(serde_json::from_str::<IgnoredAny>(&sample).is_ok(), "prefix", cause)
    }
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            max_jobs: 100,
            max_bytes: 1 << 20,
            max_wait: Duration::from_secs(1),
            format: BatchFormat::Array,
            prefix: String::new(),
            suffix: String::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchFormat {
    Array,
    Lines,
    /// An array of `{"idempotency_key": …, "payload": …}`.
    Envelopes,
}

parsed_types! {
    Jobs(usize) = parse::whole(1..=limits::BATCH_JOBS);
    Size(usize) = size;
    Wait(Duration) = wait;
    FormatText(BatchFormat) = format;
}

fn size(text: &str) -> Result<usize, Invalid> {
    let size = usize::try_from(parse::size(text)?).ok().filter(|size| *size <= limits::PAYLOAD_BYTES);
    size.ok_or_else(|| Invalid("must be at most 10MiB".to_owned()))
}

fn wait(text: &str) -> Result<Duration, Invalid> {
    match parse::duration(text)? {
        wait if wait > limits::BATCH_WAIT => refuse!("must be at most {}", duration_text(limits::BATCH_WAIT)),
        wait => Ok(wait),
    }
}

fn format(text: &str) -> Result<BatchFormat, Invalid> {
    match text.to_ascii_lowercase().as_str() {
        "array" => Ok(BatchFormat::Array),
        "lines" => Ok(BatchFormat::Lines),
        "envelopes" => Ok(BatchFormat::Envelopes),
        _ => refuse!("{} is not a format; use \"array\", \"lines\" or \"envelopes\"", quoted(text)),
    }
}

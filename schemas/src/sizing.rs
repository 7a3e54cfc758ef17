//! How much a Director holds, when it leaves a JobDB, and how much history is kept. The config and the roles' options
//! share these structs, so each default stands here alone.

use std::time::Duration;

use serde::Deserialize;

use crate::destination::Count;
use crate::{parse, parsed_types};

/// These keys stand in `[director]`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DirectorLimits {
    #[serde(deserialize_with = "Size::inner")]
    pub payload_cache: u64,
    #[serde(deserialize_with = "Count::inner")]
    pub max_jobs: u64,
    #[serde(deserialize_with = "Size::inner")]
    pub max_bytes: u64,
}

impl Default for DirectorLimits {
    fn default() -> Self {
        Self { payload_cache: 128 << 20, max_jobs: 5_000_000, max_bytes: 16 << 30 }
    }
}

/// These keys stand in `[jobdb]`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cycling {
    #[serde(deserialize_with = "Age::inner")]
    pub cycle_after: Duration,
    #[serde(deserialize_with = "Size::inner")]
    pub cycle_size: u64,
}

impl Default for Cycling {
    fn default() -> Self {
        Self { cycle_after: Duration::from_mins(30), cycle_size: 4 << 30 }
    }
}

/// These keys stand in `[history]`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    /// Zero keeps none.
    #[serde(deserialize_with = "Span::inner")]
    pub retain: Duration,
    #[serde(deserialize_with = "Size::inner")]
    pub max_bytes: Option<u64>,
}

impl Retention {
    /// The default of `max_bytes` for a folder on a disk of this size. The JobDBs may need most of a small one.
    pub fn folder_bytes(disk: u64) -> u64 {
        (4 << 30).min(disk / 10)
    }
}

impl Default for Retention {
    fn default() -> Self {
        Self { retain: Duration::from_hours(30 * 24), max_bytes: None }
    }
}

parsed_types! {
    Span(Duration) = |text| if text == "0" { Ok(Duration::ZERO) } else { parse::duration(text) };
    Size(u64) = parse::size;
    Age(Duration) = |text| match parse::duration(text)? {
        age if age < Duration::from_secs(1) => parse::refuse!("must be at least 1s"),
        age => Ok(age),
    };
}

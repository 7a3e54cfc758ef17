//! How much a Director holds, and when it leaves a JobDB. The config and the Director's options share these structs, so
//! each default stands here alone.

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

parsed_types! {
    Size(u64) = parse::size;
    Age(Duration) = |text| match parse::duration(text)? {
        age if age < Duration::from_secs(1) => parse::refuse!("must be at least 1s"),
        age => Ok(age),
    };
}

//! How much a Director holds, and when it leaves a JobDB. The config and the Director's options share these structs, so
//! each default stands here alone.

use std::time::Duration;

use serde::{Deserialize, Deserializer};

use crate::keys::parsed;
use crate::parse;

/// These keys stand in `[director]`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DirectorLimits {
    #[serde(deserialize_with = "size")]
    pub payload_cache: u64,
    #[serde(deserialize_with = "count")]
    pub max_jobs: u64,
    #[serde(deserialize_with = "size")]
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
    #[serde(deserialize_with = "age")]
    pub cycle_after: Duration,
    #[serde(deserialize_with = "size")]
    pub cycle_size: u64,
}

impl Default for Cycling {
    fn default() -> Self {
        Self { cycle_after: Duration::from_mins(30), cycle_size: 4 << 30 }
    }
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    parsed(deserializer, parse::size)
}

fn count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    parsed(deserializer, parse::whole(1..=u32::MAX.into()))
}

fn age<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parsed(deserializer, |text| match parse::duration(text)? {
        age if age < Duration::from_secs(1) => parse::refuse!("must be at least 1s"),
        age => Ok(age),
    })
}

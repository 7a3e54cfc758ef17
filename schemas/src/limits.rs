//! The limits that users meet.

use std::time::Duration;

/// A job's body.
pub const PAYLOAD_BYTES: usize = 10 << 20;
/// A source, a destination, an idempotency key or an order key.
pub const NAME_BYTES: usize = 255;
/// A job's endpoint.
pub const ENDPOINT_BYTES: usize = 8 << 10;
/// A job's header names and values together.
pub const HEADER_BYTES: usize = 64 << 10;
/// A job's header values. Many servers refuse more, and each costs memory beyond its bytes.
pub const HEADER_COUNT: usize = 100;
/// One request to the HTTP intake.
pub const INTAKE_BYTES: usize = 32 << 20;
/// An attempt's timeout, which is also how long a clean stop can take.
pub const TIMEOUT: Duration = Duration::from_secs(300);
/// How deep the objects and lists of a record may be, if its route decodes it.
pub const NESTING: usize = 64;
/// A batch's `max_jobs` and `max_wait`.
pub const BATCH_JOBS: u64 = 10_000;
pub const BATCH_WAIT: Duration = Duration::from_mins(5);
/// The part of an attempt's reply that is kept.
pub const EXCERPT_BYTES: usize = 512;
/// Of a longer history, so many of the first attempts and of the latest are kept.
pub const FIRST_ATTEMPTS: u32 = 10;
pub const LATEST_ATTEMPTS: u32 = 90;

/// How far a Director's clock, which dates outcomes and the archive's lines, may be behind another process's.
pub const CLOCK_SKEW: Duration = Duration::from_secs(2);
/// Attempts start only this long after the last successful commit began, so a fenced or cut-off Director stops by itself.
pub const LEASE: Duration = Duration::from_secs(5);
/// A source's pairs.
pub const SOURCE_PAIRS: usize = 100;
/// A source's tokens that have not expired.
pub const SOURCE_TOKENS: usize = 1_000;
/// A pair's `types`, its `signing_secrets`, its headers, and the bytes of their names and values together.
pub const PAIR_TYPES: usize = 100;
pub const PAIR_SECRETS: usize = 4;
pub const PAIR_HEADERS: usize = 20;
pub const PAIR_HEADER_BYTES: usize = 8 << 10;

/// About the most bytes that a job of this size takes with the history of so many attempts, stored or in memory.
pub fn weight(size: u32, attempts: u32) -> u32 {
    size.saturating_add(attempts.min(FIRST_ATTEMPTS + LATEST_ATTEMPTS) << 10)
}

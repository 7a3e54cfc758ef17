//! The Director: it writes jobs to a JobDB that it alone owns, keeps a queue for each source and destination, and
//! delivers, retries and archives.

mod clock;
#[expect(clippy::disallowed_methods, reason = "endpoints keep the real time")]
mod delivery;
mod engine;
mod handle;
mod lease;
mod metrics;
mod options;
mod pair_health;
mod quarantine;
mod scheduler;

pub use delivery::{Attempt, Failure, HttpTransport, Outcome, Transport, Verdict, check_token};
pub use engine::DirectorError;
pub use handle::Director;
pub use lease::JobDbLease;
pub use options::{DirectorOptions, DirectorParts};

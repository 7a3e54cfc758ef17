//! The Director: it writes jobs to a JobDB that it alone owns, keeps a queue for each source and destination, and
//! delivers, retries and archives. Also the client by which ingest and the Manager reach Directors.

pub mod rpc;
pub mod tls;

mod cache;
mod clock;
#[expect(clippy::disallowed_methods, reason = "endpoints keep the real time")]
mod delivery;
mod engine;
mod handle;
mod link;
mod metrics;
mod options;
mod router;
mod scheduler;
mod set_aside;
#[expect(clippy::disallowed_methods, reason = "spans decide nothing")]
mod spans;
mod tokens;

pub use delivery::{Attempt, Failure, HttpTransport, Outcome, Transport, Verdict};
pub use engine::DirectorError;
pub use handle::Director;
pub use link::{Dialer, Link, LinkError};
pub use options::{DirectorOptions, DirectorParts};
pub use router::{Router, Untaken};
pub use spans::Tracer;
pub use tokens::Tokens;

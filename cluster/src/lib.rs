//! Who is there and who owns what: the registry with its sessions and locks, which Director gets which job, and how
//! processes reach each other. The three roles meet only here.

pub mod http;
pub mod registry;
pub mod rpc;
pub mod sources;
pub mod tls;

mod fan_out;
mod link;
mod router;
mod tokens;
mod tracer;

pub use fan_out::FanOut;
pub use link::{Dialer, Link, LinkError, ManagerStatus};
pub use router::{Router, Untaken, home};
pub use tokens::{Bearer, TokenRole, Tokens};
pub use tracer::{AttemptSpan, Tracer};

//! Who is there and who owns what: the registry with its sessions and locks, which Director gets which job, and how
//! processes reach each other. The three roles meet only here.

pub mod http;
pub mod registry;
pub mod rpc;
pub mod tls;

mod link;
mod router;
mod tokens;
mod tracer;

pub use link::{Dialer, Link, LinkError, ManagerStatus};
pub use router::{Router, Untaken, home};
pub use tokens::Tokens;
pub use tracer::{AttemptSpan, Tracer};

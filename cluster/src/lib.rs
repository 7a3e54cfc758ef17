//! Who is there and who owns what: the registry with its sessions and locks, which Director gets which job, and how
//! processes reach each other. The three roles meet only here.

pub mod http;
pub mod registry;
pub mod rpc;
pub mod sources;
pub mod tls;

mod fan_out;
mod lanes;
mod link;
mod peers;
mod rendezvous;
mod router;
mod tokens;
mod tracer;

pub use fan_out::FanOut;
pub use lanes::Pending;
pub use link::{Dialer, Link, LinkError, ManagerStatus};
pub use rendezvous::{home, slot_weight};
pub use router::{Router, Untaken};
pub use tokens::{Bearer, TokenRole, Tokens};
pub use tracer::{AttemptSpan, Tracer};

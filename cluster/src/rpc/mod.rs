//! A Director's gRPC server, and its client.

mod channel;
mod client;
mod server;
mod stubs;

pub use channel::Security;
pub use client::GrpcDialer;
pub use server::serve;

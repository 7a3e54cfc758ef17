//! The Manager: it keeps spare JobDBs ready, drains and drops used ones, and splits limits among the Directors.
//! Delivery goes on without it.

pub mod api;

mod drain;
mod leadership;
mod metrics;
mod pool;
mod problems;
mod shares;

pub use leadership::{Manager, ManagerOptions};

//! The Manager: it keeps spare JobDBs ready, drains and drops used ones, and splits limits among the Directors.
//! Delivery goes on without it.

mod carry_over;
mod catalog;
mod drain;
mod liveness;
mod manager;
mod metrics;
mod placements;
mod pool;
mod problems;
mod shares;
mod term;

pub use carry_over::carry_over;
pub use manager::{Manager, ManagerOptions};

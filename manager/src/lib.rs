//! The Manager: it keeps spare JobDBs ready, drains and drops used ones, splits limits among the Directors,
//! merges and expires the history, and erases sources. Delivery goes on without it.

mod carry_over;
mod catalog;
mod drain;
mod erasure;
mod events;
mod export;
mod handover;
mod history;
mod liveness;
mod manager;
mod metrics;
mod outlets;
mod pairs;
mod placements;
mod pool;
mod problems;
mod shares;
mod term;

pub use carry_over::carry_over;
pub use manager::{Manager, ManagerOptions};

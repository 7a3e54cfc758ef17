//! `centrifuge replay`: publishes archived jobs, or rejected records, again.

mod archived;
mod checkpoint;
mod exclusions;
mod filter;
mod marking;
mod ordered;
mod rejected;
mod report;
mod run;

pub use archived::from_archive;
pub use filter::Filter;
pub use rejected::from_rejects;
pub use report::{Event, Report};
pub use run::Options;

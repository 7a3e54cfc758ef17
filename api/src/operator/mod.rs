//! The operator API, which the dashboard and the commands share. When a part of the fleet does not answer, a reply
//! shows the rest and names that part.

pub mod sources;

pub(crate) mod actions;
pub(crate) mod destinations;
pub(crate) mod flush;
pub(crate) mod job;
pub(crate) mod queues;
pub(crate) mod replays;
pub(crate) mod samples;
pub(crate) mod search;
pub(crate) mod stats;
pub(crate) mod status;

mod apply;
mod broadcast;
mod claims;
mod counts;
mod finished;
mod health;
mod job_view;
mod jobdbs;
mod listing;
mod rates;
mod reloads;
mod snapshot;
mod state;
#[cfg(test)]
mod tests;

pub use actions::{Outcome, describe};
pub use broadcast::Unanswered;
pub use destinations::{DestinationView, Destinations};
pub use flush::Flushed;
pub use health::Health;
pub use job_view::{HeaderView, JobView};
pub use queues::{QueueView, Queues};
pub use replays::{Replay, ReplayState, Replays};
pub use samples::sample_rates;
pub use search::{JobRow, Jobs};
pub use state::Operator;
pub use stats::{Figures, Grouping, Stats, StatsGroup};
pub use status::{DirectorView, Status};

//! The operator API, which the dashboard and the commands share. When a part of the fleet does not answer, a reply
//! shows the rest and names that part.

pub(crate) mod actions;
pub(crate) mod history;
pub(crate) mod job;
pub(crate) mod queues;
pub(crate) mod search;
pub(crate) mod status;

mod apply;
mod broadcast;
mod counts;
mod rates;
mod snapshot;
mod state;
#[cfg(test)]
mod tests;

pub use actions::{Outcome, describe};
pub use broadcast::Unanswered;
pub use history::sample_rates;
pub use job::{HeaderView, JobView};
pub use queues::{DestinationView, Destinations, Health, QueueView, Queues};
pub use search::{JobRow, Jobs};
pub use state::Operator;
pub use status::{DirectorView, Status};

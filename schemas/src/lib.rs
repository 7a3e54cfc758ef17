//! What Centrifuge's parts agree on: jobs, their states, settings and stored formats. Nothing here does I/O.

mod causes;
mod id;
mod job;
mod moment;
mod name;
mod outcome_record;
mod secrets;
mod state;
mod target;
mod time;
mod trace;

pub mod archive;
pub mod batch;
pub mod control;
pub mod credentials;
pub mod destination;
pub mod form;
pub mod guard;
pub mod keys;
pub mod limits;
pub mod mask;
pub mod order;
pub mod outcome;
pub mod pair;
pub mod parse;
pub mod relative;
pub mod route;
pub mod settings;
pub mod sizing;
pub mod sql;
pub mod wire;

pub use causes::{causes, root_cause};
pub use id::{InvalidJobId, JobId};
pub use job::{Encoding, Job, Origin, Overrides, StoredJob, Submission};
pub use moment::Moment;
pub use name::{Destination, Name, QueueKey, Selector};
pub use outcome::JobOutcome;
pub use outcome_record::RecordWriter;
pub use secrets::Secrets;
pub use state::{Reason, State, Tally, Transition};
pub use target::Target;
pub use time::Timestamp;
pub use trace::TraceContext;

#[cfg(test)]
mod tests;

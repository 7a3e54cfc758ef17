//! Decides which job starts when. It does no I/O and reads no clock: events and the time go in, and attempts to start,
//! jobs to give up and the next deadline come out. `docs/pacing.md` explains the rules, and `Tuning` has their numbers.
//!
//! # The order of calls
//!
//! 1. Report what has happened, in any order: `accept` for a new job, `finish` for an attempt that has ended, and the
//!    methods that change settings, pairs, pauses, shares and generations.
//! 2. Call `upkeep`, also while no attempt may start.
//! 3. If attempts may start, call `poll`. Answer each [`Start`] once, then or later: with `finish`, `put_back`,
//!    `cut_off` or `abandon`. A batch is one attempt: `companions` has its other jobs, and `trim` comes before it is sent.
//! 4. Take the jobs that have left without an attempt from `next_leaving`, as fast as they can be written down.
//! 5. Sleep until the next event or `next_deadline`, and begin again. The time must never go back.
//!
//! # The feedback loops
//!
//! `concurrency`, `learned_rate`, `retry_budget`, `window` and `hanging` have one shape. Before an attempt, `check`
//! allows it or says when to ask again; `Timestamp::NEVER` means once another attempt has ended. Those that count
//! starts then get `on_start`, and afterwards each gets `on_end` with the same `Feedback`.

mod attempt;
mod backlog;
mod backoff;
mod baseline;
mod batching;
mod checks;
mod concurrency;
mod crowding;
mod departures;
mod destination;
mod dispatcher;
mod entry;
mod facade;
mod groups;
mod hanging;
mod heap;
mod keys;
mod learned_rate;
mod lines;
mod notes;
mod overflow;
mod pairs;
mod pool;
mod queue;
mod queues;
mod rate;
mod recovery;
mod retry_budget;
mod rules;
mod shares;
mod survey;
mod sweep;
#[cfg(test)]
mod tests;
mod tuning;
mod turns;
mod window;

pub use attempt::{Start, Ticket};
pub use backoff::Next;
pub use departures::Exit;
pub use entry::{Entry, Generation, Ordered, RetryAt};
pub use facade::Scheduler;
pub use survey::{DestinationSurvey, QueueSurvey, Survey};
pub use tuning::Capacity;

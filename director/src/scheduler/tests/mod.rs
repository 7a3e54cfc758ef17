//! Each of the scheduler's rules, on simulated time.

mod batches;
mod isolation;
mod limits;
mod order;
mod outage;
mod pairs;
mod parts;
mod retries;
mod upkeep;
mod world;

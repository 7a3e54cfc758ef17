//! Each of the scheduler's rules, on simulated time.

mod isolation;
mod limits;
mod outage;
mod retries;
mod upkeep;
mod world;

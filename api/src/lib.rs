//! Every HTTP route, who may call it, its description in OpenAPI, and the client that the commands use.
//!
//! A request passes `app`, where `access` admits it, and reaches a handler that `routes` lists.

pub mod operator;
pub mod routes;

mod access;
mod app;
mod client;
mod dashboard;
mod intake;
mod problem;
mod query;

pub use app::App;
pub use client::{Client, ClientError};
pub use intake::Intake;
pub use problem::Problem;
pub use query::MAX_PAGE;

#[cfg(test)]
mod tests;

//! Every HTTP route, who may call it, its description in OpenAPI, and the client that the commands use.
//!
//! A request passes `app`, where `access` finds out who is calling, and reaches a handler if `routes` lets that `caller`.

pub mod operator;
pub mod routes;

mod access;
mod app;
mod caller;
mod client;
mod dashboard;
mod intake;
mod problem;
mod query;

pub use app::App;
pub use caller::OwnToken;
pub use client::{Client, ClientError};
pub use intake::Intake;
pub use operator::actions::shell_word;
pub use problem::Problem;
pub use query::MAX_PAGE;

#[cfg(test)]
mod tests;

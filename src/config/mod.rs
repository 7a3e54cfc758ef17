//! The config file. `docs/configuration.md` describes every key.
//!
//! Reading it has three steps:
//!
//! 1. [`document`] parses the TOML, applies the environment's [`overrides`], and [`expand`]s each `${…}`.
//! 2. serde fills the struct in [`root`], which has a struct for each section. A field's type checks its value.
//! 3. Each section's `validate` checks what spans keys, and reads the files that they name.
//!
//! A new key is a field of its section's struct. [`reload`] says which keys apply without a restart.

mod certificates;
mod delivery;
mod document;
mod expand;
mod files;
mod kafka;
mod listeners;
mod observability;
mod otel;
mod overrides;
mod reload;
mod root;
mod routes;
mod services;
mod source;
#[cfg(test)]
mod tests;

pub use listeners::{Api, listen_address};
pub use observability::{Log, Tracing};
pub use reload::{Live, Reloader};
pub use root::{Config, Publishing, api, archive};
pub use services::service_url;
pub use source::{ConfigError, Source};

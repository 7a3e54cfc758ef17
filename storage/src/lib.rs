//! Where Centrifuge keeps things: JobDBs, the archive, the history and the catalog.

pub mod archive;
pub mod catalog;
pub mod disk;
pub mod erase;
pub mod history;
pub mod jobdb;
pub mod markers;
pub mod permissions;
pub mod retry;
pub mod sink;

mod error;
mod sql;

pub use error::{Result, StorageError};

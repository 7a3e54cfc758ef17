//! Where Centrifuge keeps things: JobDBs, the archive and the registry, each a narrow trait with two implementations.

pub mod archive;
pub mod jobdb;
pub mod registry;

mod disk;
mod error;

pub use error::{Result, StorageError};

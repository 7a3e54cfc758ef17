//! Where Centrifuge keeps things: JobDBs, the archive, the catalog and the registry, each behind a narrow trait.

pub mod archive;
pub mod catalog;
pub mod jobdb;
pub mod privacy;
pub mod registry;

mod disk;
mod error;

pub use error::{Result, StorageError};

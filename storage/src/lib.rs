//! Where Centrifuge keeps things: JobDBs, the archive and the catalog, each behind a narrow trait.

pub mod archive;
pub mod catalog;
pub mod jobdb;
pub mod privacy;
pub mod retry;

mod disk;
mod error;

pub use error::{Result, StorageError};

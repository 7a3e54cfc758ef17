//! Where Centrifuge keeps things: JobDBs, the archive and the catalog, each behind a narrow trait.

pub mod archive;
pub mod catalog;
pub mod disk;
pub mod jobdb;
pub mod permissions;
pub mod retry;

mod error;
mod sql;

pub use error::{Result, StorageError};

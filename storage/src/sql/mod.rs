//! Connections to MySQL and SQLite, behind one trait. JobDBs and the catalog are written once on top of it.

pub mod mysql;
pub mod pool;
pub mod session;
pub mod sqlite;

//! The statements that make a JobDB.

/// The JobDB format that this release writes, and the newest that it opens.
pub const FORMAT_VERSION: i64 = 2;

pub const MYSQL: &str = include_str!("../sql/mysql.sql");
pub const SQLITE: &str = include_str!("../sql/sqlite.sql");

//! Logs, metrics and spans of the process.

pub mod collector;
pub mod logs;
pub mod process;
pub mod spans;

//! The history: a Parquet row for every finished job, in the archive's store.
//!
//! An object is one row group, sorted by id, of jobs that finished within one hour. `writer` makes objects, `upkeep`
//! merges and deletes them, and `search` and `count` read them through `reader`. A job may be in several objects, so
//! every reading keeps the one copy that ranks highest.

mod count;
mod decode;
mod encode;
mod erase;
mod footer;
mod histogram;
mod object;
mod reader;
mod schema;
mod search;
mod upkeep;
mod work;
mod writer;

pub use count::{CountQuery, Counts, Group, GroupBy, count};
pub(crate) use erase::erase_rows;
pub use object::PREFIX;
pub use reader::History;
pub use search::{Found, SearchQuery, search};
pub use upkeep::Upkeep;
pub use writer::HistorySink;

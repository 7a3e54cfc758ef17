//! The forms in which producers write jobs: JSON, raw Kafka records, and the records of routed topics.

mod cloudevents;
mod draft;
mod field;
mod file;
mod json;
mod raw;
mod record;
mod routed;
mod syntax;
mod written;

pub use field::Field;
pub use file::{BadJob, JobFile};
pub use raw::raw_headers;
pub use record::{Decoded, ERROR_HEADER, Header, OMITTED_HEADER, ORIGIN_HEADER, Record};
pub use written::JsonForm;

pub(crate) use json::archived_job;

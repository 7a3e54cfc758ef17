//! The forms in which producers write jobs: JSON, raw Kafka records, and the records of routed topics.

mod builder;
mod cloudevents;
mod decode;
mod field;
mod file;
pub mod framing;
mod json;
mod json_writer;
mod raw;
mod record;
mod routed;
mod syntax;

pub use cloudevents::is_binary as is_binary_cloudevent;
pub use decode::{Decoded, decode, decode_shaped};
pub use field::Field;
pub use file::{BadJob, JobFile};
pub(crate) use json::archived_job;
pub use json::each_member;
pub use json_writer::JsonForm;
pub use raw::raw_headers;
pub use record::{ERROR_HEADER, Header, OMITTED_HEADER, ORIGIN_HEADER, Record, TIMESTAMP_HEADER};
pub use routed::{JSON, Shaped, document};

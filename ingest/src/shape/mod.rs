//! From a routed record to its request. A record passes these steps, each only if its route asks for it:
//!
//! 1. `codec` reads Confluent's framing, with a schema from the `registry`, or `json` reads plain JSON.
//! 2. `connect` and `debezium` take off the envelopes.
//! 3. `when` decides whether it is wanted.
//! 4. `request` fills the templates.
//!
//! Between the steps a key or a value is a MiniJinja `Value`, in which all that JSON has no exact type for is text.

mod arithmetic;
mod avro;
mod avro_schema;
mod codec;
mod comparison;
mod condition;
mod connect;
mod debezium;
mod escape;
mod filters;
mod json;
mod lint;
mod logical;
mod operators;
mod predicates;
mod preview;
mod proto_files;
mod protobuf;
mod reading;
mod registry;
mod request;
mod shaper;
mod shapers;
mod template;
#[cfg(test)]
mod tests;
mod value;

pub use preview::{Previewed, preview};
pub use registry::{RegistryOptions, SchemaRegistry, Unshaped};
pub use shaper::Shaper;
pub use shapers::Shapers;

/// For a thread that decodes records; a main thread has as much. Unoptimised, a codec takes 40 KiB for each level.
pub(crate) const STACK_BYTES: usize = 8 << 20;

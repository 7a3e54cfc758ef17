//! How jobs get in: the Kafka consumer, the HTTP intake, `send` and `replay`.

mod batch;
mod consumer;
mod kafka;
mod publisher;

pub mod intake;
pub mod replay;
pub mod send;

pub use consumer::{ConsumerParts, Readiness, consume};
pub use kafka::{KafkaOptions, check_properties};
pub use publisher::Publisher;

/// What went wrong and, where there is one, the way out. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

#[cfg(test)]
mod tests;

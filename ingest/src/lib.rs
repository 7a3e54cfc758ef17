//! How jobs get in: the Kafka consumer, `send` and `replay`.

mod consumer;
mod error;
mod kafka;
mod publisher;

pub mod batch;
pub mod replay;
pub mod send;

pub use consumer::{ConsumerParts, Readiness, consume};
pub use error::Error;
pub use kafka::{KafkaOptions, check_kafka, check_properties};
pub use publisher::{Outcome, Publisher, TopicPublisher};

#[cfg(test)]
mod tests;

//! How jobs get in, through the Kafka consumer, `send` and `replay`, and how outcomes get out to Kafka.

mod consumer;
mod error;
mod kafka;
mod outcomes;
mod publisher;

pub mod batch;
pub mod replay;
pub mod send;
pub mod shape;

pub use consumer::{ConsumerParts, Readiness, consume};
pub use error::Error;
pub use kafka::{KafkaOptions, MskIam, check_kafka, check_properties, msk_token};
pub use outcomes::TopicSink;
pub use publisher::{Outcome, Publisher, TopicPublisher};

#[cfg(test)]
mod tests;

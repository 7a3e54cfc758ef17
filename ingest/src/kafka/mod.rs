//! What the consumer, `send` and `replay` share in talking to Kafka.

mod check;
mod context;
mod describe;
mod message;
mod options;
mod own_topic;
mod producer;
mod topic_id;

pub mod rights;
pub mod topics;

pub use context::{Context, Throttle};
pub use describe::TopicId;
pub use message::with_record;
pub use options::{KafkaOptions, check_properties};
pub use producer::{Producer, is_too_large};
pub use topic_id::TopicIds;

/// Runs one of librdkafka's blocking calls off the async threads.
pub async fn blocking<T: Send + 'static>(
    call: impl FnOnce() -> Result<T, crate::Error> + Send + 'static,
) -> Result<T, crate::Error> {
    tokio::task::spawn_blocking(call).await.map_err(|error| crate::Error(error.to_string()))?
}

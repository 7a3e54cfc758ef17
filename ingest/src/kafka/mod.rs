//! What the consumer, `send` and `replay` share in talking to Kafka.

mod context;
mod message;
mod options;
mod producer;
mod topic_id;

pub mod topics;

pub use context::{Context, Throttle};
pub use message::with_record;
pub use options::{KafkaOptions, check_properties};
pub use producer::{Producer, is_too_large};
pub use topic_id::{TopicId, TopicIds};

/// Runs one of librdkafka's blocking calls off the async threads.
pub async fn blocking<T: Send + 'static>(
    call: impl FnOnce() -> Result<T, crate::Error> + Send + 'static,
) -> Result<T, crate::Error> {
    tokio::task::spawn_blocking(call).await.map_err(|error| crate::Error(error.to_string()))?
}

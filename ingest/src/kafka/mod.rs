//! What the consumer, `send` and `replay` share in talking to Kafka.

mod check;
mod context;
mod describe;
mod message;
mod msk;
mod options;
mod own_topic;
mod producer;
mod sign_in;
mod topic_id;

pub mod receipts;
pub mod rights;
pub mod topics;

pub use check::check_kafka;
pub use context::{Context, Throttle};
pub use describe::TopicId;
pub use message::with_record;
pub use msk::{MskIam, msk_token};
pub use options::{KafkaOptions, check_properties};
pub use own_topic::OwnTopic;
pub use producer::{Producer, extent, is_too_large};
pub use topic_id::TopicIds;
pub use topics::blocking;

//! Tests against real Kafka (`KAFKA_BROKERS`), with Directors that refuse or hang when told to.

mod consumer;
mod directors;
mod kafka;
mod publishing;

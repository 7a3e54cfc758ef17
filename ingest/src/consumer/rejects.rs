//! Copies of the records that are no valid job.

use centrifuge_schemas::Origin;
use centrifuge_schemas::form::{ERROR_HEADER, OMITTED_HEADER, ORIGIN_HEADER, TIMESTAMP_HEADER};
use futures_util::future::join_all;
use rdkafka::Message;
use rdkafka::error::KafkaResult;
use rdkafka::message::{Header, OwnedMessage};
use rdkafka::producer::FutureRecord;

use super::tracker::Partition;
use crate::kafka::{Producer, Throttle, is_too_large};
use crate::{Error, KafkaOptions};

pub struct Reject {
    pub message: OwnedMessage,
    pub origin: Origin,
    pub cause: String,
    /// Its route's templates use its timestamp.
    pub timestamp: Option<String>,
}

/// How much of a record its copy keeps. Each is tried when the broker refuses the one before as too large.
#[derive(Clone, Copy, PartialEq)]
enum Keep {
    Everything,
    KeyAndHeaders,
    Nothing,
}

impl Reject {
    pub fn partition(&self) -> Partition {
        (self.origin.topic.clone(), self.origin.partition)
    }

    /// The copy gets a timestamp of its own, so that retention counts from the rejection.
    fn copy<'a>(&'a self, topic: &'a str, keep: Keep) -> FutureRecord<'a, [u8], [u8]> {
        let header = |key, value| Header { key, value: Some(value) };
        let (origin, size) = (self.origin.to_string(), self.message.payload().map_or(0, <[u8]>::len).to_string());
        let mut headers = self.message.headers().filter(|_| keep != Keep::Nothing).cloned().unwrap_or_default();
        headers = headers.insert(header(ERROR_HEADER, &self.cause)).insert(header(ORIGIN_HEADER, &origin));
        if let Some(timestamp) = &self.timestamp {
            headers = headers.insert(header(TIMESTAMP_HEADER, timestamp));
        }
        if keep != Keep::Everything {
            headers = headers.insert(header(OMITTED_HEADER, &size));
        }
        FutureRecord {
            key: self.message.key().filter(|_| keep != Keep::Nothing),
            payload: self.message.payload().filter(|_| keep == Keep::Everything),
            ..FutureRecord::to(topic).headers(headers)
        }
    }
}

pub struct RejectsTopic {
    topic: String,
    producer: Producer,
    warning: Throttle,
}

impl RejectsTopic {
    pub fn new(options: &KafkaOptions) -> Self {
        let producer = Producer::new(options.clone(), false);
        Self { topic: options.rejects_topic.clone(), producer, warning: Throttle::default() }
    }

    /// Leaves in `rejects` those that Kafka has not acknowledged.
    pub async fn copy(&self, rejects: &mut Vec<Reject>) -> Result<(), Error> {
        if let Some(Reject { origin, cause, .. }) = rejects.first().filter(|_| self.warning.due()) {
            tracing::warn!(%origin, rejects_topic = self.topic, "rejecting a record (more may follow unlogged): {cause}");
        }
        let outcomes = join_all(rejects.iter().map(|reject| self.copy_one(reject))).await;
        let mut failed = outcomes.iter().map(Result::is_err);
        rejects.retain(|_| failed.next().unwrap_or(true));
        outcomes.into_iter().collect::<KafkaResult<()>>().map_err(|error| {
            let cause = self.producer.context.explain(&error);
            Error(format!("cannot write to the rejects topic {:?}: {cause}", self.topic))
        })
    }

    async fn copy_one(&self, reject: &Reject) -> KafkaResult<()> {
        let mut outcome = Ok(());
        for keep in [Keep::Everything, Keep::KeyAndHeaders, Keep::Nothing] {
            outcome = self.producer.send(|| reject.copy(&self.topic, keep)).await.map(drop);
            if !outcome.as_ref().is_err_and(is_too_large) {
                break;
            }
        }
        outcome
    }
}

//! Writing records, each acknowledged by every in-sync replica.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::future_producer::{Delivery, FutureProducerContext};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer as _};

use super::own_topic::REJECT_BYTES;
use super::topics::{FIRST_REQUEST_TIMEOUT, REQUEST_TIMEOUT, partitions};
use super::{Context, KafkaOptions};
use crate::Error;

/// How long a record may wait for its acknowledgement: enough for a broker's restart or a change of leader.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(30);

/// Its clients are made on first use, because each costs threads and connections.
pub struct Producer {
    options: KafkaOptions,
    idempotent: bool,
    pub context: Context,
    batching: OnceLock<Result<FutureProducer<Context>, Error>>,
    one_by_one: OnceLock<Result<FutureProducer<Context>, Error>>,
}

pub fn is_too_large(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{MessageBatchTooLarge, MessageSizeTooLarge};
    matches!(error.rdkafka_error_code(), Some(MessageSizeTooLarge | MessageBatchTooLarge))
}

impl Producer {
    /// An idempotent producer writes no record twice, but some faults end it for good: it suits a command, not a server.
    pub fn new(options: KafkaOptions, idempotent: bool) -> Self {
        Self {
            options,
            idempotent,
            context: Context::default(),
            batching: OnceLock::new(),
            one_by_one: OnceLock::new(),
        }
    }

    /// Asks about `topic` until there is an answer, or no broker is left that might give one. It blocks.
    pub fn ask<T>(
        &self,
        topic: &str,
        question: impl Fn(&Client<FutureProducerContext<Context>>) -> KafkaResult<T>,
    ) -> Result<T, Error> {
        use RDKafkaErrorCode::{BrokerTransportFailure, OperationTimedOut};
        let (began, client) = (Instant::now(), self.batching()?.client());
        let cause = loop {
            let error = match question(client) {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let unanswered = matches!(error.rdkafka_error_code(), Some(BrokerTransportFailure | OperationTimedOut));
            if !unanswered || self.context.all_down_since(began) {
                break self.context.explain(&error);
            }
            if began.elapsed() >= FIRST_REQUEST_TIMEOUT {
                break self.context.because(format!("no answer within {} s", FIRST_REQUEST_TIMEOUT.as_secs()));
            }
        };
        Err(self.options.unanswered(topic, &cause))
    }

    /// Whether `topic` exists. It blocks.
    pub fn has_topic(&self, topic: &str) -> Result<bool, Error> {
        self.ask(topic, |client| partitions(client, topic)).map(|found| found.is_some())
    }

    fn batching(&self) -> Result<&FutureProducer<Context>, Error> {
        self.batching.get_or_init(|| self.client(&[])).as_ref().map_err(Clone::clone)
    }

    fn one_by_one(&self) -> Result<&FutureProducer<Context>, Error> {
        let forced = [("batch.num.messages", "1"), ("enable.idempotence", "false")];
        self.one_by_one.get_or_init(|| self.client(&forced)).as_ref().map_err(Clone::clone)
    }

    fn client(&self, forced: &[(&str, &str)]) -> Result<FutureProducer<Context>, Error> {
        let defaults = [
            ("acks", "all"),
            ("enable.idempotence", if self.idempotent { "true" } else { "false" }),
            ("message.max.bytes", &REJECT_BYTES.to_string()),
            ("message.timeout.ms", &DELIVERY_TIMEOUT.as_millis().to_string()),
        ];
        self.options.client(&defaults, forced, self.context.clone())
    }

    /// A broker refuses a whole batch for its size, so a record is too large only if it is refused alone too.
    pub async fn send<'a>(&self, record: impl Fn() -> FutureRecord<'a, [u8], [u8]>) -> Result<Delivery, KafkaError> {
        let unusable = |error: Error| KafkaError::ClientCreation(error.0);
        match self.batching().map_err(unusable)?.send(record(), DELIVERY_TIMEOUT).await.map_err(|(error, _)| error) {
            Err(error) if is_too_large(&error) => {
                self.one_by_one().map_err(unusable)?.send(record(), DELIVERY_TIMEOUT).await.map_err(|(error, _)| error)
            }
            outcome => outcome,
        }
    }
}

/// The offsets of each partition that has records. It blocks.
pub fn extent(kafka: &KafkaOptions, topic: &str) -> Result<HashMap<i32, Range<i64>>, Error> {
    let producer = Producer::new(kafka.clone(), false);
    let missing = || Error(format!("the topic {topic:?} does not exist"));
    let mut extent = HashMap::new();
    for partition in producer.ask(topic, |client| partitions(client, topic))?.ok_or_else(missing)? {
        let (start, end) = producer.ask(topic, |client| client.fetch_watermarks(topic, partition, REQUEST_TIMEOUT))?;
        extent.extend((start < end).then_some((partition, start..end)));
    }
    Ok(extent)
}

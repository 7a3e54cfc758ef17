//! What a routed topic's latest records would become. It joins no group, commits nothing and sends nothing.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use centrifuge_schemas::form::Decoded;
use centrifuge_schemas::parse::Invalid;
use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::{Name, Origin};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset};

use super::shapers::Shapers;
use crate::kafka::{Context, extent, topics, with_record};
use crate::{Error, KafkaOptions};

/// How long Kafka may send nothing.
const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Previewed {
    pub origin: Origin,
    pub outcome: Result<Decoded, Invalid>,
}

/// Oldest first. It blocks.
pub fn preview(
    kafka: &KafkaOptions,
    mut shapers: Shapers,
    topic: &Name,
    count: u32,
    settings: &Settings,
) -> Result<Vec<Previewed>, Error> {
    let context = Context::default();
    let failed = |error: &KafkaError| Error(format!("cannot read the topic {topic:?}: {}", context.explain(error)));
    let mut unread: HashMap<_, _> = extent(kafka, topic)?;
    let consumer: BaseConsumer<Context> = kafka.consumer(&[("enable.partition.eof", "true")], context.clone())?;
    // Twice as far, as each record may be followed by the marker of its transaction.
    let start = |offsets: &std::ops::Range<i64>| Offset::Offset(offsets.start.max(offsets.end - 2 * i64::from(count)));
    let starts = topics::list(unread.iter().map(|(id, offsets)| (&**topic, *id, start(offsets))));
    starts.and_then(|starts| consumer.assign(&starts)).map_err(|error| failed(&error))?;
    let (mut latest, mut heard) = (Vec::new(), Instant::now());
    while !unread.is_empty() {
        match consumer.poll(TIMEOUT / 10) {
            Some(Ok(message)) if unread.get(&message.partition()).is_some_and(|it| message.offset() < it.end) => {
                latest.push(message);
                latest.sort_by_key(|message| std::cmp::Reverse((message.timestamp().to_millis(), message.offset())));
                latest.truncate(count as usize);
                heard = Instant::now();
            }
            Some(Ok(message)) => drop(unread.remove(&message.partition())),
            Some(Err(KafkaError::PartitionEOF(partition))) => drop(unread.remove(&partition)),
            _ if heard.elapsed() < TIMEOUT => {}
            Some(Err(error)) => return Err(failed(&error)),
            None => return Err(Error(context.because(format!("Kafka sends nothing of the topic {topic:?}")))),
        }
    }
    let previewed = latest.iter().rev().map(|message| {
        let origin = Origin { topic: topic.clone(), partition: message.partition(), offset: message.offset() };
        Ok(Previewed { origin, outcome: with_record(topic, message, |record| shapers.decode_now(&record, settings))? })
    });
    previewed.collect()
}

//! What keeps records from being read, in words for the person on call. It does no I/O.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use centrifuge_schemas::Name;
use rdkafka::error::RDKafkaErrorCode;

use super::rotation::Progress;
use super::tracker::Partition;

/// librdkafka tries a batch again twice a second, but more rarely beside a backlog.
const BATCH_SHOWN: Duration = Duration::from_secs(60);
/// As long as its alert fires.
const LOSS_SHOWN: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Faults {
    /// By offset, which is all that librdkafka tells of where they are.
    batches: BTreeMap<i64, (Instant, String)>,
    losses: BTreeMap<Name, (Instant, u64)>,
    /// Whether Kafka has refused something for want of a right.
    pub denied: bool,
}

impl Faults {
    pub fn note_error(&mut self, code: RDKafkaErrorCode, reason: &str, now: Instant) {
        use RDKafkaErrorCode::*;
        match code {
            TopicAuthorizationFailed | GroupAuthorizationFailed => self.denied = true,
            BadCompression | BadMessage | NotImplemented | InvalidMessage | UnsupportedCompressionType => {
                let offset = reason.split_once(" at ").and_then(|(_, rest)| first_number(rest));
                self.batches.insert(offset.unwrap_or(-1), (now, reason.to_owned()));
            }
            _ => {}
        }
    }

    pub fn note_loss(&mut self, topic: &Name, records: u64, now: Instant) {
        let earlier = self.losses.get(topic).filter(|(at, _)| now < *at + LOSS_SHOWN).map_or(0, |(_, count)| *count);
        self.losses.insert(topic.clone(), (now, earlier + records));
    }

    pub fn losses(&self, now: Instant) -> Vec<String> {
        let recent = self.losses.iter().filter(|(_, (at, _))| now < *at + LOSS_SHOWN);
        recent.map(|(topic, (_, records))| loss(topic, *records)).collect()
    }

    /// A batch is never skipped, since a setting or a newer release may be able to read it.
    pub fn unreadable(&mut self, partitions: &[(Partition, Progress)], now: Instant) -> Vec<String> {
        const ADVICE: &str = "if it is only too large, raise receive.message.max.bytes in kafka.properties; to skip \
                              it, stop ingest and move the group's offset past it";
        self.batches.retain(|_, (at, _)| now < *at + BATCH_SHOWN);
        let mut problems = Vec::new();
        for (offset, (_, reason)) in &self.batches {
            let stuck = partitions.iter().filter(|(_, progress)| progress.next == *offset && progress.unread() > 0);
            let mut locations: Vec<_> = stuck
                .map(|((topic, id), progress)| {
                    format!("{} records of the topic {topic:?}, partition {id},", progress.unread())
                })
                .collect();
            if locations.is_empty() {
                locations.push("records".to_owned());
            }
            let problem = |location| format!("{location} wait at a batch that cannot be read: {reason}; {ADVICE}");
            problems.extend(locations.iter().map(problem));
        }
        problems
    }
}

pub fn loss(topic: &str, records: u64) -> String {
    format!(
        "Kafka deleted {records} records of the topic {topic:?} before they were read, so they are lost; \
         give the topic a longer retention"
    )
}

/// The partition and the offset in librdkafka's line on an offset that is out of range, of which it tells in no other
/// way: `[thrd:main]: orders [0]: offset reset (at offset 100 (leader epoch 0), broker 1) to …`.
pub fn out_of_range(line: &str) -> Option<(Partition, i64)> {
    let (head, rest) = line.split_once("]: offset reset (at offset ")?;
    let (topic, partition) = head.rsplit_once(" [")?;
    Some(((topic.rsplit(' ').next()?.into(), partition.parse().ok()?), rest.split(' ').next()?.parse().ok()?))
}

fn first_number(text: &str) -> Option<i64> {
    text.split(' ').find_map(|word| word.parse().ok())
}

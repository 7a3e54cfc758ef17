//! Replay from the rejects topic: each copy is read as its original would be under today's routes.

use std::time::Duration;

use centrifuge_schemas::form::{ERROR_HEADER, OMITTED_HEADER, ORIGIN_HEADER, Record, TIMESTAMP_HEADER};
use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::{Job, JobId, Name, Timestamp};
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use tokio::time::{Instant, timeout_at};

use super::run::Run;
use super::{Event, Options, Report};
use crate::kafka::{Context, blocking, extent, topics, with_record};
use crate::shape::Shapers;
use crate::{Error, KafkaOptions, Publisher};

/// How long Kafka may send nothing before the run gives up.
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(30);

/// Publishes the rejected records that are valid jobs by now, and names the others. Without a publisher it only
/// counts. An error is a wrong call; what goes wrong later is in the report.
pub async fn from_rejects(
    kafka: &KafkaOptions,
    shapers: Shapers,
    settings: &Settings,
    publisher: Option<&dyn Publisher>,
    options: &Options,
    observe: impl FnMut(Event),
) -> Result<Report, Error> {
    let filter = &options.filter;
    if !(filter.reasons.is_empty() && filter.statuses.is_empty() && filter.ids.is_empty()) {
        return Err(Error(
            "--reason, --http-status and --id do not go with --rejects: such a record was never a job".into(),
        ));
    }
    let mut run = Run::new(format!("kafka:{}", kafka.rejects_topic), publisher, options, observe)?;
    let reading = Rejects { kafka, shapers, settings }.read(&mut run).await;
    Ok(run.finish(reading).await)
}

struct Rejects<'a> {
    kafka: &'a KafkaOptions,
    shapers: Shapers,
    settings: &'a Settings,
}

impl Rejects<'_> {
    /// Reads up to where the topic ended at the start. It never joins the group, and commits nothing.
    async fn read<F: FnMut(Event)>(&mut self, run: &mut Run<'_, F>) -> Result<(), Error> {
        let kafka = self.kafka.clone();
        let mut unread = blocking(move || extent(&kafka, &kafka.rejects_topic)).await?;
        run.report.total = unread.values().map(|offsets| (offsets.end - offsets.start).unsigned_abs()).sum();
        let (topic, context) = (Name::from(self.kafka.rejects_topic.as_str()), Context::default());
        let failed = |error: &KafkaError| Error(format!("cannot read the topic {topic:?}: {}", context.explain(error)));
        let consumer: StreamConsumer<Context> =
            self.kafka.consumer(&[("enable.partition.eof", "true")], context.clone())?;
        let starts = topics::list(unread.iter().map(|(id, offsets)| (&*topic, *id, Offset::Offset(offsets.start))));
        starts.and_then(|starts| consumer.assign(&starts)).map_err(|error| failed(&error))?;
        while !unread.is_empty() {
            let message = match receive(&consumer).await {
                Ok(message) => message,
                Err(KafkaError::PartitionEOF(partition)) => {
                    unread.remove(&partition);
                    continue;
                }
                Err(error) => return Err(failed(&error)),
            };
            if unread.get(&message.partition()).is_none_or(|offsets| message.offset() >= offsets.end) {
                unread.remove(&message.partition());
                continue;
            }
            let wanted =
                |copy: &Record| run.window.contains(&Timestamp::from_micros(copy.timestamp.saturating_mul(1000)));
            let retried = with_record(&topic, &message, |copy| wanted(&copy).then(|| self.retry(copy))).transpose()?;
            if let Some((_, jobs)) = retried.filter(|(id, _)| run.seen.insert(*id)) {
                for job in jobs.map_err(|problem| run.problem(&problem)).unwrap_or_default() {
                    if run.filter.allows_job(&job) {
                        run.offer(job).await?;
                    }
                }
            }
            run.report.read += 1;
            run.progress();
        }
        Ok(())
    }

    /// An id that is the same for every copy of one record, and the record's jobs or why it has none.
    fn retry(&mut self, copy: Record) -> Result<(JobId, Result<Vec<Job>, String>), Error> {
        let Some((topic, partition, offset)) = copy.header(ORIGIN_HEADER).and_then(origin) else {
            let place = format!("{}/{}/{}", copy.topic, copy.partition, copy.offset);
            return Ok((copy.job_id(), Err(format!("record {place} has no {ORIGIN_HEADER} header"))));
        };
        // Everything from the last cause on was added on rejection.
        let own = copy.headers.iter().rposition(|(name, _)| *name == ERROR_HEADER.as_bytes());
        let headers = &copy.headers[..own.unwrap_or(copy.headers.len())];
        let timestamp = copy.header(TIMESTAMP_HEADER).and_then(|text| str::from_utf8(text).ok()?.parse().ok());
        let original = Record { topic: &topic, partition, offset, timestamp: timestamp.unwrap_or(0), headers, ..copy };
        let uses_timestamp = self.shapers.of(&topic).map(|shaper| shaper.uses_timestamp());
        let jobs = if copy.value.is_none() && copy.header(OMITTED_HEADER).is_some() {
            Err("its value was too large to copy; read it from its own topic".to_owned())
        } else if uses_timestamp.is_none() && *topic != *self.kafka.topic {
            Err("its topic has no route".to_owned())
        } else if uses_timestamp == Some(true) && timestamp.is_none() {
            Err("its route uses its timestamp, which the copy does not have".to_owned())
        } else {
            let decoded = tokio::task::block_in_place(|| self.shapers.decode_now(&original, self.settings))?;
            decoded
                .map(|decoded| decoded.into_jobs().collect())
                .map_err(|cause| format!("it is still invalid: {cause}"))
        };
        let name = |cause| format!("record {}/{partition}/{offset} was not published: {cause}", topic.escape_debug());
        Ok((original.job_id(), jobs.map_err(name)))
    }
}

fn origin(header: &[u8]) -> Option<(Name, i32, i64)> {
    let mut parts = str::from_utf8(header).ok()?.split('/');
    Some((parts.next()?.into(), parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}

/// The next record or end of a partition. Other errors pass by themselves, unless the silence lasts.
async fn receive(consumer: &StreamConsumer<Context>) -> KafkaResult<BorrowedMessage<'_>> {
    let deadline = Instant::now() + RECEIVE_TIMEOUT;
    let mut last = KafkaError::MessageConsumption(rdkafka::error::RDKafkaErrorCode::OperationTimedOut);
    loop {
        match timeout_at(deadline, consumer.recv()).await {
            Ok(received @ (Ok(_) | Err(KafkaError::PartitionEOF(_)))) => return received,
            Ok(Err(error)) => last = error,
            Err(_) => return Err(last),
        }
    }
}

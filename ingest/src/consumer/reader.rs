//! The polling loop: records become batches, as fast as the tracker allows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use centrifuge_cluster::Tracer;
use centrifuge_schemas::form::{self, Decoded, Record};
use centrifuge_schemas::route::Route;
use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::{Name, Origin, Submission, Timestamp};
use rdkafka::Message;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::dispatcher::Batch;
use super::group::{Group, GroupConsumer};
use super::offset_store::Landmark;
use super::rejects::Reject;
use crate::kafka::{Throttle, topics, with_record};
use crate::{Error, KafkaOptions};

/// The longest that the loop blocks, and so how soon it notices a stop.
const POLL: Duration = Duration::from_millis(250);
/// A pause throws away what was prefetched, so a short hold is sat out without one.
const PAUSE_AFTER: Duration = Duration::from_secs(1);

pub struct Reader {
    /// The jobs topic has no route.
    topics: Vec<(Name, Option<Route>)>,
    settings: watch::Receiver<Arc<Settings>>,
    group: String,
    tracer: Tracer,
    warning: Throttle,
}

impl Reader {
    pub fn new(
        options: &KafkaOptions,
        routes: &[Route],
        settings: watch::Receiver<Arc<Settings>>,
        tracer: Tracer,
    ) -> Self {
        let routed = routes.iter().map(|route| (route.topic.clone(), Some(route.clone())));
        let topics = [(options.topic.as_str().into(), None)].into_iter().chain(routed).collect();
        Self { topics, settings, group: options.group.clone(), tracer, warning: Throttle::default() }
    }

    pub fn run(self, consumer: &GroupConsumer, stop: &CancellationToken) -> Result<(), Error> {
        let group: &Group = consumer.context();
        let (mut outcome, mut caught_up, mut in_turn) = (Ok(()), Instant::now(), false);
        while outcome.is_ok() && !stop.is_cancelled() {
            let held = group.dispatcher.wait_for_room(if group.is_held() { POLL } else { PAUSE_AFTER }).is_some();
            group.set_held(consumer, held);
            // Polling goes on during a pause, or the group would drop this member.
            outcome = self.read(consumer, if held { Duration::from_millis(1) } else { POLL });
            let any = group.dispatch();
            let turn_ended = in_turn && !turn_goes_on(group, any);
            if turn_ended || caught_up.elapsed() >= POLL {
                pass_markers(consumer);
                group.seek(consumer);
                tick_turn(group);
                group.update_pauses(consumer);
                (caught_up, in_turn) = (Instant::now(), group.rotation.lock().is_on());
            }
        }
        outcome
    }

    /// Waits for one record, and then takes only those that are already there.
    fn read(&self, consumer: &GroupConsumer, mut wait: Duration) -> Result<(), Error> {
        let group: &Group = consumer.context();
        let mut settings = None;
        while let Some(polled) = consumer.poll(wait) {
            wait = Duration::ZERO;
            let message = match polled {
                Ok(message) => message,
                Err(error) => return self.on_error(group, &error),
            };
            let settings = settings.get_or_insert_with(|| self.settings.borrow().clone());
            self.take(group, &message, settings)?;
            if group.batch.lock().is_full() {
                break;
            }
        }
        Ok(())
    }

    /// librdkafka recovers from every error but a fatal one by itself.
    fn on_error(&self, group: &Group, error: &KafkaError) -> Result<(), Error> {
        let cause = group.context.explain(error);
        if matches!(
            error,
            KafkaError::MessageConsumptionFatal(_) | KafkaError::MessageConsumption(RDKafkaErrorCode::Fatal)
        ) {
            return Err(Error(format!("the Kafka consumer cannot go on: {cause}")));
        }
        if self.warning.due() {
            tracing::warn!("reading from Kafka: {cause}");
        }
        Ok(())
    }

    fn take(&self, group: &Group, message: &BorrowedMessage, settings: &Settings) -> Result<(), Error> {
        let (name, began) = (message.topic(), Timestamp::now());
        let Some((topic, route)) = self.topics.iter().find(|(topic, _)| **topic == *name) else {
            return Err(Error(format!("Kafka sent a record of {name:?}, a topic that is not subscribed to")));
        };
        with_record(topic, message, |record| {
            let mut batch = group.batch.lock();
            note_offset(&mut batch, &record);
            match form::decode(&record, route.as_ref(), settings) {
                Ok(Decoded::Tombstone) => drop(group.dispatcher.metrics.tombstones.inc()),
                Ok(decoded) => {
                    let (partition, mut tracker) = ((topic.clone(), record.partition), group.dispatcher.tracker.lock());
                    let pass = decoded.is_ordered().then(|| tracker.pass_at(&partition, record.offset));
                    if pass.is_none() && !tracker.is_new(&partition, record.offset, record.timestamp) {
                        return;
                    }
                    drop(tracker);
                    if pass.is_some() && !batch.ordered_from.iter().any(|(other, _)| *other == partition) {
                        batch.ordered_from.push((partition, record.offset..record.offset + 1));
                    }
                    let part = if pass.is_some() { &mut batch.ordered } else { &mut batch.unordered };
                    part.records += 1;
                    for mut job in decoded.into_jobs() {
                        pass.inspect(|pass| pass.place(&mut job, &record));
                        self.tracer.ingested(&mut job, began, Some(&self.group));
                        part.bytes += job.size() as usize;
                        part.jobs.push(Submission::New(Arc::new(job)));
                    }
                }
                Err(cause) => {
                    let origin = Origin { topic: topic.clone(), partition: record.partition, offset: record.offset };
                    batch.reject_bytes += size(&record) + cause.0.len();
                    batch.rejects.push(Reject { message: message.detach(), origin, cause: cause.0 });
                }
            }
        });
        Ok(())
    }
}

fn turn_goes_on(group: &Group, anything_read: bool) -> bool {
    let (tracker, mut rotation) = (group.dispatcher.tracker.lock(), group.rotation.lock());
    match anything_read {
        true => rotation.note_reading(|partition| tracker.next(partition)),
        false => rotation.note_silence(),
    }
    rotation.is_on()
}

fn tick_turn(group: &Group) {
    let tracker = group.dispatcher.tracker.lock();
    group.rotation.lock().tick(|partition| tracker.next(partition));
}

fn note_offset(batch: &mut Batch, record: &Record) {
    let last = Landmark { offset: record.offset, id: record.job_id() };
    match batch.read.iter().rposition(|((topic, id), _)| *id == record.partition && topic == record.topic) {
        Some(index) => {
            // An offset can fall, when its topic was made again.
            let offsets = &mut batch.read[index].1;
            (*offsets, batch.last_read[index]) = (offsets.start.min(record.offset)..record.offset + 1, last);
        }
        None => {
            batch.read.push(((record.topic.clone(), record.partition), record.offset..record.offset + 1));
            batch.last_read.push(last);
        }
    }
}

fn size(record: &Record) -> usize {
    let headers = record.headers.iter().flat_map(|(name, value)| [Some(*name), *value]);
    size_of::<Reject>() + headers.chain([record.key, record.value]).flatten().map(<[u8]>::len).sum::<usize>()
}

/// A transaction's marker takes an offset but is never polled. Without this the group would stay one short of the end.
fn pass_markers(consumer: &GroupConsumer) {
    match consumer.position().and_then(|positions| topics::offsets(&positions)) {
        Ok(positions) => {
            let mut tracker = consumer.context().dispatcher.tracker.lock();
            for (topic, partition, next) in positions {
                tracker.advance(&(topic.into(), partition), next);
            }
        }
        Err(error) => tracing::debug!(%error, "cannot read the consumer's positions"),
    }
}

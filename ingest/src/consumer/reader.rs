//! The polling loop: records become batches, as fast as the tracker allows.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use centrifuge_cluster::Tracer;
use centrifuge_schemas::form::{Decoded, Record};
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
use super::tracker::Partition;
use crate::kafka::{Throttle, topics, with_record};
use crate::shape::{Shapers, Unshaped};
use crate::{Error, KafkaOptions};

/// The longest that the loop blocks, and so how soon it notices a stop.
const POLL: Duration = Duration::from_millis(250);
/// A pause throws away what was prefetched, so a short hold is sat out without one.
const PAUSE_AFTER: Duration = Duration::from_secs(1);
/// So is a short wait for a schema. For a longer one its partition is paused, and the others go on.
const SCHEMA_WAIT: Duration = Duration::from_millis(100);

/// A record that waits for its schema, and any that were read after it.
type Parked<'a> = BTreeMap<Partition, VecDeque<BorrowedMessage<'a>>>;

pub struct Reader {
    jobs_topic: Name,
    shapers: Shapers,
    settings: watch::Receiver<Arc<Settings>>,
    group: String,
    tracer: Tracer,
    warning: Throttle,
}

impl Reader {
    pub fn new(
        options: &KafkaOptions,
        shapers: Shapers,
        settings: watch::Receiver<Arc<Settings>>,
        tracer: Tracer,
    ) -> Self {
        let (jobs_topic, group) = (options.topic.as_str().into(), options.group.clone());
        Self { jobs_topic, shapers, settings, group, tracer, warning: Throttle::default() }
    }

    pub fn run(mut self, consumer: &GroupConsumer, stop: &CancellationToken) -> Result<(), Error> {
        let group: &Group = consumer.context();
        let (mut outcome, mut caught_up, mut in_turn) = (Ok(()), Instant::now(), false);
        let mut parked = Parked::new();
        while outcome.is_ok() && !stop.is_cancelled() {
            let held = group.dispatcher.wait_for_room(if group.is_held() { POLL } else { PAUSE_AFTER }).is_some();
            group.set_held(consumer, held);
            if !held && !parked.is_empty() {
                self.unpark(consumer, &mut parked);
            }
            // Polling goes on during a pause, or the group would drop this member.
            outcome = self.read(consumer, &mut parked, if held { Duration::from_millis(1) } else { POLL });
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
    fn read<'a>(
        &mut self,
        consumer: &'a GroupConsumer,
        parked: &mut Parked<'a>,
        mut wait: Duration,
    ) -> Result<(), Error> {
        let group: &Group = consumer.context();
        let (mut settings, began) = (None, Instant::now());
        while let Some(polled) = consumer.poll(wait) {
            wait = Duration::ZERO;
            let message = match polled {
                Ok(message) => message,
                Err(error) => return self.on_error(group, &error),
            };
            let settings = settings.get_or_insert_with(|| self.settings.borrow().clone());
            self.take_or_park(consumer, message, parked, settings)?;
            // Records that are filtered out fill no batch, and each may wait for a schema.
            if group.batch.lock().is_full() || began.elapsed() >= 2 * POLL {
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

    /// Takes the records whose schemas have come.
    fn unpark(&mut self, consumer: &GroupConsumer, parked: &mut Parked) {
        let (group, settings): (&Group, _) = (consumer.context(), self.settings.borrow().clone());
        parked.retain(|partition, waiting| {
            if group.dispatcher.tracker.lock().parked(partition).is_none() {
                return false;
            }
            while waiting
                .pop_front_if(|first| self.take(group, &partition.0, first, &settings, Duration::ZERO))
                .is_some()
            {}
            group.dispatcher.tracker.lock().park(partition, waiting.front().map(Message::offset));
            !waiting.is_empty()
        });
        group.update_pauses(consumer);
        let problem = self.shapers.registry.as_ref().and_then(|registry| registry.problem());
        let problem = problem.zip(parked.keys().next());
        let problem = problem.map(|(cause, (topic, _))| format!("records of {topic:?} wait in Kafka: {cause}"));
        problem.iter().filter(|_| self.warning.due()).for_each(|problem| tracing::warn!("{problem}"));
        *group.schema_problem.lock() = problem;
    }

    fn take_or_park<'a>(
        &mut self,
        consumer: &GroupConsumer,
        message: BorrowedMessage<'a>,
        parked: &mut Parked<'a>,
        settings: &Settings,
    ) -> Result<(), Error> {
        let (group, name): (&Group, _) = (consumer.context(), message.topic());
        let topic = self.shapers.of(name).map(|shaper| shaper.topic()).unwrap_or(&self.jobs_topic).clone();
        if *topic != *name {
            return Err(Error(format!("Kafka sent a record of {name:?}, a topic that is not subscribed to")));
        }
        let (partition, wait) =
            ((topic, message.partition()), if parked.is_empty() { SCHEMA_WAIT } else { Duration::ZERO });
        let is_parked = |_: &_| group.dispatcher.tracker.lock().parked(&partition).is_some();
        if let Some(waiting) = parked.get_mut(&partition).filter(is_parked) {
            waiting.push_back(message);
        } else if !self.take(group, &partition.0, &message, settings, wait) {
            group.dispatcher.tracker.lock().park(&partition, Some(message.offset()));
            parked.insert(partition, [message].into());
            group.update_pauses(consumer);
        }
        Ok(())
    }

    /// False if its schema has not come within `wait`.
    fn take(
        &mut self,
        group: &Group,
        topic: &Name,
        message: &BorrowedMessage,
        settings: &Settings,
        wait: Duration,
    ) -> bool {
        let began = Timestamp::now();
        with_record(topic, message, |record| {
            let decoded = match self.shapers.decode(&record, settings, wait) {
                Ok(decoded) => Ok(decoded),
                Err(Unshaped::Invalid(cause)) => Err(cause.0),
                Err(Unshaped::Waits(_)) => return false,
            };
            let mut batch = group.batch.lock();
            note_offset(&mut batch, &record);
            match decoded {
                Ok(Decoded::Tombstone) => drop(group.dispatcher.metrics.tombstones.inc()),
                Ok(Decoded::Filtered) => drop(group.dispatcher.metrics.filtered.inc()),
                Ok(decoded) => self.add_jobs(group, &mut batch, &record, decoded, began),
                Err(cause) => {
                    let origin = Origin { topic: topic.clone(), partition: record.partition, offset: record.offset };
                    let is_dated = self.shapers.of(topic).is_some_and(|shaper| shaper.uses_timestamp());
                    let timestamp = is_dated.then(|| record.timestamp.to_string());
                    batch.reject_bytes += size(&record) + cause.len();
                    batch.rejects.push(Reject { message: message.detach(), origin, cause, timestamp });
                }
            }
            true
        })
    }

    fn add_jobs(&self, group: &Group, batch: &mut Batch, record: &Record, decoded: Decoded, began: Timestamp) {
        let (partition, mut tracker) = ((record.topic.clone(), record.partition), group.dispatcher.tracker.lock());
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
            pass.inspect(|pass| pass.place(&mut job, record));
            self.tracer.ingested(&mut job, began, Some(&self.group));
            part.bytes += job.size() as usize;
            part.jobs.push(Submission::New(Arc::new(job)));
        }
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

//! Membership of the consumer group: taking partitions, pausing them, committing and giving them up.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use centrifuge_schemas::Name;
use parking_lot::Mutex;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::dispatcher::{Batch, Dispatcher};
use super::faults::{self, Faults};
use super::handover::Handover;
use super::offset_store::TopicOffsets;
use super::pass::Progress;
use super::rotation::Rotation;
use super::tracker::Partition;
use crate::kafka::{Context, Throttle, TopicId, TopicIds, topics};

pub type GroupConsumer = BaseConsumer<Group>;

/// The consumer's context. Its callbacks run on the reading thread, inside a poll.
pub struct Group {
    pub dispatcher: Arc<Dispatcher>,
    pub context: Context,
    handover: Handover,
    /// Here, so that a revoke can hand over what the interrupted read has collected.
    pub batch: Mutex<Batch>,
    /// Whether the group has answered with an assignment, be it empty.
    pub joined: AtomicBool,
    pub faults: Mutex<Faults>,
    pub rotation: Mutex<Rotation>,
    /// Why some records wait for their schemas, while that lasts.
    pub schema_problem: Mutex<Option<String>>,
    /// Whether all partitions are paused, because no more may be read.
    held: AtomicBool,
    paused: Mutex<BTreeSet<Partition>>,
    /// Held from choosing offsets until Kafka has them, so that none is committed after its partition has gone.
    committing: Mutex<()>,
    commit_warning: Throttle,
    topic_ids: TopicIds,
    id_warning: Throttle,
}

fn partitions_of(list: &TopicPartitionList) -> Vec<Partition> {
    list.elements().iter().map(|element| (element.topic().into(), element.partition())).collect()
}

impl Group {
    pub fn new(dispatcher: Arc<Dispatcher>, handover: Handover) -> Self {
        Self {
            dispatcher,
            handover,
            context: Context::default(),
            batch: Mutex::default(),
            joined: AtomicBool::new(false),
            faults: Mutex::default(),
            rotation: Mutex::default(),
            schema_problem: Mutex::default(),
            held: AtomicBool::new(false),
            paused: Mutex::default(),
            committing: Mutex::default(),
            commit_warning: Throttle::default(),
            topic_ids: TopicIds::default(),
            id_warning: Throttle::default(),
        }
    }

    /// Returns whether anything had been read.
    pub fn dispatch(&self) -> bool {
        let batch = mem::take(&mut *self.batch.lock());
        let any = !batch.read.is_empty();
        if any {
            self.dispatcher.dispatch(batch);
        }
        any
    }

    pub fn is_held(&self) -> bool {
        self.held.load(Relaxed)
    }

    pub fn set_held(&self, consumer: &GroupConsumer, held: bool) {
        if self.held.swap(held, Relaxed) != held {
            self.dispatcher.metrics.paused.set(held.into());
            self.update_pauses(consumer);
        }
    }

    /// Pauses the partitions that must not be read now, and resumes the others. Only the reading thread may.
    pub fn update_pauses(&self, consumer: &GroupConsumer) {
        let wanted: BTreeSet<_> = {
            let (tracker, rotation) = (self.dispatcher.tracker.lock(), self.rotation.lock());
            let waits = |it: &Partition| {
                self.is_held() || tracker.next(it).is_none() || tracker.parked(it).is_some() || rotation.yields(it)
            };
            tracker.assigned().into_iter().filter(waits).collect()
        };
        let mut paused = self.paused.lock();
        pause(consumer, wanted.difference(&paused), true);
        // Resuming a partition that is not paused would make librdkafka fetch old records again.
        pause(consumer, paused.difference(&wanted), false);
        *paused = wanted;
    }

    pub fn commit(&self, consumer: &GroupConsumer) {
        let _committing = self.committing.lock();
        let tracker = self.dispatcher.tracker.lock();
        let offsets = tracker.uncommitted();
        let progress = Vec::from_iter(offsets.iter().map(|(partition, _)| tracker.progress(partition)));
        drop(tracker);
        if offsets.is_empty() {
            return;
        }
        let list = topics::list(offsets.iter().map(|((topic, id), offset)| (&**topic, *id, Offset::Offset(*offset))));
        for (mut element, progress) in list.iter().flat_map(TopicPartitionList::elements).zip(&progress) {
            progress.inspect(|progress| element.set_metadata(progress.metadata()));
        }
        match list.and_then(|list| consumer.commit(&list, CommitMode::Sync)) {
            Ok(()) => {
                let mut tracker = self.dispatcher.tracker.lock();
                tracker.note_committed(&offsets);
                offsets
                    .iter()
                    .zip(progress)
                    .for_each(|((partition, _), progress)| tracker.note_committed_progress(partition, progress));
            }
            Err(error) => {
                self.dispatcher.metrics.commit_failures.inc();
                if self.commit_warning.due() {
                    tracing::warn!("cannot commit Kafka offsets for now: {}", self.context.explain(&error));
                }
            }
        }
    }

    /// librdkafka goes on at its old offsets in a topic that was deleted and made again, and so would skip records.
    /// This comes before each commit.
    pub fn identify_topics(&self, consumer: &GroupConsumer) {
        let assigned = self.dispatcher.tracker.lock().assigned();
        let mut names: Vec<&str> = assigned.iter().map(|(topic, _)| &**topic).collect();
        names.dedup();
        let ids = self.topic_ids.read(consumer.client(), &names).unwrap_or_else(|error| {
            if self.id_warning.due() {
                tracing::warn!("cannot read the ids of the Kafka topics for now: {}", self.context.explain(&error));
            }
            Vec::new()
        });
        for (topic, id) in ids {
            if self.dispatcher.tracker.lock().note_topic_id(&topic, id) {
                tracing::warn!(?topic, "the Kafka topic was deleted and made again; reading it from its beginning");
            }
        }
    }

    pub fn topic_id(&self, consumer: &GroupConsumer, topic: &str) -> KafkaResult<Option<TopicId>> {
        Ok(self.topic_ids.read(consumer.client(), &[topic])?.pop().map(|(_, id)| id))
    }

    /// Moves the client to where the tracker has it start. Only the reading thread may, between batches.
    pub fn seek(&self, consumer: &GroupConsumer) {
        let seeks = self.dispatcher.tracker.lock().seeks();
        for (partition @ (topic, id), offset) in &seeks {
            match consumer.seek(topic, *id, Offset::Offset(*offset), topics::REQUEST_TIMEOUT) {
                Ok(()) => self.dispatcher.tracker.lock().note_seek(partition, *offset),
                Err(error) => tracing::debug!(%error, ?topic, partition = id, "cannot go to the partition's start yet"),
            }
        }
    }

    /// Starts each partition at the group's offset, or past what its last reader handed over but could not commit. One
    /// without an offset stays paused until maintenance has found its start.
    fn take(&self, consumer: &GroupConsumer, list: &TopicPartitionList) {
        let partitions = partitions_of(list);
        if partitions.is_empty() {
            return;
        }
        let committed = topics::committed(consumer, partitions.iter().map(|(topic, id)| (&**topic, *id)))
            .inspect_err(|error| tracing::debug!(%error, "cannot read the group's offsets yet"))
            .unwrap_or_default();
        let offset_of = |partition @ (topic, id): &Partition| {
            let found = committed.find_partition(topic, *id).filter(|found| found.error().is_ok())?;
            Some((partition.clone(), found.offset().to_raw().filter(|offset| *offset >= 0)?))
        };
        let progress_of =
            |(topic, id): &Partition| Progress::from_metadata(committed.find_partition(topic, *id)?.metadata());
        let committed: BTreeMap<Partition, i64> = partitions.iter().filter_map(offset_of).collect();
        let ahead = self.handover.take_up(&committed);
        let ahead =
            ahead.inspect_err(|error| tracing::debug!(%error, "starting at the group's offsets")).unwrap_or_default();
        let mut tracker = self.dispatcher.tracker.lock();
        tracker.assign(&partitions);
        for (mut element, partition) in list.elements().into_iter().zip(&partitions) {
            let offset = committed.get(partition);
            let next = *ahead.get(partition).or(offset).unwrap_or(&0);
            if let Some((offset, ())) = offset.zip(element.set_offset(Offset::Offset(next)).ok()) {
                tracker.resume_at(partition, *offset, next);
                tracker.set_progress(partition, progress_of(partition));
            }
        }
    }

    /// Lets the batches of these partitions complete and commits them, so that the next reader repeats nothing. Returns
    /// how far every topic had been read by then.
    pub fn revoke(&self, consumer: &GroupConsumer, partitions: &[Partition]) -> BTreeMap<Name, TopicOffsets> {
        self.dispatch();
        if !consumer.assignment_lost() {
            self.dispatcher.settle(partitions);
            if !self.dispatcher.tracker.lock().uncommitted().is_empty() {
                self.identify_topics(consumer);
            }
            self.commit(consumer);
        }
        let (_committing, mut tracker) = (self.committing.lock(), self.dispatcher.tracker.lock());
        let offsets = tracker.safe_offsets();
        tracker.revoke(partitions);
        offsets
    }
}

fn pause<'a>(consumer: &GroupConsumer, partitions: impl Iterator<Item = &'a Partition>, paused: bool) {
    let apply = || -> KafkaResult<()> {
        let list = topics::list(partitions.map(|(topic, id)| (&**topic, *id, Offset::Invalid)))?;
        if list.count() > 0 {
            if paused { consumer.pause(&list) } else { consumer.resume(&list) }?;
        }
        topics::offsets(&list).map(drop)
    };
    if let Err(error) = apply() {
        tracing::warn!(%error, paused, "cannot pause or resume a Kafka partition");
    }
}

impl AsRef<Context> for Group {
    fn as_ref(&self) -> &Context {
        &self.context
    }
}

impl ClientContext for Group {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        self.as_ref().generate_oauth_token(config)
    }

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        let missed = faults::out_of_range(message);
        if missed.is_none_or(|(partition, offset)| self.dispatcher.tracker.lock().note_missed(&partition, offset)) {
            self.context.log(level, facility, message);
        }
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: KafkaError, reason: &str) {
        if let Some(code) = error.rdkafka_error_code() {
            self.faults.lock().note_error(code, reason, Instant::now());
        }
        self.context.error(error, reason);
    }
}

impl ConsumerContext for Group {
    fn pre_rebalance(&self, consumer: &GroupConsumer, rebalance: &Rebalance) {
        match rebalance {
            Rebalance::Assign(list) => self.take(consumer, list),
            Rebalance::Revoke(list) => {
                if let Err(cause) = self.handover.leave(&self.revoke(consumer, &partitions_of(list))) {
                    tracing::warn!("records that were read since the last commit will be read again: {cause}");
                }
                // A pause would outlive the assignment.
                self.update_pauses(consumer);
                tracing::info!(
                    partitions = list.count(),
                    lost = consumer.assignment_lost(),
                    "gave up Kafka partitions"
                );
            }
            Rebalance::Error(_) => {}
        }
    }

    fn post_rebalance(&self, consumer: &GroupConsumer, rebalance: &Rebalance) {
        let Rebalance::Assign(list) = rebalance else { return };
        let partitions = partitions_of(list);
        self.update_pauses(consumer);
        if !partitions.is_empty() {
            self.identify_topics(consumer);
        }
        if !self.joined.swap(true, Relaxed) || !partitions.is_empty() {
            tracing::info!(partitions = partitions.len(), "took Kafka partitions");
        }
    }
}

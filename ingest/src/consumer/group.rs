//! Membership of the consumer group: taking partitions, pausing them, committing and giving them up.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::handover::{Batch, Handover};
use super::ledger::Partition;
use crate::kafka::{Context, Throttle, TopicIds, topics};

pub type GroupConsumer = BaseConsumer<Group>;

/// The consumer's context. Its callbacks run on the reading thread, inside a poll.
pub struct Group {
    pub handover: Arc<Handover>,
    pub context: Context,
    /// Here, so that a revoke can hand over what the interrupted read has gathered.
    pub batch: Mutex<Batch>,
    /// Whether the group has answered with an assignment, be it empty.
    pub joined: AtomicBool,
    /// Changed only through [`Self::set_paused`].
    paused: AtomicBool,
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
    pub fn new(handover: Arc<Handover>) -> Self {
        Self {
            handover,
            context: Context::default(),
            batch: Mutex::default(),
            joined: AtomicBool::new(false),
            paused: AtomicBool::new(false),
            committing: Mutex::default(),
            commit_warning: Throttle::default(),
            topic_ids: TopicIds::default(),
            id_warning: Throttle::default(),
        }
    }

    pub fn dispatch(&self) {
        let batch = mem::take(&mut *self.batch.lock());
        if !batch.read.is_empty() {
            self.handover.dispatch(batch);
        }
    }

    pub fn is_paused(&self) -> bool {
        self.paused.load(Relaxed)
    }

    /// Resuming a partition that is not paused would make librdkafka fetch old records again.
    pub fn set_paused(&self, consumer: &GroupConsumer, paused: bool) {
        if self.paused.swap(paused, Relaxed) != paused {
            self.handover.metrics.paused.set(paused.into());
            let assigned = self.handover.ledger.lock().assigned();
            pause(consumer, &assigned, paused);
        }
    }

    pub fn commit(&self, consumer: &GroupConsumer) {
        let _committing = self.committing.lock();
        let offsets = self.handover.ledger.lock().uncommitted();
        if offsets.is_empty() {
            return;
        }
        let list = topics::list(offsets.iter().map(|((topic, id), offset)| (&**topic, *id, Offset::Offset(*offset))));
        match list.and_then(|list| consumer.commit(&list, CommitMode::Sync)) {
            Ok(()) => self.handover.ledger.lock().note_committed(&offsets),
            Err(error) => {
                self.handover.metrics.commit_failures.inc();
                if self.commit_warning.due() {
                    tracing::warn!("cannot commit Kafka offsets for now: {}", self.context.explain(&error));
                }
            }
        }
    }

    /// librdkafka goes on at its old offsets in a topic that was deleted and made again, and so would skip records.
    /// This comes before each commit.
    pub fn identify_topics(&self, consumer: &GroupConsumer) {
        let assigned = self.handover.ledger.lock().assigned();
        let mut names: Vec<&str> = assigned.iter().map(|(topic, _)| &**topic).collect();
        names.dedup();
        let ids = self.topic_ids.read(consumer.client(), &names).unwrap_or_else(|error| {
            if self.id_warning.due() {
                tracing::warn!("cannot read the ids of the Kafka topics for now: {}", self.context.explain(&error));
            }
            Vec::new()
        });
        for (topic, id) in ids {
            if self.handover.ledger.lock().note_topic_id(&topic, id) {
                tracing::warn!(?topic, "the Kafka topic was deleted and made again; reading it from its beginning");
            }
        }
    }

    /// Goes back to the beginning of the topics that were made again. Only the reading thread may, between batches.
    pub fn rewind(&self, consumer: &GroupConsumer) {
        let stale = self.handover.ledger.lock().stale();
        for partition @ (topic, id) in &stale {
            match consumer.seek(topic, *id, Offset::Beginning, topics::ANSWER) {
                Ok(()) => self.handover.ledger.lock().start_over(partition),
                Err(error) => tracing::debug!(%error, ?topic, partition = id, "cannot go back to the beginning yet"),
            }
        }
    }

    /// Lets the batches of these partitions land and commits them, so that the next reader repeats nothing.
    pub fn give_up(&self, consumer: &GroupConsumer, partitions: &[Partition]) {
        self.dispatch();
        if !consumer.assignment_lost() {
            self.handover.settle(partitions);
            if !self.handover.ledger.lock().uncommitted().is_empty() {
                self.identify_topics(consumer);
            }
            self.commit(consumer);
        }
        let _committing = self.committing.lock();
        self.handover.ledger.lock().revoke(partitions);
    }
}

fn pause(consumer: &GroupConsumer, partitions: &[Partition], paused: bool) {
    let apply = || -> KafkaResult<()> {
        let list = topics::list(partitions.iter().map(|(topic, id)| (&**topic, *id, Offset::Invalid)))?;
        if paused { consumer.pause(&list) } else { consumer.resume(&list) }?;
        topics::offsets(&list).map(drop)
    };
    if let Err(error) = apply() {
        tracing::warn!(%error, paused, "cannot pause or resume a Kafka partition");
    }
}

impl ClientContext for Group {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.context.log(level, facility, message);
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: KafkaError, reason: &str) {
        self.context.error(error, reason);
    }
}

impl ConsumerContext for Group {
    fn pre_rebalance(&self, consumer: &GroupConsumer, rebalance: &Rebalance) {
        let Rebalance::Revoke(list) = rebalance else { return };
        let partitions = partitions_of(list);
        self.give_up(consumer, &partitions);
        // A pause would outlive the assignment.
        if self.is_paused() {
            pause(consumer, &partitions, false);
        }
        tracing::info!(partitions = partitions.len(), lost = consumer.assignment_lost(), "gave up Kafka partitions");
    }

    fn post_rebalance(&self, consumer: &GroupConsumer, rebalance: &Rebalance) {
        let Rebalance::Assign(list) = rebalance else { return };
        let partitions = partitions_of(list);
        self.handover.ledger.lock().assign(&partitions);
        if !partitions.is_empty() {
            self.identify_topics(consumer);
        }
        if self.is_paused() {
            pause(consumer, &partitions, true);
        }
        if !self.joined.swap(true, Relaxed) || !partitions.is_empty() {
            tracing::info!(partitions = partitions.len(), "took Kafka partitions");
        }
    }
}

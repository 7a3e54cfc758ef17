//! The rounds that wait for a broker, kept off the reading thread: commits, the subscription and lag.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use centrifuge_schemas::route::Route;
use centrifuge_storage::registry::PartitionLag;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use tokio::sync::watch;

use super::group::GroupConsumer;
use super::ledger::Partition;
use super::subscription::Subscription;
use crate::kafka::{Throttle, topics};
use crate::{Error, KafkaOptions};

/// After a crash, the records of about this long are read again.
const ROUND: Duration = Duration::from_secs(1);
/// How often to look whether the group has answered, so that readiness does not wait for a round.
const JOINING: Duration = Duration::from_millis(50);

/// The lag of the assigned partitions, and when it was measured.
pub type Measured = (Vec<PartitionLag>, Instant);

pub struct Keeper {
    options: KafkaOptions,
    subscription: Subscription,
    /// Where the partitions begin from which nothing has been read since they were assigned.
    starts: BTreeMap<Partition, i64>,
    problem: watch::Sender<Option<String>>,
    lag: watch::Sender<Measured>,
    warning: Throttle,
}

impl Keeper {
    pub fn new(
        options: KafkaOptions,
        routes: Vec<Route>,
        problem: watch::Sender<Option<String>>,
        lag: watch::Sender<Measured>,
    ) -> Self {
        let subscription = Subscription::new(routes);
        Self { options, subscription, starts: BTreeMap::new(), problem, lag, warning: Throttle::default() }
    }

    /// Runs until the sender of `ended` is dropped.
    pub fn run(mut self, consumer: &GroupConsumer, ended: Receiver<()>) {
        let _runtime = consumer.context().handover.runtime.enter();
        let (mut next_round, mut trouble) = (Instant::now(), None);
        loop {
            if Instant::now() >= next_round {
                next_round = Instant::now() + ROUND;
                trouble = self.round(consumer).err().map(|error| error.0);
                if let Some(trouble) = trouble.as_ref().filter(|_| self.warning.due()) {
                    tracing::warn!("{trouble}; trying again");
                }
            }
            let joining = !consumer.context().joined.load(Relaxed);
            let waiting = || joining.then(|| format!("joining the Kafka consumer group {:?}", self.options.group));
            self.problem.send_replace(trouble.clone().or_else(waiting));
            let wait = if joining { JOINING } else { next_round.saturating_duration_since(Instant::now()) };
            if ended.recv_timeout(wait) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    }

    fn round(&mut self, consumer: &GroupConsumer) -> Result<(), Error> {
        let group = consumer.context();
        group.identify_topics(consumer);
        group.commit(consumer);
        // Lag also fails for one partition without a leader, which is no outage.
        let measured = self.measure_lag(consumer).inspect_err(|error| tracing::debug!(%error, "cannot measure lag"));
        let answer = match measured {
            Ok(partitions) if partitions > 0 => Ok(()),
            _ => consumer.fetch_metadata(Some(&self.options.topic), topics::ANSWER).map(drop),
        };
        group.handover.metrics.kafka_up.set(answer.is_ok().into());
        answer.map_err(|error| {
            Error(format!("Kafka at {} does not answer: {}", self.options.brokers, group.context.explain(&error)))
        })?;
        self.subscription.complete(&self.options, consumer)
    }

    /// Asks the brokers, because the client's own idea of a partition's end stands still during a pause.
    fn measure_lag(&mut self, consumer: &GroupConsumer) -> KafkaResult<usize> {
        let handover = &consumer.context().handover;
        let assigned = handover.ledger.lock().assigned();
        let unread = assigned.iter().filter(|partition| handover.ledger.lock().safe(partition).is_none());
        self.find_starts(consumer, &unread.cloned().collect::<Vec<_>>())?;
        let ends = topics::bounds(consumer, assigned.iter().map(|(topic, id)| (&**topic, *id)), Offset::End)?;
        let ledger = handover.ledger.lock();
        let lag_of = |(topic, partition, end): (String, i32, i64)| {
            let key = (topic.as_str().into(), partition);
            let safe = ledger.safe(&key).or_else(|| self.starts.get(&key).copied())?;
            Some(PartitionLag { topic, partition, lag: u64::try_from(end - safe).unwrap_or(0) })
        };
        let lags: Vec<_> = ends.into_iter().filter_map(lag_of).collect();
        drop(ledger);
        for topic in self.subscription.topics() {
            let lag: u64 = lags.iter().filter(|lag| lag.topic == *topic).map(|lag| lag.lag).sum();
            handover.metrics.lag.get_or_create(&[("topic", topic.clone())]).set(lag.cast_signed());
        }
        self.lag.send_if_modified(|known| std::mem::replace(known, (lags, Instant::now())).0 != known.0);
        Ok(assigned.len())
    }

    fn find_starts(&mut self, consumer: &GroupConsumer, unread: &[Partition]) -> KafkaResult<()> {
        self.starts.retain(|partition, _| unread.contains(partition));
        let unknown = unread.iter().filter(|partition| !self.starts.contains_key(partition));
        let unknown: Vec<_> = unknown.map(|(topic, id)| (&**topic, *id)).collect();
        if unknown.is_empty() {
            return Ok(());
        }
        let wanted = topics::list(unknown.iter().map(|&(topic, id)| (topic, id, Offset::Invalid)))?;
        let committed = topics::offsets(&consumer.committed_offsets(wanted, topics::ANSWER)?)?;
        for (topic, id, offset) in topics::bounds(consumer, unknown, Offset::Beginning)?.into_iter().chain(committed) {
            let start = self.starts.entry((topic.into(), id)).or_default();
            *start = offset.max(*start);
        }
        Ok(())
    }
}

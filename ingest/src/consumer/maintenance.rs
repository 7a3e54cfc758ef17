//! The rounds that wait for a broker, kept off the reading thread: starts, commits, the subscription, lag and problems.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use centrifuge_cluster::registry::PartitionLag;
use centrifuge_schemas::route::Route;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use tokio::sync::watch;

use super::group::GroupConsumer;
use super::offset_store::OffsetStore;
use super::rotation::Progress;
use super::subscription::Subscription;
use super::tracker::Partition;
use super::{faults, starts};
use crate::kafka::rights::{self, Right};
use crate::kafka::{Throttle, topics};
use crate::{Error, KafkaOptions};

const INTERVAL: Duration = Duration::from_secs(1);
/// Between rounds, how often to look whether the group has answered, and whether a commit is due.
const POLL: Duration = Duration::from_millis(50);
/// What is not committed is read again after a crash, so this many records do not wait for a round.
const COMMIT_RECORDS: i64 = 100;

/// What the rounds have found, for `status` and `/readyz`.
#[derive(Clone)]
pub struct Health {
    pub lag: Vec<PartitionLag>,
    pub measured_at: Instant,
    pub problems: Vec<String>,
    pub unready: Option<String>,
}

pub struct Maintenance {
    options: KafkaOptions,
    store: OffsetStore,
    subscription: Subscription,
    needed: Vec<Right>,
    lacking: Vec<Right>,
    /// As last measured.
    progress: Vec<(Partition, Progress)>,
    health: watch::Sender<Health>,
    warning: Throttle,
}

impl Maintenance {
    pub fn new(options: KafkaOptions, routes: Vec<Route>, store: OffsetStore, health: watch::Sender<Health>) -> Self {
        Self {
            needed: Right::to_consume(&options, &routes),
            subscription: Subscription::new(routes, store.clone()),
            lacking: Vec::new(),
            progress: Vec::new(),
            warning: Throttle::default(),
            options,
            store,
            health,
        }
    }

    /// Runs until the sender of `ended` is dropped.
    pub fn run(mut self, consumer: &GroupConsumer, ended: Receiver<()>) {
        let group = consumer.context();
        let _runtime = group.dispatcher.runtime.enter();
        let (mut next_round, mut had_joined) = (Instant::now(), false);
        loop {
            let joined = group.joined.load(Relaxed);
            if Instant::now() >= next_round || joined != had_joined {
                (next_round, had_joined) = (Instant::now() + INTERVAL, joined);
                let problem = self.round(consumer).into_iter().next();
                if let Some(problem) = problem.as_ref().filter(|_| self.warning.due()) {
                    tracing::warn!("{problem}; trying again");
                }
                let waiting =
                    || (!joined).then(|| format!("joining the Kafka consumer group {:?}", self.options.group));
                let unready = problem.or_else(waiting);
                self.health.send_if_modified(|known| std::mem::replace(&mut known.unready, unready) != known.unready);
            } else if group.dispatcher.tracker.lock().uncommitted_records() >= COMMIT_RECORDS {
                group.identify_topics(consumer);
                group.commit(consumer);
            }
            if ended.recv_timeout(POLL) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    }

    /// Returns why a record that is produced now may not be read.
    fn round(&mut self, consumer: &GroupConsumer) -> Vec<String> {
        let group = consumer.context();
        group.identify_topics(consumer);
        let started = starts::find(consumer, &self.store);
        group.commit(consumer);
        // The silence of an ingest that cannot reach Kafka is a problem and an alert already.
        if let Err(outage) = self.measure(consumer) {
            self.report(consumer, Vec::new());
            return vec![outage.0];
        }
        let subscribed = self.subscription.complete(&self.options, consumer);
        let problems: Vec<_> = [started, subscribed].into_iter().filter_map(|outcome| Some(outcome.err()?.0)).collect();
        let denied = std::mem::take(&mut group.faults.lock().denied);
        if denied || !problems.is_empty() || !self.lacking.is_empty() {
            match rights::lacking(consumer.client(), &self.needed) {
                Ok(lacking) => self.lacking = lacking,
                Err(error) => {
                    tracing::debug!(%error, "cannot ask Kafka which rights it grants");
                    group.faults.lock().denied |= denied;
                }
            }
        }
        let problems: Vec<_> = self.lacking.iter().map(|right| self.denial(right)).chain(problems).collect();
        self.report(consumer, problems.clone());
        problems
    }

    fn denial(&self, right: &Right) -> String {
        let held = self.progress.iter().filter(|((topic, _), _)| right.topic().is_none_or(|only| only == &**topic));
        match held.map(|(_, progress)| progress.unread()).sum() {
            ..=0_i64 => format!("Kafka's ACLs do not grant {right}, so records wait in Kafka"),
            count => format!("Kafka's ACLs do not grant {right}, so {count} records wait in Kafka"),
        }
    }

    fn report(&self, consumer: &GroupConsumer, mut problems: Vec<String>) {
        let (group, now) = (consumer.context(), Instant::now());
        problems.extend(group.dispatcher.rejects_problem.lock().clone());
        problems.extend(group.schema_problem.lock().clone());
        problems.extend(group.dispatcher.ordered_problem());
        problems.extend(group.faults.lock().unreadable(&self.progress, now));
        group.dispatcher.metrics.problems.set(problems.len() as i64);
        // They are over, and have a metric of their own.
        problems.extend(group.faults.lock().losses(now));
        self.health.send_if_modified(|known| std::mem::replace(&mut known.problems, problems) != known.problems);
    }

    /// Fails if Kafka does not answer.
    fn measure(&mut self, consumer: &GroupConsumer) -> Result<(), Error> {
        let group = consumer.context();
        // These also fail for one partition without a leader, which is no outage.
        let measured = count_losses(consumer).and_then(|()| self.measure_lag(consumer));
        let answer = match measured.inspect_err(|error| tracing::debug!(%error, "cannot measure lag")) {
            Ok(partitions) if partitions > 0 => Ok(()),
            _ => consumer.fetch_metadata(Some(&self.options.topic), topics::REQUEST_TIMEOUT).map(drop),
        };
        group.dispatcher.metrics.kafka_up.set(answer.is_ok().into());
        answer.map_err(|error| {
            Error(format!("Kafka at {} does not answer: {}", self.options.brokers, group.context.explain(&error)))
        })
    }

    /// Asks the brokers, because the client's own idea of a partition's end stands still during a pause.
    fn measure_lag(&mut self, consumer: &GroupConsumer) -> KafkaResult<usize> {
        let (group, dispatcher) = (consumer.context(), &consumer.context().dispatcher);
        let assigned = dispatcher.tracker.lock().assigned();
        let ends = topics::bounds(consumer, assigned.iter().map(|(topic, id)| (&**topic, *id)), Offset::End)?;
        let (tracker, mut lags) = (dispatcher.tracker.lock(), Vec::new());
        self.progress.clear();
        for (topic, partition, end) in ends {
            let key = (topic.as_str().into(), partition);
            let Some((safe, next)) = tracker.safe(&key).zip(tracker.next(&key)) else { continue };
            lags.push(PartitionLag { topic, partition, lag: u64::try_from(end - safe).unwrap_or(0) });
            self.progress.push((key, Progress { next, end }));
        }
        drop(tracker);
        group.rotation.lock().round(self.progress.iter().cloned());
        for topic in &self.subscription.topics {
            let lag: u64 = lags.iter().filter(|lag| lag.topic == *topic).map(|lag| lag.lag).sum();
            dispatcher.metrics.lag.get_or_create(&[("topic", topic.clone())]).set(lag.cast_signed());
        }
        self.health.send_if_modified(|known| {
            known.measured_at = Instant::now();
            std::mem::replace(&mut known.lag, lags) != known.lag
        });
        Ok(assigned.len())
    }
}

/// Counts the records that were deleted unread, where a fetch has missed its offset or a pause keeps it from trying.
fn count_losses(consumer: &GroupConsumer) -> KafkaResult<()> {
    let (group, dispatcher) = (consumer.context(), &consumer.context().dispatcher);
    let wanted = dispatcher.tracker.lock().possibly_lost(group.is_held());
    let partitions = wanted.keys().map(|(topic, id)| (&**topic, *id));
    for (topic, id, beginning) in topics::bounds(consumer, partitions, Offset::Beginning)? {
        let partition = (topic.as_str().into(), id);
        let Some(&offset) = wanted.get(&partition) else { continue };
        let records = dispatcher.tracker.lock().mark_lost(&partition, offset..beginning);
        if records > 0 {
            tracing::error!(partition = id, offset, "{}", faults::loss(&topic, records));
            dispatcher.metrics.lost.get_or_create(&[("topic", topic)]).inc_by(records);
            group.faults.lock().note_loss(&partition.0, records, Instant::now());
        }
    }
    Ok(())
}

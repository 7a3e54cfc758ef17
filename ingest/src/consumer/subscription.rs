//! A topic joins the subscription once it exists and, if it is routed, once its start is pinned by a commit. From
//! then on a partition without an offset is read from its beginning, so neither a restart nor a new partition skips
//! a record.

use centrifuge_schemas::route::{Route, Start};
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult};

use super::group::GroupConsumer;
use crate::kafka::{Context, topics};
use crate::{Error, KafkaOptions};

enum Wanted {
    Jobs,
    Rejects,
    Routed(Route),
}

pub struct Subscription {
    pending: Vec<Wanted>,
    topics: Vec<String>,
    subscribed: usize,
}

impl Subscription {
    pub fn new(routes: Vec<Route>) -> Self {
        let pending = [Wanted::Jobs, Wanted::Rejects].into_iter().chain(routes.into_iter().map(Wanted::Routed));
        Self { pending: pending.collect(), topics: Vec::new(), subscribed: 0 }
    }

    pub fn topics(&self) -> &[String] {
        &self.topics
    }

    /// Subscribes to what can be had by now. One topic's trouble, which is returned, does not keep the others waiting.
    pub fn complete(&mut self, options: &KafkaOptions, consumer: &GroupConsumer) -> Result<(), Error> {
        let exists = |topic: &str| match topics::partitions(consumer.client(), topic) {
            Ok(found) => Ok(found.is_some()),
            Err(error) => Err(options.unanswered(topic, &consumer.context().context.explain(&error))),
        };
        let ensure = |topic| options.ensure_topic(topic, exists);
        let mut outcome = Ok(());
        self.pending.retain_mut(|wanted| {
            let prepared = match wanted {
                Wanted::Jobs => ensure(&options.topic).map(|()| self.topics.push(options.topic.clone())),
                Wanted::Rejects => ensure(&options.rejects_topic),
                Wanted::Routed(route) => {
                    pin(options, consumer, route).map(|()| self.topics.push(route.topic.to_string()))
                }
            };
            prepared.map_err(|error| outcome = Err(error)).is_err()
        });
        if self.subscribed < self.topics.len() {
            let topics: Vec<_> = self.topics.iter().map(String::as_str).collect();
            consumer.subscribe(&topics).map_err(|error| Error(format!("cannot subscribe to {topics:?}: {error}")))?;
            self.subscribed = topics.len();
        }
        outcome
    }
}

/// Commits the route's start for all partitions at once, unless the group has been reading the topic. Where the
/// group is already active the commit fails until this consumer has joined it, and a later round succeeds.
fn pin(options: &KafkaOptions, consumer: &GroupConsumer, route: &mut Route) -> Result<(), Error> {
    let topic = route.topic.clone();
    let failed = |error: KafkaError| {
        let cause = consumer.context().context.explain(&error);
        Error(format!("cannot set where the routed topic {topic:?} starts: {cause}"))
    };
    let Some(partitions) = topics::partitions(consumer.client(), &topic).map_err(failed)? else {
        // Whatever it holds when it appears is newer than this start.
        if route.start == Start::Latest {
            route.start = Start::Earliest;
        }
        return Err(Error(format!("the routed Kafka topic {topic:?} does not exist")));
    };
    if route.start == Start::Earliest || !committed(consumer, &topic, &partitions).map_err(failed)?.is_empty() {
        return Ok(());
    }
    let starts = if let Start::Group(other) = &route.start {
        let reader: BaseConsumer<Context> = options.consumer(&[("group.id", other)], Context::default())?;
        committed(&reader, &topic, &partitions).map_err(failed)?
    } else {
        topics::bounds(consumer, partitions.iter().map(|id| (&*topic, *id)), Offset::End).map_err(failed)?
    };
    if starts.is_empty() {
        return Err(Error(format!("the route of {topic:?} starts at {}, which has no offset in it", route.start)));
    }
    let list = topics::list(starts.iter().map(|(_, id, offset)| (&*topic, *id, Offset::Offset(*offset))));
    list.and_then(|list| consumer.commit(&list, CommitMode::Sync)).map_err(failed)?;
    tracing::info!(?topic, start = %route.start, "pinned the start of a routed topic");
    Ok(())
}

fn committed<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    topic: &str,
    partitions: &[i32],
) -> KafkaResult<Vec<(String, i32, i64)>> {
    let wanted = topics::list(partitions.iter().map(|id| (topic, *id, Offset::Invalid)))?;
    topics::offsets(&consumer.committed_offsets(wanted, topics::ANSWER)?)
}

//! A topic joins the subscription once it exists and, if it is routed, once its start is in the catalog. From then on
//! a partition that has an offset neither in Kafka nor there is read from its beginning, so that neither a restart
//! nor a new partition skips a record.

use centrifuge_schemas::route::{Route, Start};
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;

use super::group::GroupConsumer;
use super::offset_store::{OffsetStore, TopicOffsets};
use crate::kafka::{Context, OwnTopic, topics};
use crate::{Error, KafkaOptions};

enum Wanted {
    Jobs,
    Rejects,
    Routed(Box<Routed>),
}

struct Routed {
    route: Route,
    /// Kept while the catalog is away, so that `latest` means the end as it was first seen.
    start: Option<TopicOffsets>,
}

pub struct Subscription {
    store: OffsetStore,
    pending: Vec<Wanted>,
    pub topics: Vec<String>,
    subscribed: usize,
}

impl Subscription {
    pub fn new(routes: Vec<Route>, store: OffsetStore) -> Self {
        let routed = routes.into_iter().map(|route| Wanted::Routed(Box::new(Routed { route, start: None })));
        let pending = [Wanted::Jobs, Wanted::Rejects].into_iter().chain(routed).collect();
        Self { store, pending, topics: Vec::new(), subscribed: 0 }
    }

    /// Subscribes to what can be had by now. One topic's problem, which is returned, does not keep the others waiting.
    pub fn complete(&mut self, options: &KafkaOptions, consumer: &GroupConsumer) -> Result<(), Error> {
        let exists = |topic: &str| match topics::partitions(consumer.client(), topic) {
            Ok(found) => Ok(found.is_some()),
            Err(error) => Err(options.unanswered(topic, &consumer.context().context.explain(&error))),
        };
        let mut outcome = Ok(());
        self.pending.retain_mut(|wanted| {
            let prepared = match wanted {
                Wanted::Jobs => {
                    OwnTopic::jobs(options).ensure(exists).map(|()| self.topics.push(options.topic.clone()))
                }
                Wanted::Rejects => OwnTopic::rejects(options).ensure(exists),
                Wanted::Routed(routed) => {
                    let pinned = routed.pin(options, consumer, &self.store);
                    pinned.map(|()| self.topics.push(routed.route.topic.to_string()))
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

impl Routed {
    /// Records the route's start for all partitions at once, unless the group has been reading the topic.
    fn pin(&mut self, options: &KafkaOptions, consumer: &GroupConsumer, store: &OffsetStore) -> Result<(), Error> {
        let (topic, group) = (self.route.topic.clone(), consumer.context());
        let unset = |cause: Error| Error(format!("cannot set where the routed topic {topic:?} starts: {cause}"));
        let failed = |error: KafkaError| unset(Error(group.context.explain(&error)));
        let partitions = topics::partitions(consumer.client(), &topic).map_err(failed)?;
        if self.start.is_none() {
            let offsets = match (&self.route.start, &partitions) {
                (Start::Earliest, _) | (Start::Group(_), None) => None,
                // Whatever it holds when it appears is newer than this start.
                (Start::Latest, None) => Some(Vec::new()),
                (_, Some(ids)) if !topics::committed_in(consumer, &topic, ids).map_err(failed)?.is_empty() => None,
                (Start::Latest, Some(ids)) => {
                    Some(topics::bounds(consumer, ids.iter().map(|id| (&*topic, *id)), Offset::End).map_err(failed)?)
                }
                _ if group.dispatcher.runtime.block_on(store.get(&topic)).map_err(unset)?.is_some() => None,
                (start @ Start::Group(other), Some(ids)) => {
                    let reader: BaseConsumer<Context> = options.consumer(&[("group.id", other)], Context::default())?;
                    let offsets = topics::committed_in(&reader, &topic, ids).map_err(failed)?;
                    if offsets.is_empty() {
                        return Err(Error(format!(
                            "the route of {topic:?} starts at {start}, which has no offset in it"
                        )));
                    }
                    Some(offsets)
                }
            };
            if let Some(offsets) = offsets {
                let topic_id = group.topic_id(consumer, &topic).map_err(failed)?;
                let offsets = offsets.into_iter().map(|(_, id, offset)| (id, offset)).collect();
                self.start = Some(TopicOffsets { topic_id, offsets, ..TopicOffsets::default() });
            }
        }
        if let Some(start) = &self.start {
            group.dispatcher.runtime.block_on(store.begin(&topic, start)).map_err(unset)?;
        }
        partitions.map(drop).ok_or_else(|| Error(format!("the routed Kafka topic {topic:?} does not exist")))
    }
}

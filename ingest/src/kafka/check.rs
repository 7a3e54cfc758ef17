//! Kafka's part of `centrifuge check`: what `run` will need, asked for without using any of it.

use centrifuge_schemas::route::{Route, Start};
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::consumer::BaseConsumer;
use tokio::runtime::Handle;

use super::own_topic::{OwnTopic, REPLICAS, TopicSettings};
use super::rights::{self, Right};
use super::topics::{self, FIRST_REQUEST_TIMEOUT, REQUEST_TIMEOUT};
use super::{Context, KafkaOptions, Producer, blocking};
use crate::Error;

/// Tries the brokers, every topic and the group, and changes nothing. Returns what is worth a warning.
pub async fn check_kafka(options: &KafkaOptions, routes: &[Route]) -> Result<Vec<String>, Error> {
    let (admin, producer) = (options.client(&[], &[], Context::default())?, Producer::new(options.clone(), false));
    let check = Check { options: options.clone(), routes: routes.to_vec(), producer, admin };
    blocking(move || check.run()).await
}

struct Check {
    options: KafkaOptions,
    routes: Vec<Route>,
    producer: Producer,
    admin: AdminClient<Context>,
}

impl Check {
    fn run(&self) -> Result<Vec<String>, Error> {
        let jobs = &self.options.topic;
        let brokers =
            self.producer.ask(jobs, |client| client.fetch_metadata(Some(jobs), REQUEST_TIMEOUT))?.brokers().len();
        let mut warnings = self.rights()?;
        for topic in [OwnTopic::jobs(&self.options), OwnTopic::rejects(&self.options)]
            .into_iter()
            .chain(OwnTopic::outcomes(&self.options))
        {
            if self.producer.has_topic(topic.name)? {
                warnings.extend(self.settings(topic).into_iter().chain(self.replicas(topic.name, brokers)?));
            } else {
                let planned = topic.shortfalls(&topic.plan(&self.admin)?.settings);
                warnings
                    .extend(planned.iter().map(|shortfall| format!("as the brokers allow it to be made, {shortfall}")));
            }
        }
        for route in &self.routes {
            let topic = &route.topic;
            let Some(partitions) = self.producer.ask(topic, |client| topics::partitions(client, topic))? else {
                return Err(Error(format!("the routed Kafka topic {topic:?} does not exist")));
            };
            if let Start::Group(other) = &route.start {
                let doubts = self.start_from(other, topic, &partitions)?.into_iter();
                warnings
                    .extend(doubts.map(|doubt| format!("the route of {topic:?} starts at {}, {doubt}", route.start)));
            }
        }
        Ok(warnings)
    }

    /// What would make a route repeat another group's records. A start that has been used is of no interest.
    fn start_from(&self, other: &str, topic: &str, partitions: &[i32]) -> Result<Vec<String>, Error> {
        let offsets_of = |group: &str| {
            let reader: BaseConsumer<Context> = self.options.consumer(&[("group.id", group)], Context::default())?;
            Ok::<_, Error>(topics::committed_in(&reader, topic, partitions).map(|offsets| offsets.len()))
        };
        if offsets_of(&self.options.group)?.is_ok_and(|own| own > 0) {
            return Ok(Vec::new());
        }
        let lacking = match offsets_of(other)? {
            Ok(0) => {
                return Ok(vec!["which has no offset in it, so the route would wait; check the group's name".into()]);
            }
            Ok(known) => partitions.len() - known,
            Err(error) => return Ok(vec![format!("whose offsets cannot be read: {error}")]),
        };
        let groups = self.admin.inner().fetch_group_list(Some(other), REQUEST_TIMEOUT);
        let reads = groups.is_ok_and(|list| list.groups().iter().any(|group| !group.members().is_empty()));
        let doubts = [
            reads.then(|| {
                "which still has members; stop them first, or what they send meanwhile is sent twice".to_owned()
            }),
            (lacking > 0).then(|| {
                format!("which has no offset in {lacking} of its partitions; those are read from their beginning")
            }),
        ];
        Ok(doubts.into_iter().flatten().collect())
    }

    /// A right that `run` needs is an error, and one that only some other step needs a warning.
    fn rights(&self) -> Result<Vec<String>, Error> {
        let KafkaOptions { topic, rejects_topic, .. } = &self.options;
        let mut needed = Right::to_consume(&self.options, &self.routes);
        needed.push(Right::WriteTopic(rejects_topic.clone()));
        needed.extend(self.options.outcomes_topic.clone().map(Right::WriteTopic));
        let mut useful = vec![
            (Right::WriteTopic(topic.clone()), "`send` and `replay` need"),
            (Right::ReadTopic(rejects_topic.clone()), "`replay --rejects` needs"),
        ];
        for route in &self.routes {
            if let Start::Group(other) = &route.start {
                useful.push((Right::DescribeGroup(other.clone()), "a route needs to start from that group"));
            }
        }
        let all: Vec<_> = needed.iter().chain(useful.iter().map(|(right, _)| right)).cloned().collect();
        let lacking = match self.producer.ask(topic, |client| rights::lacking(client, &all)) {
            Ok(lacking) => lacking,
            Err(error) => return Ok(vec![format!("Kafka does not say which rights it grants: {error}")]),
        };
        let needed: Vec<_> = needed.iter().filter(|right| lacking.contains(right)).map(Right::to_string).collect();
        if !needed.is_empty() {
            return Err(Error(format!("Kafka's ACLs do not grant {}", needed.join(", or "))));
        }
        useful.retain(|(right, _)| lacking.contains(right));
        Ok(useful
            .iter()
            .map(|(right, purpose)| format!("Kafka's ACLs do not grant {right}, which {purpose}"))
            .collect())
    }

    fn replicas(&self, topic: &str, brokers: usize) -> Result<Option<String>, Error> {
        let metadata = self.producer.ask(topic, |client| client.fetch_metadata(Some(topic), REQUEST_TIMEOUT))?;
        let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
        let (fewest, wanted) = (partitions.map(|part| part.replicas().len()).min(), brokers.min(REPLICAS as usize));
        Ok(fewest.filter(|fewest| *fewest < wanted).map(|fewest| {
            format!(
                "the topic {topic:?} has a replication factor of {fewest} on {brokers} brokers, so its records can be \
                 lost with a broker; give it {wanted} replicas"
            )
        }))
    }

    fn settings(&self, topic: OwnTopic) -> Vec<String> {
        let (name, options) = (topic.name, AdminOptions::new().request_timeout(Some(FIRST_REQUEST_TIMEOUT)));
        let wanted = [ResourceSpecifier::Topic(name)];
        let asking = self.admin.describe_configs(&wanted, &options);
        let described = Handle::current().block_on(asking).ok().and_then(|mut all| all.pop()?.ok());
        // A refusal comes as a topic without settings.
        let Some(described) = described.filter(|described| !described.entries.is_empty()) else {
            return vec![format!("the settings of the topic {name:?} are unchecked; that needs DescribeConfigs on it")];
        };
        let text = |setting| described.get(setting)?.value.as_deref();
        let number = |setting| text(setting)?.parse().ok();
        let mut warnings = topic.shortfalls(&TopicSettings {
            record_bytes: number("max.message.bytes"),
            retention_ms: number("retention.ms"),
            retention_bytes: number("retention.bytes"),
        });
        if text("cleanup.policy").is_some_and(|policy| policy.contains("compact")) {
            warnings.push(format!(
                "the topic {name:?} is compacted, which deletes all but the last record of each key; \
                 set cleanup.policy=delete"
            ));
        }
        warnings
    }
}

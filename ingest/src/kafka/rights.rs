//! The rights that Centrifuge needs of Kafka, and which of them it lacks.

use centrifuge_schemas::route::Route;
use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::error::KafkaResult;

use super::KafkaOptions;
use super::describe::{self, Operation, Question};
use super::topics::REQUEST_TIMEOUT;

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Right {
    #[display("Read on the topic {_0:?}")]
    ReadTopic(String),
    #[display("Write on the topic {_0:?}")]
    WriteTopic(String),
    #[display("Read on the group {_0:?}")]
    ReadGroup(String),
    #[display("Describe on the group {_0:?}")]
    DescribeGroup(String),
}

impl Right {
    /// What it takes to read the jobs topic and the routed ones.
    pub fn to_consume(options: &KafkaOptions, routes: &[Route]) -> Vec<Self> {
        let topics = [options.topic.clone()].into_iter().chain(routes.iter().map(|route| route.topic.to_string()));
        topics.map(Self::ReadTopic).chain([Self::ReadGroup(options.group.clone())]).collect()
    }

    pub fn topic(&self) -> Option<&str> {
        match self {
            Self::ReadTopic(topic) | Self::WriteTopic(topic) => Some(topic),
            Self::ReadGroup(_) | Self::DescribeGroup(_) => None,
        }
    }

    fn operation(&self) -> Operation {
        match self {
            Self::ReadTopic(_) | Self::ReadGroup(_) => Operation::RD_KAFKA_ACL_OPERATION_READ,
            Self::WriteTopic(_) => Operation::RD_KAFKA_ACL_OPERATION_WRITE,
            Self::DescribeGroup(_) => Operation::RD_KAFKA_ACL_OPERATION_DESCRIBE,
        }
    }
}

/// Those of `wanted` that Kafka says this client lacks. Asking uses none of them. It blocks.
pub fn lacking<C: ClientContext>(client: &Client<C>, wanted: &[Right]) -> KafkaResult<Vec<Right>> {
    let mut names: Vec<_> = wanted.iter().filter_map(Right::topic).collect();
    names.sort_unstable();
    names.dedup();
    let (topics, mut lacking) = (describe::topics(client, &names, Question::Rights, REQUEST_TIMEOUT)?, Vec::new());
    for right in wanted {
        let granted = match right {
            Right::ReadGroup(group) | Right::DescribeGroup(group) => {
                describe::group_rights(client, group, REQUEST_TIMEOUT)?
            }
            Right::ReadTopic(name) | Right::WriteTopic(name) => {
                topics.iter().find(|topic| topic.name == *name).and_then(|topic| topic.rights.clone())
            }
        };
        if granted.is_some_and(|granted| !granted.contains(&right.operation())) {
            lacking.push(right.clone());
        }
    }
    Ok(lacking)
}

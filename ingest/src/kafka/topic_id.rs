//! The ids that tell topics from earlier ones of the same name.

use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::error::KafkaResult;

use super::describe::{self, Question, TopicId};

const TIMEOUT: Duration = Duration::from_secs(2);

/// Keeps to one broker while it answers. Brokers learn of a new topic one by one, so several would contradict each other.
#[derive(Default)]
pub struct TopicIds {
    broker: Mutex<Option<i32>>,
}

impl TopicIds {
    /// Leaves out the topics that do not exist, and all of a broker that is older than Kafka 2.8. It blocks.
    pub fn read<C: ClientContext>(&self, client: &Client<C>, topics: &[&str]) -> KafkaResult<Vec<(String, TopicId)>> {
        if topics.is_empty() {
            return Ok(Vec::new());
        }
        let known = *self.broker.lock();
        let Some(broker) = known.map_or_else(|| leader(client, topics), |broker| Ok(Some(broker)))? else {
            return Ok(Vec::new());
        };
        let described = describe::topics(client, topics, Question::Ids(broker), TIMEOUT);
        *self.broker.lock() = described.is_ok().then_some(broker);
        Ok(described?.into_iter().filter_map(|topic| Some((topic.name, topic.id?))).collect())
    }
}

/// A broker that leads a partition of one of the topics, and so is up.
fn leader<C: ClientContext>(client: &Client<C>, topics: &[&str]) -> KafkaResult<Option<i32>> {
    for topic in topics {
        let metadata = client.fetch_metadata(Some(topic), TIMEOUT)?;
        let mut leaders = metadata.topics().iter().flat_map(|topic| topic.partitions()).map(|part| part.leader());
        if let Some(leader) = leaders.find(|leader| *leader >= 0) {
            return Ok(Some(leader));
        }
    }
    Ok(None)
}

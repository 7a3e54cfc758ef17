//! The id that tells a topic from an earlier one of the same name. rdkafka has no call for it.

use std::ffi::{CStr, CString};
use std::slice;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::bindings as native;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};

const PATIENCE_MS: u16 = 2_000;

pub type TopicId = (i64, i64);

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
        let ids = describe(client, broker, topics);
        *self.broker.lock() = ids.is_ok().then_some(broker);
        ids
    }
}

/// A broker that leads a partition of one of the topics, and so is up.
fn leader<C: ClientContext>(client: &Client<C>, topics: &[&str]) -> KafkaResult<Option<i32>> {
    for topic in topics {
        let metadata = client.fetch_metadata(Some(topic), Duration::from_millis(PATIENCE_MS.into()))?;
        let mut leaders = metadata.topics().iter().flat_map(|topic| topic.partitions()).map(|part| part.leader());
        if let Some(leader) = leaders.find(|leader| *leader >= 0) {
            return Ok(Some(leader));
        }
    }
    Ok(None)
}

#[expect(unsafe_code, reason = "librdkafka's DescribeTopics has no safe wrapper")]
fn describe<C: ClientContext>(client: &Client<C>, broker: i32, topics: &[&str]) -> KafkaResult<Vec<(String, TopicId)>> {
    let names = topics.iter().copied().map(CString::new).collect::<Result<Vec<_>, _>>()?;
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let mut complaint = [0; 128];
    // SAFETY: the client outlives the call. The request copies the names and the options, and holds its own reference
    // to the queue. Whatever is made here is destroyed once, and the event only after `described` has copied from it.
    unsafe {
        let client = client.native_ptr();
        let queue = native::rd_kafka_queue_new(client);
        let wanted = native::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let options =
            native::rd_kafka_AdminOptions_new(client, native::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        let (complaint, room) = (complaint.as_mut_ptr(), complaint.len());
        native::rd_kafka_AdminOptions_set_request_timeout(options, PATIENCE_MS.into(), complaint, room);
        native::rd_kafka_AdminOptions_set_broker(options, broker, complaint, room);
        native::rd_kafka_DescribeTopics(client, wanted, options, queue);
        let event = native::rd_kafka_queue_poll(queue, (2 * PATIENCE_MS).into());
        let outcome = match event.is_null() {
            true => Err(RDKafkaErrorCode::OperationTimedOut),
            false => described(event),
        };
        native::rd_kafka_event_destroy(event);
        native::rd_kafka_AdminOptions_destroy(options);
        native::rd_kafka_TopicCollection_destroy(wanted);
        native::rd_kafka_queue_destroy(queue);
        outcome.map_err(KafkaError::MetadataFetch)
    }
}

/// # Safety
/// `event` is the live result of a DescribeTopics request.
#[expect(unsafe_code, reason = "librdkafka's DescribeTopics has no safe wrapper")]
unsafe fn described(event: *mut native::rd_kafka_event_t) -> Result<Vec<(String, TopicId)>, RDKafkaErrorCode> {
    let (mut count, mut found) = (0, Vec::new());
    // SAFETY: the event owns the list of `count` descriptions, their names and their ids.
    unsafe {
        match native::rd_kafka_event_error(event).into() {
            RDKafkaErrorCode::NoError => {}
            code => return Err(code),
        }
        let result = native::rd_kafka_event_DescribeTopics_result(event);
        let list = native::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        let topics = if count == 0 { &[] } else { slice::from_raw_parts(list, count) };
        for &topic in topics {
            if topic.is_null() || !native::rd_kafka_TopicDescription_error(topic).is_null() {
                continue;
            }
            let id = native::rd_kafka_TopicDescription_topic_id(topic);
            let id =
                (native::rd_kafka_Uuid_most_significant_bits(id), native::rd_kafka_Uuid_least_significant_bits(id));
            let name = CStr::from_ptr(native::rd_kafka_TopicDescription_name(topic)).to_string_lossy();
            found.extend((id != (0, 0)).then(|| (name.into_owned(), id)));
        }
    }
    Ok(found)
}

//! What Kafka says of a topic or a group: its id, and this client's rights to it. rdkafka has no call for either.
//! These calls block.

#![expect(unsafe_code, reason = "librdkafka's DescribeTopics and DescribeConsumerGroups have no safe wrapper")]

use std::ffi::{CStr, CString, c_int};
use std::slice;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings::{self as native, rd_kafka_admin_op_t as Request};
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};

pub type Operation = native::rd_kafka_AclOperation_t;
/// Tells a topic from an earlier one of the same name.
pub type TopicId = (i64, i64);

#[derive(Clone, Copy)]
pub enum Question {
    /// Asks this broker.
    Ids(i32),
    Rights,
}

pub struct Description {
    pub name: String,
    /// Only of a topic that exists, and from Kafka 2.8.
    pub id: Option<TopicId>,
    /// `None` if Kafka does not say, as for a topic that does not exist.
    pub rights: Option<Vec<Operation>>,
}

pub fn topics<C: ClientContext>(
    client: &Client<C>,
    topics: &[&str],
    question: Question,
    timeout: Duration,
) -> KafkaResult<Vec<Description>> {
    let names = topics.iter().copied().map(CString::new).collect::<Result<Vec<_>, _>>()?;
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: the request copies the names. The event owns the descriptions, and whatever they point to.
    unsafe {
        let send = |options, queue| {
            let wanted = native::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
            native::rd_kafka_DescribeTopics(client.native_ptr(), wanted, options, queue);
            native::rd_kafka_TopicCollection_destroy(wanted);
        };
        let describe = |topic: *const native::rd_kafka_TopicDescription_t| {
            let (error, id) =
                (native::rd_kafka_TopicDescription_error(topic), native::rd_kafka_TopicDescription_topic_id(topic));
            let id =
                (native::rd_kafka_Uuid_most_significant_bits(id), native::rd_kafka_Uuid_least_significant_bits(id));
            Description {
                name: CStr::from_ptr(native::rd_kafka_TopicDescription_name(topic)).to_string_lossy().into_owned(),
                id: (error.is_null() && id != (0, 0)).then_some(id),
                rights: rights(error, |count| native::rd_kafka_TopicDescription_authorized_operations(topic, count)),
            }
        };
        ask(client, Request::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, question, timeout, send, |event| {
            let result = native::rd_kafka_event_DescribeTopics_result(event);
            let found = copy(|count| native::rd_kafka_DescribeTopics_result_topics(result, count).cast_const());
            found.into_iter().flatten().filter(|topic| !topic.is_null()).map(describe).collect()
        })
    }
}

/// `None` if Kafka does not say.
pub fn group_rights<C: ClientContext>(
    client: &Client<C>,
    group: &str,
    timeout: Duration,
) -> KafkaResult<Option<Vec<Operation>>> {
    let name = CString::new(group)?;
    // SAFETY: the request copies the name. The event owns the description, and whatever it points to.
    unsafe {
        let send = |options, queue| {
            native::rd_kafka_DescribeConsumerGroups(
                client.native_ptr(),
                [name.as_ptr()].as_mut_ptr(),
                1,
                options,
                queue,
            );
        };
        ask(client, Request::RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS, Question::Rights, timeout, send, |event| {
            let result = native::rd_kafka_event_DescribeConsumerGroups_result(event);
            let found = copy(|count| native::rd_kafka_DescribeConsumerGroups_result_groups(result, count).cast_const());
            let group = *found?.first()?;
            rights(native::rd_kafka_ConsumerGroupDescription_error(group), |count| {
                native::rd_kafka_ConsumerGroupDescription_authorized_operations(group, count)
            })
        })
    }
}

/// `send` gets the request's options and the queue for its result, and `read` the event of a request that succeeded.
fn ask<C: ClientContext, T>(
    client: &Client<C>,
    request: Request,
    question: Question,
    timeout: Duration,
    send: impl FnOnce(*const native::rd_kafka_AdminOptions_t, *mut native::rd_kafka_queue_t),
    read: impl FnOnce(*mut native::rd_kafka_event_t) -> T,
) -> KafkaResult<T> {
    let (timeout_ms, mut complaint) = (timeout.as_millis() as c_int, [0; 128]);
    // SAFETY: the client outlives the call. The request copies the options, and holds its own reference to the queue.
    // Whatever is made here is destroyed once, and the event only after `read` has copied from it.
    unsafe {
        let queue = native::rd_kafka_queue_new(client.native_ptr());
        let options = native::rd_kafka_AdminOptions_new(client.native_ptr(), request);
        let (complaint, room) = (complaint.as_mut_ptr(), complaint.len());
        native::rd_kafka_AdminOptions_set_request_timeout(options, timeout_ms, complaint, room);
        match question {
            Question::Ids(broker) => _ = native::rd_kafka_AdminOptions_set_broker(options, broker, complaint, room),
            Question::Rights => _ = native::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1),
        }
        send(options, queue);
        let event = native::rd_kafka_queue_poll(queue, 2 * timeout_ms);
        let code = match event.is_null() {
            true => RDKafkaErrorCode::OperationTimedOut,
            false => native::rd_kafka_event_error(event).into(),
        };
        let outcome = (code == RDKafkaErrorCode::NoError).then(|| read(event));
        native::rd_kafka_event_destroy(event);
        native::rd_kafka_AdminOptions_destroy(options);
        native::rd_kafka_queue_destroy(queue);
        outcome.ok_or(KafkaError::MetadataFetch(code))
    }
}

/// A client that may not even describe something has no right to it.
///
/// # Safety
/// `error` is null or live, and `list` is fit for [`copy`].
unsafe fn rights(
    error: *const native::rd_kafka_error_t,
    list: impl FnOnce(&mut usize) -> *const Operation,
) -> Option<Vec<Operation>> {
    use RDKafkaErrorCode::{GroupAuthorizationFailed, TopicAuthorizationFailed};
    // SAFETY: the caller's promise.
    unsafe {
        if error.is_null() {
            return copy(list);
        }
        let code: RDKafkaErrorCode = native::rd_kafka_error_code(error).into();
        matches!(code, TopicAuthorizationFailed | GroupAuthorizationFailed).then(Vec::new)
    }
}

/// # Safety
/// `list` returns null or a live array, whose length it stores in its argument.
unsafe fn copy<T: Copy>(list: impl FnOnce(&mut usize) -> *const T) -> Option<Vec<T>> {
    let mut count = 0;
    let first = list(&mut count);
    // SAFETY: the caller's promise.
    (!first.is_null()).then(|| unsafe { slice::from_raw_parts(first, count) }.to_vec())
}

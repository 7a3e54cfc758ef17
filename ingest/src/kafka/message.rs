//! librdkafka's messages as records.

use std::ffi::CStr;
use std::{ptr, slice};

use centrifuge_schemas::Name;
use centrifuge_schemas::form::{Header, Record};
use rdkafka::Message;
use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as FOUND;

pub fn with_record<T>(topic: &Name, message: &BorrowedMessage, read: impl FnOnce(Record) -> T) -> T {
    read(Record {
        topic,
        partition: message.partition(),
        offset: message.offset(),
        timestamp: message.timestamp().to_millis().unwrap_or(0),
        key: message.key(),
        value: message.payload(),
        headers: &headers(message),
    })
}

#[expect(unsafe_code, reason = "rdkafka's own accessor panics on a name that is not UTF-8")]
fn headers<'a>(message: &'a BorrowedMessage) -> Vec<Header<'a>> {
    let (mut list, mut headers) = (ptr::null_mut(), Vec::new());
    let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
    // SAFETY: the message owns the list, its NUL-terminated names and its values of `size` bytes, and nothing changes
    // or frees them while it is borrowed. Each pointer is read only after the call that sets it has succeeded.
    unsafe {
        if rd_kafka_message_headers(message.ptr(), &mut list) == FOUND {
            while rd_kafka_header_get_all(list, headers.len(), &mut name, &mut value, &mut size) == FOUND {
                let value = (!value.is_null()).then(|| slice::from_raw_parts(value.cast(), size));
                headers.push((CStr::from_ptr(name).to_bytes(), value));
            }
        }
    }
    headers
}

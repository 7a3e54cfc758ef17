//! A client's first OAUTHBEARER token. librdkafka asks for tokens only while a client is polled, and those that make a
//! few requests and end never are.

use std::ffi::CString;
use std::ptr;

use rdkafka::ClientContext;
use rdkafka::admin::AdminClient;
use rdkafka::bindings::rd_kafka_oauthbearer_set_token;
use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, StreamConsumer};
use rdkafka::producer::{FutureProducer, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as SET;

pub trait SignIn {
    /// It blocks. A client that is polled from the start needs nothing.
    fn sign_in(&self) {}
}

impl<C: ClientContext> SignIn for AdminClient<C> {
    fn sign_in(&self) {
        set_token(self.inner());
    }
}

impl<C: ConsumerContext> SignIn for BaseConsumer<C> {
    fn sign_in(&self) {
        set_token(self.client());
    }
}

impl<C: ConsumerContext> SignIn for StreamConsumer<C> {}
impl<C: ClientContext> SignIn for FutureProducer<C> {}
impl<C: ProducerContext> SignIn for ThreadedProducer<C> {}

/// Without a token the client's requests fail, and its context has noted why.
#[expect(unsafe_code, reason = "rdkafka sets a token only when librdkafka has asked for one")]
fn set_token<C: ClientContext>(client: &Client<C>) {
    let Ok(token) = client.context().generate_oauth_token(None) else { return };
    let (Ok(value), Ok(principal)) = (CString::new(token.token), CString::new(token.principal_name)) else { return };
    let mut cause = [0_u8; 256];
    // SAFETY: the client is alive, librdkafka copies both strings, and it writes no more than the buffer's length.
    let code = unsafe {
        let (value, principal, buffer) = (value.as_ptr(), principal.as_ptr(), cause.as_mut_ptr().cast());
        rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            value,
            token.lifetime_ms,
            principal,
            ptr::null_mut(),
            0,
            buffer,
            cause.len(),
        )
    };
    if code != SET {
        tracing::warn!("Kafka's client takes no token: {}", String::from_utf8_lossy(&cause).trim_end_matches('\0'));
    }
}

//! Acknowledgements of many records at once. A future for each would copy its record and wake a task.

use rdkafka::ClientContext;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::producer::{DeliveryResult, ProducerContext};
use tokio::sync::mpsc::UnboundedSender;

use super::Context;

/// By each record's index. The channel closes when every record has been reported on.
pub type Failures = UnboundedSender<(usize, KafkaError)>;

pub struct Receipt(usize, Failures);

impl Receipt {
    pub fn new(index: usize, failures: &Failures) -> Box<Self> {
        Box::new(Self(index, failures.clone()))
    }

    pub fn fail(&self, error: KafkaError) {
        // A writer that has stopped waiting has taken all its records as failed.
        drop(self.1.send((self.0, error)));
    }
}

pub struct Receipts(pub Context);

impl AsRef<Context> for Receipts {
    fn as_ref(&self) -> &Context {
        &self.0
    }
}

impl ClientContext for Receipts {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        self.as_ref().generate_oauth_token(config)
    }

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.0.log(level, facility, message);
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

impl ProducerContext for Receipts {
    type DeliveryOpaque = Box<Receipt>;

    fn delivery(&self, result: &DeliveryResult<'_>, receipt: Box<Receipt>) {
        if let Err((error, _)) = result {
            receipt.fail(error.clone());
        }
    }
}

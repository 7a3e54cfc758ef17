//! What librdkafka reports on the side. It repeats itself many times a second while a broker is away.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

/// Lets a lasting problem be logged now and then.
#[derive(Default)]
pub struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    const EVERY: Duration = Duration::from_secs(30);

    pub fn due(&self) -> bool {
        let mut last = self.0.lock();
        let due = last.is_none_or(|last| last.elapsed() >= Self::EVERY);
        if due {
            *last = Some(Instant::now());
        }
        due
    }
}

/// Keeps a client's latest complaint, because a call that fails says only that it timed out.
#[derive(Clone, Default)]
pub struct Context(Arc<Mutex<Option<(Instant, String)>>>);

impl Context {
    /// librdkafka repeats a complaint at least this often while it holds.
    const FRESH: Duration = Duration::from_secs(60);

    /// `error`, with what lies behind it.
    pub fn explain(&self, error: &KafkaError) -> String {
        let error = error.rdkafka_error_code().map_or_else(|| error.to_string(), |code| code.to_string());
        match self.complaint() {
            Some(cause) => format!("{error}: {cause}"),
            None => error,
        }
    }

    pub fn complaint(&self) -> Option<String> {
        self.0.lock().as_ref().filter(|(at, _)| at.elapsed() < Self::FRESH).map(|(_, cause)| cause.clone())
    }
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        match (level, facility) {
            // Failures come again as errors, and one set of properties serves consumers and producers alike.
            (_, "FAIL" | "CONFWARN")
            | (RDKafkaLogLevel::Notice | RDKafkaLogLevel::Info | RDKafkaLogLevel::Debug, _) => {
                tracing::debug!(facility, "{message}");
            }
            _ => tracing::warn!(facility, "Kafka client: {message}"),
        }
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(%error, "{reason}");
        let uninformative = [RDKafkaErrorCode::AllBrokersDown, RDKafkaErrorCode::PartitionEOF];
        if !error.rdkafka_error_code().is_some_and(|code| uninformative.contains(&code)) {
            *self.0.lock() = Some((Instant::now(), reason.to_owned()));
        }
    }
}

impl ConsumerContext for Context {}

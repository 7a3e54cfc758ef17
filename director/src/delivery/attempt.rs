//! An attempt, and what comes of it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use centrifuge_schemas::settings::{Delivery, Settings, Timing};
use centrifuge_schemas::{Job, TraceContext};
use http::{Method, StatusCode};

/// Makes attempts. It is a trait so that a simulation can stand in for the network.
#[async_trait]
pub trait Transport: Send + Sync {
    /// Ends within the job's timeout.
    async fn deliver(&self, attempt: Attempt) -> Outcome;
}

#[derive(Clone)]
pub struct Attempt {
    pub job: Arc<Job>,
    /// From 1.
    pub number: u32,
    pub settings: Arc<Settings>,
    /// What the endpoint gets as `traceparent`.
    pub trace: Option<TraceContext>,
}

impl Attempt {
    pub fn timing(&self) -> Timing {
        self.settings.delivery(&self.job.queue.destination).timing.with(&self.job.overrides)
    }

    pub fn method(&self) -> Method {
        let configured = || self.settings.destination(&self.job.queue.destination)?.method.clone();
        self.job.method.clone().or_else(configured).unwrap_or(Method::POST)
    }

    /// It may hold a secret.
    pub fn url(&self) -> Option<&str> {
        let configured = || self.settings.destination(&self.job.queue.destination)?.url.as_deref();
        self.job.endpoint.as_deref().or_else(configured)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    Succeeded,
    #[default]
    Retry,
    Refused,
    Blocked,
}

/// Why an attempt got no reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Timeout,
    Dns,
    Connection,
    Tls,
    Blocked,
    /// The settings do not allow a request to be made.
    Config,
}

impl Failure {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::Dns => "dns",
            Self::Connection => "connection",
            Self::Tls => "tls",
            Self::Blocked => "blocked",
            Self::Config => "config",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub verdict: Verdict,
    pub status: Option<u16>,
    pub failure: Option<Failure>,
    /// Set unless it succeeded. Like `excerpt`, it holds no secret.
    pub error: Option<String>,
    pub excerpt: Option<String>,
    pub retry_after: Option<Duration>,
    /// Until the reply's head.
    pub latency: Duration,
    /// How long the attempt waited for a core before it began.
    pub queued: Duration,
}

impl Outcome {
    /// What a status means by default.
    pub fn from_status(status: u16) -> Self {
        Self::judge(status, &Delivery::default())
    }

    pub(super) fn judge(status: u16, delivery: &Delivery) -> Self {
        let verdict = match status {
            200..=299 => Verdict::Succeeded,
            _ if delivery.discard_statuses.contains(&status) => Verdict::Refused,
            _ if delivery.retry_statuses.contains(&status) => Verdict::Retry,
            408 | 429 => Verdict::Retry,
            300..=499 => Verdict::Refused,
            _ => Verdict::Retry,
        };
        let error = (verdict != Verdict::Succeeded).then(|| {
            let phrase = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
            let phrase = phrase.map(|phrase| format!(" {phrase}")).unwrap_or_default();
            let note = if (300..400).contains(&status) { "; redirects are not followed" } else { "" };
            format!("the endpoint answered {status}{phrase}{note}")
        });
        Self { verdict, status: Some(status), error, ..Self::default() }
    }

    pub(super) fn from_config(error: impl ToString) -> Self {
        Self::from_failure(Failure::Config, error.to_string())
    }

    pub fn from_failure(failure: Failure, error: String) -> Self {
        let verdict = if failure == Failure::Blocked { Verdict::Blocked } else { Verdict::Retry };
        Self { verdict, failure: Some(failure), error: Some(error), ..Self::default() }
    }
}

//! An attempt, and what comes of it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use centrifuge_schemas::guard::{BLOCKED_FOR_SOURCES, Blocked};
use centrifuge_schemas::pair::LoadedPair;
use centrifuge_schemas::settings::{Settings, Timing};
use centrifuge_schemas::{Job, Target, TraceContext, relative};
use http::{Method, StatusCode};

use crate::JobDbLease;

/// Makes attempts. It is a trait so that a simulation can stand in for the network.
#[async_trait]
pub trait Transport: Send + Sync {
    /// Ends within the job's timeout.
    async fn deliver(&self, attempt: Attempt) -> Outcome;
}

#[derive(Clone)]
pub struct Attempt {
    /// For a batch, one that stands for all of its jobs.
    pub job: Arc<Job>,
    /// From 1.
    pub number: u32,
    pub settings: Arc<Settings>,
    pub pair: Option<Arc<LoadedPair>>,
    /// What the endpoint gets as `traceparent`.
    pub trace: Option<TraceContext>,
    /// For an ordered job: no byte of it may be sent once this has lapsed.
    pub lease: Option<JobDbLease>,
}

impl Attempt {
    pub fn target(&self) -> Target<'_> {
        let pair = self.pair.as_ref().and_then(|loaded| loaded.settings.as_ref());
        Target::new(&self.settings, &self.job.queue.destination, pair)
    }

    pub fn timing(&self) -> Timing {
        self.target().timing().with(&self.job.overrides)
    }

    pub fn method(&self) -> Method {
        self.job.method.as_ref().or_else(|| self.target().method()).cloned().unwrap_or(Method::POST)
    }

    /// Without the job's [`Self::path`]. It may hold a secret.
    pub fn url(&self) -> Option<&str> {
        self.own_url().or_else(|| self.target().url())
    }

    pub(super) fn own_url(&self) -> Option<&str> {
        self.job.endpoint.as_deref().filter(|endpoint| !relative::is_relative(endpoint))
    }

    /// The job's endpoint, if that is relative.
    pub fn path(&self) -> Option<&str> {
        self.job.endpoint.as_deref().filter(|endpoint| relative::is_relative(endpoint))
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
    /// There is no OAuth2 token to be had.
    Token,
    /// The proxy gives no tunnel. Whether the endpoint is at fault cannot be told.
    Proxy,
    /// The settings do not allow a request to be made.
    Config,
    /// Nothing was sent. It tells nothing of the endpoint, and the job goes back to its queue.
    Lease,
}

impl Failure {
    /// Whether something on the way failed, so that the attempt does not count against `max_attempts`.
    pub fn is_on_the_way(self) -> bool {
        matches!(self, Self::Token | Self::Proxy)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::Dns => "dns",
            Self::Connection => "connection",
            Self::Tls => "tls",
            Self::Blocked => "blocked",
            Self::Token => "token",
            Self::Proxy => "proxy",
            Self::Config => "config",
            Self::Lease => "lease",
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
        Self::judge(status, || None)
    }

    /// `retries` is what the settings say of the status.
    pub(super) fn judge(status: u16, retries: impl FnOnce() -> Option<bool>) -> Self {
        let verdict = match status {
            200..=299 => Verdict::Succeeded,
            _ if retries().unwrap_or(matches!(status, 408 | 429) || !(300..=499).contains(&status)) => Verdict::Retry,
            _ => Verdict::Refused,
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

    /// `is_own` is whether the URL is a source's own.
    pub(super) fn from_blocked(blocked: &Blocked, is_own: bool) -> Self {
        let error = if is_own { format!("the URL is blocked: {BLOCKED_FOR_SOURCES}") } else { blocked.to_string() };
        Self::from_failure(Failure::Blocked, error)
    }

    pub fn from_failure(failure: Failure, error: String) -> Self {
        let verdict = if failure == Failure::Blocked { Verdict::Blocked } else { Verdict::Retry };
        Self { verdict, failure: Some(failure), error: Some(error), ..Self::default() }
    }
}

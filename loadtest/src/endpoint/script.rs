//! What an endpoint's script sees, and what it may answer.

use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, Method, Uri, Version};

use crate::traffic::identify;

#[derive(Clone, Debug)]
pub struct Request {
    pub at: Instant,
    /// Which of the endpoint's ports it came to, from 0.
    pub origin: usize,
    /// Whether its connection began with a TLS handshake.
    pub tls: bool,
    pub version: Version,
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// In the record, the status that the script chose; 0 for no answer.
    pub status: u16,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// `Centrifuge-Attempt`, or 0.
    pub fn attempt(&self) -> u32 {
        self.header("centrifuge-attempt").and_then(|attempt| attempt.parse().ok()).unwrap_or(0)
    }

    pub fn batch_size(&self) -> Option<usize> {
        self.header("centrifuge-batch-size")?.parse().ok()
    }

    /// The number of a generated job.
    pub fn job(&self) -> Option<u64> {
        identify(&self.body).map(|(number, _)| number)
    }

    /// The source of a generated job.
    pub fn source(&self) -> Option<&str> {
        identify(&self.body).map(|(_, source)| source)
    }
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub(super) action: Action,
    pub(super) delay: Duration,
    pub(super) headers: Vec<(String, String)>,
    pub(super) body: Bytes,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    Answer(u16),
    Hang,
    Close,
}

impl Reply {
    fn new(action: Action) -> Self {
        Self { action, delay: Duration::ZERO, headers: Vec::new(), body: Bytes::new() }
    }

    pub fn ok() -> Self {
        Self::status(200)
    }

    pub fn status(status: u16) -> Self {
        Self::new(Action::Answer(status))
    }

    /// Never answers, and holds the connection until the caller gives up.
    pub fn hang() -> Self {
        Self::new(Action::Hang)
    }

    /// Closes the connection without an answer.
    pub fn close() -> Self {
        Self::new(Action::Close)
    }

    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.push((name.to_owned(), value.into()));
        self
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Waits first. The request is recorded when it arrives.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    pub(super) fn status_sent(&self) -> u16 {
        match self.action {
            Action::Answer(status) => status,
            Action::Hang | Action::Close => 0,
        }
    }
}

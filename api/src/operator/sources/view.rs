//! Pairs as the API takes and shows them.

use std::collections::BTreeMap;

use centrifuge_schemas::control::QueueInfo;
use centrifuge_schemas::pair::{DisabledBy, Draft};
use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::{Name, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::operator::broadcast::Unanswered;

/// A reply masks secrets, headers' values and parts of the URL as `***`. Sent back so, they stay what they were.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct PairBody {
    /// With one, the pair is the source's own destination. Without, it lies over the config's of its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(example = "https://example.com/hook")]
    pub url: Option<String>,
    /// The events that it gets, such as `order.paid`, `order.*` or `*`.
    pub types: Vec<String>,
    pub disabled: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// Standard Webhooks secrets. A pair with a `url` and none gets one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub signing_secrets: Vec<String>,
    /// As in `[destinations.NAME]`: `method`, `endpoints`, `rate_limit`, `max_concurrency`, `timeout`, `backoff_min`,
    /// `backoff_max`, `backoff_coefficient`, `expire_after`, `max_attempts`, `retry_statuses` and `discard_statuses`.
    #[serde(flatten)]
    pub others: BTreeMap<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum PairHealth {
    Disabled,
    /// Nothing but failures, for a minute or more.
    Failing,
    /// Its latest attempt failed.
    Degraded,
    /// Its queue is idle, or this reply has not asked.
    Unknown,
    Healthy,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PairView {
    pub source: Name,
    pub name: Name,
    /// It lies over a destination of the config.
    pub shared: bool,
    /// On a shared destination, the headers that the source's own token may set.
    pub source_headers: Vec<String>,
    #[serde(flatten)]
    pub settings: PairBody,
    pub updated_at: Timestamp,
    pub health: PairHealth,
    pub failing_since: Option<Timestamp>,
    pub disabled_at: Option<Timestamp>,
    pub disabled_by: Option<DisabledBy>,
    /// Until then, a secret that was rotated out signs too.
    pub former_secrets_until: Option<Timestamp>,
    /// Only a GET has it, and only while a Director has the queue.
    pub queue: Option<QueueInfo>,
    /// Only in a list: why its encrypted settings are missing here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<String>,
    /// Only in the reply that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signing_secret: Option<String>,
    /// Only in the reply that enables a disabled pair: the body for `POST /v1/replays` that sends what it has missed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay: Option<ReplayOffer>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReplayOffer {
    pub source: Name,
    pub destination: Name,
    pub since: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PairList {
    /// By name.
    pub destinations: Vec<PairView>,
    pub total: u64,
    /// The config's destinations on which a source may set headers, with the names of those.
    pub open_destinations: BTreeMap<Name, Vec<String>>,
    pub unanswered: Vec<Unanswered>,
}

impl PairView {
    pub(super) fn new(draft: &Draft, config: &Settings) -> Self {
        let (Draft { pair, text }, now) = (draft, Timestamp::now());
        let shared = config.destinations.get(&pair.name).filter(|_| !pair.own);
        let health = match (pair.disabled, pair.failing_since) {
            (Some(_), _) => PairHealth::Disabled,
            (None, Some(_)) => PairHealth::Failing,
            (None, None) => PairHealth::Unknown,
        };
        Self {
            source: pair.source.clone(),
            name: pair.name.clone(),
            shared: !pair.own,
            source_headers: shared.map(|shared| shared.source_headers.clone()).unwrap_or_default(),
            settings: serde_json::from_value(draft.shown().into()).unwrap_or_default(),
            updated_at: pair.updated_at,
            health,
            failing_since: pair.failing_since,
            disabled_at: pair.disabled.map(|disabled| disabled.at),
            disabled_by: pair.disabled.map(|disabled| disabled.cause),
            former_secrets_until: text
                .former_secrets
                .iter()
                .map(|(_, until)| *until)
                .max()
                .filter(|until| *until > now),
            queue: None,
            unreadable: None,
            signing_secret: None,
            replay: None,
        }
    }

    pub(super) fn add_queue(&mut self, queue: &QueueInfo) {
        if self.health == PairHealth::Unknown && queue.failing {
            self.health = PairHealth::Degraded;
        } else if self.health == PairHealth::Unknown && queue.succeeding {
            self.health = PairHealth::Healthy;
        }
        self.queue = Some(queue.clone());
    }
}

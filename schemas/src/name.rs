use std::borrow::Borrow;
use std::sync::Arc;

use derive_more::{Deref, Display, From};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// The name of a source, destination or topic. It is users' text: log it with `?`, which escapes it.
#[derive(
    Clone,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
    derive_more::Debug,
    Deref,
    Display,
    From,
)]
#[debug("{_0:?}")]
#[deref(forward)]
#[from(forward)]
#[schema(value_type = String)]
pub struct Name(Arc<str>);

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// Where a queue leads. The kinds stay apart so that a host called `crm` never gets the secrets of `[destinations.crm]`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Destination {
    /// The job named it; it is looked up in the config at each attempt.
    Named(Name),
    /// The `host[:port]` of the endpoint of a job that named none. It is empty if the job has no endpoint either.
    Host(Name),
}

impl Default for Destination {
    fn default() -> Self {
        Self::Host(Name::default())
    }
}

impl Destination {
    pub fn new(name: Name, named: bool) -> Self {
        if named { Self::Named(name) } else { Self::Host(name) }
    }

    pub fn name(&self) -> &Name {
        let (Self::Named(name) | Self::Host(name)) = self;
        name
    }

    /// That of an event, which has only a type.
    pub fn is_none(&self) -> bool {
        matches!(self, Self::Host(host) if host.is_empty())
    }

    pub fn is_named(&self) -> bool {
        matches!(self, Self::Named(_))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueKey {
    pub source: Name,
    pub destination: Destination,
}

impl QueueKey {
    /// What places it among Directors and order slots. Every release must give the same.
    pub fn digest(&self) -> u64 {
        xxh3_64_with_seed(self.destination.name().as_bytes(), xxh3_64(self.source.as_bytes()))
    }
}

/// The queues of a source, of a destination, or of both.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
pub struct Selector {
    pub source: Option<Name>,
    pub destination: Option<Name>,
}

impl Selector {
    /// Every selector that names something and matches `queue`.
    pub fn covering(queue: &QueueKey) -> [Self; 3] {
        let (source, destination) = (Some(queue.source.clone()), Some(queue.destination.name().clone()));
        [
            Self { source: source.clone(), destination: None },
            Self { source: None, destination: destination.clone() },
            Self { source, destination },
        ]
    }

    pub fn matches(&self, queue: &QueueKey) -> bool {
        self.source.as_ref().is_none_or(|source| *source == queue.source)
            && self.destination.as_ref().is_none_or(|name| name == queue.destination.name())
    }
}

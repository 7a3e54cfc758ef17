//! A pair: one source's settings for one destination. They are kept in the catalog, and come through the API.
//!
//! A pair with a `url` is the whole destination. One without lies over the config's destination of its name.

mod edit;
mod event;
mod table;
mod text;
mod types;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::edit::{Draft, Edit, Editor, Refusal};
pub use self::event::{PairEvent, PairEventKind};
pub use self::table::{SourceChange, SourceTable};
pub use self::text::{PairSettings, PairText};
pub use self::types::{TEST_EVENT_TYPE, TypePattern, event_type};
use crate::{Destination, Name, QueueKey, Timestamp};

/// What is stored of a pair in plain text. It is all that fan-out needs, so an ingest needs no key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub source: Name,
    pub name: Name,
    /// It has a `url`. That is fixed when it is made.
    pub own: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub types: Vec<TypePattern>,
    /// Of the last change through the API.
    pub updated_at: Timestamp,
    /// Every attempt since then has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failing_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disabled: Option<Disabled>,
    /// A removed pair is remembered, without its settings, so that its jobs are archived and not sent some other way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removed_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disabled {
    pub at: Timestamp,
    pub cause: DisabledBy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DisabledBy {
    /// Through the API.
    Request,
    /// Its endpoint answered 410.
    Gone,
    /// Nothing but failures for `delivery.disable_after`.
    Failures,
}

impl Pair {
    pub fn is_removed(&self) -> bool {
        self.removed_at.is_some()
    }

    /// A disabled pair still wants its events: they wait in the archive.
    pub fn wants(&self, event_type: &str) -> bool {
        self.types.iter().any(|pattern| pattern.matches(event_type))
    }

    pub fn queue(&self) -> QueueKey {
        QueueKey { source: self.source.clone(), destination: Destination::Named(self.name.clone()) }
    }
}

/// A pair as a running process has it.
#[derive(Debug, PartialEq)]
pub struct LoadedPair {
    pub pair: Pair,
    /// `None` if the pair is removed, or this process has not decrypted them.
    pub settings: Option<PairSettings>,
}

//! What the outcomes topic is told of a pair. `destination_event.schema.json` describes it.

use serde::{Deserialize, Serialize};

use super::{DisabledBy, Pair};
use crate::{JobId, Name, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PairEventKind {
    #[serde(rename = "destination.failing")]
    Failing,
    #[serde(rename = "destination.recovered")]
    Recovered,
    #[serde(rename = "destination.disabled")]
    Disabled,
}

/// It has no URL, header or reply, since such events end up in alerts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PairEvent {
    pub event: PairEventKind,
    /// The same on an event that is repeated after a fault.
    pub id: JobId,
    pub source: Name,
    pub destination: Name,
    pub at: Timestamp,
    pub failing_since: Option<Timestamp>,
    pub cause: Option<DisabledBy>,
    pub last_status: Option<u16>,
}

impl PairEvent {
    pub fn new(event: PairEventKind, pair: &Pair, last_status: Option<u16>, at: Timestamp) -> Self {
        // Ids ascend with the time, which is the order in which events are published.
        let names = xxhash_rust::xxh3::xxh3_64(format!("{:?}{:?}{event:?}", pair.source, pair.name).as_bytes());
        let unique = (u128::from(at.as_micros().unsigned_abs()) << 64) | u128::from(names);
        Self {
            event,
            id: JobId::new(at, unique.to_be_bytes()),
            source: pair.source.clone(),
            destination: pair.name.clone(),
            at,
            failing_since: pair.failing_since,
            cause: pair.disabled.map(|disabled| disabled.cause),
            last_status,
        }
    }
}

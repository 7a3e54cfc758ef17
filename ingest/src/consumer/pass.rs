//! A *pass* over a partition: from a start, through any faults and rebalances, until its offset is set from outside.
//!
//! Within a pass, an ordered record that is read again is a repeat, and Directors drop it. One who sets the offset back
//! wants the records sent again. So the pass is committed with each offset, where Kafka's tools leave nothing.

use centrifuge_schemas::form::Record;
use centrifuge_schemas::order::{Arrival, Position};
use centrifuge_schemas::{Job, Timestamp};
use serde::{Deserialize, Serialize};

/// What is committed with an offset, as its metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    #[serde(rename = "centrifuge_pass")]
    pub pass: Pass,
    /// It is there while ordered jobs hold the offset back, so that the next reader repeats none of the others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unordered: Option<Stored>,
}

/// The records before an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    pub before: i64,
    /// None of them has a later one. A broker that has lost records gives their offsets to newer ones.
    pub timestamp: i64,
}

impl Progress {
    pub fn from_metadata(metadata: &str) -> Option<Self> {
        serde_json::from_str(metadata).ok()
    }

    pub fn metadata(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

/// When it began, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pass(i64);

impl Pass {
    pub fn begin() -> Self {
        Self(Timestamp::now().as_micros())
    }

    /// Gives an ordered job its position. If an earlier pass may have read its record, it gets another id too: a JobDB
    /// that still has the last jobs of its key would drop those, and take the first.
    pub fn place(self, job: &mut Job, record: &Record) {
        let Some(order) = &mut job.order else { return };
        let stream = record.partition_hash() ^ self.0.cast_unsigned();
        order.arrival = Arrival::Stream(Position { stream, offset: record.offset });
        if record.timestamp < self.0 / 1000 {
            job.id = job.id.with_digest(job.id.digest() ^ stream);
        }
    }
}

//! An object's key: `history/v1/date=YYYY-MM-DD/hour=HH/KSUID.parquet`.

use std::time::Duration;

use centrifuge_schemas::archive::hour_folder;
use centrifuge_schemas::{JobId, Timestamp};
use xxhash_rust::xxh3::xxh3_128;

use crate::archive::Listed;

pub const PREFIX: &str = "history/v1/";
pub const HOUR: Duration = Duration::from_hours(1);
const SUFFIX: &str = ".parquet";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub key: String,
    pub size: u64,
    /// The start of the hour in which its jobs finished.
    pub hour: Timestamp,
    /// A time after its jobs finished, and a checksum of its content. So a write that is repeated makes no second one.
    name: JobId,
}

impl Object {
    pub fn new(hour: Timestamp, time: Timestamp, content: &[u8]) -> Self {
        let name = JobId::new(time, xxh3_128(content).to_be_bytes());
        Self { key: format!("{PREFIX}{}{name}{SUFFIX}", hour_folder(hour)), size: content.len() as u64, hour, name }
    }

    /// `None` for what other tools have left there.
    pub fn parse(Listed { key, size }: Listed) -> Option<Self> {
        let (date, rest) = key.strip_prefix(PREFIX)?.strip_prefix("date=")?.split_once("/hour=")?;
        let (hour, name) = rest.strip_suffix(SUFFIX)?.split_once('/')?;
        let hour = format!("{date}T{hour}:00Z").parse::<jiff::Timestamp>().ok()?.into();
        Some(Self { name: name.parse().ok()?, hour, size, key })
    }

    pub fn time(&self) -> Timestamp {
        self.name.time()
    }

    pub fn is_intact(&self, content: &[u8]) -> bool {
        self.name == JobId::new(self.time(), xxh3_128(content).to_be_bytes())
    }
}

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use svix_ksuid::{KSUID_EPOCH, Ksuid, KsuidLike};

use crate::Timestamp;

/// A job's id: a KSUID, 20 bytes when stored and 27 characters as text.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, utoipa::ToSchema)]
#[schema(value_type = String)]
pub struct JobId([u8; 20]);

#[derive(Debug, thiserror::Error)]
#[error("not a job id: an id is 27 letters and digits")]
pub struct InvalidJobId;

impl JobId {
    /// Times outside a KSUID's range are clamped; they would otherwise wrap around.
    pub fn new(time: Timestamp, unique: [u8; 16]) -> Self {
        let seconds = u32::try_from((time.as_secs() - KSUID_EPOCH).max(0)).unwrap_or(u32::MAX);
        let mut bytes = [0; 20];
        bytes[..4].copy_from_slice(&seconds.to_be_bytes());
        bytes[4..].copy_from_slice(&unique);
        Self(bytes)
    }

    pub const fn from_bytes(bytes: [u8; 20]) -> Self {
        Self(bytes)
    }

    pub const fn as_bytes(&self) -> &[u8; 20] {
        &self.0
    }
}

impl TryFrom<&[u8]> for JobId {
    type Error = InvalidJobId;

    fn try_from(bytes: &[u8]) -> Result<Self, InvalidJobId> {
        bytes.try_into().map(Self).map_err(|_| InvalidJobId)
    }
}

impl FromStr for JobId {
    type Err = InvalidJobId;

    fn from_str(text: &str) -> Result<Self, InvalidJobId> {
        if text.len() != 27 || !text.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Err(InvalidJobId);
        }
        let id = Self(*Ksuid::from_base62(text).map_err(|_| InvalidJobId)?.bytes());
        // The decoder silently truncates values that overflow.
        if id.to_string() == text { Ok(id) } else { Err(InvalidJobId) }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Ksuid::from_bytes(self.0).to_base62())
    }
}

impl fmt::Debug for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for JobId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for JobId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

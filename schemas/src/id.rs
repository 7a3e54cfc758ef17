use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use svix_ksuid::KSUID_EPOCH;

use crate::Timestamp;

/// A job's id: a KSUID, 20 bytes when stored and 27 characters as text.
#[derive(Clone, Copy, PartialEq, Eq, Hash, utoipa::ToSchema, derive_more::Debug)]
#[debug("{self}")]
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

    /// The second in which it was made: for a job from Kafka, its record's.
    pub fn time(&self) -> Timestamp {
        let [a, b, c, d, ..] = self.0;
        Timestamp::from_micros((KSUID_EPOCH + i64::from(u32::from_be_bytes([a, b, c, d]))) * 1_000_000)
    }

    /// Its last 8 bytes, in which the jobs of one record differ.
    pub fn digest(&self) -> u64 {
        let [.., a, b, c, d, e, f, g, h] = self.0;
        u64::from_be_bytes([a, b, c, d, e, f, g, h])
    }

    /// Another id, with the same time and the same place in Kafka.
    pub fn with_digest(mut self, digest: u64) -> Self {
        self.0[12..].copy_from_slice(&digest.to_be_bytes());
        self
    }

    /// The reverse of `to_ascii`. The history is full of ids, and `svix_ksuid` also truncates one that overflows.
    pub fn from_ascii(text: &[u8]) -> Result<Self, InvalidJobId> {
        let text: &[u8; 27] = text.try_into().map_err(|_| InvalidJobId)?;
        let mut number = [0u32; 5];
        for digits in text.chunks(5) {
            let (mut carry, mut scale) = (0u64, 1u64);
            for digit in digits {
                let value = match digit {
                    b'0'..=b'9' => digit - b'0',
                    b'A'..=b'Z' => digit - b'A' + 10,
                    b'a'..=b'z' => digit - b'a' + 36,
                    _ => return Err(InvalidJobId),
                };
                (carry, scale) = (carry * 62 + u64::from(value), scale * 62);
            }
            for word in number.iter_mut().rev() {
                carry += u64::from(*word) * scale;
                (*word, carry) = (carry as u32, carry >> 32);
            }
            if carry > 0 {
                return Err(InvalidJobId);
            }
        }
        number.map(u32::to_be_bytes).as_flattened().try_into()
    }

    /// The text, in ASCII. Every attempt needs it, and `svix_ksuid` takes many times as long, a byte at a time.
    pub fn to_ascii(&self) -> [u8; 27] {
        const DIGITS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
        const FIVE_DIGITS: u64 = 62u64.pow(5);
        let words = self.0.as_chunks::<4>().0;
        let mut number: [u64; 5] = std::array::from_fn(|index| u32::from_be_bytes(words[index]).into());
        let mut text = [0; 27];
        for digits in text.rchunks_mut(5) {
            let mut rest = 0;
            for word in &mut number {
                let dividend = (rest << 32) | *word;
                (*word, rest) = (dividend / FIVE_DIGITS, dividend % FIVE_DIGITS);
            }
            for digit in digits.iter_mut().rev() {
                (*digit, rest) = (DIGITS[(rest % 62) as usize], rest / 62);
            }
        }
        text
    }
}

/// The order of the bytes, without a call of `memcmp`: every commit sorts its rows by id.
impl Ord for JobId {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let numbers =
            |Self([head @ .., a, b, c, d]): Self| (u128::from_be_bytes(head), u32::from_be_bytes([a, b, c, d]));
        numbers(*self).cmp(&numbers(*other))
    }
}

impl PartialOrd for JobId {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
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
        Self::from_ascii(text.as_bytes())
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(&self.to_ascii()).map_err(|_| fmt::Error)?)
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

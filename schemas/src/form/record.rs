//! A Kafka record, and the ids of the jobs in it.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::parse::{Invalid, quoted};
use crate::{JobId, Name, Timestamp};

/// On a copy in the rejects topic: why the record is no valid job.
pub const ERROR_HEADER: &str = "centrifuge-error";
/// On a copy in the rejects topic: `topic/partition/offset`.
pub const ORIGIN_HEADER: &str = "centrifuge-origin";
/// On a copy of a record whose route's templates use its timestamp: that timestamp.
pub const TIMESTAMP_HEADER: &str = "centrifuge-origin-timestamp";
/// On a copy in the rejects topic that was too large to keep its value: how many bytes the value had.
pub const OMITTED_HEADER: &str = "centrifuge-value-omitted";

/// A Kafka header: any bytes for a name, and a value that can be null.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub topic: &'a Name,
    pub partition: i32,
    pub offset: i64,
    /// Milliseconds since the Unix epoch; zero for a record that has none.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
}

impl<'a> Record<'a> {
    /// The last value of a header, as Kafka's own clients choose it. The exact name is preferred to another case.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        let last = |same: fn(&[u8], &[u8]) -> bool| {
            self.headers.iter().rev().find_map(|(other, value)| value.filter(|_| same(other, name.as_bytes())))
        };
        last(<[u8]>::eq).or_else(|| last(<[u8]>::eq_ignore_ascii_case))
    }

    /// The id of the job in a record of the jobs topic. A record that is read twice gets the same one.
    pub fn job_id(&self) -> JobId {
        self.id_from(self.digest())
    }

    /// A hash of the record's place and content. The content keeps a topic that was made again from reusing ids.
    pub(super) fn digest(&self) -> u64 {
        let headers = self.headers.iter().flat_map(|(name, value)| [Some(*name), *value]);
        let place = [self.timestamp.to_be_bytes(), self.offset.to_be_bytes()];
        let parts = [Some(place.as_flattened()), self.key, self.value].into_iter().chain(headers);
        parts.fold(self.partition_hash(), |hash, part| {
            part.map_or(hash.rotate_left(1), |part| xxh3_64_with_seed(part, hash))
        })
    }

    pub fn partition_hash(&self) -> u64 {
        xxh3_64_with_seed(self.topic.as_bytes(), self.partition.cast_unsigned().into())
    }

    /// Within a second and a partition, ids ascend with the offset, which nearly doubles the rate of MySQL's inserts.
    pub(super) fn id_from(&self, digest: u64) -> JobId {
        let mut unique = [0; 16];
        unique[..3].copy_from_slice(&self.partition_hash().to_be_bytes()[..3]);
        unique[3..8].copy_from_slice(&self.offset.to_be_bytes()[3..]);
        unique[8..].copy_from_slice(&digest.to_be_bytes());
        JobId::new(Timestamp::from_micros(self.timestamp.saturating_mul(1000)), unique)
    }
}

/// The text of a header that a job uses.
pub(super) fn header_text<'a>(name: &str, value: &'a [u8]) -> Result<&'a str, Invalid> {
    str::from_utf8(value).map_err(|_| Invalid(format!("the value of the header {} is not UTF-8", quoted(name))))
}

/// What follows `word` and a `-` or `_`, in any letter case.
pub(super) fn after_prefix<'a>(word: &str, name: &'a [u8]) -> Option<&'a [u8]> {
    match name.split_at_checked(word.len())? {
        (start, [b'-' | b'_', rest @ ..]) if start.eq_ignore_ascii_case(word.as_bytes()) => Some(rest),
        _ => None,
    }
}

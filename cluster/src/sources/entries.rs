//! The keys of the sources' log, and their values. `docs/catalog.md` describes them.

use centrifuge_schemas::pair::{Pair, PairText};
use centrifuge_schemas::{Name, Timestamp};
use centrifuge_storage::{Result, StorageError};
use percent_encoding::{AsciiSet, percent_decode_str, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use super::keyring::{Keyring, Sealed};

/// Those of pairs, until the outcomes topic has them.
pub(super) const EVENTS: &str = "events/";
const ESCAPED: &AsciiSet = &AsciiSet::EMPTY.add(b'/').add(b'%');

pub(super) enum Subject<'a> {
    Pair(Name, Name),
    /// With its digest.
    Token(&'a str),
    Erasure(Name),
    Event,
}

impl<'a> Subject<'a> {
    pub fn of(key: &'a str) -> Option<Self> {
        let name = |text| percent_decode_str(text).decode_utf8().ok().map(|name| Name::from(&*name));
        Some(match Vec::from_iter(key.split('/'))[..] {
            ["sources", source, "pairs", pair] => Self::Pair(name(source)?, name(pair)?),
            ["sources", _, "tokens", digest] => Self::Token(digest),
            ["erasures", source] => Self::Erasure(name(source)?),
            ["events", _] => Self::Event,
            _ => return None,
        })
    }
}

pub(super) fn source_prefix(source: &str) -> String {
    format!("sources/{}/", utf8_percent_encode(source, ESCAPED))
}

/// With an empty name, the start of all of the source's.
pub(super) fn pair_key(source: &str, name: &str) -> String {
    format!("{}pairs/{}", source_prefix(source), utf8_percent_encode(name, ESCAPED))
}

/// With an empty digest, the start of all of the source's.
pub(super) fn token_key(source: &str, digest: &str) -> String {
    format!("{}tokens/{digest}", source_prefix(source))
}

pub(super) fn erasure_key(source: &str) -> String {
    format!("erasures/{}", utf8_percent_encode(source, ESCAPED))
}

/// The error has none of the value, which may be a secret.
pub(super) fn decode<T: DeserializeOwned>(key: &str, value: &[u8]) -> Result<T> {
    serde_json::from_slice(value).map_err(|_| StorageError::Damaged(format!("the catalog's key {key:?} is damaged")))
}

pub(super) fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the catalog's values have only string keys")
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredPair {
    pub pair: Pair,
    /// A removed pair has none.
    pub settings: Option<Sealed>,
}

impl StoredPair {
    pub fn open(&self, key: &str, keys: &Keyring) -> Result<Option<PairText>> {
        self.settings.as_ref().map(|sealed| decode(key, &keys.open(key, sealed)?)).transpose()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, derive_more::Display)]
#[display(rename_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum SourceRole {
    Read,
    Edit,
}

/// The token itself is not stored, only its digest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SourceToken {
    /// For revoking it. It is no secret.
    pub id: String,
    pub source: Name,
    pub role: SourceRole,
    pub expires_at: Timestamp,
}

impl SourceToken {
    /// Tells a source's token from the config's, for Centrifuge and for secret scanners.
    pub const PREFIX: &str = "cfs_";

    pub(super) fn digest(token: &[u8]) -> String {
        Sha256::digest(token).iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

/// An erasure's tombstone, and how far it has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Erasure {
    pub source: Name,
    pub step: ErasureStep,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    /// Whether anything of the source has been found so far. If not at the end, its name may be mistyped.
    pub found: bool,
    /// The JobDBs that still have its jobs.
    pub jobdbs_left: u64,
    /// Of the archive and the history.
    pub objects_read: u64,
    pub archive_lines: u64,
    pub history_rows: u64,
    /// The last object that this step has finished with.
    pub after: Option<String>,
    /// What holds it up. It goes on by itself once that is mended.
    pub error: Option<String>,
    /// Objects that cannot be read, and so may still have its data: the first twenty.
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ErasureStep {
    Jobdbs,
    Archive,
    History,
    Catalog,
    Done,
}

impl Erasure {
    pub(super) fn new(source: Name, started_at: Timestamp) -> Self {
        let (ended_at, found, jobdbs_left, objects_read, archive_lines, history_rows, after, error, problems) =
            Default::default();
        let step = ErasureStep::Jobdbs;
        Self {
            source,
            step,
            started_at,
            ended_at,
            found,
            jobdbs_left,
            objects_read,
            archive_lines,
            history_rows,
            after,
            error,
            problems,
        }
    }

    /// Jobs with an earlier time in their ids are erased. That time is in whole seconds.
    pub(super) fn cutoff(&self) -> Timestamp {
        self.ended_at.map_or(Timestamp::NEVER, |at| at.floor(std::time::Duration::from_secs(1)))
    }
}

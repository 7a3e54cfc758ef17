//! JobDBs' names: `centrifuge_CLUSTER_YYYYMMDDhhmmss_RANDOM`, in lower case because some file systems ignore case.

use jiff::civil::DateTime;

use crate::{Result, StorageError};

/// What is left for the cluster's part when a name has 63 characters. MySQL allows 64.
const CLUSTER_CHARS: usize = 28;
const TIME_FORMAT: &str = "%Y%m%d%H%M%S";
const TIME_CHARS: usize = 14;
const RANDOM_CHARS: usize = 8;
const ALPHABET: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyz";

/// The names of one cluster. They need no escaping in a path or between backticks.
#[derive(Clone, Debug)]
pub(super) struct Names {
    prefix: String,
}

impl Names {
    pub fn new(cluster: &str) -> Result<Self> {
        if cluster.is_empty() {
            return Err(StorageError::Invalid("the cluster's name is empty".into()));
        }
        let plain = |c: &char| c.is_ascii_lowercase() || c.is_ascii_digit() || matches!(c, '-' | '_');
        if cluster.len() <= CLUSTER_CHARS && cluster.chars().all(|c| plain(&c)) {
            return Ok(Self { prefix: format!("centrifuge_{cluster}_") });
        }
        let digest = format!("_{:016x}", xxhash_rust::xxh3::xxh3_64(cluster.as_bytes()));
        let start: String = cluster.to_lowercase().chars().filter(plain).take(CLUSTER_CHARS - digest.len()).collect();
        Ok(Self { prefix: format!("centrifuge_{start}{digest}_") })
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    pub fn fresh(&self) -> String {
        format!("{}{}_{}", self.prefix, jiff::Timestamp::now().strftime(TIME_FORMAT), random())
    }

    /// A name that the cluster's grants cover, but that no process takes for a JobDB.
    pub fn scratch(&self) -> String {
        format!("{}check_{}", self.prefix, random())
    }

    /// The suffix has a fixed length, so cluster `a` does not own the names of `a_b`.
    pub fn owns(&self, name: &str) -> bool {
        name.strip_prefix(&self.prefix).is_some_and(is_suffix)
    }

    pub fn require(&self, name: &str) -> Result<()> {
        let foreign = || StorageError::Invalid(format!("{name:?} is not the name of one of this cluster's JobDBs"));
        self.owns(name).then_some(()).ok_or_else(foreign)
    }
}

fn is_suffix(suffix: &str) -> bool {
    let Some((time, random)) = suffix.split_once('_') else { return false };
    let shaped =
        |part: &str, length, alphabet: &[u8]| part.len() == length && part.bytes().all(|b| alphabet.contains(&b));
    shaped(time, TIME_CHARS, &ALPHABET[..10])
        && shaped(random, RANDOM_CHARS, ALPHABET)
        && DateTime::strptime(TIME_FORMAT, time).is_ok()
}

fn random() -> String {
    (0..RANDOM_CHARS).map(|_| char::from(ALPHABET[rand::random_range(..ALPHABET.len())])).collect()
}

//! Reading the handovers of other JobDBs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::registry::Fleet;
use centrifuge_schemas::order::{Handover, Slot, Watermarks};
use centrifuge_storage::jobdb::JobDb;
use centrifuge_storage::retry::within;
use centrifuge_storage::{Result, StorageError};
use futures_util::future::join_all;

/// So that a JobDB that hangs does not hold up the keys that wait for another.
const READ_TIMEOUT: Duration = Duration::from_secs(2);

/// By their names.
pub type Others = BTreeMap<String, Other>;

#[derive(Clone)]
pub struct Other {
    pub db: Arc<dyn JobDb>,
    /// `None` if it was not read from the JobDB.
    pub version: Option<i64>,
    pub handover: Arc<Handover>,
}

/// What to find out. Each has the handovers that are known, which are not read again.
pub enum Query {
    /// Those of all JobDBs.
    Survey(Others),
    /// Only these.
    Follow(Others),
}

#[derive(Default)]
pub struct Findings {
    pub others: Others,
    /// Of a survey: each slot that some JobDB claimed while it ran, with that JobDB's name.
    pub claimed: BTreeMap<Slot, String>,
    pub watermarks: Watermarks,
    /// Why a handover that is followed may be out of date.
    failure: Option<StorageError>,
}

impl Findings {
    pub fn failure(&self) -> Option<&StorageError> {
        self.failure.as_ref()
    }
}

impl Query {
    pub async fn run(self, fleet: &Fleet, own: &str) -> Result<Findings> {
        match self {
            Self::Survey(known) => survey(fleet, own, known).await,
            Self::Follow(known) => Ok(follow(known).await),
        }
    }
}

/// `None` if it has no handover, or is gone.
async fn read(db: &Arc<dyn JobDb>, known: Option<&Other>) -> Result<Option<Other>> {
    let who = format!("the JobDB {}", db.name());
    match within(READ_TIMEOUT, who, db.handover(known.and_then(|other| other.version))).await {
        Ok(Some(latest)) => {
            Ok(Some(Other { db: db.clone(), version: Some(latest.version), handover: latest.handover }))
        }
        Ok(None) => Ok(known.cloned()),
        Err(StorageError::Missing(_)) => Ok(None),
        Err(error) => Err(error),
    }
}

async fn follow(known: Others) -> Findings {
    let reads = join_all(known.values().map(|other| read(&other.db, Some(other)))).await;
    let mut found = Findings::default();
    for ((name, before), latest) in known.into_iter().zip(reads) {
        let latest = latest.map_err(|error| found.failure = Some(error)).unwrap_or(Some(before));
        found.others.extend(latest.map(|other| (name, other)));
    }
    found
}

/// JobDBs are not read at one instant, and slots and watermarks pass from old ones to new ones meanwhile. So it goes
/// round until two rounds have met the same JobDBs, and counts what either has seen.
async fn survey(fleet: &Fleet, own: &str, known: Others) -> Result<Findings> {
    let (mut found, mut before) = (Findings { others: known, ..Findings::default() }, None);
    loop {
        let mut readers = fleet.open_jobdbs().await;
        if let Some(silent) = readers.unreachable.pop() {
            return Err(StorageError::Unavailable(silent.cause));
        }
        readers.jobdbs.retain(|db| db.name() != own);
        let reads = join_all(readers.jobdbs.iter().map(|db| read(db, found.others.get(db.name())))).await;
        let others = reads.into_iter().filter_map(Result::transpose).collect::<Result<Vec<Other>>>()?;
        found.others = others.into_iter().map(|other| (other.db.name().to_owned(), other)).collect();
        for (name, Other { handover, .. }) in &found.others {
            found.claimed.extend(handover.claimed.iter().map(|slot| (*slot, name.clone())));
            found.watermarks.merge(&handover.watermarks);
        }
        let met = readers.jobdbs.iter().map(|db| (db.name().to_owned(), found.others.contains_key(db.name())));
        let met = Some(BTreeSet::from_iter(met));
        if std::mem::replace(&mut before, met.clone()) == met {
            return Ok(found);
        }
    }
}

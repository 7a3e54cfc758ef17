//! Where a JobDB keeps a job.

use centrifuge_schemas::JobId;

/// The number by which a JobDB finds a job's body and transitions. It means nothing in another JobDB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place(pub i64);

/// A job in one JobDB, as a commit or a scan has told of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobRef {
    pub id: JobId,
    pub place: Place,
}

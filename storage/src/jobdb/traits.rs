//! What a JobDB offers, whichever database has it.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use centrifuge_schemas::order::{Handover, Order, Watermarks};
use centrifuge_schemas::{Job, JobId, JobOutcome, QueueKey, Selector, State, StoredJob, Tally, Timestamp, Transition};

use super::damage::{Damage, RowKey};
use super::outbox::{Cursor, FinishedPage, Mark};
use super::place::{JobRef, Place};
use crate::Result;
use crate::StorageError::{Damaged, Invalid, Unavailable};

/// A MySQL server, or a folder of SQLite files. It sees only its own cluster's JobDBs.
#[async_trait]
pub trait JobDbServer: Send + Sync {
    /// `host:port` or the folder; without credentials.
    fn name(&self) -> &str;

    /// Whether processes on other machines can reach it.
    fn is_shared(&self) -> bool {
        true
    }

    /// Makes an empty JobDB under a name that was never used. Others can claim it only once it is complete.
    async fn create(&self) -> Result<String>;

    /// The names of all JobDBs, with any whose creation was interrupted.
    async fn list(&self) -> Result<Vec<String>>;

    /// `Missing` if it is gone or incomplete; `Invalid` if its format is newer than this release.
    async fn open(&self, name: &str) -> Result<Arc<dyn JobDb>>;

    /// Succeeds if it is already gone.
    async fn remove(&self, name: &str) -> Result<()>;
}

/// Anyone may read a JobDB; writing takes a claim.
#[async_trait]
pub trait JobDb: Send + Sync {
    fn name(&self) -> &str;

    async fn describe(&self) -> Result<Description>;

    /// The number of its latest commit. It rises every few seconds for as long as a Director owns it.
    async fn last_commit(&self) -> Result<i64>;

    /// Fences every earlier writer, even one frozen inside a transaction.
    async fn claim(&self, claim: Claim) -> Result<Box<dyn JobDbWriter>>;

    /// The jobs that match, in id order, after `after`. One call does bounded work, so a page may be short or empty
    /// though more follow.
    async fn scan(&self, filter: &Filter, after: Option<JobId>, limit: usize) -> Result<Page>;

    /// The jobs, in any order. `Damaged` if one is; see [`read_around_damage`].
    async fn jobs(&self, jobs: &[JobRef]) -> Result<Vec<Job>>;

    /// Those of the jobs that it has, with their histories. Of a long one, the first and the latest attempts.
    async fn histories(&self, ids: &[JobId]) -> Result<Vec<StoredJob>>;

    /// The jobs that finished in this range of commits, the earliest first. A page may be empty though more follow.
    async fn finished(&self, range: Range<Cursor>) -> Result<FinishedPage>;

    /// The outcomes of those of the jobs that have one. Their payloads are never all in memory.
    async fn outcomes(&self, ids: &[JobId]) -> Result<Vec<JobOutcome>>;

    /// The start, if the mark was never set.
    async fn mark(&self, mark: Mark) -> Result<Cursor>;

    /// Its latest handover, if it has one that is later than the version `after`.
    async fn handover(&self, after: Option<i64>) -> Result<Option<Published>>;

    /// The jobs that no scan finds, because their rows are missing or name the wrong place. It reads every job's row.
    async fn orphans(&self) -> Result<Vec<Damage>>;

    /// A damaged job's rows as they are, in JSON.
    async fn raw_rows(&self, damage: &Damage) -> Result<String>;
}

#[async_trait]
pub trait JobDbWriter: Send {
    /// Writes all of the batch or none, durably, and returns the place of each of `batch.jobs`. That is `None` for one
    /// that was left out, history and all, because the JobDB or an earlier position already had its id.
    ///
    /// After `Unavailable` the outcome is unknown, and the next call must bring the same batch: the writer finds out
    /// what happened and answers as the first call would have. A call returns within bounded time and is not to be
    /// cancelled. An empty batch proves that the claim still holds.
    ///
    /// Success proves that the claim held at some time after the *first* call with this batch began. A JobDB that has
    /// been removed gives `Fenced`.
    async fn commit(&mut self, batch: &Batch) -> Result<Vec<Option<Place>>>;

    /// What follows its last commit that has passed, or else its claim.
    fn cursor(&self) -> Cursor;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// For a Director. `Fenced` if the JobDB is sealed.
    Own,
    /// For draining and dropping: seals the JobDB, if it is not yet, in the commit that claims it.
    Seal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Description {
    /// Whether it has ever been claimed. A JobDB that has not is a spare.
    pub used: bool,
    /// No Director may claim it, and it is to be drained. One of an older format always is.
    pub sealed: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub jobs: Vec<StoredJob>,
    /// Of jobs that earlier commits wrote, in the order in which they happened.
    pub transitions: Vec<(JobRef, Transition)>,
    /// Each mark at most once. A JobDB of format 1 keeps none.
    pub marks: Vec<(Mark, Cursor)>,
    pub handover: Option<Arc<Handover>>,
    /// Seals the JobDB. This writer can still commit.
    pub seal: bool,
}

/// A handover, as a JobDB has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Published {
    /// Rises with each that the JobDB gets.
    pub version: i64,
    pub handover: Arc<Handover>,
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Leave finished jobs out, and count them in `Page::finished`.
    pub live_only: bool,
    pub selector: Selector,
    pub state: Option<State>,
    /// Also matches the id of a job that has no key of its own.
    pub idempotency_key: Option<String>,
    pub order_key: Option<String>,
    /// Only jobs that finished within this time or, if they have not, were accepted within it.
    pub window: Option<Range<Timestamp>>,
    /// Go in descending id order, so that `after` and `Page::next` mean "below this id".
    pub newest_first: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Page {
    pub jobs: Vec<JobSummary>,
    /// Jobs that might have matched, could they be read.
    pub damaged: Vec<Damage>,
    /// With `live_only`, the finished jobs that this page passed over.
    pub finished: Tally,
    /// With `live_only`, those of all jobs that this page passed over.
    pub watermarks: Watermarks,
    /// Where the next page starts; `None` at the end.
    pub next: Option<JobId>,
}

/// A job without its payload and earlier history.
#[derive(Clone, Debug, PartialEq)]
pub struct JobSummary {
    pub id: JobId,
    pub place: Place,
    pub queue: QueueKey,
    pub idempotency_key: Option<String>,
    pub order: Option<Box<Order>>,
    pub created_at: Timestamp,
    pub expire_at: Timestamp,
    /// `Job::size`.
    pub size: u32,
    pub last: Transition,
}

impl JobSummary {
    pub fn to_ref(&self) -> JobRef {
        JobRef { id: self.id, place: self.place }
    }
}

/// What `read` finds of `ids`, and the jobs that make it fail, which it finds by bisection.
pub async fn read_around_damage<'a, Id: Copy + Into<RowKey>, T, F: Future<Output = Result<Vec<T>>>>(
    db: &dyn JobDb,
    ids: &'a [Id],
    read: impl Fn(&'a [Id]) -> F,
) -> Result<(Vec<T>, Vec<Damage>)> {
    let (mut found, mut damaged, mut parts) = (Vec::new(), Vec::new(), vec![ids]);
    while let Some(part) = parts.pop() {
        match (read(part).await, part) {
            (Ok(rows), _) => found.extend(rows),
            // If nothing else can be read either, the rows are not to blame.
            (Err(Invalid(cause) | Damaged(cause)), _) if db.describe().await.is_err() => {
                return Err(Unavailable(cause));
            }
            (Err(Damaged(cause)), [id]) => damaged.push(Damage::new(*id, cause)),
            // Such as a new connection that is refused while an old one still works.
            (Err(Invalid(cause)), [_]) => return Err(Unavailable(cause)),
            (Err(Invalid(_) | Damaged(_)), _) => parts.extend(part.chunks(part.len().div_ceil(2))),
            (Err(error), _) => return Err(error),
        }
    }
    Ok((found, damaged))
}

//! The fenced writer.
//!
//! Every transaction inserts the next number into `commits`, with the writer's random token. A claim takes
//! that number first, so the previous owner's next transaction collides. The same collision makes a commit safe to
//! repeat: it waits for an earlier try that is still open, and the row's token then tells whose commit it was.

use std::collections::HashSet;
use std::ops::Range;

use async_trait::async_trait;
use centrifuge_schemas::StoredJob;

use super::format::{Encoded, Format, Tables};
use super::handovers;
use super::outbox::{Cursor, Mark};
use super::place::Place;
use super::traits::{Batch, Claim, JobDbWriter};
use crate::sql::pool::FreshnessCheck;
use crate::sql::session::{Insert, KEYS_PER_QUERY, SqlError, Value, among, damaged};
use crate::{Result, StorageError};

/// A key that a commit makes is its number, then this many bits for a position in the commit.
const POSITION_BITS: u32 = 24;
/// Claims that meet can deadlock, and the database then undoes one of them.
const CLAIM_TRIES: usize = 3;
/// With so many jobs, their rows keep the database busy while their packs are made. Fewer bytes of payload are packed
/// in no time, and with more the transaction would stand open for too long.
const OVERLAP_JOBS: usize = 256;
const OVERLAP_BYTES: Range<usize> = 128 << 10..6 << 20;

/// A row of `commits`. Once one is sealed, so are all that follow.
#[derive(Clone, Copy)]
pub(super) struct Commit {
    pub number: i64,
    token: i64,
    pub sealed: bool,
}

impl Commit {
    fn next(self, seal: bool) -> Self {
        Self { number: self.number + 1, sealed: self.sealed || seal, ..self }
    }

    pub async fn last(tables: &Tables) -> Result<Self> {
        let last = Self::select(tables, "ORDER BY number DESC LIMIT 1").await?;
        last.ok_or_else(|| damaged("the table of commits is empty"))
    }

    async fn select(tables: &Tables, clause: &str) -> Result<Option<Self>> {
        let sql = format!("SELECT number, token, sealed FROM {} {clause}", tables.commits);
        let rows = tables
            .pool
            .select(&sql, |row| Ok(Self { number: row.int(0)?, token: row.int(1)?, sealed: row.int(2)? != 0 }));
        Ok(rows.await?.pop())
    }
}

pub(super) struct Writer {
    /// On a connection of its own.
    tables: Tables,
    format: &'static dyn Format,
    last: Commit,
    /// The readers' check. It follows each commit, so that a read sees the claim, the seal and all since.
    check: FreshnessCheck,
    in_doubt: Option<Plan>,
}

/// Which of a batch's jobs to write. It outlives a call whose outcome is unknown.
struct Plan {
    shape: (usize, usize, bool),
    /// Positions in the batch, in id order.
    kept: Vec<usize>,
}

impl Plan {
    fn new(batch: &Batch) -> Result<Self> {
        if let Some(empty) = batch.jobs.iter().find(|stored| stored.history.is_empty()) {
            return Err(StorageError::Invalid(format!("job {} cannot be stored without a history", empty.job.id)));
        }
        let steps = batch.transitions.len() + batch.jobs.iter().map(|stored| stored.history.len()).sum::<usize>();
        if steps >= 1 << POSITION_BITS {
            return Err(StorageError::Invalid(format!("{steps} transitions are too many for one commit")));
        }
        let mut order: Vec<_> = batch.jobs.iter().map(|stored| stored.job.id).zip(0..).collect();
        order.sort_unstable();
        order.dedup_by_key(|(id, _)| *id);
        Ok(Self { shape: shape(batch), kept: order.into_iter().map(|(_, position)| position).collect() })
    }
}

fn shape(batch: &Batch) -> (usize, usize, bool) {
    (batch.jobs.len(), batch.transitions.len(), batch.seal)
}

impl Writer {
    pub async fn claim(shared: &Tables, format: &'static dyn Format, claim: Claim) -> Result<Self> {
        let tables = Tables { pool: shared.pool.dedicated(), ..shared.clone() };
        let token = rand::random_range(1..=i64::MAX);
        let (sealed, condition) = match claim {
            Claim::Own => (0, "WHERE sealed = 0"),
            Claim::Seal => (1, ""),
        };
        // One locking statement. Between a read and an insert, a busy owner would take the number every time.
        let sql = format!(
            "INSERT INTO {commits} SELECT number + 1, {token}, {sealed} \
             FROM (SELECT number, sealed FROM {commits} ORDER BY number DESC LIMIT 1) AS latest {condition}",
            commits = tables.commits
        );
        for tries in 1.. {
            match tables.pool.execute(&sql).await {
                Ok(()) => break,
                Err(SqlError::Duplicate | SqlError::Contended(_)) if tries < CLAIM_TRIES => {}
                Err(error) => return Err(error.into()),
            }
        }
        let last = Commit::last(&tables).await?;
        if last.token != token {
            return Err(StorageError::Fenced);
        }
        let writer = Self { tables, format, last, check: shared.pool.freshness_check.clone(), in_doubt: None };
        writer.tell_readers();
        Ok(writer)
    }

    fn tell_readers(&self) {
        let (commits, Commit { number, token, .. }) = (&self.tables.commits, self.last);
        let sql = format!("SELECT COUNT(*) FROM {commits} WHERE number = {number} AND token = {token}");
        *self.check.lock() = Some(sql);
    }

    /// Only a try that leaves out exactly the jobs that the JobDB has can succeed. So whichever of several tries
    /// landed, `kept` describes it. Returns the places of those jobs.
    async fn write(&self, commit: Commit, batch: &Batch, kept: &mut Vec<usize>) -> Result<Vec<Place>> {
        loop {
            let jobs: Vec<&StoredJob> = kept.iter().map(|position| &batch.jobs[*position]).collect();
            let first_key = commit.number << POSITION_BITS;
            let Encoded { rows: mut inserts, packs, places } =
                self.format.encode(&self.tables, first_key, &jobs, &batch.transitions)?;
            let bytes = jobs.iter().map(|stored| stored.job.payload.len()).sum();
            if jobs.len() < OVERLAP_JOBS || !OVERLAP_BYTES.contains(&bytes) {
                packs.clone().made().await?;
            }
            let values = [commit.number, commit.token, commit.sealed.into()].map(Value::Int).into();
            inserts.insert(0, Insert { table: &self.tables.commits, columns: &["number", "token", "sealed"], values });
            if let Some(table) =
                self.tables.marks.as_ref().filter(|_| !batch.marks.is_empty() || batch.handover.is_some())
            {
                let row = |(mark, cursor): &(Mark, Cursor)| {
                    let digits = Value::Bytes(cursor.0.to_string().into_bytes().into());
                    [Value::bytes(mark.name().as_bytes()), Value::Int(commit.number), digits]
                };
                let mut values: Vec<_> = batch.marks.iter().flat_map(row).collect();
                if let Some(handover) = &batch.handover {
                    values.extend(handovers::rows(handover, commit.number)?);
                }
                inserts.push(Insert { table, columns: &["name", "commit_number", "content"], values });
            }
            match self.tables.pool.insert(&inserts, packs).await {
                Err(SqlError::Duplicate) => {}
                outcome => return Ok(outcome.map(|()| places)?),
            }
            match Commit::select(&self.tables, &format!("WHERE number = {}", commit.number)).await? {
                Some(taken) if taken.token == commit.token => return Ok(places),
                Some(_) => return Err(StorageError::Fenced),
                None => self.drop_duplicates(&batch.jobs, kept).await?,
            }
        }
    }

    async fn drop_duplicates(&self, jobs: &[StoredJob], kept: &mut Vec<usize>) -> Result<()> {
        let id = |position: &usize| jobs[*position].job.id;
        let mut present = HashSet::new();
        for positions in kept.chunks(KEYS_PER_QUERY) {
            let sql = format!("SELECT id FROM {} WHERE {}", self.tables.jobs, among("id", positions.iter().map(id)));
            present.extend(self.tables.pool.select(&sql, |row| row.id(0)).await?);
        }
        if present.is_empty() {
            return Err(damaged("it belongs to a commit that was never made"));
        }
        kept.retain(|position| !present.contains(&id(position)));
        Ok(())
    }
}

#[async_trait]
impl JobDbWriter for Writer {
    async fn commit(&mut self, batch: &Batch) -> Result<Vec<Option<Place>>> {
        if self.in_doubt.as_ref().is_some_and(|plan| plan.shape != shape(batch)) {
            return Err(StorageError::Invalid("a commit that failed was followed by a different batch".into()));
        }
        let mut plan = self.in_doubt.take().map_or_else(|| Plan::new(batch), Ok)?;
        let commit = self.last.next(batch.seal);
        match self.write(commit, batch, &mut plan.kept).await {
            Ok(places) => {
                self.last = commit;
                self.tell_readers();
                let mut by_position = vec![None; batch.jobs.len()];
                plan.kept.into_iter().zip(places).for_each(|(position, place)| by_position[position] = Some(place));
                Ok(by_position)
            }
            Err(StorageError::Fenced | StorageError::Missing(_)) => Err(StorageError::Fenced),
            Err(error) => {
                self.in_doubt = Some(plan);
                Err(error)
            }
        }
    }

    fn cursor(&self) -> Cursor {
        Cursor((self.last.number + 1) << POSITION_BITS)
    }
}

//! The fenced writer.
//!
//! Every transaction inserts the next number into `commits`, with the writer's random token. A claim takes
//! that number first, so the previous owner's next transaction collides. The same collision makes a commit safe to
//! repeat: it waits for an earlier try that is still open, and the row's token then tells whose commit it was.
//!
//! MySQL works on a connection with one core. So a large batch becomes two commits that are written at the same time,
//! one of its transitions and one of its jobs. The second takes its number only once the first has passed.

use std::collections::HashSet;

use async_trait::async_trait;
use centrifuge_schemas::{JobId, StoredJob, Transition};
use tokio::sync::watch;

use super::rows::{JOB_ROW, TRANSITION_ROW, Tables, encode_job, encode_transition};
use super::traits::{Batch, Claim, JobDbWriter};
use crate::sql::pool::FreshnessCheck;
use crate::sql::session::{Gate, IDS_PER_QUERY, Insert, SqlError, Value, among, damaged};
use crate::{Result, StorageError};

/// A transition's `seq` is its commit's number, then this many bits for its position in the commit.
const POSITION_BITS: u32 = 24;
/// Claims that meet can deadlock, and the database then undoes one of them.
const CLAIM_TRIES: usize = 3;
/// With fewer jobs or transitions than this, a second commit costs more than it saves.
const MIN_ROWS_TO_SPLIT: usize = 500;

type Step = (JobId, Transition);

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
    /// On connections of its own.
    tables: Tables,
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
    transitions: Transitions,
}

/// How a batch's transitions are written.
#[derive(Clone, Copy, PartialEq)]
enum Transitions {
    WithJobs,
    Ahead,
    Written,
}

impl Plan {
    fn new(batch: &Batch, in_parallel: bool) -> Result<Self> {
        if let Some(empty) = batch.jobs.iter().find(|stored| stored.history.is_empty()) {
            return Err(StorageError::Invalid(format!("job {} cannot be stored without a history", empty.job.id)));
        }
        let steps = batch.transitions.len() + batch.jobs.iter().map(|stored| stored.history.len()).sum::<usize>();
        if steps >= 1 << POSITION_BITS {
            return Err(StorageError::Invalid(format!("{steps} transitions are too many for one commit")));
        }
        let mut order: Vec<_> = batch.jobs.iter().map(|stored| stored.job.id).zip(0..).collect();
        order.sort_unstable();
        // A job's transition must not be written ahead of the job.
        let is_older = |(id, _): &(JobId, _)| order.binary_search_by_key(id, |(id, _)| *id).is_err();
        let is_large = order.len().min(batch.transitions.len()) >= MIN_ROWS_TO_SPLIT;
        let ahead = in_parallel && is_large && batch.transitions.iter().all(is_older);
        let transitions = if ahead { Transitions::Ahead } else { Transitions::WithJobs };
        order.dedup_by_key(|(id, _)| *id);
        Ok(Self { shape: shape(batch), kept: order.into_iter().map(|(_, position)| position).collect(), transitions })
    }

    /// The positions that are not kept, in order.
    fn left_out(&self, batch: &Batch) -> Vec<usize> {
        let mut is_kept = vec![false; batch.jobs.len()];
        self.kept.iter().for_each(|position| is_kept[*position] = true);
        (0..is_kept.len()).filter(|position| !is_kept[*position]).collect()
    }
}

fn shape(batch: &Batch) -> (usize, usize, bool) {
    (batch.jobs.len(), batch.transitions.len(), batch.seal)
}

impl Writer {
    pub async fn claim(shared: &Tables, claim: Claim) -> Result<Self> {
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
        let writer = Self { tables, last, check: shared.pool.freshness_check.clone(), in_doubt: None };
        writer.tell_readers();
        Ok(writer)
    }

    fn tell_readers(&self) {
        let (commits, Commit { number, token, .. }) = (&self.tables.commits, self.last);
        let sql = format!("SELECT COUNT(*) FROM {commits} WHERE number = {number} AND token = {token}");
        *self.check.lock() = Some(sql);
    }

    async fn write(&mut self, batch: &Batch, plan: &mut Plan) -> Result<()> {
        if plan.transitions == Transitions::Ahead {
            let (first, (open, gate)) = (self.last.next(false), watch::channel(false));
            let second = first.next(batch.seal);
            let transitions = async {
                let outcome = self.write_once(first, batch, &mut Vec::new(), &batch.transitions).await;
                open.send_replace(outcome.is_ok());
                drop(open);
                outcome
            };
            let jobs = async {
                let [fence, jobs, histories] = self.rows(second, batch, &plan.kept, &[]);
                self.tables.pool.insert(&[jobs, histories, fence], Some(Gate(gate))).await
            };
            let (jobs, transitions) = tokio::join!(biased; jobs, transitions);
            transitions?;
            (self.last, plan.transitions) = (first, Transitions::Written);
            if !matches!(jobs, Err(SqlError::Duplicate)) {
                return Ok(jobs.map(|()| self.last = second)?);
            }
        }
        let later = if plan.transitions == Transitions::Written { &[][..] } else { &batch.transitions };
        let commit = self.last.next(batch.seal);
        self.write_once(commit, batch, &mut plan.kept, later).await.map(|()| self.last = commit)
    }

    /// Only a try that leaves out exactly the jobs that the JobDB has can succeed. So whichever of several tries
    /// landed, `kept` describes it.
    async fn write_once(&self, commit: Commit, batch: &Batch, kept: &mut Vec<usize>, later: &[Step]) -> Result<()> {
        loop {
            match self.tables.pool.insert(&self.rows(commit, batch, kept, later), None).await {
                Err(SqlError::Duplicate) => {}
                outcome => return Ok(outcome?),
            }
            match Commit::select(&self.tables, &format!("WHERE number = {}", commit.number)).await? {
                Some(taken) if taken.token == commit.token => return Ok(()),
                Some(_) => return Err(StorageError::Fenced),
                None => self.drop_duplicates(&batch.jobs, kept).await?,
            }
        }
    }

    async fn drop_duplicates(&self, jobs: &[StoredJob], kept: &mut Vec<usize>) -> Result<()> {
        let id = |position: &usize| jobs[*position].job.id;
        let ids: Vec<JobId> = kept.iter().map(id).collect();
        let mut present = HashSet::new();
        for ids in ids.chunks(IDS_PER_QUERY) {
            let sql = format!("SELECT id FROM {} WHERE {}", self.tables.jobs, among("id", ids));
            present.extend(self.tables.pool.select(&sql, |row| row.id(0)).await?);
        }
        if present.is_empty() {
            return Err(damaged("a transition belongs to a commit that was never made"));
        }
        kept.retain(|position| !present.contains(&id(position)));
        Ok(())
    }

    /// The `kept` jobs with their histories, and the `later` transitions. Sorted by key, which lets the database fill
    /// one page after another.
    fn rows<'a>(&'a self, commit: Commit, batch: &'a Batch, kept: &[usize], later: &'a [Step]) -> [Insert<'a>; 3] {
        let stored = || kept.iter().map(|position| &batch.jobs[*position]);
        let histories = stored().flat_map(|stored| stored.history.iter().map(|step| (&stored.job.id, step)));
        let later = later.iter().map(|(id, step)| (id, step));
        let mut steps: Vec<_> = histories.chain(later).zip(commit.number << POSITION_BITS..).collect();
        steps.sort_by_key(|((id, _), _)| *id);

        let fence = [commit.number, commit.token, commit.sealed.into()].map(Value::Int);
        let jobs = stored().flat_map(encode_job);
        let transitions = steps.into_iter().flat_map(|((id, step), seq)| encode_transition(id, seq, step));
        [
            Insert { table: &self.tables.commits, columns: &["number", "token", "sealed"], values: fence.into() },
            Insert { table: &self.tables.jobs, columns: &JOB_ROW, values: jobs.collect() },
            Insert { table: &self.tables.transitions, columns: &TRANSITION_ROW, values: transitions.collect() },
        ]
    }
}

#[async_trait]
impl JobDbWriter for Writer {
    async fn commit(&mut self, batch: &Batch) -> Result<Vec<usize>> {
        if self.in_doubt.as_ref().is_some_and(|plan| plan.shape != shape(batch)) {
            return Err(StorageError::Invalid("a commit that failed was followed by a different batch".into()));
        }
        let mut plan =
            self.in_doubt.take().map_or_else(|| Plan::new(batch, self.tables.pool.writes_in_parallel()), Ok)?;
        match self.write(batch, &mut plan).await {
            Ok(()) => {
                self.tell_readers();
                Ok(plan.left_out(batch))
            }
            Err(StorageError::Fenced | StorageError::Missing(_)) => Err(StorageError::Fenced),
            Err(error) => {
                self.in_doubt = Some(plan);
                Err(error)
            }
        }
    }
}

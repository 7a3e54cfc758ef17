//! Format 1: a wide row for each job, and a row for each transition. It is only read, and drained.

use std::collections::HashMap;
use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use centrifuge_schemas::wire::proto;
use centrifuge_schemas::{Job, JobId, State, StoredJob, Transition};
use prost::Message;
use serde_json::{Map, json};

use super::damage::{Damage, raw_row};
use super::format::{Encoded, FIRST, Format, LATEST, Metadata, Tables, decode_transition, number};
use super::outbox::{Cursor, FinishedJob, FinishedPage};
use super::place::{JobRef, Place};
use crate::sql::session::{Insert, Later, Row, Value, among, among_numbers, damaged};
use crate::{Result, StorageError};

const JOB_ROW: [&str; 10] =
    ["id", "source", "destination", "idempotency_key", "named", "created_at", "expire_at", "size", "spec", "payload"];
const TRANSITION_ROW: [&str; 7] = ["job_id", "seq", "state", "at", "attempt", "status", "detail"];
/// Some megabytes, if each has an excerpt.
const ROWS_PER_QUERY: usize = 1 << 14;

pub(super) struct Format1;

#[async_trait]
impl Format for Format1 {
    fn metadata_columns(&self) -> &'static [&'static str] {
        &JOB_ROW[..8]
    }

    fn metadata(&self, row: &dyn Row) -> Result<Metadata> {
        let (named, created_at, expire_at) = (number(row, 4)? != 0, number(row, 5)?, number(row, 6)?);
        let summary = proto::Summary { named, created_at, expire_at, size: small(row, 7)?, ..Default::default() };
        Metadata::new(row, Place::default(), summary)
    }

    fn encode<'a>(
        &self,
        tables: &'a Tables,
        first_key: i64,
        jobs: &[&'a StoredJob],
        transitions: &'a [(JobRef, Transition)],
    ) -> Result<Encoded<'a>> {
        if !jobs.is_empty() {
            return Err(StorageError::Invalid("a JobDB of format 1 takes no new jobs".into()));
        }
        let row = |((job, step), seq): (&'a (JobRef, Transition), i64)| {
            let step = proto::Transition::from(step);
            [
                Value::bytes(job.id.as_bytes()),
                Value::Int(seq),
                Value::Int(step.state.into()),
                Value::Int(step.at),
                Value::Int(step.attempt.into()),
                step.status.map_or(Value::Null, |status| Value::Int(status.into())),
                step.detail.map_or(Value::Null, |detail| Value::Bytes(detail.encode_to_vec().into())),
            ]
        };
        let values = transitions.iter().zip(first_key..).flat_map(row).collect();
        let rows = vec![Insert { table: &tables.transitions, columns: &TRANSITION_ROW, values }];
        Ok(Encoded { rows, packs: Later::default(), places: Vec::new() })
    }

    /// `seq` is unique in a JobDB. The hint makes MySQL run the inner query once.
    async fn last_transitions(&self, tables: &Tables, jobs: &[JobRef]) -> Result<HashMap<JobId, Result<Transition>>> {
        let (table, wanted) = (&tables.transitions, among("job_id", jobs.iter().map(|job| job.id)));
        let sql = format!(
            "SELECT {} FROM {table} WHERE {wanted} AND seq + 0 IN \
             (SELECT /*+ SUBQUERY(MATERIALIZATION) */ MAX(seq + 0) FROM {table} WHERE {wanted} GROUP BY job_id)",
            TRANSITION_ROW.join(", ")
        );
        Ok(tables.pool.select(&sql, transition_of_job).await?.into_iter().collect())
    }

    async fn transitions(&self, tables: &Tables, jobs: &[JobRef]) -> Result<HashMap<JobId, Vec<Result<Transition>>>> {
        let (table, columns) = (&tables.transitions, TRANSITION_ROW.join(", "));
        let mut ids: Vec<JobId> = jobs.iter().map(|job| job.id).collect();
        let mut histories = HashMap::<_, Vec<_>>::with_capacity(ids.len());
        while !ids.is_empty() {
            let wanted = among("job_id", ids.iter().copied());
            let sql =
                format!("SELECT {columns} FROM {table} WHERE {wanted} ORDER BY job_id, seq LIMIT {ROWS_PER_QUERY}");
            let rows = tables.pool.select(&sql, transition_of_job).await?;
            let cut_off = rows.get(ROWS_PER_QUERY - 1).map(|(id, _)| *id);
            for (id, step) in rows {
                histories.entry(id).or_default().push(step);
            }
            let Some(id) = cut_off else { break };
            let rows = first_and_latest(tables, &among("job_id", [id]), |row| Ok(transition(row))).await?;
            histories.insert(id, rows);
            ids.retain(|other| *other > id);
        }
        Ok(histories)
    }

    async fn jobs(&self, tables: &Tables, jobs: &[JobRef]) -> Result<Vec<Job>> {
        let (columns, wanted) = (JOB_ROW.join(", "), among("id", jobs.iter().map(|job| job.id)));
        let decode = |row: &dyn Row| {
            let Metadata { job, queue, idempotency_key, .. } = self.metadata(row)?;
            let job = Job { idempotency_key, ..Job::new(job.id, queue, Bytes::copy_from_slice(row.bytes(9)?)) };
            proto::Spec::decode(row.bytes(8)?).map_err(damaged)?.complete(job).map_err(damaged)
        };
        tables.pool.select(&format!("SELECT {columns} FROM {} WHERE {wanted}", tables.jobs), decode).await
    }

    /// No index has the order of commits, so all are read at once.
    async fn finished(&self, tables: &Tables, range: Range<Cursor>) -> Result<FinishedPage> {
        let states = State::ALL.iter().filter(|state| state.is_finished()).map(|state| state.code().into());
        let wanted = among_numbers("state", &Vec::from_iter(states));
        let sql = format!("SELECT job_id, attempt FROM {} WHERE {wanted}", tables.transitions);
        // A damaged row is met by the drainer's scan.
        let job = |row: &dyn Row| Some(FinishedJob { id: row.id(0).ok()?, attempts: small(row, 1).ok()? });
        let jobs = tables.pool.select(&sql, |row| Ok(job(row))).await?;
        Ok(FinishedPage { jobs: jobs.into_iter().flatten().collect(), next: range.end })
    }

    /// A job's row is all that there is of it.
    async fn orphans(&self, _: &Tables) -> Result<Vec<Damage>> {
        Ok(Vec::new())
    }

    async fn raw_rows(&self, tables: &Tables, Damage { key, .. }: &Damage) -> Result<Map<String, serde_json::Value>> {
        let sql = format!("SELECT {} FROM {} WHERE {}", JOB_ROW.join(", "), tables.jobs, key.condition("id"));
        let jobs = tables.pool.select(&sql, |row| raw_row(row, &JOB_ROW)).await?;
        let steps = first_and_latest(tables, &key.condition("job_id"), |row| raw_row(row, &TRANSITION_ROW)).await?;
        Ok(Map::from_iter([("jobs".into(), json!(jobs)), ("job_state_transitions".into(), json!(steps))]))
    }
}

/// One job's first and latest transitions. If any lie between them, so does one in the result, to mark the gap.
async fn first_and_latest<T: Send>(
    tables: &Tables,
    wanted: &str,
    decode: impl Fn(&dyn Row) -> Result<T> + Send + Sync + Copy,
) -> Result<Vec<T>> {
    let ordered =
        format!("SELECT {} FROM {} WHERE {wanted} ORDER BY seq", TRANSITION_ROW.join(", "), tables.transitions);
    let mut rows = tables.pool.select(&format!("{ordered} LIMIT {}", FIRST + LATEST + 1), decode).await?;
    if rows.len() > FIRST + LATEST {
        rows.truncate(FIRST + 1);
        rows.extend(tables.pool.select(&format!("{ordered} DESC LIMIT {LATEST}"), decode).await?.into_iter().rev());
    }
    Ok(rows)
}

fn transition_of_job(row: &dyn Row) -> Result<(JobId, Result<Transition>)> {
    Ok((row.id(0)?, transition(row)))
}

fn transition(row: &dyn Row) -> Result<Transition> {
    number(row, 1)?;
    decode_transition(proto::Transition {
        state: small(row, 2)?,
        at: number(row, 3)?,
        attempt: small(row, 4)?,
        status: row.optional_int(5)?.map(|_| small(row, 5)).transpose()?,
        detail: row.optional_bytes(6)?.map(proto::Detail::decode).transpose().map_err(damaged)?,
    })
}

fn small(row: &dyn Row, column: usize) -> Result<u32> {
    number(row, column)?.try_into().map_err(damaged)
}

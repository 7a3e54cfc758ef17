//! Format 2: a narrow row for each job, with bodies and transitions in packs. A row costs a database far more than
//! its bytes do.

mod job_packs;
pub(super) mod pack;
mod salvage;
mod transition_packs;

use std::collections::HashMap;
use std::ops::Range;

use async_trait::async_trait;
use centrifuge_schemas::wire::proto;
use centrifuge_schemas::{Job, JobId, StoredJob, Transition};
use prost::Message;
use serde_json::{Map, json};

use self::transition_packs::Ends;
use super::damage::{Damage, raw_row};
use super::format::{Encoded, FIRST, Format, LATEST, Metadata, Tables, number};
use super::outbox::{Cursor, FinishedPage};
use super::place::{JobRef, Place};
use crate::Result;
use crate::sql::session::{Insert, Later, Row, Value, damaged};

const JOB_ROW: [&str; 6] = ["id", "source", "destination", "idempotency_key", "place", "summary"];
const WRITTEN_ROW: [&str; 6] = ["idempotency_key", "id", "source", "destination", "place", "summary"];
/// Each of a job's packs has at least one of its transitions.
const HISTORY: Ends = Ends { first: FIRST + 1, latest: LATEST };

pub(super) struct Format2;

#[async_trait]
impl Format for Format2 {
    fn metadata_columns(&self) -> &'static [&'static str] {
        &JOB_ROW
    }

    fn metadata(&self, row: &dyn Row) -> Result<Metadata> {
        Metadata::new(row, Place(number(row, 4)?), proto::Summary::decode(row.bytes(5)?).map_err(damaged)?)
    }

    fn encode<'a>(
        &self,
        tables: &'a Tables,
        first_key: i64,
        jobs: &[&'a StoredJob],
        transitions: &'a [(JobRef, Transition)],
    ) -> Result<Encoded<'a>> {
        let (packs, places) = job_packs::lay_out(first_key, jobs);
        let placed = || jobs.iter().zip(&places);
        // Even a `NULL` costs MySQL a twentieth of a row.
        let has_keys = jobs.iter().any(|stored| stored.job.idempotency_key.is_some());
        let columns = &WRITTEN_ROW[usize::from(!has_keys)..];
        let values =
            placed().flat_map(|(stored, place)| job_row(stored, *place).into_iter().skip(usize::from(!has_keys)));
        let rows = Insert { table: &tables.jobs, columns, values: values.collect() };

        let new: Vec<_> =
            placed().map(|(stored, place)| (JobRef { id: stored.job.id, place: *place }, *stored)).collect();
        let packs = Later::new(async move {
            let histories = new.iter().flat_map(|(job, stored)| stored.history.iter().map(move |step| (job, step)));
            let steps = Vec::from_iter(transitions.iter().map(|(job, step)| (job, step)).chain(histories));
            let jobs = job_packs::encode(&tables.packs, first_key, packs).await?;
            Ok(vec![jobs, transition_packs::encode(&tables.transitions, first_key, steps).await?])
        });
        Ok(Encoded { rows: vec![rows], packs, places })
    }

    async fn last_transitions(&self, tables: &Tables, jobs: &[JobRef]) -> Result<HashMap<JobId, Result<Transition>>> {
        let latest = transition_packs::read(tables, jobs, Ends { first: 0, latest: 1 }).await?;
        Ok(latest.into_iter().filter_map(|(id, mut steps)| Some((id, steps.pop()?))).collect())
    }

    async fn transitions(&self, tables: &Tables, jobs: &[JobRef]) -> Result<HashMap<JobId, Vec<Result<Transition>>>> {
        transition_packs::read(tables, jobs, HISTORY).await
    }

    async fn jobs(&self, tables: &Tables, jobs: &[JobRef]) -> Result<Vec<Job>> {
        job_packs::read(tables, jobs).await
    }

    async fn finished(&self, tables: &Tables, range: Range<Cursor>) -> Result<FinishedPage> {
        transition_packs::finished(tables, range).await
    }

    async fn orphans(&self, tables: &Tables) -> Result<Vec<Damage>> {
        salvage::orphans(tables).await
    }

    async fn raw_rows(&self, tables: &Tables, damage: &Damage) -> Result<Map<String, serde_json::Value>> {
        let sql = format!("SELECT {} FROM {} WHERE {}", JOB_ROW.join(", "), tables.jobs, damage.key.condition("id"));
        let read = |row: &dyn Row| {
            // SQLite gives no number of a value that has been read as bytes.
            let place = Place(row.int(4)?);
            Ok((raw_row(row, &JOB_ROW)?, (place, row.bytes(1)?.to_vec())))
        };
        let (jobs, mut places): (Vec<_>, Vec<_>) = tables.pool.select(&sql, read).await?.into_iter().unzip();
        if let Some(place) = damage.place {
            places = vec![(place, Vec::new())];
        }
        let (id, mut packs, mut steps) = (damage.key.id(), Vec::new(), Vec::new());
        for (place, source) in places {
            packs.extend(salvage::job(tables, place, id, &source).await?);
            if let Some(id) = id {
                steps.extend(salvage::transitions(tables, JobRef { id, place }, HISTORY).await?);
            }
        }
        let tables = [("jobs", jobs), ("job_packs", packs), ("job_state_transitions", steps)];
        Ok(tables.into_iter().map(|(table, rows)| (table.to_owned(), json!(rows))).collect())
    }
}

fn job_row(stored: &StoredJob, place: Place) -> [Value<'_>; WRITTEN_ROW.len()] {
    let job = &*stored.job;
    let summary = proto::Summary {
        named: job.queue.destination.is_named(),
        created_at: stored.created_at.as_micros(),
        expire_at: stored.expire_at.as_micros(),
        size: job.size(),
        order: job.order.as_deref().map(Into::into),
        position: job.order.as_ref().and_then(|order| order.position()).map(Into::into),
    };
    [
        job.idempotency_key.as_ref().map_or(Value::Null, |key| Value::bytes(key.as_bytes())),
        Value::bytes(job.id.as_bytes()),
        Value::bytes(job.queue.source.as_bytes()),
        Value::bytes(job.queue.destination.name().as_bytes()),
        Value::Int(place.0),
        Value::Bytes(summary.encode_to_vec().into()),
    ]
}

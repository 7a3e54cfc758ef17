//! What is stored of a damaged job. Of a sound pack only the job's own part is given, since the rest is other
//! tenants'; a damaged pack is given as it is.

use centrifuge_schemas::wire::proto;
use prost::Message;
use serde_json::{Value, json};

use super::transition_packs::{self, Ends};
use super::{job_packs, pack};
use crate::Result;
use crate::jobdb::damage::{RowKey, raw_row, raw_value};
use crate::jobdb::format::{Tables, decode_transition};
use crate::jobdb::place::{JobRef, Place};
use crate::sql::session::{Row, among_numbers};

/// Either the row's id or its place may be what is damaged, so the job is looked for by both.
pub async fn job(tables: &Tables, key: &RowKey, place: Place) -> Result<Vec<Value>> {
    let sql = format!("SELECT number, pack FROM {} WHERE number = {}", tables.packs, job_packs::number(place));
    let unpack = |row: &dyn Row| match row.bytes(1).and_then(pack::decompress) {
        Ok(content) => Ok(Ok(job_packs::record_at(&content, place).ok())),
        Err(_) => raw_row(row, &job_packs::ROW).map(Err),
    };
    let (in_place, damaged) = match tables.pool.select(&sql, unpack).await?.pop() {
        Some(Ok(record)) => (record, None),
        Some(Err(row)) => (None, Some(row)),
        None => (None, None),
    };
    let record = match key.id() {
        Some(id) if damaged.is_none() && in_place.as_ref().is_none_or(|record| record.id != id.as_bytes()) => {
            job_packs::search(tables, id).await?.or(in_place)
        }
        _ => in_place,
    };
    Ok(record.map(record_as_json).into_iter().chain(damaged).collect())
}

fn record_as_json(record: proto::Job) -> Value {
    json!({
        "id": raw_value(&record.id),
        "source": record.source,
        "destination": record.destination,
        "named": record.named,
        "idempotency_key": record.idempotency_key,
        "spec": raw_value(&record.spec.unwrap_or_default().encode_to_vec()),
        "payload": raw_value(&record.payload),
    })
}

pub async fn transitions(tables: &Tables, job: JobRef, ends: Ends) -> Result<Vec<Value>> {
    let packs = transition_packs::find(tables, &[job], ends).await?;
    if packs.is_empty() {
        return Ok(Vec::new());
    }
    let own = |row: &dyn Row| {
        let steps = row.bytes(3).and_then(transition_packs::decode).and_then(|content| {
            let own = content.jobs.into_iter().filter(|found| found.id == job.id.as_bytes());
            own.flat_map(|found| found.transitions).map(|step| Ok(json!(decode_transition(step)?))).collect()
        });
        steps.or_else(|_| Ok(vec![raw_row(row, &transition_packs::ROW)?]))
    };
    let (columns, seqs) = (transition_packs::ROW.join(", "), among_numbers("seq", packs.keys()));
    let sql = format!("SELECT {columns} FROM {} WHERE {seqs} ORDER BY seq", tables.transitions);
    Ok(tables.pool.select(&sql, own).await?.concat())
}

//! Finding what is stored of a damaged job. Of a sound pack only the job's own part is given, since the rest is other
//! tenants'; a damaged pack is given as it is.

use centrifuge_schemas::JobId;
use centrifuge_schemas::wire::proto;
use prost::Message;
use serde_json::{Value, json};

use super::transition_packs::{self, Ends};
use super::{job_packs, pack};
use crate::Result;
use crate::jobdb::damage::{Damage, raw_row, raw_value};
use crate::jobdb::format::{Tables, decode_transition};
use crate::jobdb::place::{JobRef, Place};
use crate::sql::session::{Row, among_numbers};

/// What is found in a place.
enum Found {
    Job(Box<proto::Job>),
    DamagedPack(Value),
    Nothing,
}

async fn look(tables: &Tables, place: Place) -> Result<Found> {
    let sql = format!("SELECT number, pack FROM {} WHERE number = {}", tables.packs, job_packs::number(place));
    let unpack = |row: &dyn Row| match row.bytes(1).and_then(pack::decompress) {
        Ok(content) => Ok(job_packs::record_at(&content, place).map_or(Found::Nothing, |job| Found::Job(job.into()))),
        Err(_) => raw_row(row, &job_packs::ROW).map(Found::DamagedPack),
    };
    Ok(tables.pool.select(&sql, unpack).await?.pop().unwrap_or(Found::Nothing))
}

pub async fn orphans(tables: &Tables) -> Result<Vec<Damage>> {
    let mut orphans = Vec::new();
    for place in transition_packs::unnamed_places(tables).await? {
        if let Found::Job(job) = look(tables, place).await?
            && let Ok(id) = JobId::try_from(&job.id[..])
        {
            orphans.push(Damage { place: Some(place), ..Damage::new(id, "no row of jobs names its place") });
        }
    }
    Ok(orphans)
}

/// The job in `place`, if it has that id or, since an id may be what is damaged, that source.
pub async fn job(tables: &Tables, place: Place, id: Option<JobId>, source: &[u8]) -> Result<Option<Value>> {
    Ok(match look(tables, place).await? {
        Found::Job(job) if id.is_some_and(|id| job.id == id.as_bytes()) || job.source.as_bytes() == source => {
            Some(json!({
                "id": raw_value(&job.id),
                "source": job.source,
                "destination": job.destination,
                "named": job.named,
                "idempotency_key": job.idempotency_key,
                "spec": raw_value(&job.spec.unwrap_or_default().encode_to_vec()),
                "payload": raw_value(&job.payload),
            }))
        }
        Found::DamagedPack(row) => Some(row),
        Found::Job(_) | Found::Nothing => None,
    })
}

pub async fn transitions(tables: &Tables, job: JobRef, ends: Ends) -> Result<Vec<Value>> {
    let packs = transition_packs::find(tables, &[job], ends).await?;
    if packs.is_empty() {
        return Ok(Vec::new());
    }
    let own = |row: &dyn Row| {
        let Ok(content) = row.bytes(3).and_then(transition_packs::decode) else {
            return Ok(vec![raw_row(row, &transition_packs::ROW)?]);
        };
        let own = content.jobs.into_iter().filter(|found| found.id == job.id.as_bytes());
        let show = |step: proto::Transition| {
            decode_transition(step.clone()).map_or_else(|_| raw_value(&step.encode_to_vec()), |step| json!(step))
        };
        Ok(own.flat_map(|found| found.transitions).map(show).collect())
    };
    let (columns, seqs) = (transition_packs::ROW.join(", "), among_numbers("seq", packs.keys()));
    let sql = format!("SELECT {columns} FROM {} WHERE {seqs} ORDER BY seq", tables.transitions);
    Ok(tables.pool.select(&sql, own).await?.concat())
}

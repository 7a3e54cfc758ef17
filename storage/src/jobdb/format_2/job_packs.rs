//! The table `job_packs`: whole jobs, a few to a row.
//!
//! A backlog of many queues is read back in no order, so a read may want one job of each pack. A pack therefore fits
//! in half of a database's page, which is read whole anyway, and only the jobs that are wanted are decoded.

use std::collections::HashMap;

use centrifuge_schemas::wire::proto;
use centrifuge_schemas::{Job, StoredJob};
use prost::Message;

use super::pack;
use crate::Result;
use crate::jobdb::format::Tables;
use crate::jobdb::place::{JobRef, Place};
use crate::sql::session::{Insert, Row, Value, among_numbers, damaged};

pub const ROW: [&str; 2] = ["number", "pack"];
/// A job's place is its pack's number times this, plus its position in the pack.
const PLACES_PER_PACK: i64 = 16;
/// The last place stays empty, so that a block's set of places is never a negative number.
const MAX_JOBS: usize = PLACES_PER_PACK as usize - 1;
/// Before compression. A larger job has a pack to itself.
const MAX_BYTES: usize = 7 << 10;

pub fn number(place: Place) -> i64 {
    place.0.div_euclid(PLACES_PER_PACK)
}

/// The jobs of each pack, and each job's place. A queue's jobs are put side by side: they are alike, and are read back
/// together.
pub fn lay_out(first_number: i64, jobs: &[&StoredJob]) -> (Vec<Vec<proto::Job>>, Vec<Place>) {
    let mut order: Vec<(usize, &Job)> = jobs.iter().map(|stored| &*stored.job).enumerate().collect();
    order.sort_by_key(|(_, job)| &job.queue);
    let (mut packs, mut places, mut bytes) = (Vec::<Vec<_>>::new(), vec![Place::default(); jobs.len()], 0);
    for (index, job) in order {
        let record = proto::Job::from(job);
        let length = record.encoded_len();
        let open = packs.pop_if(|pack| pack.len() < MAX_JOBS && bytes + length < MAX_BYTES);
        bytes = open.as_ref().map_or(0, |_| bytes) + prost::length_delimiter_len(length) + length;
        let mut pack = open.unwrap_or_default();
        places[index] = Place((first_number + packs.len() as i64) * PLACES_PER_PACK + pack.len() as i64);
        pack.push(record);
        packs.push(pack);
    }
    (packs, places)
}

pub async fn encode(table: &str, first_number: i64, packs: Vec<Vec<proto::Job>>) -> Result<Insert<'_>> {
    let (mut values, mut content) = (Vec::new(), Vec::new());
    for (records, number) in packs.into_iter().zip(first_number..) {
        content.clear();
        records.iter().try_for_each(|record| record.encode_length_delimited(&mut content)).map_err(damaged)?;
        values.extend([Value::Int(number), Value::Bytes(pack::compress(&content)?.into())]);
        pack::give_way(number).await;
    }
    Ok(Insert { table, columns: &ROW, values })
}

/// Each pack is read once, however many of its jobs are wanted.
pub async fn read(tables: &Tables, jobs: &[JobRef]) -> Result<Vec<Job>> {
    let mut wanted = HashMap::<i64, Vec<JobRef>>::new();
    jobs.iter().for_each(|job| wanted.entry(number(job.place)).or_default().push(*job));
    let sql = format!("SELECT number, pack FROM {} WHERE {}", tables.packs, among_numbers("number", wanted.keys()));
    let decode = |row: &dyn Row| {
        let content = pack::decompress(row.bytes(1)?)?;
        let job = |job: &JobRef| match Job::try_from(record_at(&content, job.place)?).map_err(damaged)? {
            found if found.id == job.id => Ok(found),
            _ => Err(damaged("another job is in its place")),
        };
        wanted.get(&row.int(0)?).into_iter().flatten().map(job).collect::<Result<Vec<Job>>>()
    };
    let found: Vec<Job> = tables.pool.select(&sql, decode).await?.into_iter().flatten().collect();
    if found.len() < jobs.len() { Err(damaged("its pack is missing")) } else { Ok(found) }
}

pub fn record_at(content: &[u8], place: Place) -> Result<proto::Job> {
    let record = records(content).nth(place.0.rem_euclid(PLACES_PER_PACK) as usize);
    proto::Job::decode(record.ok_or_else(|| damaged("no job is in its place"))?).map_err(damaged)
}

/// Each is a protobuf message, after its length.
fn records(mut content: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = prost::decode_length_delimiter(&mut content).ok()?;
        content.split_off(..length)
    })
}

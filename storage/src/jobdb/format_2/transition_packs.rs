//! The table `job_state_transitions`: packs of transitions, in the order of their commits.
//!
//! A pack has one commit's transitions of one *block*, which is 64 neighbouring places. Its row says which of those
//! places it is about, and an index by block has that too. So the index alone tells which packs hold a job's history,
//! at the cost of one entry for each pack, not for each transition.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use centrifuge_schemas::wire::proto;
use centrifuge_schemas::{JobId, Transition};
use parking_lot::Mutex;
use prost::Message;

use super::pack;
use crate::Result;
use crate::jobdb::format::{Tables, decode_transition};
use crate::jobdb::outbox::{Cursor, FinishedJob, FinishedPage};
use crate::jobdb::place::{JobRef, Place};
use crate::sql::session::{Insert, KEYS_PER_QUERY, Row, Value, among_numbers, damaged};

pub const ROW: [&str; 4] = ["seq", "block", "places", "pack"];
const PLACES_PER_BLOCK: i64 = i64::BITS as i64;
/// By `Transition::size`. More of a block's transitions go into a further pack.
const MAX_BYTES: u64 = 32 << 10;
/// Packs in a page of finished jobs: up to 30,000 jobs.
const PAGE_PACKS: usize = 512;

fn block(place: Place) -> i64 {
    place.0.div_euclid(PLACES_PER_BLOCK)
}

fn bit(place: Place) -> i64 {
    1 << place.0.rem_euclid(PLACES_PER_BLOCK)
}

/// Each job's `steps` are in the order in which they happened.
pub async fn encode<'a>(table: &'a str, first_seq: i64, mut steps: Vec<(&JobRef, &Transition)>) -> Result<Insert<'a>> {
    steps.sort_by_key(|(job, _)| job.place);
    let (mut values, mut rest, mut seq) = (Vec::new(), &steps[..], first_seq);
    while let Some((first, _)) = rest.first() {
        let (own_block, mut bytes) = (block(first.place), 0);
        let fits = |(job, step): &&(&JobRef, &Transition)| {
            let has_room = bytes < MAX_BYTES;
            bytes += step.size();
            has_room && block(job.place) == own_block
        };
        let packed;
        (packed, rest) = rest.split_at(rest.iter().take_while(fits).count());
        let of_job = |steps: &[(&JobRef, &Transition)]| proto::JobTransitions {
            id: steps[0].0.id.as_bytes().to_vec(),
            place: steps[0].0.place.0,
            transitions: steps.iter().map(|(_, step)| (*step).into()).collect(),
        };
        let jobs = packed.chunk_by(|(one, _), (other, _)| one == other).map(of_job).collect();
        let content = proto::TransitionPack { jobs }.encode_to_vec();
        let places = packed.iter().fold(0, |places, (job, _)| places | bit(job.place));
        values.extend([seq, own_block, places].map(Value::Int));
        values.push(Value::Bytes(pack::compress(&content)?.into()));
        pack::give_way(seq).await;
        seq += 1;
    }
    Ok(Insert { table, columns: &ROW, values })
}

/// Which of a job's packs to read: so many of the first, and of the latest.
#[derive(Clone, Copy)]
pub struct Ends {
    pub first: usize,
    pub latest: usize,
}

/// What the packs at the `ends` of each job's history have of it. A damaged pack stands there as one error.
pub async fn read(tables: &Tables, jobs: &[JobRef], ends: Ends) -> Result<HashMap<JobId, Vec<Result<Transition>>>> {
    let wanted = find(tables, jobs, ends).await?;
    let mut histories = HashMap::<_, Vec<_>>::with_capacity(jobs.len());
    for seqs in wanted.keys().collect::<Vec<_>>().chunks(KEYS_PER_QUERY) {
        let (table, seqs) = (&tables.transitions, among_numbers("seq", seqs.iter().copied()));
        let unpack = |row: &dyn Row| {
            let mut content = row.bytes(1).and_then(decode);
            let of_job = |job: &JobRef| match content.as_mut().map(|content| take(content, job)) {
                Ok(Some(steps)) => (job.id, steps.into_iter().map(decode_transition).collect()),
                Ok(None) => (job.id, vec![Err(damaged("the transitions in its place are not its own"))]),
                Err(error) => (job.id, vec![Err(error.clone())]),
            };
            Ok(wanted.get(&row.int(0)?).into_iter().flatten().map(of_job).collect::<Vec<_>>())
        };
        let sql = format!("SELECT seq, pack FROM {table} WHERE {seqs} ORDER BY seq");
        for (id, steps) in tables.pool.select(&sql, unpack).await?.into_iter().flatten() {
            histories.entry(id).or_default().extend(steps);
        }
    }
    Ok(histories)
}

/// A damaged pack is passed over here. The drainer's scan meets it, and sets its jobs aside.
pub async fn finished(tables: &Tables, range: Range<Cursor>) -> Result<FinishedPage> {
    let (table, Cursor(from), Cursor(until)) = (&tables.transitions, range.start, range.end);
    let sql =
        format!("SELECT seq, pack FROM {table} WHERE seq >= {from} AND seq < {until} ORDER BY seq LIMIT {PAGE_PACKS}");
    let job = |mut job: proto::JobTransitions| {
        let last = decode_transition(job.transitions.pop()?).ok().filter(|last| last.state.is_finished())?;
        Some(FinishedJob { id: job.id.as_slice().try_into().ok()?, attempts: last.attempt })
    };
    let unpack = |row: &dyn Row| {
        let seq = row.int(0)?;
        Ok((seq, Vec::from_iter(row.bytes(1).and_then(decode).unwrap_or_default().jobs.into_iter().filter_map(job))))
    };
    let packs = tables.pool.select(&sql, unpack).await?;
    let next = packs.get(PAGE_PACKS - 1).map_or(range.end, |(seq, _)| Cursor(from.max(*seq) + 1));
    Ok(FinishedPage { jobs: packs.into_iter().flat_map(|(_, jobs)| jobs).collect(), next })
}

/// The places that have transitions, but no row of `jobs`.
pub async fn unnamed_places(tables: &Tables) -> Result<Vec<Place>> {
    let blocks = Mutex::new(BTreeMap::<i64, i64>::new());
    // Transitions first: a job that has one was committed with its row.
    let add = |row: &dyn Row| {
        *blocks.lock().entry(row.int(0)?).or_default() |= row.int(1)?;
        Ok(())
    };
    tables.pool.select(&format!("SELECT block, places FROM {}", tables.transitions), add).await?;
    let remove = |row: &dyn Row| {
        let place = Place(row.int(0)?);
        blocks.lock().entry(block(place)).and_modify(|places| *places &= !bit(place));
        Ok(())
    };
    tables.pool.select(&format!("SELECT place FROM {}", tables.jobs), remove).await?;
    let places_of = |(block, places): (i64, i64)| {
        let all = (0..PLACES_PER_BLOCK).map(move |offset| Place(block.wrapping_mul(PLACES_PER_BLOCK) + offset));
        all.filter(move |place| places & bit(*place) != 0)
    };
    Ok(blocks.into_inner().into_iter().filter(|(_, places)| *places != 0).flat_map(places_of).collect())
}

pub fn decode(pack: &[u8]) -> Result<proto::TransitionPack> {
    proto::TransitionPack::decode(&pack::decompress(pack)?[..]).map_err(damaged)
}

fn take(content: &mut proto::TransitionPack, job: &JobRef) -> Option<Vec<proto::Transition>> {
    let found = content.jobs.iter_mut().find(|found| found.place == job.place.0 && found.id == job.id.as_bytes())?;
    Some(std::mem::take(&mut found.transitions))
}

/// By `seq`, the packs at the `ends` of the jobs' histories, and the jobs that each is wanted for. It reads the index only.
pub async fn find(tables: &Tables, jobs: &[JobRef], ends: Ends) -> Result<BTreeMap<i64, Vec<JobRef>>> {
    let mut blocks = HashMap::<i64, Vec<(JobRef, Vec<i64>)>>::new();
    jobs.iter().for_each(|job| blocks.entry(block(job.place)).or_default().push((*job, Vec::new())));
    let sql = format!(
        "SELECT block, seq, places FROM {} WHERE {} AND places & {} <> 0 ORDER BY block, seq",
        tables.transitions,
        among_numbers("block", blocks.keys()),
        jobs.iter().fold(0, |places, job| places | bit(job.place)) & i64::MAX,
    );
    // The rows are not kept, since a job that is retried all the time has very many. A query may start over.
    let blocks = Mutex::new(blocks);
    let note = |row: &dyn Row| {
        let (seq, places) = (row.int(1)?, row.int(2)?);
        for (job, seqs) in blocks.lock().get_mut(&row.int(0)?).into_iter().flatten() {
            if places & bit(job.place) != 0 && seqs.last().is_none_or(|last| *last < seq) {
                if seqs.len() == ends.first + ends.latest {
                    seqs.remove(ends.first);
                }
                seqs.push(seq);
            }
        }
        Ok(())
    };
    tables.pool.select(&sql, note).await?;
    let mut wanted = BTreeMap::<_, Vec<_>>::new();
    for (job, seqs) in blocks.into_inner().into_values().flatten() {
        seqs.into_iter().for_each(|seq| wanted.entry(seq).or_default().push(job));
    }
    Ok(wanted)
}

//! Counting events by how they ended. An event is a job and its replays, and goes by the id that it first had.
//!
//! Objects are read by their highest id, downwards. An event is counted once no unread object can have a row of it, so
//! only the events near that edge are in memory. If those are too many, the older half is left for another pass.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use centrifuge_schemas::outcome::rank;
use centrifuge_schemas::{JobId, Name, Reason, Selector, State, Timestamp};
use futures_util::{StreamExt, TryStreamExt, stream};
use parquet::data_type::ByteArray;

use super::decode::Rows;
use super::histogram::Histogram;
use super::object::HOUR;
use super::reader::{History, LARGE_READS, Opened, again_if_merged};
use super::schema::Column;
use crate::{Result, StorageError};

/// About 20 s of a core.
const MAX_ROWS: usize = 50_000_000;
/// Rows pile up where ids are far from the times at which their jobs finished, as in a backlog. These take 100 MB.
const MAX_HELD_ROWS: usize = 1_000_000;
/// Each has a histogram.
const MAX_GROUPS: usize = 100_000;
/// How far outside the window an event's other rows are looked for, unless it has a replay or an older id.
const MARGIN: Duration = HOUR;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupBy {
    Source,
    Destination,
    Period(Duration),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Named(Name),
    /// The start of a period.
    From(Timestamp),
}

#[derive(Clone, Debug)]
pub struct CountQuery {
    pub selector: Selector,
    /// In which the events ended.
    pub window: Range<Timestamp>,
    pub late_after: Duration,
    pub group_by: Option<GroupBy>,
    /// Events that have not ended, as a replay of theirs still waits.
    pub replaying: HashSet<JobId>,
}

#[derive(Clone, Debug, Default)]
pub struct Counts {
    pub succeeded: u64,
    pub succeeded_after_retry: u64,
    pub late: u64,
    pub discarded: u64,
    pub archived: u64,
    /// Events that no pair wanted. They are no part of `archived`.
    pub unmatched: u64,
    /// These are in no other figure.
    pub replaying: u64,
    /// From an event's first acceptance to its success.
    pub delivery: Histogram,
}

/// The counts of all, and of each group.
pub async fn count(history: &History, query: &CountQuery, now: Timestamp) -> Result<(Counts, BTreeMap<Group, Counts>)> {
    let horizon = history.horizon(now);
    let window = query.window.start.max(horizon)..query.window.end;
    again_if_merged(|| async {
        let objects = relevant(history, &window, horizon).await?;
        if objects.iter().map(|(_, footer)| footer.rows).sum::<usize>() > MAX_ROWS {
            return Err(too_much(&format!("has more than {} million jobs", MAX_ROWS / 1_000_000)));
        }
        let mut counter = Counter::new(query, &window);
        counter.read(history, &objects, MAX_HELD_ROWS).await?;
        Ok((counter.total, counter.groups))
    })
    .await
}

fn too_much(fact: &str) -> StorageError {
    StorageError::Invalid(format!(
        "that time {fact}, which is more than one count reads; narrow it with since and until, or query the history's \
         objects with DuckDB"
    ))
}

/// The window's objects, and the others that may have rows of the same events: an earlier copy, or a later replay.
async fn relevant(history: &History, window: &Range<Timestamp>, horizon: Timestamp) -> Result<Vec<Opened>> {
    let (mut from, mut objects) = (window.start, history.open(&(window.start..Timestamp::NEVER)).await?);
    loop {
        let inside = || objects.iter().map(|(_, footer)| footer).filter(|footer| footer.overlaps(window));
        let lowest = inside().map(|footer| *footer.events.start()).min();
        let Some((lowest, highest)) = lowest.zip(inside().map(|footer| *footer.events.end()).max()) else {
            return Ok(Vec::new());
        };
        let earliest = (lowest.time().min(window.start) - MARGIN).max(horizon);
        if earliest.floor(HOUR) < from.floor(HOUR) {
            // One listing of all, or a merge between two would hide rows.
            (from, objects) = (earliest, history.open(&(earliest..Timestamp::NEVER)).await?);
            continue;
        }
        objects.retain(|(_, footer)| *footer.events.start() <= highest && lowest <= *footer.events.end());
        objects.sort_by_key(|(_, footer)| Reverse(*footer.events.end()));
        return Ok(objects);
    }
}

struct Row {
    event: JobId,
    id: JobId,
    state: State,
    is_unmatched: bool,
    attempts: u32,
    created_at: Timestamp,
    finished_at: Timestamp,
    /// Its source or destination, if the counts are by that.
    name: Option<Name>,
}

fn decode(mut rows: Rows, selector: &Selector, group_by: Option<GroupBy>) -> parquet::errors::Result<Vec<Row>> {
    rows.keep_equal(Column::Source, selector.source.as_deref())?;
    rows.keep_equal(Column::Destination, selector.destination.as_deref())?;
    let (ids, replays_of, states) = (rows.ids()?, rows.replays_of()?, rows.states(Column::State)?);
    let (attempts, reasons) = (rows.counts(Column::Attempts)?, rows.reasons(Column::Reason)?);
    let (created, finished) = (rows.times(Column::CreatedAt)?, rows.times(Column::FinishedAt)?);
    let names = match group_by {
        Some(GroupBy::Source) => rows.texts(Column::Source)?,
        Some(GroupBy::Destination) => rows.texts(Column::Destination)?,
        _ => Vec::new(),
    };
    let row = |row: usize| {
        Ok(Row {
            event: replays_of[row].unwrap_or(ids[row]),
            id: ids[row],
            state: states[row],
            is_unmatched: reasons[row] == Some(Reason::Unmatched),
            attempts: attempts[row],
            created_at: created[row],
            finished_at: finished[row],
            name: names.get(row).map(ByteArray::as_utf8).transpose()?.map(Name::from),
        })
    };
    (0..rows.len()).map(row).collect()
}

struct Counter<'a> {
    query: &'a CountQuery,
    window: &'a Range<Timestamp>,
    total: Counts,
    groups: BTreeMap<Group, Counts>,
}

impl<'a> Counter<'a> {
    fn new(query: &'a CountQuery, window: &'a Range<Timestamp>) -> Self {
        Self { query, window, total: Counts::default(), groups: BTreeMap::new() }
    }

    async fn read(&mut self, history: &History, objects: &[Opened], most_held: usize) -> Result<()> {
        let mut below = self.pass(history, objects, most_held, None).await?;
        while below.is_some() {
            below = self.pass(history, objects, most_held, below).await?;
        }
        Ok(())
    }

    /// Counts the events `below` that id, or all. Returns the id below which it has left them.
    async fn pass(
        &mut self,
        history: &History,
        objects: &[Opened],
        most_held: usize,
        below: Option<JobId>,
    ) -> Result<Option<JobId>> {
        let is_below = |event: &JobId| below.is_none_or(|below| *event < below);
        let objects = Vec::from_iter(objects.iter().filter(|(_, footer)| is_below(footer.events.start())).cloned());
        let edges: Vec<JobId> = objects.iter().skip(1).map(|(_, footer)| *footer.events.end()).collect();
        let (selector, group_by) = (self.query.selector.clone(), self.query.group_by);
        let read = |object: Opened| {
            let selector = selector.clone();
            let decode = move |rows| decode(rows, &selector, group_by);
            async move { history.read(&object, Some(Column::Id..=Column::ReplayOf), decode).await }
        };
        let (mut decoded, mut edges) = (stream::iter(objects).map(read).buffered(LARGE_READS), edges.into_iter());
        let (mut held, mut floor) = (Vec::new(), None);
        while let Some(rows) = decoded.try_next().await? {
            held.extend(rows.into_iter().filter(|row| is_below(&row.event) && Some(row.event) >= floor));
            let edge = edges.next();
            let mut complete: Vec<Row> = held.extract_if(.., |row| Some(row.event) > edge).collect();
            complete.sort_by_key(|row| (row.event, row.id));
            complete.chunk_by(|one, other| one.event == other.event).for_each(|rows| self.count(rows));
            if self.groups.len() > MAX_GROUPS {
                return Err(too_much(&format!("has more than {MAX_GROUPS} groups")));
            }
            if edge < floor {
                break;
            }
            if held.len() > most_held {
                floor = Some(held.select_nth_unstable_by_key(most_held / 2, |row| Reverse(row.event)).1.event);
                held.retain(|row| Some(row.event) >= floor);
            }
            // Deliveries may share this thread.
            tokio::task::yield_now().await;
        }
        Ok(floor)
    }

    /// `rows` are one event's, by id.
    fn count(&mut self, rows: &[Row]) {
        let jobs = rows.chunk_by(|one, other| one.id == other.id);
        let jobs = jobs.filter_map(|copies| copies.iter().max_by_key(|row| rank(row.state, row.finished_at)));
        let first = jobs.clone().find(|row| row.id == row.event).map(|row| row.created_at);
        let delivery = jobs.clone().filter(|row| row.state == State::Succeeded).min_by_key(|row| row.finished_at);
        let Some(last) = delivery.or(jobs.max_by_key(|row| (row.id != row.event, row.finished_at))) else { return };
        if !self.window.contains(&last.finished_at) {
            return;
        }
        let took = last.finished_at.since(first.unwrap_or_else(|| last.event.time()));
        let is_replaying = delivery.is_none() && self.query.replaying.contains(&last.event);
        let group = match self.query.group_by {
            Some(GroupBy::Period(_)) if is_replaying => None,
            Some(GroupBy::Period(period)) => Some(Group::From(last.finished_at.floor(period))),
            _ => last.name.clone().map(Group::Named),
        };
        for counts in group.map(|group| self.groups.entry(group).or_default()).into_iter().chain([&mut self.total]) {
            match last.state {
                _ if is_replaying => counts.replaying += 1,
                State::Succeeded => {
                    counts.succeeded += 1;
                    counts.succeeded_after_retry += u64::from(last.attempts > 1 || last.id != last.event);
                    counts.late += u64::from(took > self.query.late_after);
                    counts.delivery.add(took);
                }
                State::Discarded => counts.discarded += 1,
                _ if last.is_unmatched => counts.unmatched += 1,
                _ => counts.archived += 1,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use centrifuge_schemas::sizing::Retention;
    use centrifuge_schemas::{JobOutcome, Transition};

    use super::super::HistorySink;
    use super::*;
    use crate::sink::Sink;

    #[tokio::test]
    async fn a_replay_that_is_too_large_to_hold_is_counted_in_passes() {
        let (folder, start) = (tempfile::tempdir().unwrap(), Timestamp::from_micros(1_800_000_000_000_000));
        let store = crate::archive::open(folder.path().to_str().unwrap(), None).unwrap();
        let job = |number: u32, state, replay_of| {
            let (at, (source, destination)) = (start + Duration::from_mins(number.into()), ("s".into(), "d".into()));
            let (id, end) = (JobId::new(at, [0; 16]), Transition::new(state, at, 1));
            let (idempotency_key, origin, trace_id, before) = Default::default();
            let created_at = at;
            JobOutcome {
                event_type: None,
                order_key: None,
                id,
                source,
                destination,
                idempotency_key,
                created_at,
                replay_of,
                origin,
                trace_id,
                before,
                end,
            }
        };
        let firsts = Vec::from_iter((0..300).map(|number| job(number, State::Archived, None)));
        let replays = (0..200).map(|number| job(1_000 + number, State::Succeeded, Some(firsts[number as usize].id)));
        let all = Vec::from_iter(replays.chain(firsts.clone()).map(Arc::new));
        HistorySink::new(store.clone(), Retention::default()).write(&all).await.unwrap();

        let (history, window) = (History::new(store, Retention::default()), Timestamp::ZERO..Timestamp::NEVER);
        let (selector, replaying) = Default::default();
        let query = CountQuery { selector, window: window.clone(), late_after: HOUR, group_by: None, replaying };
        let objects = relevant(&history, &window, Timestamp::ZERO).await.unwrap();
        assert!(Counter::new(&query, &window).pass(&history, &objects, 50, None).await.unwrap().is_some());
        for most_held in [4, 50, 1_000] {
            let mut counter = Counter::new(&query, &window);
            counter.read(&history, &objects, most_held).await.unwrap();
            assert_eq!((counter.total.succeeded, counter.total.archived), (200, 100), "{most_held}");
        }
    }
}

//! Going through a JobDB in id order, with no index but the primary keys.
//!
//! A page is read in windows: ranges of ids that hold a known number of transitions. Only each job's last transition
//! leaves the database, and no payload does.

use std::collections::HashMap;

use centrifuge_schemas::{JobId, Name, Transition};
use futures_util::future::try_join_all;

use super::damage::{Damage, RowKey};
use super::rows::{METADATA_COLUMNS, Metadata, TRANSITION_COLUMNS, Tables, decode_transition};
use super::traits::{Filter, JobSummary, Page};
use crate::Result;
use crate::sql::session::{IDS_PER_QUERY, Row, among, hex};

/// Transitions in a window: enough to be worth its round trips, and few enough to hold in memory.
const SMALLEST_WINDOW: usize = 1 << 10;
const LARGEST_WINDOW: usize = 1 << 15;
/// Transitions that one call passes over before it returns what it has.
const TRANSITIONS_PER_CALL: usize = 1 << 19;
/// Fetching a row by its key costs about as much as passing over this many in a range.
const LOOKUP_COST: usize = 6;
/// Metadata lies among the payloads, so in a large JobDB it comes from disk. Parallel reads overlap the waits.
const PARALLEL_READS: usize = 5;

pub(super) struct Scan<'a> {
    tables: &'a Tables,
    filter: &'a Filter,
    /// The filter's conditions on `jobs`, each after an `AND`.
    on_jobs: String,
}

/// What was read of a job, or why it cannot be.
type Decoded<T> = (JobId, Result<T>);

#[derive(Clone, Copy)]
struct Window {
    after: Option<JobId>,
    /// `None` when it reaches the end of the JobDB.
    through: Option<JobId>,
    transitions: usize,
    descending: bool,
}

impl Window {
    fn range(&self, column: &str) -> String {
        let (after, through) = if self.descending { ("<", ">=") } else { (">", "<=") };
        let bound = |id: Option<JobId>, side| id.map(|id| format!("{column} {side} {}", hex(id.as_bytes())));
        let bounds: Vec<_> = bound(self.after, after).into_iter().chain(bound(self.through, through)).collect();
        if bounds.is_empty() { "TRUE".to_owned() } else { bounds.join(" AND ") }
    }

    /// A condition that holds for `ids`, and perhaps for others between them. `None` if there are none.
    fn covering(&self, column: &str, ids: &[JobId]) -> Option<String> {
        let (first, last) = (ids.iter().min()?, ids.iter().max()?);
        Some(match ids.len() <= IDS_PER_QUERY.min(self.transitions / LOOKUP_COST) {
            true => among(column, ids),
            false => format!("{column} BETWEEN {} AND {}", hex(first.as_bytes()), hex(last.as_bytes())),
        })
    }
}

impl<'a> Scan<'a> {
    pub fn new(tables: &'a Tables, filter: &'a Filter) -> Self {
        let names = [("source", &filter.selector.source), ("destination", &filter.selector.destination)];
        let equal = |(column, name): (_, &Option<Name>)| {
            name.as_ref().map(|name| format!(" AND {column} = {}", hex(name.as_bytes())))
        };
        let on_jobs = names.into_iter().filter_map(equal).chain(filter.idempotency_key.as_deref().map(has_key));
        Self { tables, filter, on_jobs: on_jobs.collect() }
    }

    pub async fn page(&self, after: Option<JobId>, limit: usize) -> Result<Page> {
        let limit = limit.max(1);
        let mut page = Page { next: after, ..Page::default() };
        let (mut transitions, mut passed) = (limit.clamp(SMALLEST_WINDOW, LARGEST_WINDOW), 0);
        loop {
            let window = self.window(page.next, transitions).await?;
            self.fill(&mut page, window, limit).await?;
            passed += transitions;
            // Past half, most of a further window would be read only to be cut off.
            if page.next.is_none()
                || (page.jobs.len() + page.damaged.len()) * 2 > limit
                || passed >= TRANSITIONS_PER_CALL
            {
                return Ok(page);
            }
            transitions = (transitions * 2).min(LARGEST_WINDOW);
        }
    }

    async fn window(&self, after: Option<JobId>, transitions: usize) -> Result<Window> {
        let rest = Window { after, through: None, transitions, descending: self.filter.newest_first };
        let (table, range, skip) = (&self.tables.transitions, rest.range("job_id"), transitions - 1);
        let order = if rest.descending { "DESC" } else { "ASC" };
        // A damaged id cannot end a window. The `+` keeps SQLite from taking this bound for the range's.
        let sql = format!(
            "SELECT job_id FROM {table} WHERE {range} AND LENGTH(job_id) = 20 AND +job_id >= x'' \
             ORDER BY job_id {order} LIMIT 1 OFFSET {skip}"
        );
        Ok(Window { through: self.tables.pool.select(&sql, |row| row.id(0)).await?.pop(), ..rest })
    }

    /// Adds the window's jobs to the page until it is full, and moves `page.next` past what was looked at.
    async fn fill(&self, page: &mut Page, window: Window, limit: usize) -> Result<()> {
        let mut room = limit - page.jobs.len();
        let (mut metadata, latest) = self.read(window, room, &mut page.damaged).await?;
        for (id, last) in latest {
            match last {
                Ok(last) if self.wants(&last) => {
                    let Some(left) = room.checked_sub(1) else { return Ok(()) };
                    room = left;
                    match metadata.remove(&id) {
                        Some(Ok(metadata)) => page.jobs.push(summary(metadata, last)),
                        Some(Err(error)) => page.damaged.push(Damage::new(id, error)),
                        None => page.damaged.push(Damage::new(id, "it has transitions, but no row in jobs")),
                    }
                }
                Ok(last) if self.filter.live_only && !last.state.is_live() => {
                    page.finished.count(last.state, last.attempt);
                }
                Ok(_) => {}
                Err(error) => page.damaged.push(Damage::new(id, error)),
            }
            page.next = Some(id);
        }
        page.next = window.through;
        Ok(())
    }

    /// The last transitions of the window's jobs that meet `on_jobs`, and the metadata of at least the first `room` of
    /// them that are wanted. Whichever table the filter narrows is read first.
    async fn read(
        &self,
        window: Window,
        room: usize,
        damaged: &mut Vec<Damage>,
    ) -> Result<(HashMap<JobId, Result<Metadata>>, Vec<Decoded<Transition>>)> {
        if self.on_jobs.is_empty() {
            let latest = self.last_transitions(Some(window.range("job_id")), damaged).await?;
            let wanted = latest.iter().filter(|(_, last)| last.as_ref().is_ok_and(|last| self.wants(last)));
            let ids: Vec<_> = wanted.map(|(id, _)| *id).take(room).collect();
            let reads = if ids.len() < SMALLEST_WINDOW { 1 } else { PARALLEL_READS };
            let parts = ids.chunks(ids.len().div_ceil(reads).max(1));
            let window = Window { transitions: window.transitions / reads, ..window };
            let metadata = try_join_all(parts.map(|part| self.metadata(window.covering("id", part)))).await?;
            return Ok((metadata.into_iter().flatten().collect(), latest));
        }
        let metadata: HashMap<_, _> = self.metadata(Some(window.range("id"))).await?.into_iter().collect();
        let ids: Vec<_> = metadata.keys().copied().collect();
        let mut latest = self.last_transitions(window.covering("job_id", &ids), &mut Vec::new()).await?;
        latest.retain(|(id, _)| metadata.contains_key(id));
        Ok((metadata, latest))
    }

    fn wants(&self, last: &Transition) -> bool {
        (!self.filter.live_only || last.state.is_live()) && self.filter.state.is_none_or(|state| state == last.state)
    }

    /// Leaves out a row whose id is damaged: its transitions tell of it.
    async fn metadata(&self, condition: Option<String>) -> Result<Vec<Decoded<Metadata>>> {
        let Some(condition) = condition else { return Ok(Vec::new()) };
        let (table, on_jobs) = (&self.tables.jobs, &self.on_jobs);
        let sql = format!("SELECT {METADATA_COLUMNS} FROM {table} WHERE {condition}{on_jobs}");
        let rows =
            self.tables.pool.select(&sql, |row| Ok(row.id(0).ok().map(|id| (id, Metadata::decode(row))))).await?;
        Ok(rows.into_iter().flatten().collect())
    }

    /// `seq` is unique in a JobDB. The hint makes MySQL run the inner query once; `+ 0` keeps both databases to plain
    /// range scans, which are faster here than a lookup for each job. What is below `x''` is no bytes at all.
    async fn last_transitions(
        &self,
        condition: Option<String>,
        damaged: &mut Vec<Damage>,
    ) -> Result<Vec<Decoded<Transition>>> {
        let Some(condition) = condition else { return Ok(Vec::new()) };
        let table = &self.tables.transitions;
        let state = self.filter.state.filter(|_| !self.filter.live_only);
        let in_state = state.map(|state| format!(" AND state = {}", state.code())).unwrap_or_default();
        let sql = format!(
            "SELECT {TRANSITION_COLUMNS}, job_id < x'' FROM {table} WHERE {condition}{in_state} AND seq + 0 IN \
             (SELECT /*+ SUBQUERY(MATERIALIZATION) */ MAX(seq + 0) FROM {table} WHERE {condition} GROUP BY job_id) \
             ORDER BY job_id"
        );
        let decode = |row: &dyn Row| match row.id(0) {
            Ok(id) if row.int(6)? == 0 => Ok(Ok((id, decode_transition(row)))),
            _ => Ok(Err(Damage::new(RowKey::of(row)?, "a transition has no job's id"))),
        };
        let mut latest = Vec::new();
        for row in self.tables.pool.select(&sql, decode).await? {
            match row {
                Ok(last) => latest.push(last),
                Err(damage) => damaged.push(damage),
            }
        }
        // Both databases read forwards faster, so a window is turned round here.
        if self.filter.newest_first {
            latest.reverse();
        }
        Ok(latest)
    }
}

fn summary(metadata: Metadata, last: Transition) -> JobSummary {
    let Metadata { id, queue, idempotency_key, created_at, expire_at, size } = metadata;
    JobSummary { id, queue, idempotency_key, created_at, expire_at, size, last }
}

fn has_key(key: &str) -> String {
    let by_id = key.parse().map(|id: JobId| format!(" OR (idempotency_key IS NULL AND id = {})", hex(id.as_bytes())));
    format!(" AND (idempotency_key = {}{})", hex(key.as_bytes()), by_id.unwrap_or_default())
}

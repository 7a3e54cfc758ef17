//! Going through a JobDB in id order. A page is read in windows: ranges of ids that hold a known number of jobs. No
//! payload leaves the database.

use std::collections::HashMap;

use centrifuge_schemas::order::Slot;
use centrifuge_schemas::{JobId, Name, Transition};

use super::damage::{Damage, RowKey};
use super::format::{Format, Metadata, Tables};
use super::traits::{Filter, Page};
use crate::Result;
use crate::sql::session::{KEYS_PER_QUERY, Row, damaged, hex};

/// Jobs in a window: enough to be worth its round trips, and few enough to hold in memory.
const SMALLEST_WINDOW: usize = 1 << 8;
const LARGEST_WINDOW: usize = 1 << 13;
/// Jobs that one call passes over before it returns what it has.
const JOBS_PER_CALL: usize = 1 << 17;

pub(super) struct Scan<'a> {
    pub tables: &'a Tables,
    pub format: &'a dyn Format,
    pub filter: &'a Filter,
}

impl Scan<'_> {
    pub async fn page(&self, after: Option<JobId>, limit: usize) -> Result<Page> {
        let limit = limit.max(1);
        let mut page = Page { next: after, ..Page::default() };
        let (mut window, mut passed) = (limit.clamp(SMALLEST_WINDOW, LARGEST_WINDOW), 0);
        loop {
            let through = self.window_end(page.next, window).await?;
            self.fill(&mut page, through, limit).await?;
            passed += window;
            // Past half, most of a further window would be read only to be cut off.
            if page.next.is_none() || (page.jobs.len() + page.damaged.len()) * 2 > limit || passed >= JOBS_PER_CALL {
                return Ok(page);
            }
            window = (window * 2).min(LARGEST_WINDOW);
        }
    }

    fn range(&self, after: Option<JobId>, through: Option<JobId>) -> String {
        let sides = if self.filter.newest_first { ["<", ">="] } else { [">", "<="] };
        let bound = |(id, side): (Option<JobId>, _)| id.map(|id| format!(" AND id {side} {}", hex(id.as_bytes())));
        format!("TRUE{}", [after, through].into_iter().zip(sides).filter_map(bound).collect::<String>())
    }

    /// The last id of a window of so many jobs; `None` if it reaches the end of the JobDB.
    async fn window_end(&self, after: Option<JobId>, jobs: usize) -> Result<Option<JobId>> {
        let (table, range, skip) = (&self.tables.jobs, self.range(after, None), jobs - 1);
        let order = if self.filter.newest_first { "DESC" } else { "ASC" };
        // A damaged id cannot end a window. What is below `x''` is no bytes at all, and the `+` keeps SQLite from taking
        // that bound for the range's.
        let sql = format!(
            "SELECT id FROM {table} WHERE {range} AND LENGTH(id) = 20 AND +id >= x'' \
             ORDER BY id {order} LIMIT 1 OFFSET {skip}"
        );
        Ok(self.tables.pool.select(&sql, |row| row.id(0)).await?.pop())
    }

    /// Adds the window's jobs to the page until it is full, and moves `page.next` past what was looked at.
    async fn fill(&self, page: &mut Page, through: Option<JobId>, limit: usize) -> Result<()> {
        let mut jobs = self.metadata(&self.range(page.next, through), &mut page.damaged).await?;
        if let Some(key) = &self.filter.order_key {
            jobs.retain(|job| job.order.as_ref().is_some_and(|order| *order.key == **key));
        }
        let mut latest = HashMap::new();
        for jobs in jobs.iter().map(|metadata| metadata.job).collect::<Vec<_>>().chunks(KEYS_PER_QUERY) {
            latest.extend(self.format.last_transitions(self.tables, jobs).await?);
        }
        for metadata in jobs {
            let id = metadata.job.id;
            if let Some(order) = metadata.order.as_ref().filter(|_| self.filter.live_only) {
                page.watermarks.note(Slot::of(&metadata.queue), order.position(), id, order.sequence);
            }
            match latest.remove(&id).unwrap_or_else(|| Err(damaged("it has no transition"))) {
                Ok(last) if self.wants(&metadata, &last) && page.jobs.len() == limit => return Ok(()),
                Ok(last) if self.wants(&metadata, &last) => page.jobs.push(metadata.into_summary(last)),
                Ok(last) if self.filter.live_only && !last.state.is_live() => {
                    page.finished.count(last.state, last.attempt);
                }
                Ok(_) => {}
                Err(error) => page.damaged.push(Damage::new(id, error)),
            }
            page.next = Some(id);
        }
        page.next = through;
        Ok(())
    }

    fn wants(&self, job: &Metadata, last: &Transition) -> bool {
        let Filter { live_only, state, window, .. } = self.filter;
        let at = if last.state.is_finished() { last.at } else { job.created_at };
        (!live_only || last.state.is_live())
            && state.is_none_or(|state| state == last.state)
            && window.as_ref().is_none_or(|window| window.contains(&at))
    }

    /// The jobs in `range` whose rows meet the filter, in the scan's order.
    async fn metadata(&self, range: &str, damage: &mut Vec<Damage>) -> Result<Vec<Metadata>> {
        let Filter { selector, idempotency_key, newest_first, .. } = self.filter;
        let equal = |(column, name): (_, &Option<Name>)| {
            name.as_ref().map(|name| format!(" AND {column} = {}", hex(name.as_bytes())))
        };
        let names = [("source", &selector.source), ("destination", &selector.destination)];
        let conditions: String =
            names.into_iter().filter_map(equal).chain(idempotency_key.as_deref().map(has_key)).collect();
        let (table, columns) = (&self.tables.jobs, self.format.metadata_columns());
        let sql = format!("SELECT {}, id < x'' FROM {table} WHERE {range}{conditions} ORDER BY id", columns.join(", "));
        let decode = |row: &dyn Row| match self.format.metadata(row) {
            Ok(_) if row.int(columns.len())? != 0 => Ok(Err(Damage::new(RowKey::of(row)?, "its id is text"))),
            Ok(metadata) => Ok(Ok(metadata)),
            Err(error) => Ok(Err(Damage::new(RowKey::of(row)?, error))),
        };
        let rows = self.tables.pool.select(&sql, decode).await?;
        let mut jobs: Vec<_> =
            rows.into_iter().filter_map(|row| row.map_err(|found| damage.push(found)).ok()).collect();
        // Both databases read forwards faster, so a window is turned round here.
        if *newest_first {
            jobs.reverse();
        }
        Ok(jobs)
    }
}

fn has_key(key: &str) -> String {
    let by_id = key.parse().map(|id: JobId| format!(" OR (idempotency_key IS NULL AND id = {})", hex(id.as_bytes())));
    format!(" AND (idempotency_key = {}{})", hex(key.as_bytes()), by_id.unwrap_or_default())
}

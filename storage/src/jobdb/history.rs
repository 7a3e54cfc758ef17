//! Reading jobs' histories. Of a long one, only the first and the latest attempts are returned, so it is bounded
//! wherever it goes from here: to the API, to the archive, or to the next JobDB.

use std::collections::HashMap;

use centrifuge_schemas::limits::{FIRST_ATTEMPTS, LATEST_ATTEMPTS};
use centrifuge_schemas::{JobId, State, Transition};

use super::rows::{TRANSITION_COLUMNS, Tables, decode_transition, number};
use crate::Result;
use crate::sql::session::{Row, among};

/// In transitions: one for the acceptance, and two for each attempt.
const FIRST: usize = 1 + 2 * FIRST_ATTEMPTS as usize;
const LATEST: usize = 2 * LATEST_ATTEMPTS as usize;
/// Some megabytes, if each has an excerpt.
const ROWS_PER_QUERY: usize = 1 << 14;

/// `ids` are sorted.
pub(super) async fn select(tables: &Tables, mut ids: &[JobId]) -> Result<HashMap<JobId, Vec<Transition>>> {
    let (table, columns) = (&tables.transitions, format!("{TRANSITION_COLUMNS}, seq"));
    // A damaged row matters only if it is kept.
    let decode = |row: &dyn Row| Ok((row.id(0)?, number(row, 6).and_then(|_| decode_transition(row))));
    let mut histories = HashMap::<_, Vec<_>>::with_capacity(ids.len());
    while !ids.is_empty() {
        let wanted = among("job_id", ids);
        let sql = format!("SELECT {columns} FROM {table} WHERE {wanted} ORDER BY job_id, seq LIMIT {ROWS_PER_QUERY}");
        let rows = tables.pool.select(&sql, decode).await?;
        let cut_off = rows.get(ROWS_PER_QUERY - 1).map(|(id, _)| *id);
        for (id, step) in rows {
            histories.entry(id).or_default().push(step);
        }
        let Some(id) = cut_off else { break };
        let rows = first_and_latest(tables, &columns, &among("job_id", &[id]), decode).await?;
        histories.insert(id, rows.into_iter().map(|(_, step)| step).collect());
        ids = &ids[ids.partition_point(|other| *other <= id)..];
    }
    histories.into_iter().map(|(id, steps)| Ok((id, shorten(steps)?))).collect()
}

/// One job's first and latest transitions. If any lie between them, so does one in the result, to mark the gap.
pub(super) async fn first_and_latest<T: Send>(
    tables: &Tables,
    columns: &str,
    wanted: &str,
    decode: impl Fn(&dyn Row) -> Result<T> + Send + Sync + Copy,
) -> Result<Vec<T>> {
    let ordered = format!("SELECT {columns} FROM {} WHERE {wanted} ORDER BY seq", tables.transitions);
    let mut rows = tables.pool.select(&format!("{ordered} LIMIT {}", FIRST + LATEST + 1), decode).await?;
    if rows.len() > FIRST + LATEST {
        rows.truncate(FIRST + 1);
        rows.extend(tables.pool.select(&format!("{ordered} DESC LIMIT {LATEST}"), decode).await?.into_iter().rev());
    }
    Ok(rows)
}

fn shorten(mut steps: Vec<Result<Transition>>) -> Result<Vec<Transition>> {
    if steps.len() > FIRST + LATEST {
        let starts = |index: usize| steps[index].as_ref().is_ok_and(|step| step.state == State::Executing);
        // No attempt is cut in half.
        let (from, to) = (FIRST - usize::from(starts(FIRST - 1)), steps.len() - LATEST);
        let to = to + usize::from(!starts(to));
        steps.drain(from..to);
    }
    steps.into_iter().collect()
}

//! Finding finished jobs, newest first.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::outcome::rank;
use centrifuge_schemas::{JobId, JobOutcome, Selector, State, Timestamp};
use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::decode::Rows;
use super::reader::{History, Opened, SMALL_READS, again_if_merged};
use super::schema::Column;
use crate::Result;

/// A search reads for this long, and then hands back what it has.
const SEARCH_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct SearchQuery {
    pub id: Option<JobId>,
    pub idempotency_key: Option<String>,
    pub order_key: Option<String>,
    pub selector: Selector,
    pub state: Option<State>,
    /// In which the jobs finished.
    pub window: Range<Timestamp>,
    /// Only ids below this one.
    pub after: Option<JobId>,
    pub limit: usize,
}

#[derive(Debug, Default)]
pub struct Found {
    /// In descending id order, each once.
    pub outcomes: Vec<JobOutcome>,
    /// Ids below this one have not been searched; `None` if all have.
    pub next: Option<JobId>,
}

pub async fn search(history: &History, query: &SearchQuery, now: Timestamp) -> Result<Found> {
    let query =
        &SearchQuery { window: query.window.start.max(history.horizon(now))..query.window.end, ..query.clone() };
    if !history.is_kept() || query.window.is_empty() || query.state.is_some_and(|state| !state.is_finished()) {
        return Ok(Found::default());
    }
    again_if_merged(|| async {
        let objects = history.open(&query.window).await?;
        let mut found = search_once(history, objects.clone(), query).await?;
        if query.state.is_some_and(|state| state != State::Succeeded) {
            let delivered = delivered(history, &objects, found.outcomes.iter().map(|job| job.id).collect()).await?;
            found.outcomes.retain(|job| !delivered.contains(&job.id));
        }
        Ok(found)
    })
    .await
}

/// Those of the jobs that also have a row of a success, as when an endpoint refuses a duplicate.
async fn delivered(history: &History, objects: &[Opened], ids: BTreeSet<JobId>) -> Result<Vec<JobId>> {
    let ids = Arc::new(ids);
    let read = |object| {
        let ids = ids.clone();
        history.read(object, Some(Column::Id..=Column::State), move |mut rows: Rows| {
            rows.keep_equal(Column::State, Some(State::Succeeded.as_str()))?;
            Ok(Vec::from_iter(rows.ids()?.into_iter().filter(|id| ids.contains(id))))
        })
    };
    let may_have =
        |(_, footer): &&Opened| ids.range(footer.ids.start()..).next().is_some_and(|id| id <= footer.ids.end());
    Ok(try_join_all(objects.iter().filter(may_have).map(read)).await?.concat())
}

/// Goes through the objects by their highest id, in waves that grow, since the first few often fill the page.
async fn search_once(history: &History, mut objects: Vec<Opened>, query: &SearchQuery) -> Result<Found> {
    objects.retain(|(_, footer)| {
        footer.overlaps(&query.window)
            && query.id.is_none_or(|id| footer.ids.contains(&id))
            && query.after.is_none_or(|after| *footer.ids.start() < after)
    });
    objects.sort_by_key(|(_, footer)| Reverse(*footer.ids.end()));
    let (mut outcomes, mut rest, deadline) = (Vec::new(), &objects[..], Instant::now() + SEARCH_TIME);
    let mut wave = if query.id.is_some() || query.idempotency_key.is_some() { SMALL_READS } else { 1 };
    loop {
        let read;
        (read, rest) = rest.split_at(wave.min(rest.len()));
        let found = try_join_all(read.iter().map(|object| search_object(history, object, query))).await?;
        outcomes.extend(found.into_iter().flatten());
        outcomes.sort_by_key(|job: &JobOutcome| Reverse((job.id, rank(job.end.state, job.end.at))));
        outcomes.dedup_by_key(|job| job.id);
        outcomes.truncate(query.limit + 1);
        let unread = rest.first().map(|(_, footer)| *footer.ids.end());
        let is_final = |id: &JobId| Some(*id) > unread;
        if unread.is_none() && outcomes.len() <= query.limit {
            return Ok(Found { outcomes, next: None });
        }
        let full = outcomes.get(query.limit - 1).map(|job| job.id).filter(is_final);
        let reached = read.last().map(|(_, footer)| *footer.ids.end()).filter(is_final);
        let has_advanced = |id: &JobId| query.id.is_none() && query.after.is_none_or(|after| *id < after);
        if let Some(next) = full.or(reached.filter(|id| Instant::now() >= deadline && has_advanced(id))) {
            outcomes.retain(|job| job.id >= next);
            return Ok(Found { outcomes, next: Some(next) });
        }
        wave = (wave * 2).min(SMALL_READS);
    }
}

/// An object is read whole only once a bloom filter or its narrow columns say that it has a match.
async fn search_object(history: &History, object: &Opened, query: &SearchQuery) -> Result<Vec<JobOutcome>> {
    let may_match = match (query.id, &query.idempotency_key) {
        (Some(id), _) => history.may_have(object, Column::Id, &id.to_string()).await?,
        (None, Some(key)) => history.may_have(object, Column::Key, key).await?,
        (None, None) if let Some(key) = query.order_key.clone() => {
            let has_match = move |mut rows: Rows| rows.keep_order_key(&key).map(|()| rows.len() > 0);
            object.1.columns > Column::OrderKey as usize
                && history.read(object, Some(Column::OrderKey..=Column::OrderKey), has_match).await?
        }
        (None, None) if query.selector == Selector::default() && query.state.is_none() => true,
        (None, None) => {
            let query = query.clone();
            let has_match = move |mut rows: Rows| narrow(&mut rows, &query).map(|()| rows.len() > 0);
            history.read(object, Some(Column::Source..=Column::State), has_match).await?
        }
    };
    if !may_match {
        return Ok(Vec::new());
    }
    let query = query.clone();
    let decode = move |mut rows: Rows| {
        rows.keep_equal(Column::Id, query.id.map(|id| id.to_string()).as_deref())?;
        rows.keep_equal(Column::Key, query.idempotency_key.as_deref())?;
        narrow(&mut rows, &query)?;
        query.order_key.iter().try_for_each(|key| rows.keep_order_key(key))?;
        rows.keep(rows.times(Column::FinishedAt)?, |at| query.window.contains(&at));
        if let Some(after) = query.after {
            rows.keep(rows.ids()?, |id| id < after);
        }
        rows.keep_last(query.limit + 1);
        rows.outcomes()
    };
    history.read(object, None, decode).await
}

fn narrow(rows: &mut Rows, query: &SearchQuery) -> parquet::errors::Result<()> {
    rows.keep_equal(Column::Source, query.selector.source.as_deref())?;
    rows.keep_equal(Column::Destination, query.selector.destination.as_deref())?;
    rows.keep_equal(Column::State, query.state.map(State::as_str))
}

//! Deleting old objects, and merging small ones.
//!
//! It may be killed at any step, and two may run at once. An object is deleted only after one with all its jobs is
//! stored, under a later key, so a listing that misses the one goes on to find the other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::Timestamp;
use centrifuge_schemas::sizing::Retention;
use futures_util::{StreamExt, stream};

use super::object::{HOUR, Object, PREFIX};
use super::reader::{History, Opened, SMALL_READS};
use super::writer;
use crate::sink::BATCH_BYTES;
use crate::{Result, StorageError, disk};

/// By the size of its rows in memory. An object with a full batch, such as a busy Director's, is left as it is.
const MERGED_BYTES: usize = 4 * BATCH_BYTES;
/// While an hour may still get objects, they are merged only once there are so many.
const OPEN_HOUR_OBJECTS: usize = 30;
const LATE_OBJECTS: Duration = Duration::from_mins(1);
/// A folder's listing is no snapshot, so one that is under way gets this long before merged objects go.
const LISTING_TIME: Duration = Duration::from_secs(1);
/// A round does no more, so that the next one soon deletes what is too old.
const MERGES_PER_ROUND: usize = 32;
/// Longer than the pause between rounds.
const OVERDUE_AFTER: Duration = Duration::from_mins(6);
/// The key that tries the right to delete. Nothing is ever there.
const PROBE: &str = "check";

pub struct Upkeep {
    history: Arc<History>,
    /// Hours that have nothing to merge for as long as they have this many objects.
    settled: BTreeMap<Timestamp, usize>,
    /// Objects that have been merged. Nothing more is merged until they are gone.
    superseded: Vec<String>,
    /// It is tried only until it passes, since each try leaves a marker in a bucket with versions.
    may_delete: bool,
}

impl Upkeep {
    pub fn new(history: Arc<History>) -> Self {
        Self { history, settled: BTreeMap::new(), superseded: Vec::new(), may_delete: false }
    }

    /// Whether the store lets objects be deleted, which merging needs too.
    pub async fn check(&self) -> Result<()> {
        self.history.store.delete(&format!("{PREFIX}{PROBE}")).await
    }

    /// The hour of the oldest object, if that is further past `retain` than rounds of upkeep would let it get.
    pub async fn overdue(&self, now: Timestamp) -> Result<Option<Timestamp>> {
        let oldest = self.history.list(&(Timestamp::ZERO..Timestamp::NEVER), 0).await?.into_iter().next();
        Ok(oldest.filter(|object| end(object) + OVERDUE_AFTER < self.history.horizon(now)).map(|object| object.hour))
    }

    /// Returns whether there is more to do at once. One hour's damage holds up no other hour.
    pub async fn round(&mut self, now: Timestamp) -> Result<bool> {
        self.delete_superseded().await?;
        let always = Timestamp::ZERO..Timestamp::NEVER;
        if !self.may_delete {
            if self.history.list(&always, 0).await?.is_empty() {
                return Ok(false);
            }
            self.check().await?;
            self.may_delete = true;
        }
        let mut objects = self.history.list(&always, usize::MAX).await?;
        let expired = Vec::from_iter(objects.drain(..self.count_expired(&objects, now).await?));
        if let Some(latest) = expired.last().map(end) {
            delete(&self.history, expired.into_iter().map(|object| object.key).collect()).await?;
            if latest > self.history.horizon(now) && self.history.is_kept() {
                tracing::warn!(until = %latest, "deleted outcomes before their time, to stay within history.max_bytes");
            } else {
                tracing::info!(until = %latest, "deleted outcomes that are past history.retain");
            }
        }
        self.settled.retain(|hour, _| objects.first().is_some_and(|oldest| oldest.hour <= *hour));

        let (mut merges, mut outcome) = (0, Ok(()));
        for objects in objects.chunk_by(|one, other| one.hour == other.hour).rev() {
            let hour = objects[0].hour;
            let least = if now < hour + HOUR + LATE_OBJECTS { OPEN_HOUR_OBJECTS } else { 2 };
            if merges >= MERGES_PER_ROUND || objects.len() < least || self.settled.get(&hour) == Some(&objects.len()) {
                continue;
            }
            match self.merge_hour(objects, least, MERGES_PER_ROUND - merges).await {
                Ok(0) if least == 2 => drop(self.settled.insert(hour, objects.len())),
                Ok(made) => merges += made,
                // Another Manager has merged it.
                Err(StorageError::Missing(_)) => {}
                Err(error @ StorageError::Damaged(_)) => outcome = Err(error),
                Err(error) => return Err(error),
            }
        }
        if !self.superseded.is_empty() {
            tokio::time::sleep(LISTING_TIME).await;
            self.delete_superseded().await?;
        }
        outcome.map(|()| merges >= MERGES_PER_ROUND)
    }

    /// How many of the oldest are past `retain` or `max_bytes`.
    async fn count_expired(&self, objects: &[Object], now: Timestamp) -> Result<usize> {
        let History { store, retention, .. } = &*self.history;
        let max_bytes = match (retention.max_bytes, store.folder()) {
            _ if !self.history.is_kept() => 0,
            (None, Some(folder)) => Retention::folder_bytes(disk::size(folder).await?),
            (limit, _) => limit.unwrap_or(u64::MAX),
        };
        let (horizon, mut bytes) = (self.history.horizon(now), objects.iter().map(|object| object.size).sum::<u64>());
        let is_expired = |object: &&Object| {
            let is_over = bytes > max_bytes;
            bytes -= object.size;
            is_over || end(object) <= horizon
        };
        Ok(objects.iter().take_while(is_expired).count())
    }

    /// Returns how many objects it has made.
    async fn merge_hour(&mut self, objects: &[Object], least: usize, most: usize) -> Result<usize> {
        let (mut small, mut damage) = (Vec::new(), Ok(()));
        for object in objects {
            match self.history.footer(object).await {
                Ok(footer) if footer.weight < BATCH_BYTES => small.push((object.clone(), footer)),
                Ok(_) => {}
                Err(error @ StorageError::Damaged(_)) => damage = Err(error),
                Err(error) => return Err(error),
            }
        }
        let (mut rest, mut made) = (if small.len() >= least { &small[..] } else { &[] }, 0);
        while rest.len() > 1 && made < most {
            let mut weight = 0;
            let fits = |(_, footer): &&Opened| {
                weight += footer.weight;
                weight <= MERGED_BYTES
            };
            let group;
            (group, rest) = rest.split_at(rest.iter().take_while(fits).count());
            self.merge(group).await?;
            made += 1;
        }
        damage.map(|()| made)
    }

    async fn merge(&mut self, group: &[Opened]) -> Result<()> {
        let mut outcomes = Vec::new();
        for object in group {
            outcomes.extend(self.history.read(object, None, |rows| rows.outcomes()).await?.into_iter().map(Arc::new));
        }
        let Some((last, _)) = group.last() else { return Ok(()) };
        writer::put(&*self.history.store, last.hour, last.time(), outcomes).await?;
        self.superseded.extend(group.iter().map(|(object, _)| object.key.clone()));
        Ok(())
    }

    async fn delete_superseded(&mut self) -> Result<()> {
        delete(&self.history, self.superseded.clone()).await.map(|()| self.superseded.clear())
    }
}

/// All its jobs had finished by then.
fn end(object: &Object) -> Timestamp {
    object.time().min(object.hour + HOUR)
}

async fn delete(history: &History, keys: Vec<String>) -> Result<()> {
    let delete = |key: String| async move { history.store.delete(&key).await };
    let mut deletions = stream::iter(keys).map(delete).buffered(SMALL_READS / 4);
    while deletions.next().await.transpose()?.is_some() {}
    Ok(())
}

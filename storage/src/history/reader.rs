//! Finding the history's objects, and reading as little of each as will do.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use centrifuge_schemas::Timestamp;
use centrifuge_schemas::archive::hour_folder;
use centrifuge_schemas::sizing::Retention;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use parquet::bloom_filter::Sbbf;
use parquet::errors::ParquetError;
use tokio::sync::Semaphore;

use super::decode::{Rows, extent};
use super::footer::Footer;
use super::object::{HOUR, Object, PREFIX};
use super::schema::Column;
use super::work::{self, invalid};
use crate::archive::{Archive, Listed, list_format};
use crate::retry::within;
use crate::{Result, StorageError};

/// One question may be about this many objects, and as many footers are cached: 50 MB.
const MAX_OBJECTS: usize = 16_384;
/// Footers and blocks of bloom filters are tiny, so their round trips are what a lookup waits for.
pub(super) const SMALL_READS: usize = 64;
/// Pages that are being read or decoded, over all questions. Each read can be a few megabytes.
pub(super) const LARGE_READS: usize = 8;
/// A footer fits in this.
const TAIL_BYTES: u64 = 3 << 10;
/// The store's own timeout suits an upload, and not someone who waits for an answer.
const FIRST_ANSWER: Duration = Duration::from_secs(5);
/// A question starts over when a merge has removed an object from under it.
const TRIES: usize = 4;

pub struct History {
    pub store: Arc<dyn Archive>,
    pub retention: Retention,
    /// By key. An object never changes.
    footers: Mutex<HashMap<String, Arc<Footer>>>,
    large_reads: Semaphore,
}

/// An object with its footer.
pub(super) type Opened = (Object, Arc<Footer>);

impl History {
    pub fn new(store: Arc<dyn Archive>, retention: Retention) -> Self {
        Self { store, retention, footers: Mutex::default(), large_reads: Semaphore::new(LARGE_READS) }
    }

    pub fn is_kept(&self) -> bool {
        !self.retention.retain.is_zero()
    }

    /// What finished before this counts as deleted, whether or not it has been.
    pub fn horizon(&self, now: Timestamp) -> Timestamp {
        now - self.retention.retain
    }

    /// When the oldest job that it still has finished.
    pub async fn start(&self, now: Timestamp) -> Result<Option<Timestamp>> {
        let horizon = self.horizon(now);
        let read = || async {
            let first_hour = hour_folder(horizon);
            let page = list_format(&*self.store, PREFIX, &first_hour, |before, _| before == 0);
            let page = within(FIRST_ANSWER, self.store.location(), page).await?;
            let Some(first) = page.into_iter().find_map(Object::parse) else { return Ok(None) };
            Ok(Some(horizon.max(*self.footer(&first).await?.finished.start())))
        };
        if self.is_kept() { again_if_merged(read).await } else { Ok(None) }
    }

    /// The objects of the window's hours, in the order of their keys: all, or else more than `limit`.
    pub(super) async fn list(&self, window: &Range<Timestamp>, limit: usize) -> Result<Vec<Object>> {
        let end = format!("{PREFIX}{}", hour_folder(window.end.min(Timestamp::NEVER - HOUR) + HOUR));
        let wants = |before: usize, object: &Listed| before <= limit && object.key < end;
        let listed = list_format(&*self.store, PREFIX, &hour_folder(window.start), wants).await?;
        Ok(listed.into_iter().filter_map(Object::parse).collect())
    }

    /// The objects of the window's hours.
    pub(super) async fn open(&self, window: &Range<Timestamp>) -> Result<Vec<Opened>> {
        let objects = self.list(window, MAX_OBJECTS).await?;
        if objects.len() > MAX_OBJECTS {
            return Err(StorageError::Invalid(format!(
                "that time has more than {MAX_OBJECTS} objects, which is the most that one question reads; give a \
                 later since, or query the objects with DuckDB"
            )));
        }
        let open = |object: Object| async move { self.footer(&object).await.map(|footer| (object, footer)) };
        stream::iter(objects).map(open).buffered(SMALL_READS).try_collect().await
    }

    pub(super) async fn footer(&self, object: &Object) -> Result<Arc<Footer>> {
        if let Some(footer) = self.footers.lock().get(&object.key) {
            return Ok(footer.clone());
        }
        let last =
            |bytes: u64| self.store.get_range(&object.key, object.size.saturating_sub(bytes)..object.size.max(1));
        let mut tail = last(TAIL_BYTES).await?;
        let length = Footer::length(&tail).map_err(|error| self.damaged(object, error))?;
        if length > TAIL_BYTES {
            tail = last(length).await?;
        }
        let parsed = work::run(0, move || Footer::parse(&tail)).await;
        let footer = Arc::new(parsed.map_err(|error| self.damaged(object, error))?);
        let mut footers = self.footers.lock();
        if footers.len() >= MAX_OBJECTS {
            footers.clear();
        }
        footers.insert(object.key.clone(), footer.clone());
        Ok(footer)
    }

    /// False if the column's bloom filter rules the value out.
    pub(super) async fn may_have(&self, (object, footer): &Opened, column: Column, value: &str) -> Result<bool> {
        let Some(block) = footer.bloom_block(column, value) else { return Ok(true) };
        let block = self.store.get_range(&object.key, block).await?;
        Ok(block.is_empty() || Sbbf::new(&block).check(value))
    }

    /// What `decode` makes of these columns or, without any, of the whole object, whose checksum is then checked.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        (object, footer): &Opened,
        columns: Option<RangeInclusive<Column>>,
        decode: impl FnOnce(Rows) -> parquet::errors::Result<T> + Send + 'static,
    ) -> Result<T> {
        let _permit = self.large_reads.acquire().await;
        let group = footer.row_group().map_err(|error| self.damaged(object, error))?;
        let (start, bytes): (u64, Bytes) = match columns.as_ref().map(|columns| extent(&group, columns)) {
            Some(range) => (range.start, self.store.get_range(&object.key, range).await?),
            None => (0, self.store.get(&object.key).await?),
        };
        let whole = columns.is_none().then(|| object.clone());
        let decoded = work::run(footer.rows, move || match whole {
            Some(object) if !object.is_intact(&bytes) => Err(invalid("its content does not match its name's checksum")),
            _ => decode(Rows::new(group, start, bytes)),
        });
        decoded.await.map_err(|error| self.damaged(object, error))
    }

    fn damaged(&self, object: &Object, error: ParquetError) -> StorageError {
        let cause = if let ParquetError::General(cause) = error { cause } else { error.to_string() };
        StorageError::Damaged(format!(
            "{}/{} cannot be read: {}",
            self.store.location(),
            object.key,
            cause.escape_debug()
        ))
    }
}

pub(super) async fn again_if_merged<T, F: Future<Output = Result<T>>>(ask: impl Fn() -> F) -> Result<T> {
    for _ in 1..TRIES {
        match ask().await {
            Err(StorageError::Missing(_)) => {}
            answer => return answer,
        }
    }
    ask().await
}

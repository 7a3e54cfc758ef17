//! Takes one source's lines out of the archive's objects, and its rows out of the history's.

use centrifuge_schemas::{Name, archive};
use tokio::task::spawn_blocking;

use crate::archive::list_format;
use crate::history::{self, History};
use crate::{Result, StorageError};

/// Where Directors set aside the rows of jobs that cannot be decoded.
pub const DAMAGED_PREFIX: &str = "damaged/";
const PAGE_OBJECTS: usize = 32;
/// Unpacking more than this would hold up the deliveries that share the thread.
const INLINE_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shelf {
    Archive,
    History,
}

#[derive(Default)]
pub struct Erased {
    pub objects: u64,
    /// Lines or rows.
    pub jobs: u64,
    /// The key of the last object; `None` if there was none.
    pub last: Option<String>,
    /// The objects that cannot be read, in words.
    pub damaged: Vec<String>,
}

/// Goes through the next few objects `after` that key. It may be cut short, and repeated.
pub async fn erase_page(history: &History, shelf: Shelf, source: &Name, after: Option<&str>) -> Result<Erased> {
    let prefix = if shelf == Shelf::Archive { archive::PREFIX } else { history::PREFIX };
    let start = after.and_then(|key| key.strip_prefix(prefix)).unwrap_or_default();
    let listed = list_format(&*history.store, prefix, start, |before, _| before < PAGE_OBJECTS).await?;
    let mut erased = Erased::default();
    for object in listed {
        erased.last = Some(object.key.clone());
        let outcome = match shelf {
            Shelf::Archive => erase_lines(history, &object.key, source).await,
            Shelf::History => history::erase_rows(history, object, source).await,
        };
        match outcome {
            Ok(jobs) => erased.jobs += jobs,
            Err(StorageError::Damaged(cause)) => erased.damaged.push(cause),
            // It has expired, or been merged into one with a later key.
            Err(StorageError::Missing(_)) => {}
            Err(error) => return Err(error),
        }
        erased.objects += 1;
    }
    Ok(erased)
}

/// The object is replaced under its key, so a reader sees the one or the other.
async fn erase_lines(History { store, .. }: &History, key: &str, source: &Name) -> Result<u64> {
    if !archive::is_object(key) {
        return Ok(0);
    }
    let (object, source) = (store.get(key).await?, source.clone());
    let is_small = object.len() < INLINE_BYTES;
    let rewrite = move || archive::without_source(&object, &source);
    let rest = if is_small { rewrite() } else { spawn_blocking(rewrite).await.unwrap_or_else(|died| Err(died.into())) };
    let damaged = |error| StorageError::Damaged(format!("{}/{key} cannot be read: {error}", store.location()));
    match rest.map_err(damaged)? {
        Some((rest, lines)) => store.put(key, rest).await.map(|()| lines),
        None => Ok(0),
    }
}

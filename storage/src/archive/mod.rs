//! The archive: whole objects, written once, under keys relative to the configured prefix.

mod folder;
mod s3;
mod store;

use std::sync::Arc;

pub(crate) use self::store::list_format;
pub use self::store::{Archive, Listed};
use crate::{Result, StorageError};

/// Takes what follows `://` in `archive.url`, and `archive.endpoint`.
type Open = fn(&str, Option<&str>) -> Result<Arc<dyn Archive>>;

/// Each kind of store: its URL's scheme, what follows that, and how to open it.
const STORES: &[(&str, &str, Open)] = &[("s3", "bucket/prefix", s3::open), ("file", "/folder", folder::open_url)];

/// Opens a store's URL or a folder's path, without touching the store. `endpoint` is the store's own address.
pub fn open(url: &str, endpoint: Option<&str>) -> Result<Arc<dyn Archive>> {
    let url = url.trim();
    let cause = match url.split_once("://") {
        None if url.is_empty() => "is empty",
        None => return folder::open(url.as_ref(), endpoint),
        Some((scheme, place)) => match STORES.iter().find(|(known, ..)| known.eq_ignore_ascii_case(scheme)) {
            Some((.., open)) => return open(place, endpoint),
            // It is not repeated, as a key may stand before it.
            None => "has an unknown scheme (a store's own address goes in archive.endpoint)",
        },
    };
    let forms: Vec<_> = STORES.iter().map(|(scheme, place, _)| format!("{scheme}://{place}")).collect();
    Err(StorageError::Invalid(format!("the URL {cause}; archive.url is {} or a folder", forms.join(", "))))
}

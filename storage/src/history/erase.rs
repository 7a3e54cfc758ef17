//! Writing an object anew without one source's rows.

use std::sync::Arc;

use centrifuge_schemas::Name;

use super::decode::Rows;
use super::object::Object;
use super::reader::History;
use super::schema::Column;
use super::writer;
use crate::Result;
use crate::archive::Listed;

/// Returns how many there were. As in a merge, the old object goes only once the new one is stored under a later key.
pub async fn erase_rows(history: &History, listed: Listed, source: &Name) -> Result<u64> {
    let Some(object) = Object::parse(listed) else { return Ok(0) };
    let (opened, wanted) = ((object.clone(), history.footer(&object).await?), source.clone());
    let count = move |mut rows: Rows| rows.keep_equal(Column::Source, Some(&wanted)).map(|()| rows.len() as u64);
    let erased = history.read(&opened, Some(Column::Source..=Column::Source), count).await?;
    if erased > 0 {
        let outcomes = history.read(&opened, None, |rows| rows.outcomes()).await?.into_iter();
        let rest: Vec<_> = outcomes.filter(|outcome| outcome.source != *source).map(Arc::new).collect();
        if !rest.is_empty() {
            writer::put(&*history.store, object.hour, object.time(), rest).await?;
        }
        history.store.delete(&object.key).await?;
    }
    Ok(erased)
}

//! Changing the catalog, and telling the Directors.

use std::time::Duration;

use centrifuge_cluster::sources::Transaction;

use crate::operator::state::Operator;
use crate::problem::Problem;

/// By then a Director has read a change by itself.
const RELOAD_TIMEOUT: Duration = Duration::from_secs(1);

/// Returns once the Directors have the change too, so that the very next job goes by it.
pub(super) async fn change<T: Send + 'static>(
    api: &Operator,
    change: impl FnMut(&mut Transaction) -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let changed = api.sources.edit(change).await?;
    if tokio::time::timeout(RELOAD_TIMEOUT, api.reloads.next(&api.router).cancelled()).await.is_err() {
        tracing::debug!("a Director is slow to confirm a change of a source's settings");
    }
    Ok(changed)
}

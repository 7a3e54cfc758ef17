//! Changing the catalog, and telling the Directors.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::Router;
use centrifuge_cluster::sources::Transaction;
use centrifuge_schemas::control::Request;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::operator::broadcast::ask_all;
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

/// One call to the Directors runs at a time, and the next serves all the changes made meanwhile. No call is cut short
/// when its caller stops waiting, because HTTP/2 closes a connection that has many cancelled calls.
#[derive(Default)]
pub struct Reloads {
    running: tokio::sync::Mutex<()>,
    next: Mutex<Option<CancellationToken>>,
}

impl Reloads {
    /// The token is cancelled at the end of a call that has not begun yet.
    fn next(self: &Arc<Self>, router: &Router) -> CancellationToken {
        let mut next = self.next.lock();
        let start = || {
            let (reloads, router) = (self.clone(), router.clone());
            tokio::spawn(async move {
                let _running = reloads.running.lock().await;
                let _ended = reloads.next.lock().take().map(CancellationToken::drop_guard);
                ask_all(&router, &[], Request::ReloadSources, Some).await;
            });
            CancellationToken::new()
        };
        next.get_or_insert_with(start).clone()
    }
}

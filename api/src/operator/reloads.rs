//! Telling the Directors that the sources' log has changed.

use std::sync::Arc;

use centrifuge_cluster::Router;
use centrifuge_schemas::control::Request;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::broadcast::ask_all;

/// One call to the Directors runs at a time, and the next serves all the changes made meanwhile. No call is cut short
/// when its caller stops waiting, because HTTP/2 closes a connection that has many cancelled calls.
#[derive(Default)]
pub struct Reloads {
    running: tokio::sync::Mutex<()>,
    next: Mutex<Option<CancellationToken>>,
}

impl Reloads {
    /// The token is cancelled at the end of a call that has not begun yet.
    pub(super) fn next(self: &Arc<Self>, router: &Router) -> CancellationToken {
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

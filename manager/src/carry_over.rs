//! Empties the SQLite folder of a cluster that has moved to MySQL. Only the process on that machine can, so it need
//! not lead; the lock on `data_dir` keeps others out.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::Router;
use centrifuge_cluster::registry::Condition;
use centrifuge_schemas::Timestamp;
use centrifuge_schemas::control::Request;
use centrifuge_storage::Result;
use centrifuge_storage::jobdb::JobDbServer;
use centrifuge_storage::sink::Sink;
use futures_util::future::join_all;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::drain::{self, Drainer};
use crate::outlets::Outlets;
use crate::problems::{Problems, Subject};

const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Returns once the folder is empty, or at `stop`.
pub async fn carry_over(folder: &dyn JobDbServer, router: Router, sinks: &[Arc<dyn Sink>], stop: CancellationToken) {
    let (problems, events, moved): (Problems, _, _) = Default::default();
    let outlets = Outlets::new(sinks, problems.clone());
    let drainer =
        Drainer { router, problems, events, outlets, session: None, moved, wall_clock: Arc::new(Timestamp::now), stop };
    while !drainer.stop.is_cancelled() {
        if drainer.stop.run_until_cancelled(reload_pauses(&drainer.router)).await == Some(true) {
            match empty(&drainer, folder).await {
                Ok(true) => return,
                Ok(false) => {}
                Err(error) => {
                    let problem = format!("cannot move the jobs in {} to MySQL: {error}", folder.name());
                    drainer.problems.set(Subject::Server(folder.name().to_owned()), Some(problem));
                }
            }
        }
        drainer.stop.run_until_cancelled(sleep(RETRY_DELAY)).await;
    }
}

/// The folder's pauses have only just come to the registry.
async fn reload_pauses(router: &Router) -> bool {
    let links = router.links();
    let replies = join_all(links.iter().map(|(_, link)| link.control(Request::ReloadPauses))).await;
    !replies.is_empty() && replies.iter().all(|reply| reply.is_ok())
}

/// Returns whether nothing is left. One JobDB that fails holds up no other.
async fn empty(drainer: &Drainer, folder: &dyn JobDbServer) -> Result<bool> {
    let mut outcome = Ok(());
    for name in folder.list().await? {
        let emptied = match Condition::of(folder, &name).await {
            _ if drainer.stop.is_cancelled() => break,
            Condition::Unreadable(error) => Err(error),
            Condition::Incomplete | Condition::Spare => folder.remove(&name).await,
            Condition::Used | Condition::Sealed => drain::drain(drainer, folder, &name).await.map(drop),
        };
        outcome = outcome.and(emptied);
    }
    outcome.and(folder.list().await).map(|left| left.is_empty())
}

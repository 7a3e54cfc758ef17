//! Empties the SQLite folder of a cluster that has moved to MySQL. Only the process on that machine can, so it need
//! not lead; the lock on `data_dir` keeps others out.

use std::time::Duration;

use centrifuge_cluster::Router;
use centrifuge_cluster::registry::Condition;
use centrifuge_schemas::control::Request;
use centrifuge_storage::Result;
use centrifuge_storage::jobdb::JobDbServer;
use futures_util::future::join_all;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::drain::{self, Drainer};
use crate::problems::{Problems, Subject};

const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Returns once the folder is empty, or at `stop`.
pub async fn carry_over(folder: &dyn JobDbServer, router: Router, stop: CancellationToken) {
    let drainer = Drainer { router, problems: Problems::default(), moved: Default::default(), stop };
    while !drainer.stop.is_cancelled() {
        if drainer.stop.run_until_cancelled(reload_pauses(&drainer.router)).await == Some(true) {
            match empty(&drainer, folder).await {
                Ok(()) => return,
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

/// One JobDB that fails holds up no other.
async fn empty(drainer: &Drainer, folder: &dyn JobDbServer) -> Result<()> {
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
    outcome
}

//! The leader keeps the catalog in step with the registry, on the right server, and free of old actions.

use std::collections::BTreeSet;
use std::time::Duration;

use centrifuge_cluster::registry::JobDbState;
use centrifuge_schemas::Timestamp;
use centrifuge_schemas::control::{Phase, Reply, Request};
use centrifuge_storage::Result;
use futures_util::future::join_all;
use tokio::time::timeout;

use crate::problems::Subject;
use crate::term::Term;

const INTERVAL: Duration = Duration::from_secs(5);
const REPORT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than a Director takes to learn of an action, and the API to count what it reached.
const ACTION_TTL: Duration = Duration::from_secs(60);
/// So that their keys fit in one of the registry's values.
const ACTIONS_AT_ONCE: usize = 100;

/// Runs until it is dropped.
pub(crate) async fn run(term: &Term) {
    let mut retiring = term.retiring.clone();
    loop {
        let marked = retiring.borrow_and_update().clone();
        let problem = update(term, &marked).await.err().map(|error| format!("cannot update the catalog: {error}"));
        term.problems.set(Subject::Catalog, problem);
        tokio::select! {
            biased;
            Ok(()) = retiring.changed() => {}
            () = tokio::time::sleep(INTERVAL) => {}
        }
    }
}

async fn update(term: &Term, retiring: &BTreeSet<String>) -> Result<()> {
    term.fleet.sync().await?;
    term.fleet.catalog().reconcile(retiring).await?;
    term.sources.reconcile(retiring).await?;
    let mut old = term.fleet.controls().await?.actions;
    old.retain(|action| Timestamp::now().since(action.at) > ACTION_TTL);
    old.truncate(ACTIONS_AT_ONCE);
    if !old.is_empty() && every_job_is_with_a_director(term).await {
        term.fleet.remove_actions(&old).await?;
    }
    Ok(())
}

async fn every_job_is_with_a_director(term: &Term) -> bool {
    let links = term.router.links();
    let replies = join_all(links.iter().map(|(_, link)| timeout(REPORT_TIMEOUT, link.control(Request::Report)))).await;
    let active = |reply| match reply {
        Ok(Ok(Reply::Report(report))) if report.phase == Phase::Ready => report.jobdb,
        _ => None,
    };
    let active: BTreeSet<_> = replies.into_iter().filter_map(active).collect();
    let inventory = term.fleet.jobdbs().await;
    let unused = |state| matches!(state, JobDbState::Spare | JobDbState::Incomplete);
    inventory.unreachable.is_empty()
        && inventory.jobdbs.iter().all(|jobdb| unused(jobdb.state) || active.contains(&jobdb.name))
}

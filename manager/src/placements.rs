//! Keeps a record of each server's JobDBs, and so notices a server that the config no longer names.

use std::time::Duration;

use centrifuge_cluster::registry::{Inventory, JobDbState, Placement};
use centrifuge_storage::Result;
use tokio::time::{sleep, timeout};

use crate::problems::Subject;
use crate::term::Term;

/// JobDBs come into use and go with a change of locks; only spares come without one.
const INTERVAL: Duration = Duration::from_secs(10);
const MIN_INTERVAL: Duration = Duration::from_millis(250);
const FINAL_UPDATE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) async fn run(term: &Term) {
    let follow = async {
        let mut views = term.fleet.watch();
        loop {
            let locks = views.borrow_and_update().locks();
            update(term).await;
            sleep(MIN_INTERVAL).await;
            let _ = timeout(INTERVAL, async { views.wait_for(|view| view.locks() != locks).await.is_ok() }).await;
        }
    };
    term.over.run_until_cancelled(follow).await;
    // The config may be about to change. A look that takes too long leaves the record from a moment ago.
    let _ = timeout(FINAL_UPDATE_TIMEOUT, update(term)).await;
}

async fn update(term: &Term) {
    match record(term).await {
        Ok(missing) => term.problems.set(Subject::Placements, describe(&missing)),
        // The registry's outage is reported as such.
        Err(error) => tracing::debug!(%error, "cannot record where the JobDBs are"),
    }
}

/// Returns the placements of the servers that are missed.
async fn record(term: &Term) -> Result<Vec<Placement>> {
    let (inventory, mut recorded) = (term.fleet.jobdbs().await, term.fleet.placements().await?);
    for server in term.fleet.servers() {
        let before = recorded.extract_if(.., |placement| placement.server == server.name()).next();
        let current = placement(server.name(), &inventory);
        let answered = inventory.unreachable.iter().all(|silent| silent.server != server.name());
        if server.is_shared() && answered && before.unwrap_or_else(|| empty(server.name())) != current {
            term.fleet.set_placement(&current).await?;
        }
    }
    // A JobDB's name is unique, so a server that has one of them is the same server under another name.
    let found = |name: &String| inventory.jobdbs.iter().any(|jobdb| jobdb.name == *name);
    let (locks, mut missing) = (term.fleet.watch().borrow().locks(), Vec::new());
    for mut old in recorded {
        if old.used.iter().chain(&old.spares).any(found) {
            term.fleet.set_placement(&empty(&old.server)).await?;
            continue;
        }
        // A Director whose config still names the server may take a spare there.
        let taken: Vec<_> = old.spares.extract_if(.., |name| locks.contains_key(name)).collect();
        if !taken.is_empty() {
            old.used.extend(taken);
            term.fleet.set_placement(&old).await?;
        }
        missing.extend(Some(old).filter(|old| !old.used.is_empty()));
    }
    Ok(missing)
}

fn empty(server: &str) -> Placement {
    Placement { server: server.to_owned(), ..Placement::default() }
}

fn placement(server: &str, inventory: &Inventory) -> Placement {
    let mut placement = empty(server);
    for jobdb in inventory.jobdbs.iter().filter(|jobdb| jobdb.server == server) {
        match jobdb.state {
            JobDbState::Incomplete => false,
            JobDbState::Spare => placement.spares.insert(jobdb.name.clone()),
            _ => placement.used.insert(jobdb.name.clone()),
        };
    }
    placement
}

fn describe(missing: &[Placement]) -> Option<String> {
    let describe = |Placement { server, used, .. }: &Placement| {
        let jobdbs = used.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
        format!(
            "MySQL at {server} is not in jobdb.servers, so any jobs that wait there (in {jobdbs}) are not delivered. \
             Put it back and empty it with jobdb.retiring, or give it up with `centrifuge catalog forget {server}`"
        )
    };
    missing.iter().map(describe).reduce(|all, one| format!("{all}; {one}"))
}

//! The pool of JobDBs: the loop that does the plan's chores, each in a task of its own, so that no server or JobDB
//! holds up another.

mod plan;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::registry::{Condition, Holder, View};
use centrifuge_storage::{Result, StorageError};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::ManagerOptions;
use crate::drain::{self, Ending};
use crate::leadership::Term;
use crate::problems::Subject;
use plan::{Chore, Facts, Plan};

/// How long chores get to finish when the term ends. Cutting a drain short is safe, but may repeat a batch.
const WIND_DOWN: Duration = Duration::from_secs(10);
/// The pause after the registry has refused the list of retiring servers.
const RETRY: Duration = Duration::from_secs(1);

enum Done {
    Survey(usize, Result<BTreeMap<String, Option<Condition>>>),
    Create(usize, Result<String>),
    Dispose(usize, String, Result<Ending>),
}

/// Runs until the term is over.
pub(crate) async fn keep(term: Arc<Term>, options: &ManagerOptions) {
    let mut chores = JoinSet::new();
    let work =
        async { tokio::join!(run(&term, options, &mut chores), publish_retiring(&term, options.retiring.clone())) };
    term.over.run_until_cancelled(work).await;
    if timeout(WIND_DOWN, chores.join_all()).await.is_err() {
        tracing::warn!("left a drain or a creation unfinished; the next leader takes it up");
    }
}

async fn run(term: &Arc<Term>, options: &ManagerOptions, chores: &mut JoinSet<Done>) {
    let mut views = term.fleet.watch();
    let mut plan = Plan::new(term.fleet.servers().len(), options.spares, Instant::now());
    loop {
        let marked = retiring(term, &options.retiring.borrow());
        plan.learn(facts(term, &views.borrow_and_update(), &marked), Instant::now());
        let (due, deadline) = plan.next(Instant::now());
        for chore in due {
            chores.spawn(perform(term.clone(), chore, plan.locks().clone()));
        }
        term.metrics.count_jobdbs(&plan.states());
        tokio::select! {
            biased;
            Some(done) = chores.join_next() => {
                record(term, &mut plan, done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())));
            }
            Ok(()) = views.changed() => {}
            () = sleep_until(deadline) => {}
        }
    }
}

fn facts(term: &Term, view: &View, retiring: &BTreeSet<String>) -> Facts {
    let servers = term.fleet.servers().iter().enumerate();
    Facts {
        locks: view.locks(),
        retiring: servers.filter(|(_, server)| retiring.contains(server.name())).map(|(index, _)| index).collect(),
        has_director: view.members().iter().any(|member| member.accepting),
        recovered_at: view.recovered_at,
    }
}

/// The marked servers, unless that would leave none.
fn retiring(term: &Term, marked: &BTreeSet<String>) -> BTreeSet<String> {
    let all = term.fleet.servers().iter().all(|server| marked.contains(server.name()));
    if all { BTreeSet::new() } else { marked.clone() }
}

/// Keeps the registry's list like the config's, also after a loss of data.
async fn publish_retiring(term: &Term, mut marked: watch::Receiver<BTreeSet<String>>) {
    let mut views = term.fleet.watch();
    loop {
        let wanted = marked.borrow_and_update().clone();
        let servers = retiring(term, &wanted);
        let stale = views.borrow_and_update().retiring() != servers;
        if stale && let Err(error) = term.fleet.set_retiring(&servers).await {
            term.problems.set(Subject::Retiring, Some(format!("cannot announce the retiring servers: {error}")));
            sleep(RETRY).await;
            continue;
        }
        let problem = (servers != wanted).then(|| "jobdb.retiring names every server, so none is retired".to_owned());
        term.problems.set(Subject::Retiring, problem);
        tokio::select! {
            biased;
            Ok(()) = marked.changed() => {}
            Ok(()) = views.changed() => {}
        }
    }
}

async fn perform(term: Arc<Term>, chore: Chore, locks: BTreeMap<String, Holder>) -> Done {
    let servers = term.fleet.servers();
    match chore {
        Chore::Survey(server) => Done::Survey(server, Condition::survey(&*servers[server], &locks).await),
        Chore::Create(server) => Done::Create(server, servers[server].create().await),
        Chore::Dispose(server, name, condition) => {
            let ending = drain::dispose(&term, &*servers[server], &name, condition).await;
            Done::Dispose(server, name, ending)
        }
    }
}

fn record(term: &Term, plan: &mut Plan, done: Done) {
    let now = Instant::now();
    let server_name = |server: usize| term.fleet.servers()[server].name().to_owned();
    match done {
        Done::Survey(server, found) => {
            let problem = found.as_ref().err().map(|error| format!("cannot list the JobDBs: {error}"));
            term.problems.set(Subject::Server(server_name(server)), problem);
            if plan.may_create(server, now) {
                // Either the spare was made elsewhere, or the next try will bring the problem back.
                term.problems.set(Subject::Spares(server_name(server)), None);
            }
            found.iter().flatten().for_each(|(name, condition)| note_condition(term, name, condition.as_ref()));
            for gone in plan.surveyed(server, found.ok(), now) {
                term.problems.set(Subject::Unreadable(gone.clone()), None);
                term.problems.set(Subject::Drain(gone), None);
            }
        }
        Done::Create(server, name) => {
            let problem = name.as_ref().err().map(|error| format!("cannot create a spare JobDB: {error}"));
            term.problems.set(Subject::Spares(server_name(server)), problem);
            term.metrics.created.inc_by(u64::from(name.is_ok()));
            plan.created(server, name.ok(), now);
        }
        Done::Dispose(server, name, ending) => {
            let remains = plan.disposed(server, &name, now);
            term.metrics.dropped.inc_by(u64::from(ending == Ok(Ending::Dropped)));
            // Fenced or missing: another drainer has taken over, or has finished.
            let failure =
                ending.err().filter(|error| !matches!(error, StorageError::Fenced | StorageError::Missing(_)));
            term.metrics.drain_failures.inc_by(u64::from(failure.is_some()));
            let problem = failure.filter(|_| remains).map(|error| format!("cannot drain {name}: {error}"));
            term.problems.set(Subject::Drain(name), problem);
        }
    }
}

fn note_condition(term: &Term, name: &str, condition: Option<&Condition>) {
    let problem = match condition {
        Some(Condition::Unreadable(error)) => Some(format!("leaving {name} alone: {error}")),
        _ => None,
    };
    term.problems.set(Subject::Unreadable(name.to_owned()), problem);
}

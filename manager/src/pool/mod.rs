//! The pool of JobDBs: the loop that runs the plan's tasks side by side, so that no server or JobDB holds up another.

mod plan;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::registry::{Condition, Holder, Lock, View};
use centrifuge_storage::jobdb::JobDbServer;
use centrifuge_storage::{Result, StorageError};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::drain::{self, Drainer, Ending};
use crate::outlets::Outlets;
use crate::problems::Subject;
use crate::term::Term;
use plan::{Facts, Plan, Task};

/// How long tasks get to finish when the term ends. Cutting a drain short is safe, but may repeat a batch.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause after the registry has refused the list of retiring servers.
const RETRY_DELAY: Duration = Duration::from_secs(1);

enum Done {
    Survey(usize, Result<BTreeMap<String, Option<Condition>>>),
    Create(usize, Result<String>),
    /// With the lock of a JobDB that waits for a sink.
    Dispose(usize, String, Result<Ending>, Option<Lock>),
    Waited,
}

/// Runs until the term is over.
pub(crate) async fn run(term: Arc<Term>) {
    let mut tasks = JoinSet::new();
    let work = async { tokio::join!(follow_plan(&term, &mut tasks), publish_retiring(&term)) };
    term.over.run_until_cancelled(work).await;
    if timeout(STOP_TIMEOUT, tasks.join_all()).await.is_err() {
        tracing::warn!("left a drain or a creation unfinished; the next leader takes it up");
    }
}

async fn follow_plan(term: &Arc<Term>, tasks: &mut JoinSet<Done>) {
    let mut views = term.fleet.watch();
    let mut plan = Plan::new(term.fleet.servers().len(), term.spares, Instant::now());
    let Term { router, problems, events, session, metrics, wall_clock, over, .. } = Term::clone(term);
    let (outlets, session) = (Outlets::new(&term.sinks, problems.clone()), Some(session));
    let drainer = Drainer { router, problems, events, outlets, session, moved: metrics.moved, wall_clock, stop: over };
    loop {
        let marked = retiring(term, &term.retiring.borrow());
        plan.learn(facts(term, &views.borrow_and_update(), &marked), Instant::now());
        let (due, deadline) = plan.next(Instant::now());
        for task in due {
            tasks.spawn(perform(term.clone(), drainer.clone(), task, plan.locks().clone()));
        }
        term.metrics.count_jobdbs(&plan.states());
        tokio::select! {
            biased;
            Some(done) = tasks.join_next() => {
                let mut done = done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
                if let Done::Dispose(_, name, _, lock) = &mut done
                    && let Some(lock) = lock.take()
                {
                    tasks.spawn(wait_for_sink(drainer.clone(), name.clone(), lock));
                }
                record(term, &drainer.outlets, &mut plan, done);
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
async fn publish_retiring(term: &Term) {
    let (mut views, mut marked) = (term.fleet.watch(), term.retiring.clone());
    loop {
        let wanted = marked.borrow_and_update().clone();
        let servers = retiring(term, &wanted);
        let stale = views.borrow_and_update().retiring() != servers;
        if stale && let Err(error) = term.fleet.set_retiring(&servers).await {
            term.problems.set(Subject::Retiring, Some(format!("cannot announce the retiring servers: {error}")));
            sleep(RETRY_DELAY).await;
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

async fn perform(term: Arc<Term>, drainer: Drainer, task: Task, locks: BTreeMap<String, Holder>) -> Done {
    let servers = term.fleet.servers();
    let only_seals = matches!(task, Task::Seal(..));
    match task {
        Task::Survey(server) => Done::Survey(server, Condition::survey(&*servers[server], &locks).await),
        Task::Create(server) => Done::Create(server, servers[server].create().await),
        Task::Dispose(server, name, condition) | Task::Seal(server, name, condition) => {
            let lock = match term.session.lock_jobdb(&name).await {
                Ok(Some(lock)) => lock,
                other => return Done::Dispose(server, name, other.map(|_| Ending::Left), None),
            };
            let ending = dispose(&term, &drainer, &*servers[server], &name, condition, only_seals).await;
            if ending == Ok(Ending::Waiting) {
                return Done::Dispose(server, name, ending, Some(lock));
            }
            lock.release().await;
            Done::Dispose(server, name, ending, None)
        }
    }
}

/// Gets rid of a JobDB that was found in the condition `expected`, and has been locked since.
async fn dispose(
    term: &Term,
    drainer: &Drainer,
    server: &dyn JobDbServer,
    name: &str,
    expected: Condition,
    only_seals: bool,
) -> Result<Ending> {
    match Condition::of(server, name).await {
        Condition::Unreadable(error) => Err(error),
        found if found != expected || !term.session.leads() => Ok(Ending::Left),
        Condition::Incomplete => server.remove(name).await.map(|()| Ending::Dropped),
        _ if only_seals => drain::seal(server, name).await,
        _ => drain::drain(drainer, server, name).await,
    }
}

/// The plan leaves a locked JobDB alone, so this one waits without taking up a drain or a connection.
async fn wait_for_sink(drainer: Drainer, name: String, lock: Lock) -> Done {
    drainer.stop.run_until_cancelled(drainer.outlets.turn(&name)).await;
    lock.release().await;
    Done::Waited
}

fn record(term: &Term, outlets: &Outlets, plan: &mut Plan, done: Done) {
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
            for (name, condition) in found.iter().flatten() {
                let problem = match condition {
                    Some(Condition::Unreadable(error)) => Some(format!("leaving {name} alone: {error}")),
                    _ => None,
                };
                term.problems.set(Subject::Unreadable(name.clone()), problem);
            }
            for gone in plan.surveyed(server, found.ok(), now) {
                term.problems.set(Subject::Unreadable(gone.clone()), None);
                outlets.forget(&gone);
                term.problems.set(Subject::Drain(gone), None);
            }
        }
        Done::Create(server, name) => {
            let problem = name.as_ref().err().map(|error| format!("cannot create a spare JobDB: {error}"));
            term.problems.set(Subject::Spares(server_name(server)), problem);
            term.metrics.created.inc_by(u64::from(name.is_ok()));
            plan.created(server, name.ok(), now);
        }
        Done::Waited => {}
        Done::Dispose(server, name, ending, _) => {
            let remains = plan.disposed(server, &name, ending == Ok(Ending::Sealed), now);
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

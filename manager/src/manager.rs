//! One Manager leads and the others stand by. Two that both think they lead waste work, but harm no job.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::registry::{Fleet, Holder, Role, Session};
use centrifuge_cluster::sources::Sources;
use centrifuge_cluster::{ManagerStatus, Router};
use centrifuge_schemas::Timestamp;
use centrifuge_storage::history::History;
use centrifuge_storage::sink::Sink;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::events::Events;
use crate::liveness::Liveness;
use crate::metrics::Metrics;
use crate::problems::Problems;
use crate::term::Term;
use crate::{catalog, erasure, history, pairs, placements, pool, shares};

/// A session also goes stale without any change in the registry.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct ManagerOptions {
    /// Unique to one run of one process.
    pub id: String,
    /// How many spare JobDBs to keep, over all servers.
    pub spares: usize,
    /// The names of the servers to empty.
    pub retiring: watch::Receiver<BTreeSet<String>>,
    /// Where the outcomes go that no Director has exported.
    pub sinks: Vec<Arc<dyn Sink>>,
    pub history: Arc<History>,
    pub sources: Sources,
    /// What the history expires by.
    pub wall_clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

/// A handle on a running Manager.
#[derive(Clone)]
pub struct Manager {
    fleet: Fleet,
    metrics: Metrics,
    problems: Problems,
}

impl Manager {
    /// The future runs it until `stop`. Dropping the future is a crash, which is safe at any moment.
    pub fn new(
        options: ManagerOptions,
        fleet: Fleet,
        router: Router,
        stop: CancellationToken,
        metrics: &mut Registry,
    ) -> (Self, impl Future<Output = ()> + Send + use<>) {
        let metrics = Metrics::register(metrics);
        let manager = Self { fleet, problems: Problems::default(), metrics };
        (manager.clone(), manager.run(options, router, stop))
    }

    pub fn is_leader(&self) -> bool {
        self.metrics.leader.get() == 1
    }

    async fn run(self, options: ManagerOptions, router: Router, stop: CancellationToken) {
        let holder = Holder { id: options.id.clone(), role: Role::Manager };
        let session = Arc::new(Session::open(self.fleet.clone(), holder));
        let show = |problems: &[String]| {
            self.metrics.problems.set(problems.len() as i64);
            session.report(problems);
        };
        let Self { fleet, metrics, problems } = self.clone();
        let ManagerOptions { id, spares, retiring, sinks, history, sources, wall_clock } = options;
        let (events, over, session) = (Events::default(), stop.clone(), session.clone());
        let term = Term {
            rewriting: Arc::default(),
            sources,
            fleet,
            router,
            session,
            metrics,
            problems,
            events,
            sinks,
            history,
            wall_clock,
            spares,
            retiring,
            over,
        };
        let session = &term.session;
        let campaign = async {
            session.campaign();
            while stop.run_until_cancelled(self.until(|| session.leads())).await.is_some() && !stop.is_cancelled() {
                self.lead(Arc::new(Term { over: stop.child_token(), ..term.clone() }), &id).await;
            }
        };
        tokio::select! {
            biased;
            () = self.problems.follow(show) => {}
            () = campaign => {}
            never = Liveness::watch(&term) => match never {},
        }
        session.close().await;
    }

    async fn lead(&self, term: Arc<Term>, id: &str) {
        tracing::info!(manager = id, "leading");
        self.metrics.leader.set(1);
        let deposed = async {
            term.over.run_until_cancelled(self.until(|| !term.session.leads())).await;
            term.over.cancel();
            self.metrics.leader.set(0);
        };
        tokio::join!(
            deposed,
            pool::run(term.clone()),
            placements::run(&term),
            term.over.run_until_cancelled(shares::run(&term)),
            term.over.run_until_cancelled(catalog::run(&term)),
            term.over.run_until_cancelled(history::run(&term)),
            term.over.run_until_cancelled(pairs::run(&term)),
            term.over.run_until_cancelled(erasure::run(&term)),
            term.over.run_until_cancelled(term.events.publish(&term.fleet, id)),
        );
        self.problems.clear();
        // A standby Manager reports no counts, rather than stale ones.
        self.metrics.jobdbs.clear();
        tracing::info!(manager = id, "no longer leading");
    }

    async fn until(&self, condition: impl Fn() -> bool) {
        let mut views = self.fleet.watch();
        while !condition() {
            // A change or the time passing: both are reasons to look again.
            let _ = tokio::time::timeout(RECHECK_INTERVAL, views.changed()).await;
        }
    }
}

impl ManagerStatus for Manager {
    /// Only the leader shows them, so that a sum over the fleet is right.
    fn show_moving_jobs(&self, jobs: u64) {
        self.metrics.moving.set(if self.is_leader() { jobs.cast_signed() } else { 0 });
    }

    fn problems(&self) -> Vec<String> {
        let view = self.fleet.watch().borrow().clone();
        match &view.problem {
            Some(problem) => vec![problem.to_string()],
            None if self.is_leader() => self.problems.list(),
            None => view.leaders_problems(),
        }
    }
}

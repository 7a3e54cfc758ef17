//! Where the live jobs are: with the Directors, which answer for them, or between Directors, where they are counted.
//!
//! Those between are counted first. A job that moves meanwhile is then counted twice, and never left out.

use std::sync::Arc;

use centrifuge_cluster::registry::{Inventory, JobDbInfo, JobDbState};
use centrifuge_schemas::control::{Member, Phase, Reply, Report, Request};
use futures_util::future::join_all;

use super::broadcast::{Unanswered, ask_each};
use super::counts::{Accuracy, Count};
use super::state::Operator;

type Reports = Vec<(Member, Result<Report, String>)>;

/// What the Directors are asked about. A JobDB that is closing is still in their totals, and no longer in their queues.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    Totals,
    Queues,
    /// Like `Queues`, but without the JobDBs of a Director that is silent: it may come back with its jobs untouched.
    Actions,
}

pub(super) struct FleetSnapshot {
    pub reports: Reports,
    pub inventory: Inventory,
    /// With the JobDB's name.
    pub between: Vec<(String, Arc<Count>)>,
    /// The servers and JobDBs whose jobs are in no count.
    pub unanswered: Vec<Unanswered>,
}

pub(super) async fn reports(api: &Operator, silent: &[Member]) -> Reports {
    let expect = |reply| if let Reply::Report(report) = reply { Some(report) } else { None };
    ask_each(&api.router, silent, Request::Report, expect).await
}

impl FleetSnapshot {
    pub async fn take(api: &Operator, scope: Scope) -> Self {
        let (reports, inventory) = tokio::join!(reports(api, &[]), api.fleet.jobdbs());
        api.counts.retain(&inventory);
        let unanswered = inventory.unreachable.iter().cloned().map(Unanswered::from).collect();
        let mut found = Self { reports, inventory, between: Vec::new(), unanswered };
        if found.count(api, scope).await && scope == Scope::Totals {
            found.refresh_reports(api).await;
            // A JobDB may have been adopted or let go meanwhile.
            let unclaimed = found.unclaimed(scope);
            found.between.retain(|(name, _)| unclaimed.iter().any(|jobdb| jobdb.name == *name));
            found.count(api, scope).await;
        }
        let cause = "it is still reading its JobDB, so not all of its jobs are counted";
        let recovering: Vec<_> = found.recovering().map(|id| Unanswered::director(id, cause.to_owned())).collect();
        found.unanswered.extend(recovering);
        found
    }

    /// The ids of the Directors that know only a part of their jobs yet.
    pub fn recovering(&self) -> impl Iterator<Item = &str> {
        let recovers = |report: &Report| report.phase == Phase::Recovering;
        self.reports
            .iter()
            .filter(move |(_, report)| report.as_ref().is_ok_and(recovers))
            .map(|(member, _)| &*member.id)
    }

    /// The Directors that did not answer. Asking again would only double the wait.
    pub fn silent(&self) -> Vec<Member> {
        self.reports.iter().filter(|(_, report)| report.is_err()).map(|(member, _)| member.clone()).collect()
    }

    pub fn counts(&self) -> impl Iterator<Item = &Count> {
        self.between.iter().map(|(_, count)| &**count)
    }

    pub fn jobs_between(&self) -> u64 {
        self.counts().map(Count::jobs).sum()
    }

    async fn refresh_reports(&mut self, api: &Operator) {
        let fresh = reports(api, &self.silent()).await;
        self.reports.retain(|(_, report)| report.is_err());
        self.reports.extend(fresh);
        self.reports.sort_by(|(one, _), (other, _)| one.id.cmp(&other.id));
    }

    /// Counts the JobDBs that have not been tried yet, and says whether there were any.
    async fn count(&mut self, api: &Operator, scope: Scope) -> bool {
        let mut jobdbs = self.unclaimed(scope);
        jobdbs.retain(|jobdb| {
            let failed = Unanswered::jobdb(&jobdb.name, String::new()).who;
            self.between.iter().all(|(name, _)| *name != jobdb.name)
                && self.unanswered.iter().all(|part| part.who != failed)
        });
        let accuracy = if scope == Scope::Actions { Accuracy::Exact } else { Accuracy::Recent };
        let counts = join_all(jobdbs.iter().map(|jobdb| api.counts.count(&api.fleet, jobdb, accuracy))).await;
        for (jobdb, count) in jobdbs.iter().zip(counts) {
            match count {
                Ok(count) => self.between.push((jobdb.name.clone(), count)),
                Err(error) => self.unanswered.push(Unanswered::jobdb(&jobdb.name, error)),
            }
        }
        !jobdbs.is_empty()
    }

    /// The JobDBs that may have live jobs, and that no Director answers for.
    fn unclaimed(&self, scope: Scope) -> Vec<JobDbInfo> {
        let answers_for = |(member, report): &(Member, Result<Report, String>), jobdb: &JobDbInfo| match report {
            Ok(report) => {
                let mut closing = report.closing.iter().filter(|closing| closing.queued || scope == Scope::Totals);
                report.jobdb.as_ref() == Some(&jobdb.name) || closing.any(|closing| closing.name == jobdb.name)
            }
            Err(_) => scope == Scope::Actions && jobdb.owner.as_ref() == Some(&member.id),
        };
        let used = |jobdb: &&JobDbInfo| {
            matches!(jobdb.state, JobDbState::Active | JobDbState::Ownerless | JobDbState::Draining)
        };
        let jobdbs = self.inventory.jobdbs.iter().filter(used);
        jobdbs.filter(|jobdb| !self.reports.iter().any(|report| answers_for(report, jobdb))).cloned().collect()
    }
}

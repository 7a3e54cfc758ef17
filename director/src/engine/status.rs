//! What a Director says about itself: to the registry, to probes, and to those who offer it jobs.

use centrifuge_schemas::control::{Member, Phase};
use centrifuge_schemas::{State, Tally, Timestamp, Transition};
use tokio::sync::watch;

use super::admission::Refusal;
use super::lifecycle::Lifecycle;
use super::owned_jobdb::Stage;
use crate::metrics::Metrics;
use crate::scheduler::Scheduler;

pub struct Status {
    /// What the registry lists.
    pub announced: Member,
    /// Until the pauses have been read once, no JobDB is taken and no attempt starts.
    pub knows_pauses: bool,
    pub tally: Tally,
    readiness: watch::Sender<Result<(), String>>,
    metrics: Metrics,
}

impl Status {
    pub fn new(announced: Member, readiness: watch::Sender<Result<(), String>>, metrics: Metrics) -> Self {
        Self { announced, knows_pauses: false, tally: Tally::default(), readiness, metrics }
    }

    /// A new job is durable.
    pub fn count_accepted(&mut self) {
        self.tally.accepted += 1;
        self.metrics.accepted.inc();
    }

    /// A job's final transition is durable.
    pub fn count_finished(&mut self, step: &Transition) {
        self.tally.advance(step.state, step.attempt);
        match step.reason.filter(|_| step.state != State::Succeeded) {
            Some(reason) => self.metrics.given_up(reason, 1),
            None => _ = self.metrics.succeeded.inc(),
        }
    }

    /// Whether it can take jobs, or why not.
    pub fn availability(&self, jobdbs: &Lifecycle, now: Timestamp) -> Result<(), Refusal> {
        let (reason, outage, otherwise) = match phase(jobdbs, now) {
            Phase::Ready => return Ok(()),
            Phase::Starting if !self.knows_pauses => ("starting", None, "the Director cannot read the pauses yet"),
            Phase::Starting => ("starting", jobdbs.outage.describe(), "the Director has no JobDB yet"),
            Phase::Recovering => ("recovering", None, "the Director is recovering its JobDB"),
            Phase::Stopping => ("stopping", None, "the Director is stopping"),
            Phase::Stalled => {
                let outage = jobdbs.active().and_then(|jobdb| jobdb.journal.outage.describe());
                ("stalled", outage, "the JobDB does not answer")
            }
        };
        Err((reason, outage.unwrap_or_else(|| otherwise.to_owned())))
    }

    /// Tells the probes whether it is ready. Returns what to announce in the registry, if that has changed.
    pub fn publish(&mut self, jobdbs: &Lifecycle, scheduler: &Scheduler, now: Timestamp) -> Option<Member> {
        let readiness = self.availability(jobdbs, now).map_err(|(_, cause)| cause);
        let (accepting, has_share) = (readiness.is_ok() && scheduler.can_deliver(), scheduler.has_share());
        self.readiness.send_modify(|old| *old = readiness);
        let changed = (accepting, has_share) != (self.announced.accepting, self.announced.has_share);
        (self.announced.accepting, self.announced.has_share) = (accepting, has_share);
        changed.then(|| self.announced.clone())
    }
}

pub fn phase(jobdbs: &Lifecycle, now: Timestamp) -> Phase {
    match jobdbs.active() {
        _ if jobdbs.stopping => Phase::Stopping,
        None => Phase::Starting,
        Some(jobdb) if jobdb.journal.stalled_for(now).is_some() => Phase::Stalled,
        Some(jobdb) if jobdb.stage == Stage::Recovering => Phase::Recovering,
        Some(_) => Phase::Ready,
    }
}

#[cfg(test)]
mod tests {
    use centrifuge_storage::jobdb::Page;

    use super::super::fixtures::{NOW, member, metrics, owned, scheduler};
    use super::*;

    #[test]
    fn a_director_announces_once_that_it_takes_jobs_and_only_after_its_recovery() {
        let ((readiness, probe), scheduler) = (watch::channel(Ok(())), scheduler());
        let (mut status, mut jobdbs) =
            (Status::new(member(), readiness, metrics()), Lifecycle::new(0, Vec::new(), metrics()));
        let generation = jobdbs.activate(owned(true), Timestamp::NEVER, NOW).generation;
        status.publish(&jobdbs, &scheduler, NOW);
        assert!(!status.announced.accepting && probe.borrow().as_ref().unwrap_err().contains("recovering"));
        jobdbs.get(generation).unwrap().recovered(&Page::default());
        assert!(status.publish(&jobdbs, &scheduler, NOW).unwrap().accepting && probe.borrow().is_ok());
        assert_eq!(status.publish(&jobdbs, &scheduler, NOW), None);
    }
}

//! Finds the payloads for the attempts that the scheduler chooses, and writes down what comes of them.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::pair::LoadedPair;
use centrifuge_schemas::{Job, JobOutcome, State, Timestamp, Transition};
use centrifuge_storage::jobdb::{Damage, FinishedJob, JobRef, JobSummary};

use super::cache::{Cache, Claim};
use super::lifecycle::Lifecycle;
use super::owned_jobdb::OwnedJobDb;
use super::trails::Trails;
use crate::JobDbLease;
use crate::clock::Offset;
use crate::delivery::{Attempt, Failure, Outcome};
use crate::metrics::Metrics;
use crate::scheduler::{Exit, Next, Scheduler, Start};

/// Paced attempts that have waited longer for their payloads would go out in a bunch, so they queue again.
const MAX_PAYLOAD_WAIT: Duration = Duration::from_millis(50);
/// Earlier attempts are remembered in this part of the payload cache's size, beside it.
const TRAILS_IN: u64 = 32;

/// An attempt to send now. Its `executing` is in the journal.
pub struct Launch {
    pub start: Start,
    pub job: Arc<Job>,
    pub pair: Option<Arc<LoadedPair>>,
    pub lease: Option<JobDbLease>,
    /// An earlier attempt got a span, though the job is not sampled.
    pub has_spans: bool,
}

pub struct Attempted {
    pub start: Start,
    pub attempt: Attempt,
    pub outcome: Outcome,
    /// It has a span, or an earlier attempt has.
    pub traced: bool,
}

pub struct Fetched {
    pub asked: Vec<JobRef>,
    pub jobs: Vec<Job>,
    pub damaged: Vec<Damage>,
}

pub struct Attempts {
    pub cache: Cache,
    pub made: u64,
    pub failed: u64,
    trails: Trails,
    /// A sink wants every job's outcome. Those of replays are always wanted.
    reports_all: bool,
    metrics: Metrics,
}

impl Attempts {
    pub fn new(cache_bytes: u64, reports_all: bool, metrics: Metrics) -> Self {
        let (cache, trails) = (Cache::new(cache_bytes), Trails::new(cache_bytes / TRAILS_IN));
        Self { cache, made: 0, failed: 0, trails, reports_all, metrics }
    }

    /// A job that waits here now may have been attempted elsewhere. `history` is empty if it is not at hand.
    pub fn resume(&mut self, job: &JobSummary, history: Vec<Transition>) {
        if job.last.traced {
            self.trails.note_traced(job.id);
        }
        if job.last.attempt > 0 && self.reports_all {
            self.trails.keep(job.id, history);
        }
    }

    /// `None` if it must wait for its payload, or may not start after all.
    pub fn start(&mut self, start: Start, jobdbs: &mut Lifecycle, scheduler: &mut Scheduler) -> Option<Launch> {
        let now = start.at;
        let cached = self.cache.take(&start.entry.id);
        if cached.as_ref().is_none_or(|(_, claim)| *claim != Claim::Soon) {
            for entry in scheduler.upcoming(start.ticket, now) {
                if let Some(jobdb) = jobdbs.get(entry.generation)
                    && self.cache.reserve(entry.id, entry.size, now)
                {
                    jobdb.prefetcher.fetch_ahead(entry);
                }
            }
        }
        match (cached, jobdbs.get(start.entry.generation)) {
            (Some((job, _)), Some(jobdb)) => return self.launch(start, job, jobdb, scheduler, now),
            (Some(_), None) => scheduler.put_back(start.ticket, now),
            (None, Some(jobdb)) => jobdb.prefetcher.fetch_for(start),
            (None, None) => scheduler.abandon(start.ticket, now),
        }
        None
    }

    /// Returns the attempts that waited for this read.
    pub fn fetched(
        &mut self,
        fetched: Fetched,
        jobdb: &mut OwnedJobDb,
        scheduler: &mut Scheduler,
        now: Timestamp,
    ) -> Vec<Launch> {
        self.metrics.fetched.inc_by(fetched.jobs.len() as u64);
        jobdb.note_damage(&fetched.damaged);
        let ready = jobdb.prefetcher.fetched(fetched.jobs, &mut self.cache);
        for JobRef { id, .. } in &fetched.asked {
            let Some(start) = jobdb.prefetcher.take(id) else { continue };
            if jobdb.damage.is_none() {
                jobdb.note_damage(&[Damage::new(*id, "its body is missing")]);
            }
            scheduler.abandon(start.ticket, now);
        }
        let launch = |(start, job): (Start, Arc<Job>)| {
            let late = now.since(start.at) > MAX_PAYLOAD_WAIT && scheduler.is_timed(start.ticket, now);
            if late && self.cache.offer(job.clone(), start.entry.size, Claim::Ahead, now) {
                scheduler.put_back(start.ticket, now);
                return None;
            }
            self.launch(start, job, jobdb, scheduler, now)
        };
        ready.into_iter().filter_map(launch).collect()
    }

    fn launch(
        &self,
        start: Start,
        job: Arc<Job>,
        jobdb: &mut OwnedJobDb,
        scheduler: &mut Scheduler,
        now: Timestamp,
    ) -> Option<Launch> {
        if !jobdb.may_deliver(now) || scheduler.is_ruled_out(start.ticket) {
            scheduler.put_back(start.ticket, now);
            return None;
        }
        if job.replay_of.is_some_and(|first| scheduler.turn_away_replay(start.ticket, first.time(), now)) {
            return None;
        }
        let (start, has_spans) = (Start { at: now, ..start }, self.trails.is_traced(&job.id));
        jobdb.record(&start.entry, executing(&start, has_spans));
        let lease = job.order.as_ref().map(|_| jobdb.lease.clone());
        Some(Launch { start, job, pair: scheduler.pair(start.ticket), lease, has_spans })
    }

    pub fn finish(
        &mut self,
        attempted: Attempted,
        jobdbs: &mut Lifecycle,
        scheduler: &mut Scheduler,
        offset: Offset,
        now: Timestamp,
    ) {
        let Attempted { start: start @ Start { ticket, entry, .. }, attempt, outcome, traced } = attempted;
        if outcome.failure == Some(Failure::Lease) {
            self.trails.forget(&entry.id);
            return scheduler.cut_off(ticket, now);
        }
        let Some(next) = scheduler.finish(ticket, &outcome, &attempt.timing(), now) else { return };
        let destination = &attempt.job.queue.destination;
        self.made += 1;
        self.failed += u64::from(outcome.error.is_some());
        self.metrics.attempted(attempt.target().shared.map(|_| destination), outcome.verdict);
        self.metrics.attempt_seconds.observe(outcome.latency.as_secs_f64());
        if let Some(error) = &outcome.error {
            let (source, destination) = (&attempt.job.queue.source, destination.name());
            tracing::debug!(job = %entry.id, ?source, ?destination, attempt = attempt.number, ?error, "attempt failed");
        }
        let Outcome { status, error, excerpt, .. } = outcome;
        let mut step =
            Transition { status, error, excerpt, traced, ..Transition::new(State::Succeeded, now, attempt.number) };
        match next {
            Next::Succeeded => self.metrics.delivery_seconds.observe(now.since(entry.created_at).as_secs_f64()),
            Next::Archive(reason) => (step.state, step.reason) = (State::Archiving, Some(reason)),
            Next::Retry(retry) => {
                (step.state, step.retry_at, step.not_before) =
                    (State::AwaitingRetry, Some(retry.due), retry.not_before);
                self.cache.offer(attempt.job.clone(), entry.size, Claim::Later, now);
            }
        }
        // A JobDB that was lost has a new owner, who will make this attempt again.
        let Some(jobdb) = jobdbs.get(entry.generation) else { return self.trails.forget(&entry.id) };
        if self.reports_all || attempt.job.replay_of.is_some() {
            self.follow(&start, &attempt.job, step.clone(), jobdb, offset);
        }
        match next {
            Next::Retry(_) if traced && !attempt.job.trace.is_some_and(|trace| trace.sampled) => {
                self.trails.note_traced(entry.id);
            }
            Next::Retry(_) => {}
            _ => self.trails.forget(&entry.id),
        }
        if next != Next::Succeeded {
            jobdb.count_failure(&step);
        }
        jobdb.record(&entry, step);
    }

    /// Adds an attempt to its job's trail, which a success turns into its outcome. The archiver reads a given-up job's.
    fn follow(&mut self, start: &Start, job: &Job, mut end: Transition, jobdb: &mut OwnedJobDb, offset: Offset) {
        let Start { entry, .. } = start;
        let mut began = executing(start, self.trails.is_traced(&entry.id));
        [&mut began, &mut end].into_iter().for_each(|step| offset.stamp(step));
        let steps = match entry.attempts {
            1 => Some(vec![Transition::new(State::AwaitingScheduling, offset.wall(entry.waiting_since), 0), began]),
            attempt => self.trails.take(&entry.id, attempt).map(|steps| appended(steps, began)),
        };
        let finished = &mut jobdb.journal.finished;
        match (end.state, steps) {
            (State::Succeeded, Some(steps)) => {
                finished.push(JobOutcome::new(job, offset.wall(entry.created_at), steps, end))
            }
            (State::Succeeded, None) => finished.push_unread(FinishedJob { id: entry.id, attempts: entry.attempts }),
            (State::AwaitingRetry, Some(steps)) => self.trails.keep(entry.id, appended(steps, end)),
            _ => {}
        }
    }

    /// Writes down the jobs that the scheduler has given up, as fast as the journal takes them.
    pub fn record_leaving(&mut self, jobdbs: &mut Lifecycle, scheduler: &mut Scheduler, now: Timestamp) {
        while scheduler.has_leaving()
            && jobdbs.newest().is_none_or(|newest| !newest.journal.is_filling())
            && let Some((exit, entry)) = scheduler.next_leaving()
        {
            self.cache.take(&entry.id);
            self.trails.forget(&entry.id);
            match (exit, jobdbs.get(entry.generation)) {
                (Exit::Archive(reason), Some(jobdb)) => jobdb.give_up(&entry, reason, now),
                (Exit::Erased, Some(jobdb)) => jobdb.count_erased(&entry),
                _ => {}
            }
        }
    }
}

fn executing(start: &Start, traced: bool) -> Transition {
    Transition { traced, ..Transition::new(State::Executing, start.at, start.entry.attempts) }
}

/// Without the spare room that `push` would leave.
fn appended(mut steps: Vec<Transition>, step: Transition) -> Vec<Transition> {
    steps.reserve_exact(1);
    steps.push(step);
    steps
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{NOW, commit, entry, job, jobdbs, metrics, scheduler};
    use super::*;

    /// With the attempt that the scheduler chooses for one job.
    fn begin() -> (Attempts, Lifecycle, Scheduler, Start) {
        let (mut scheduler, mut starts) = (scheduler(), Vec::new());
        scheduler.accept(&job(1).queue, entry(1), None, None, NOW);
        scheduler.poll(NOW, &mut starts);
        (Attempts::new(1 << 20, true, metrics()), jobdbs(), scheduler, starts[0])
    }

    #[test]
    fn no_attempt_starts_without_a_lease() {
        let (mut attempts, mut jobdbs, mut scheduler, start) = begin();
        attempts.cache.offer(job(1), start.entry.size, Claim::Soon, NOW);
        assert!(attempts.start(start, &mut jobdbs, &mut scheduler).is_none());
        assert!(scheduler.in_flight() == 0 && scheduler.waiting_bytes() > 0);
    }

    #[test]
    fn an_attempt_waits_for_its_payload_and_a_missing_one_is_damage() {
        for jobs in [vec![Arc::unwrap_or_clone(job(1))], Vec::new()] {
            let ((mut attempts, mut jobdbs, mut scheduler, start), found) = (begin(), jobs.len());
            assert!(attempts.start(start, &mut jobdbs, &mut scheduler).is_none());
            let jobdb = jobdbs.get(start.entry.generation).unwrap();
            commit(jobdb, NOW);
            let asked = jobdb.prefetcher.next_read(&attempts.cache).unwrap();
            assert_eq!(asked, [entry(1).to_ref()]);
            let launched = attempts.fetched(Fetched { asked, jobs, damaged: Vec::new() }, jobdb, &mut scheduler, NOW);
            assert_eq!((launched.len(), scheduler.in_flight()), (found, found));
            assert_eq!((jobdb.damage.is_some(), jobdb.journal.is_written()), (found == 0, found == 0));
        }
    }
}

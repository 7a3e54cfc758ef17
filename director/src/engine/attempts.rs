//! Finds the payloads for the attempts that the scheduler chooses, and writes down what comes of them.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::batch::Batch;
use centrifuge_schemas::pair::LoadedPair;
use centrifuge_schemas::{Job, JobOutcome, State, Timestamp, Transition};
use centrifuge_storage::jobdb::{Damage, FinishedJob, JobRef, JobSummary};

use super::cache::{Cache, Claim};
use super::lifecycle::Lifecycle;
use super::owned_jobdb::OwnedJobDb;
use super::trails::Trails;
use crate::JobDbLease;
use crate::clock::Offset;
use crate::delivery::{Attempt, Failure, Outcome, batch};
use crate::metrics::Metrics;
use crate::scheduler::{Entry, Exit, Next, Scheduler, Start, Ticket};

/// Paced attempts that have waited longer for their payloads would go out in a bunch, so they queue again.
const MAX_PAYLOAD_WAIT: Duration = Duration::from_millis(50);
/// Earlier attempts are remembered in this part of the payload cache's size, beside it.
const TRAILS_IN: u64 = 32;

/// An attempt to send now. Its jobs' `executing` is in the journal.
pub struct Launch {
    pub ticket: Ticket,
    pub at: Timestamp,
    pub first: Sent,
    pub companions: Vec<Sent>,
    /// It is a batch, be it of one job.
    pub batch: Option<Arc<Batch>>,
    pub pair: Option<Arc<LoadedPair>>,
    pub lease: Option<JobDbLease>,
}

/// One job of an attempt.
pub struct Sent {
    pub entry: Entry,
    pub job: Arc<Job>,
    /// An earlier attempt got a span, though the job is not sampled. Once this one has ended: or this one has a span.
    pub has_spans: bool,
}

pub struct Attempted {
    pub launch: Launch,
    pub attempt: Attempt,
    pub outcome: Outcome,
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

    /// `None` if it must wait for a payload, or may not start after all.
    pub fn start(&mut self, start: Start, jobdbs: &mut Lifecycle, scheduler: &mut Scheduler) -> Option<Launch> {
        let (now, mut is_recent) = (start.at, true);
        let mut take = |entry: &Entry| {
            let cached = self.cache.take(&entry.id);
            is_recent &= cached.as_ref().is_some_and(|(_, claim)| *claim == Claim::Soon);
            (*entry, cached.map(|(job, _)| job))
        };
        let (first, others) =
            (take(&start.entry), Vec::from_iter(scheduler.companions(start.ticket).1.iter().map(take)));
        for entry in if is_recent { Vec::new() } else { scheduler.upcoming(start.ticket, now) } {
            if let Some(jobdb) = jobdbs.get(entry.generation)
                && self.cache.reserve(entry.id, entry.size, now)
            {
                jobdb.prefetcher.fetch_ahead(entry);
            }
        }
        match (first, others.iter().all(|(_, job)| job.is_some()), jobdbs.get(start.entry.generation)) {
            ((_, Some(job)), true, Some(jobdb)) => {
                let others = others.into_iter().filter_map(|(_, job)| job).collect();
                return self.launch(start, job, others, jobdb, scheduler, now);
            }
            ((_, Some(_)), true, None) => scheduler.put_back(start.ticket, now),
            (first, _, Some(jobdb)) => jobdb.prefetcher.fetch_for(start, [first].into_iter().chain(others)),
            (.., None) => scheduler.abandon(start.ticket, now),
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
        let launch = |(start, mut jobs): (Start, Vec<Arc<Job>>)| {
            let late = now.since(start.at) > MAX_PAYLOAD_WAIT && scheduler.is_timed(start.ticket, now);
            if late && jobs.iter().all(|job| self.cache.offer(job.clone(), job.size(), Claim::Ahead, now)) {
                scheduler.put_back(start.ticket, now);
                return None;
            } else if late {
                jobs.iter().for_each(|job| drop(self.cache.take(&job.id)));
            }
            self.launch(start, jobs.remove(0), jobs, jobdb, scheduler, now)
        };
        ready.into_iter().filter_map(launch).collect()
    }

    /// `others` are the jobs of its companions.
    fn launch(
        &mut self,
        Start { ticket, entry, .. }: Start,
        job: Arc<Job>,
        others: Vec<Arc<Job>>,
        jobdb: &mut OwnedJobDb,
        scheduler: &mut Scheduler,
        now: Timestamp,
    ) -> Option<Launch> {
        if !jobdb.may_deliver(now) || scheduler.is_ruled_out(ticket) {
            scheduler.put_back(ticket, now);
            return None;
        }
        if job.replay_of.is_some_and(|first| scheduler.turn_away_replay(ticket, first.time(), now)) {
            return None;
        }
        let (batch, others) = self.choose_companions(ticket, &job, others, scheduler, now);
        let mut send = |(entry, job): (&Entry, Arc<Job>)| {
            let has_spans = self.trails.is_traced(&job.id);
            jobdb.record(entry, executing(entry, now, has_spans));
            Sent { entry: *entry, job, has_spans }
        };
        let first = send((&entry, job));
        let companions = Vec::from_iter(scheduler.companions(ticket).1.iter().zip(others).map(send));
        let is_ordered = [&first].into_iter().chain(&companions).any(|sent| sent.job.order.is_some());
        let lease = is_ordered.then(|| jobdb.lease.clone());
        Some(Launch { ticket, at: now, first, companions, batch, pair: scheduler.pair(ticket), lease })
    }

    /// Puts back those that cannot go in one request with `first`.
    fn choose_companions(
        &mut self,
        ticket: Ticket,
        first: &Job,
        mut others: Vec<Arc<Job>>,
        scheduler: &mut Scheduler,
        now: Timestamp,
    ) -> (Option<Arc<Batch>>, Vec<Arc<Job>>) {
        let settings = scheduler.companions(ticket).0.cloned();
        if settings.is_none() && others.is_empty() {
            return (None, others);
        }
        let kept = settings.as_ref().and_then(|settings| batch::select(first, &others, settings));
        let settings = settings.filter(|_| kept.is_some());
        let (mut kept, is_closed) = (kept.unwrap_or_default(), scheduler.is_closed(ticket));
        kept.iter_mut().zip(&others).for_each(|(kept, job)| *kept &= !(is_closed && job.replay_of.is_some()));
        scheduler.trim(ticket, &kept);
        let mut kept = kept.into_iter();
        for job in others.extract_if(.., |_| kept.next() != Some(true)) {
            self.cache.offer(job.clone(), job.size(), Claim::Ahead, now);
        }
        (settings, others)
    }

    pub fn finish(
        &mut self,
        Attempted { launch, attempt, outcome }: Attempted,
        jobdbs: &mut Lifecycle,
        scheduler: &mut Scheduler,
        offset: Offset,
        now: Timestamp,
    ) {
        let Launch { ticket, at, first, companions, .. } = launch;
        if outcome.failure == Some(Failure::Lease) {
            [&first].into_iter().chain(&companions).for_each(|sent| self.trails.forget(&sent.entry.id));
            return scheduler.cut_off(ticket, now);
        }
        let Some((next, others)) = scheduler.finish(ticket, &outcome, &attempt.timing(), now) else { return };
        let destination = &attempt.job.queue.destination;
        self.made += 1;
        self.failed += u64::from(outcome.error.is_some());
        self.metrics.attempted(attempt.target().shared.map(|_| destination), outcome.verdict);
        self.metrics.attempt_seconds.observe(outcome.latency.as_secs_f64());
        if let Some(error) = &outcome.error {
            let (source, destination) = (&attempt.job.queue.source, destination.name());
            tracing::debug!(job = %first.entry.id, ?source, ?destination, attempt = attempt.number, ?error, "attempt failed");
        }
        let Outcome { status, error, excerpt, .. } = outcome;
        let end = Transition { status, error, excerpt, ..Transition::new(State::Succeeded, now, 0) };
        let mut jobdb = jobdbs.get(first.entry.generation);
        let ends = std::iter::repeat_n(end, 1 + companions.len());
        for ((sent, next), end) in [(first, next)].into_iter().chain(companions.into_iter().zip(others)).zip(ends) {
            self.record_end(sent, at, next, end, jobdb.as_deref_mut(), offset);
        }
    }

    /// `end` has the reply and its time.
    fn record_end(
        &mut self,
        Sent { entry, job, has_spans: traced }: Sent,
        began: Timestamp,
        next: Next,
        end: Transition,
        jobdb: Option<&mut OwnedJobDb>,
        offset: Offset,
    ) {
        let (now, mut step) = (end.at, Transition { attempt: entry.attempts, traced, ..end });
        match next {
            Next::Succeeded => self.metrics.delivery_seconds.observe(now.since(entry.created_at).as_secs_f64()),
            Next::Archive(reason) => (step.state, step.reason) = (State::Archiving, Some(reason)),
            Next::Retry(retry) => {
                (step.state, step.retry_at, step.not_before) =
                    (State::AwaitingRetry, Some(retry.due), retry.not_before);
                self.cache.offer(job.clone(), entry.size, Claim::Later, now);
            }
        }
        // A JobDB that was lost has a new owner, who will make this attempt again.
        let Some(jobdb) = jobdb else { return self.trails.forget(&entry.id) };
        if self.reports_all || job.replay_of.is_some() {
            self.follow(&entry, began, &job, step.clone(), jobdb, offset);
        }
        match next {
            Next::Retry(_) if traced && !job.trace.is_some_and(|trace| trace.sampled) => {
                self.trails.note_traced(entry.id)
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
    fn follow(
        &mut self,
        entry: &Entry,
        at: Timestamp,
        job: &Job,
        mut end: Transition,
        jobdb: &mut OwnedJobDb,
        offset: Offset,
    ) {
        let mut began = executing(entry, at, self.trails.is_traced(&entry.id));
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

fn executing(entry: &Entry, at: Timestamp, traced: bool) -> Transition {
    Transition { traced, ..Transition::new(State::Executing, at, entry.attempts) }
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

//! How jobs come in: stamped for a commit and, once they are durable, handed to the scheduler.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::control::Verb;
use centrifuge_schemas::limits::weight;
use centrifuge_schemas::{Job, Reason, State, StoredJob, Submission, Timestamp, Transition};
use centrifuge_storage::jobdb::{JobSummary, Place};
use prometheus_client::metrics::counter::Counter;

use super::actions::Actions;
use super::admission::Offer;
use super::cache::Claim;
use super::journal::Commit;
use super::order::sequencer::Sequencer;
use super::owned_jobdb::OwnedJobDb;
use crate::clock::Offset;
use crate::scheduler::{Entry, Ordered, RetryAt, Scheduler};

#[derive(Default)]
pub struct Intake {
    pub actions: Actions,
    /// Acceptance times never repeat, so they order a queue.
    accepted_at: Timestamp,
}

impl Intake {
    /// Adds an offer to a commit. New jobs get their times and their first transition; moved ones have theirs.
    /// Returns how many ordered jobs were left out, as they have been stored before.
    pub fn add(&mut self, offer: Offer, commit: &mut Commit, sequencer: &mut Sequencer, scheduler: &Scheduler) -> u64 {
        let (offset, now) = (commit.offset, commit.began);
        commit.receipts.push(offer.receipt);
        let mut repeats = 0;
        for mut submission in offer.jobs {
            if let Submission::New(job) = &mut submission
                && job.order.is_some()
                && !sequencer.number(job, offset.wall(now))
            {
                repeats += 1;
                continue;
            }
            commit.moved.push(matches!(submission, Submission::Moved(_)));
            commit.batch.jobs.push(match submission {
                Submission::New(job) => self.stamp(job, scheduler, offset, now),
                Submission::Moved(stored) => Arc::unwrap_or_clone(stored),
            });
        }
        repeats
    }

    /// Adds the ordered jobs that the JobDB before may have failed to store. They have their numbers.
    pub fn add_inherited(&mut self, jobs: Vec<Arc<Job>>, commit: &mut Commit, scheduler: &Scheduler) {
        for job in jobs {
            commit.moved.push(false);
            commit.batch.jobs.push(self.stamp(job, scheduler, commit.offset, commit.began));
        }
    }

    fn stamp(&mut self, job: Arc<Job>, scheduler: &Scheduler, offset: Offset, now: Timestamp) -> StoredJob {
        self.accepted_at = now.max(self.accepted_at + Duration::from_micros(1));
        let configured = scheduler.expire_after(&job.queue);
        let created_at = offset.wall(self.accepted_at);
        StoredJob {
            created_at,
            expire_at: created_at + job.overrides.expire_after.unwrap_or(configured),
            history: vec![Transition::new(State::AwaitingScheduling, offset.wall(now), 0)],
            job,
        }
    }

    /// Goes on with a durable job from its last transition. `moved` is whether another Director may have had it.
    /// Returns its payload's claim on the cache, if it has any.
    pub fn resume(
        &mut self,
        job: &JobSummary,
        moved: bool,
        jobdb: &mut OwnedJobDb,
        scheduler: &mut Scheduler,
        offset: Offset,
        now: Timestamp,
    ) -> Option<Claim> {
        jobdb.count_job(job.size, job.last.attempt);
        if job.last.state == State::Archiving {
            jobdb.archiver.add(job.to_ref(), weight(job.size, job.last.attempt), now);
            return None;
        }
        let latest = now.max(self.accepted_at);
        let entry = Entry {
            id: job.id,
            place: job.place,
            generation: jobdb.generation,
            attempts: job.last.attempt,
            size: job.size,
            created_at: offset.steady(job.created_at).min(latest),
            expire_at: offset.deadline(job.created_at, job.expire_at, latest),
            waiting_since: offset.steady(job.last.at).min(now),
        };
        if job.queue.destination.is_none() {
            jobdb.give_up(&entry, Reason::Unmatched, now);
            return None;
        }
        let deadline = |ends| offset.deadline(job.last.at, ends, now);
        // Only a job that has been attempted waits for a retry.
        let retry_at = job.last.retry_at.filter(|_| entry.attempts > 0);
        let retry = match moved.then(|| self.actions.apply(job)).flatten() {
            Some(Verb::Cancel) => {
                jobdb.give_up(&entry, Reason::Cancelled, now);
                return None;
            }
            Some(Verb::Retry) => retry_at.map(|_| RetryAt { due: now, not_before: None }),
            None => retry_at.map(|due| RetryAt { due: deadline(due), not_before: job.last.not_before.map(deadline) }),
        };
        let ordered = job.order.as_ref().map(|order| {
            let rank = order.rank(&job.queue);
            jobdb.order.sequencer.watermarks.note(rank.key.slot(), None, job.id, rank.sequence);
            Ordered { rank, is_blocked: jobdb.order.is_blocked(rank.key) }
        });
        let is_soon = scheduler.accept(&job.queue, entry, retry, ordered, now);
        if job.last.error.is_some() {
            scheduler.recall_failure(&job.queue, &entry, &job.last);
        }
        Some(if is_soon { Claim::Soon } else { Claim::Later })
    }
}

/// Every job comes through here: as it is offered, so that it needs no room, and again as it is admitted.
pub fn drop_erased(jobs: &mut Vec<Submission>, scheduler: &Scheduler, dropped: &Counter) {
    let erased = Vec::from_iter(jobs.extract_if(.., |job| scheduler.sources().is_erased(job.job())));
    if let Some(source) = erased.first().map(|job| &job.job().queue.source) {
        dropped.inc_by(erased.len() as u64);
        match scheduler.sources().is_being_erased(source) {
            true => tracing::debug!(?source, "dropped jobs of a source that is being erased"),
            false => tracing::warn!(?source, "dropped jobs whose records are dated before their source's erasure"),
        }
    }
}

/// A job whose commit has passed.
pub struct Written {
    pub job: Arc<Job>,
    pub summary: JobSummary,
    /// It comes from another JobDB.
    pub moved: bool,
    pub history: Vec<Transition>,
}

/// Takes the jobs out of a commit that has passed, but for those without a place, which are duplicates.
pub fn written(commit: &mut Commit, places: Vec<Option<Place>>) -> impl Iterator<Item = Written> + use<> {
    let jobs = std::mem::take(&mut commit.batch.jobs).into_iter().zip(std::mem::take(&mut commit.moved));
    jobs.zip(places).filter_map(|((StoredJob { job, created_at, expire_at, history }, moved), place)| {
        let (place, last) = (place?, history.last()?.clone());
        let (id, queue, order, size) = (job.id, job.queue.clone(), job.order.clone(), job.size());
        let summary = JobSummary { id, place, queue, idempotency_key: None, order, created_at, expire_at, size, last };
        Some(Written { job, summary, moved, history })
    })
}

#[cfg(test)]
mod tests {
    use centrifuge_schemas::Selector;
    use centrifuge_schemas::control::Action;

    use super::super::fixtures::{NOW, id, job, jobdb, scheduler};
    use super::*;

    /// Three new jobs after their commit.
    fn summaries(intake: &mut Intake, duplicates: &[usize]) -> Vec<JobSummary> {
        let mut commit = jobdb().journal.begin(Offset::default(), NOW).unwrap();
        let jobs = (0..3).map(|number| Submission::New(job(number))).collect();
        intake.add(
            Offer::new(jobs, tokio::sync::oneshot::channel().0, false, NOW),
            &mut commit,
            &mut Sequencer::default(),
            &scheduler(),
        );
        let places = (0..3).map(|position| (!duplicates.contains(&position)).then(Place::default)).collect();
        written(&mut commit, places).map(|job| job.summary).collect()
    }

    #[test]
    fn jobs_of_one_moment_keep_their_order_and_duplicates_are_left_out() {
        let jobs = summaries(&mut Intake::default(), &[1]);
        assert_eq!(jobs.iter().map(|job| job.id).collect::<Vec<_>>(), [id(0), id(2)]);
        assert!(jobs[0].created_at < jobs[1].created_at);
    }

    #[test]
    fn an_earlier_cancel_reaches_only_jobs_that_were_between_directors() {
        let (mut intake, mut jobdb, mut scheduler) = (Intake::default(), jobdb(), scheduler());
        let (jobs, later) = (summaries(&mut intake, &[]), NOW + Duration::from_secs(1));
        let selector = Selector { source: Some("shop".into()), destination: None };
        let cancel = Action { verb: Verb::Cancel, selector, at: later };
        intake.actions.set(vec![cancel.clone()], later);
        let mut resume = |job, moved| intake.resume(job, moved, &mut jobdb, &mut scheduler, Offset::default(), later);
        assert_eq!((resume(&jobs[0], false), resume(&jobs[1], true)), (Some(Claim::Soon), None));
        assert_eq!((intake.actions.applied(&cancel), jobdb.journal.for_archive.len(), jobdb.live_jobs), (1, 1, 2));
    }
}

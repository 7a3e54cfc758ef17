//! From an offered batch to jobs in the scheduler. In between lies a commit.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::control::Verb;
use centrifuge_schemas::{Reason, State, StoredJob, Submission, Timestamp, Transition};
use centrifuge_storage::jobdb::JobSummary;
use tokio::sync::oneshot;

use super::Engine;
use super::archiving::weight;
use super::journal::Commit;
use crate::LinkError;
use crate::cache::Claim;
use crate::scheduler::{Entry, Generation, Rest};

/// How long a batch waits for room before it is refused, and how many may wait.
const PATIENCE: Duration = Duration::from_secs(2);
const OFFERS: usize = 1024;
const OFFER_BYTES: u64 = 128 << 20;
/// A commit takes no further batch once it has this much.
const COMMIT_JOBS: usize = 4096;
const COMMIT_BYTES: u64 = 8 << 20;

pub type Receipt = oneshot::Sender<Result<(), LinkError>>;

pub struct Offer {
    jobs: Vec<Submission>,
    bytes: u64,
    receipt: Receipt,
    at: Timestamp,
}

/// A caller that has stopped waiting has taken the outcome as unknown.
pub fn answer(receipt: Receipt, result: Result<(), LinkError>) {
    drop(receipt.send(result));
}

impl Engine {
    pub fn offer(&mut self, jobs: Vec<Submission>, receipt: Receipt, now: Timestamp) {
        let waiting: u64 = self.offers.iter().map(|offer| offer.bytes).sum();
        if let Err((reason, cause)) = self.availability(now) {
            self.refuse(receipt, reason, cause);
        } else if self.offers.len() >= OFFERS || waiting >= OFFER_BYTES {
            self.refuse(receipt, "busy", "the Director is busy".to_owned());
        } else {
            let bytes = jobs.iter().map(|job| u64::from(job.job().size())).sum();
            self.offers.push_back(Offer { jobs, bytes, receipt, at: now });
        }
    }

    fn refuse(&self, receipt: Receipt, reason: &str, cause: String) {
        self.metrics.refused(reason);
        answer(receipt, Err(LinkError::Refused(cause)));
    }

    pub(super) fn refuse_stale_offers(&mut self, now: Timestamp) {
        let unavailable = self.availability(now).err();
        while let Some(offer) =
            self.offers.pop_front_if(|offer| unavailable.is_some() || now.since(offer.at) > PATIENCE)
        {
            let (reason, cause) = unavailable.clone().unwrap_or_else(|| match self.scheduler.is_full() {
                true => ("full", "the Director has director.max_jobs jobs".to_owned()),
                false => ("busy", "the Director is busy".to_owned()),
            });
            self.refuse(offer.receipt, reason, cause);
        }
    }

    /// New jobs wait while the Director itself is the bottleneck. A slow endpoint never causes this.
    pub(super) fn has_admissible_offer(&self) -> bool {
        let behind = self.scheduler.is_saturated() && self.cache.is_pressed();
        self.offers.front().is_some_and(|offer| offer.jobs.is_empty() || !(behind || self.scheduler.is_full()))
    }

    pub(super) fn admit_offers(&mut self, commit: &mut Commit, now: Timestamp) {
        let mut bytes = 0;
        while commit.batch.jobs.len() < COMMIT_JOBS
            && bytes < COMMIT_BYTES
            && self.has_admissible_offer()
            && let Some(offer) = self.offers.pop_front()
        {
            bytes += offer.bytes;
            commit.receipts.push(offer.receipt);
            for submission in offer.jobs {
                commit.moved.push(matches!(submission, Submission::Moved(_)));
                commit.batch.jobs.push(self.stamp(submission, now));
            }
        }
    }

    fn stamp(&mut self, submission: Submission, now: Timestamp) -> StoredJob {
        let job = match submission {
            Submission::New(job) => job,
            Submission::Moved(stored) => return Arc::unwrap_or_clone(stored),
        };
        self.accepted_at = now.max(self.accepted_at + Duration::from_micros(1));
        let configured = self.scheduler.settings().delivery(&job.queue.destination).timing.expire_after;
        StoredJob {
            created_at: self.accepted_at,
            expire_at: self.accepted_at + job.overrides.expire_after.unwrap_or(configured),
            history: vec![Transition::new(State::AwaitingScheduling, now, 0)],
            job,
        }
    }

    /// Takes up the jobs of a commit that has passed, but for those at `duplicates`.
    pub(super) fn accept(&mut self, generation: Generation, commit: &mut Commit, duplicates: &[usize], now: Timestamp) {
        let mut is_new = vec![true; commit.batch.jobs.len()];
        duplicates.iter().for_each(|position| is_new[*position] = false);
        self.metrics.duplicates.inc_by(duplicates.len() as u64);
        let (db, took) = (commit.db.clone(), now.since(commit.began));
        let jobs = commit.batch.jobs.drain(..).zip(&commit.moved).zip(is_new);
        for ((StoredJob { job, created_at, expire_at, mut history }, moved), _) in jobs.filter(|(_, is_new)| *is_new) {
            let Some(last) = history.pop() else { continue };
            if !moved {
                self.tally.accepted += 1;
                self.metrics.accepted.inc();
            }
            self.tracer.written(&job, db.name(), took);
            let (id, queue, size) = (job.id, job.queue.clone(), job.size());
            let summary = JobSummary { id, queue, idempotency_key: None, created_at, expire_at, size, last };
            if let Some(claim) = self.resume(generation, &summary, *moved, now) {
                self.cache.offer(job, size, claim, now);
            }
        }
        self.scheduler.shed(now);
    }

    /// Goes on with a live job from its last transition. Returns its payload's claim on the cache, if it has any.
    pub(super) fn resume(
        &mut self,
        generation: Generation,
        job: &JobSummary,
        moved: bool,
        now: Timestamp,
    ) -> Option<Claim> {
        let holding = self.holdings.get_mut(&generation)?;
        holding.count_job(job.size);
        if job.last.state == State::Archiving {
            holding.pile.add(job.id, weight(job.size, job.last.attempt), now);
            return None;
        }
        let entry = Entry {
            id: job.id,
            generation,
            attempts: job.last.attempt,
            size: job.size,
            created_at: job.created_at,
            expire_at: job.expire_at,
            waiting_since: job.last.at,
        };
        let rest = match moved.then(|| self.actions.apply(job)).flatten() {
            Some(Verb::Cancel) => {
                let step = Transition::new(State::Archiving, now, entry.attempts);
                holding.record(&entry, Transition { reason: Some(Reason::Cancelled), ..step });
                return None;
            }
            Some(Verb::Retry) => job.last.retry_at.map(|_| Rest { due: now, not_before: None }),
            None => job.last.retry_at.map(|due| Rest { due, not_before: job.last.not_before }),
        };
        Some(if self.scheduler.accept(&job.queue, entry, rest, now) { Claim::Soon } else { Claim::Later })
    }
}

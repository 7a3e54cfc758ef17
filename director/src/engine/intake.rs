//! From an offered batch to jobs in the scheduler. In between lies a commit.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::LinkError;
use centrifuge_schemas::control::Verb;
use centrifuge_schemas::limits::weight;
use centrifuge_schemas::{Reason, State, StoredJob, Submission, Timestamp, Transition};
use centrifuge_storage::Result as Stored;
use centrifuge_storage::jobdb::{JobSummary, Space};
use tokio::sync::oneshot;

use super::holding::Stage;
use super::journal::Commit;
use super::room::{Applicant, Load};
use super::{Engine, Event};
use crate::cache::Claim;
use crate::clock::Offset;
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
    applicant: Applicant,
    receipt: Receipt,
    at: Timestamp,
}

/// A caller that has stopped waiting has taken the outcome as unknown.
pub fn answer(receipt: Receipt, result: Result<(), LinkError>) {
    drop(receipt.send(result));
}

fn size(submission: &Submission) -> u64 {
    let history = match submission {
        Submission::New(_) => 0,
        Submission::Moved(stored) => stored.history.iter().map(Transition::size).sum(),
    };
    u64::from(submission.job().size()) + history
}

impl Engine {
    pub fn offer(&mut self, jobs: Vec<Submission>, receipt: Receipt, now: Timestamp) {
        let applicant = match jobs.first() {
            Some(Submission::Moved(_)) => Applicant::Drainer,
            _ if self.scheduler.has_long_queue(jobs.iter().map(|job| &job.job().queue), now) => Applicant::LongQueue,
            _ => Applicant::ShortQueues,
        };
        // Offers that wait for room leave the others their places.
        let ahead = self.offers.iter().filter(|offer| offer.applicant <= applicant);
        let (offers, bytes) = ahead.fold((0, 0), |(offers, bytes), offer| (offers + 1, bytes + offer.bytes));
        if let Err((reason, cause)) = self.availability(now) {
            self.refuse(receipt, reason, cause);
        } else if offers >= OFFERS || bytes >= OFFER_BYTES {
            self.refuse(receipt, "busy", "the Director is busy".to_owned());
        } else {
            let bytes = jobs.iter().map(size).sum();
            self.offers.push_back(Offer { jobs, bytes, applicant, receipt, at: now });
        }
    }

    fn refuse(&self, receipt: Receipt, reason: &str, cause: String) {
        self.metrics.refused(reason);
        answer(receipt, Err(LinkError::Refused(cause)));
    }

    pub(super) fn refuse_stale_offers(&mut self, now: Timestamp) {
        let (unavailable, load) = (self.availability(now).err(), self.load());
        for offer in std::mem::take(&mut self.offers) {
            let has_room = self.room.admits(offer.applicant, offer.bytes, load);
            let (reason, cause) = match &unavailable {
                Some(refusal) => refusal.clone(),
                None if now.since(offer.at) <= self.room.patience(now).unwrap_or(PATIENCE) => {
                    self.offers.push_back(offer);
                    continue;
                }
                None if self.scheduler.is_full() => ("full", "the Director has director.max_jobs jobs".to_owned()),
                None if !has_room => ("full", self.room.refuse(offer.applicant, offer.bytes, load, now)),
                None => ("busy", "the Director is busy".to_owned()),
            };
            self.refuse(offer.receipt, reason, cause);
        }
    }

    fn load(&self) -> Load {
        let live = self.holdings.values().map(|holding| holding.live_bytes).sum();
        Load { waiting: self.scheduler.waiting_bytes(), live }
    }

    /// Whether an offer waits for the disk.
    pub(super) fn lacks_room(&self) -> bool {
        let load = Load { waiting: 0, ..self.load() };
        self.offers.iter().any(|offer| !self.room.admits(offer.applicant, offer.bytes, load))
    }

    /// The place of the first offer that may be written. New jobs wait while the Director itself is the bottleneck,
    /// which a slow endpoint never causes.
    pub(super) fn admissible_offer(&self) -> Option<usize> {
        self.offers.front()?;
        let behind = self.scheduler.is_full() || (self.scheduler.is_saturated() && self.cache.is_pressed());
        let load = self.load();
        let admits = |offer: &Offer| !behind && self.room.admits(offer.applicant, offer.bytes, load);
        self.offers.iter().position(|offer| offer.jobs.is_empty() || admits(offer))
    }

    pub(super) fn admit_offers(&mut self, commit: &mut Commit, now: Timestamp) {
        let mut bytes = 0;
        while commit.batch.jobs.len() < COMMIT_JOBS
            && bytes < COMMIT_BYTES
            && let Some(offer) = self.admissible_offer().and_then(|place| self.offers.remove(place))
        {
            bytes += offer.bytes;
            self.room.admitted(offer.bytes);
            commit.receipts.push(offer.receipt);
            for submission in offer.jobs {
                commit.moved.push(matches!(submission, Submission::Moved(_)));
                commit.batch.jobs.push(self.stamp(submission, commit.offset, now));
            }
        }
    }

    pub(super) fn tend_room(&mut self, now: Timestamp) {
        let recovering = self.active_holding().is_some_and(|holding| holding.stage == Stage::Recovering);
        let live = (!recovering).then(|| self.load().live);
        self.scheduler.set_room(self.room.max_bytes(), self.room.overflow_bytes(live));
        if let (Some(folder), Some(generation)) = (&self.options.jobdb_folder, self.active)
            && let Some(holding) = self.holdings.get(&generation)
            && self.room.begin_measuring(!self.offers.is_empty(), now)
        {
            let (folder, db) = (folder.clone(), holding.db.name().to_owned());
            let archive = self.archive.folder().map(Path::to_owned);
            self.tasks.spawn(async move { Event::Measured(generation, Space::measure(folder, &db, archive).await) });
        }
    }

    pub(super) fn on_measured(&mut self, generation: Generation, space: Stored<Space>, now: Timestamp) {
        // Whatever keeps the folder from being read shows in the commits.
        let space = space.inspect_err(|error| tracing::debug!(%error, "cannot measure the disk")).ok();
        self.room.measured(space, self.load().live, now);
        let recovered = self.holdings.get_mut(&generation).filter(|holding| holding.stage == Stage::Active);
        if let Some((holding, space)) = recovered.zip(space)
            && std::mem::take(&mut holding.unmeasured)
        {
            holding.total_bytes = holding.total_bytes.max(space.named);
        }
    }

    fn stamp(&mut self, submission: Submission, offset: Offset, now: Timestamp) -> StoredJob {
        let job = match submission {
            Submission::New(job) => job,
            Submission::Moved(stored) => return Arc::unwrap_or_clone(stored),
        };
        self.accepted_at = now.max(self.accepted_at + Duration::from_micros(1));
        let configured = self.scheduler.settings().delivery(&job.queue.destination).timing.expire_after;
        let created_at = offset.wall(self.accepted_at);
        StoredJob {
            created_at,
            expire_at: created_at + job.overrides.expire_after.unwrap_or(configured),
            history: vec![Transition::new(State::AwaitingScheduling, offset.wall(now), 0)],
            job,
        }
    }

    /// Takes up the jobs of a commit that has passed, but for those at `duplicates`.
    pub(super) fn accept(&mut self, generation: Generation, commit: &mut Commit, duplicates: &[usize], now: Timestamp) {
        let mut is_new = vec![true; commit.batch.jobs.len()];
        duplicates.iter().for_each(|position| is_new[*position] = false);
        self.metrics.duplicates.inc_by(duplicates.len() as u64);
        let (db, took, offset) = (commit.db.clone(), now.since(commit.began), commit.offset);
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
            if let Some(claim) = self.resume(generation, &summary, *moved, offset, now) {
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
        offset: Offset,
        now: Timestamp,
    ) -> Option<Claim> {
        let holding = self.holdings.get_mut(&generation)?;
        holding.count_job(job.size, job.last.attempt);
        if job.last.state == State::Archiving {
            holding.pile.add(job.id, weight(job.size, job.last.attempt), now);
            return None;
        }
        let latest = now.max(self.accepted_at);
        let entry = Entry {
            id: job.id,
            generation,
            attempts: job.last.attempt,
            size: job.size,
            created_at: offset.steady(job.created_at).min(latest),
            expire_at: offset.deadline(job.created_at, job.expire_at, latest),
            waiting_since: offset.steady(job.last.at).min(now),
        };
        let deadline = |ends| offset.deadline(job.last.at, ends, now);
        // Only a job that has been attempted can rest.
        let retry_at = job.last.retry_at.filter(|_| entry.attempts > 0);
        let rest = match moved.then(|| self.actions.apply(job)).flatten() {
            Some(Verb::Cancel) => {
                let step = Transition::new(State::Archiving, now, entry.attempts);
                holding.record(&entry, Transition { reason: Some(Reason::Cancelled), ..step });
                return None;
            }
            Some(Verb::Retry) => retry_at.map(|_| Rest { due: now, not_before: None }),
            None => retry_at.map(|due| Rest { due: deadline(due), not_before: job.last.not_before.map(deadline) }),
        };
        Some(if self.scheduler.accept(&job.queue, entry, rest, now) { Claim::Soon } else { Claim::Later })
    }
}

//! Back-pressure: batches that are offered wait here until a commit may take them, or are refused.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use centrifuge_cluster::LinkError;
use centrifuge_schemas::order::Slot;
use centrifuge_schemas::{Submission, Timestamp, Transition};

use super::answer::{Receipt, answer};
use super::quota::{Load, Priority, Quota};
use crate::metrics::Metrics;

/// How long a batch waits before it is refused, and how many may wait.
const MAX_WAIT: Duration = Duration::from_secs(2);
const MAX_OFFERS: usize = 1024;
const MAX_OFFER_BYTES: u64 = 128 << 20;
/// A commit takes no further batch once it has this much.
const COMMIT_JOBS: usize = 4096;
const COMMIT_BYTES: u64 = 8 << 20;

/// Why jobs are not taken: as a metric's label, and in words.
pub type Refusal = (&'static str, String);

/// How far behind the Director is.
#[derive(Clone, Copy, Default)]
pub struct Pressure {
    pub load: Load,
    pub has_max_jobs: bool,
    /// The Director itself is the bottleneck, which a slow endpoint never causes.
    pub is_saturated: bool,
}

pub struct Offer {
    pub jobs: Vec<Submission>,
    pub receipt: Receipt,
    /// The order slots that the JobDB must hold.
    pub slots: BTreeSet<Slot>,
    bytes: u64,
    priority: Priority,
    at: Timestamp,
}

pub struct Admission {
    offers: VecDeque<Offer>,
    pub quota: Quota,
    metrics: Metrics,
}

impl Offer {
    pub fn new(jobs: Vec<Submission>, receipt: Receipt, has_long_queue: bool, now: Timestamp) -> Self {
        let priority = match jobs.first() {
            Some(Submission::Moved(_)) => Priority::Drainer,
            _ if has_long_queue => Priority::LongQueue,
            _ => Priority::ShortQueues,
        };
        Self {
            bytes: jobs.iter().map(size).sum(),
            slots: jobs.iter().filter_map(Submission::slot).collect(),
            jobs,
            receipt,
            priority,
            at: now,
        }
    }
}

impl Admission {
    pub fn new(max_bytes: u64, metrics: Metrics) -> Self {
        Self { offers: VecDeque::new(), quota: Quota::new(max_bytes), metrics }
    }

    pub fn has_offers(&self) -> bool {
        !self.offers.is_empty()
    }

    pub fn offered_slots(&self) -> BTreeSet<Slot> {
        self.offers.iter().flat_map(|offer| &offer.slots).copied().collect()
    }

    pub fn offer(&mut self, offer: Offer, availability: Result<(), Refusal>) {
        // Offers that wait for room, or for order slots, leave the others their places.
        let is_ahead =
            |other: &&Offer| other.priority <= offer.priority && other.slots.is_empty() == offer.slots.is_empty();
        let ahead = self.offers.iter().filter(is_ahead);
        let (offers, bytes) = ahead.fold((0, 0), |(offers, bytes), other| (offers + 1, bytes + other.bytes));
        match availability {
            Err(refusal) => self.refuse(offer, refusal),
            Ok(()) if offers >= MAX_OFFERS || bytes >= MAX_OFFER_BYTES => self.refuse(offer, busy()),
            Ok(()) => self.offers.push_back(offer),
        }
    }

    /// Refuses the offers that have waited too long, or all if the Director takes no jobs. `obstacle` says why the JobDB
    /// lacks any of some slots.
    pub fn expire(
        &mut self,
        availability: Result<(), Refusal>,
        pressure: Pressure,
        obstacle: impl Fn(&BTreeSet<Slot>) -> Option<String>,
        now: Timestamp,
    ) {
        for offer in std::mem::take(&mut self.offers) {
            let fits = self.quota.admits(offer.priority, offer.bytes, pressure.load);
            let refusal = match &availability {
                Err(refusal) => refusal.clone(),
                Ok(()) if now.since(offer.at) <= self.quota.max_wait(now).unwrap_or(MAX_WAIT) => {
                    self.offers.push_back(offer);
                    continue;
                }
                Ok(()) if let Some(cause) = obstacle(&offer.slots) => ("order", cause),
                Ok(()) if pressure.has_max_jobs => ("full", "the Director has director.max_jobs jobs".to_owned()),
                Ok(()) if !fits => ("full", self.quota.refuse(offer.priority, offer.bytes, pressure.load, now)),
                Ok(()) => busy(),
            };
            self.refuse(offer, refusal);
        }
    }

    /// Refuses the offers that wait for slots which the Director no longer expects to hold.
    pub fn refuse_unexpected(&mut self, mut expects: impl FnMut(&BTreeSet<Slot>) -> Result<(), Refusal>) {
        for offer in std::mem::take(&mut self.offers) {
            match expects(&offer.slots) {
                Ok(()) => self.offers.push_back(offer),
                Err(refusal) => self.refuse(offer, refusal),
            }
        }
    }

    /// Whether an offer waits for the disk.
    pub fn lacks_disk(&self, live_bytes: u64) -> bool {
        let load = Load { waiting: 0, live: live_bytes };
        self.offers.iter().any(|offer| !self.quota.admits(offer.priority, offer.bytes, load))
    }

    /// The place of the first offer that may be written.
    pub fn first_admissible(&self, pressure: Pressure, held: &BTreeSet<Slot>) -> Option<usize> {
        let behind = pressure.has_max_jobs || pressure.is_saturated;
        let admits = |offer: &Offer| !behind && self.quota.admits(offer.priority, offer.bytes, pressure.load);
        self.offers.iter().position(|offer| offer.jobs.is_empty() || (admits(offer) && offer.slots.is_subset(held)))
    }

    /// The offers for one commit.
    pub fn admit(&mut self, pressure: Pressure, held: &BTreeSet<Slot>) -> Vec<Offer> {
        // A sender that has stopped waiting has given its jobs to another Director.
        self.offers.retain(|offer| !offer.receipt.is_closed());
        let (mut jobs, mut bytes) = (0, 0);
        std::iter::from_fn(move || {
            let place = self.first_admissible(pressure, held).filter(|_| jobs < COMMIT_JOBS && bytes < COMMIT_BYTES)?;
            let offer = self.offers.remove(place)?;
            (jobs, bytes) = (jobs + offer.jobs.len(), bytes + offer.bytes);
            self.quota.admitted(offer.bytes);
            Some(offer)
        })
        .collect()
    }

    pub fn refuse(&self, offer: Offer, (reason, cause): Refusal) {
        self.metrics.refused(reason);
        answer(offer.receipt, Err(LinkError::Refused(cause)));
    }
}

fn busy() -> Refusal {
    ("busy", "the Director is busy".to_owned())
}

fn size(submission: &Submission) -> u64 {
    let history = match submission {
        Submission::New(_) => 0,
        Submission::Moved(stored) => stored.history.iter().map(Transition::size).sum(),
    };
    u64::from(submission.job().size()) + history
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot::{Receiver, channel};

    use super::super::fixtures::{NOW, job, metrics};
    use super::*;

    fn offer(admission: &mut Admission, jobs: usize, has_long_queue: bool) -> Receiver<Result<(), LinkError>> {
        let (receipt, answer) = channel();
        admission.offer(Offer::new(vec![Submission::New(job(1)); jobs], receipt, has_long_queue, NOW), Ok(()));
        answer
    }

    fn admitted(admission: &mut Admission, pressure: Pressure) -> Vec<usize> {
        admission.admit(pressure, &BTreeSet::new()).iter().map(|offer| offer.jobs.len()).collect()
    }

    #[test]
    fn short_queues_overtake_a_long_one_which_is_refused_in_the_end() {
        let mut admission = Admission::new(1000, metrics());
        let pressure = Pressure { load: Load { waiting: 1500, live: 1500 }, ..Pressure::default() };
        let (mut long, _short) = (offer(&mut admission, 1, true), offer(&mut admission, 2, false));
        assert_eq!(admitted(&mut admission, pressure), [2]);
        admission.expire(Ok(()), pressure, |_| None, NOW + MAX_WAIT);
        assert!(long.try_recv().is_err());
        admission.expire(Ok(()), pressure, |_| None, NOW + MAX_WAIT * 2);
        assert!(long.try_recv().unwrap().unwrap_err().to_string().contains("director.max_bytes"));
    }

    #[test]
    fn a_batch_that_its_sender_has_given_up_is_not_written() {
        let mut admission = Admission::new(u64::MAX, metrics());
        let (_, _awaited) = (offer(&mut admission, 1, false), offer(&mut admission, 2, false));
        assert_eq!(admitted(&mut admission, Pressure::default()), [2]);
    }

    #[test]
    fn a_saturated_director_admits_only_empty_batches_and_a_commit_is_bounded() {
        let mut admission = Admission::new(u64::MAX, metrics());
        let _answers = [COMMIT_JOBS - 1, 0, 2, 3].map(|jobs| offer(&mut admission, jobs, false));
        assert_eq!(admitted(&mut admission, Pressure { is_saturated: true, ..Pressure::default() }), [0]);
        assert_eq!(admitted(&mut admission, Pressure::default()), [COMMIT_JOBS - 1, 2]);
        assert_eq!(admitted(&mut admission, Pressure::default()), [3]);
    }
}

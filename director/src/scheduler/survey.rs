//! Listing queues and destinations for an operator, a slice at a time so that deliveries go on in between.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use centrifuge_schemas::control::{DestinationInfo, LastError, Listing, QueueInfo, QueueQuery, Wait};
use centrifuge_schemas::{Name, QueueKey, Timestamp};

use super::destination::DestinationState;
use super::facade::Scheduler;
use super::queue::Queue;
use super::tuning::Tuning;
use crate::clock::Offset;

/// Collects something about every queue that matches a query.
pub struct Survey<T> {
    query: QueueQuery,
    cursor: usize,
    found: T,
}

#[derive(Default)]
pub struct QueueSurvey {
    /// Longest first; of equals, those that fail.
    best: BTreeMap<(Reverse<(usize, bool)>, QueueKey), QueueInfo>,
    total: u64,
}

#[derive(Default)]
pub struct DestinationSurvey {
    /// With the rank of the queue that `waiting` is from: whether it is free of a pause, and its length.
    destinations: HashMap<Name, (DestinationInfo, (bool, usize))>,
    /// The shared destinations whose attempts are counted. Sources' own add up under their name.
    counted: HashSet<usize>,
}

impl<T: Default> Survey<T> {
    pub fn new(mut query: QueueQuery) -> Self {
        query.limit = query.limit.min(QueueQuery::MAX_LIMIT);
        query.search = query.search.map(|text| text.to_lowercase()).filter(|text| !text.is_empty());
        Self { query, cursor: 0, found: T::default() }
    }

    /// Visits the next slice. Returns whether that was the last.
    fn advance(&mut self, scheduler: &Scheduler, mut visit: impl FnMut(&mut T, &Queue)) -> bool {
        let slice = (self.cursor..self.cursor + Tuning::SURVEY_SLICE).filter_map(|id| scheduler.queues.all.get(id));
        for queue in slice.filter(|queue| self.query.matches(&queue.key, queue.erred)) {
            visit(&mut self.found, queue);
        }
        self.cursor += Tuning::SURVEY_SLICE;
        self.cursor >= scheduler.queues.all.capacity()
    }
}

impl Survey<QueueSurvey> {
    pub fn step(&mut self, scheduler: &Scheduler, now: Timestamp) -> bool {
        let limit = self.query.limit;
        self.advance(scheduler, |found, queue| {
            found.total += 1;
            let rank = Reverse((queue.len(), queue.erred));
            let worst = found.best.last_key_value().filter(|_| found.best.len() >= limit);
            if worst.is_none_or(|((worst, key), _)| (&rank, &queue.key) < (worst, key)) {
                found.best.insert((rank, queue.key.clone()), describe(queue, now));
            }
            if found.best.len() > limit {
                found.best.pop_last();
            }
        })
    }

    pub fn finish(self, offset: Offset) -> Listing<QueueInfo> {
        let mut items: Vec<QueueInfo> = self.found.best.into_values().collect();
        for info in &mut items {
            to_wall(offset, &mut info.oldest_at, &mut info.last_error);
            info.waiting_until = info.waiting_until.map(|until| offset.wall(until));
        }
        Listing { items, total: self.found.total }
    }
}

fn to_wall(offset: Offset, oldest_at: &mut Option<Timestamp>, last_error: &mut Option<LastError>) {
    for time in oldest_at.iter_mut().chain(last_error.iter_mut().map(|error| &mut error.at)) {
        *time = offset.wall(*time);
    }
}

fn waiting(queue: &Queue) -> Option<Wait> {
    match (queue.backlog.ready(), queue.backlog.behind()) {
        _ if queue.paused => Some(Wait::Paused),
        (0, 0) => None,
        (0, _) => Some(Wait::EarlierJob),
        _ => queue.wait,
    }
}

fn describe(queue: &Queue, now: Timestamp) -> QueueInfo {
    let waiting = waiting(queue);
    let waiting_until = match waiting {
        Some(Wait::Backoff) => queue.backlog.next_due(),
        Some(Wait::RetryAfter | Wait::RateLimit | Wait::Throttled) => {
            queue.check_rates(now).err().map(|(_, until)| until)
        }
        _ => None,
    };
    QueueInfo {
        source: queue.key.source.clone(),
        destination: queue.key.destination.name().clone(),
        length: queue.len() as u64,
        in_flight: queue.in_flight.into(),
        retrying: queue.backlog.retrying() as u64,
        behind: queue.backlog.behind() as u64,
        waiting_for: queue.backlog.lines.as_ref().and_then(|lines| lines.awaited()),
        oldest_at: queue.backlog.oldest(),
        waiting,
        waiting_until: waiting_until.filter(|until| *until < Timestamp::NEVER),
        failing: queue.erred,
        succeeding: queue.has_attempted && !queue.erred,
        concurrency: queue.concurrency.limit().into(),
        last_error: queue.last_error.as_deref().cloned(),
    }
}

impl Survey<DestinationSurvey> {
    pub fn step(&mut self, scheduler: &Scheduler) -> bool {
        self.advance(scheduler, |found, queue| {
            let state = &scheduler.queues.destinations[queue.destination];
            let (info, best) = found.destinations.entry(queue.key.destination.name().clone()).or_default();
            if queue.own || found.counted.insert(queue.destination) {
                add_attempts(info, state);
            }
            info.queues += 1;
            info.failing_queues += u64::from(queue.erred);
            info.length += queue.len() as u64;
            info.in_flight += u64::from(queue.in_flight);
            info.retrying += queue.backlog.retrying() as u64;
            info.oldest_at = info.oldest_at.into_iter().chain(queue.backlog.oldest()).min();
            let rank = (!queue.paused, queue.len());
            if rank.1 > 0 && rank > *best {
                (info.waiting, *best) = (waiting(queue), rank);
            }
            let at = |error: Option<&LastError>| error.map(|error| error.at);
            if at(queue.last_error.as_deref()) > at(info.last_error.as_ref()) {
                info.last_error = queue.last_error.as_deref().cloned();
            }
        })
    }

    pub fn finish(self, offset: Offset) -> Listing<DestinationInfo> {
        let named = |(destination, (info, _))| DestinationInfo { destination, ..info };
        let mut items: Vec<DestinationInfo> = self.found.destinations.into_iter().map(named).collect();
        let total = items.len() as u64;
        items.sort_by_cached_key(|info| (Reverse((info.failing_queues > 0, info.length)), info.destination.clone()));
        items.truncate(self.query.limit);
        items.iter_mut().for_each(|info| to_wall(offset, &mut info.oldest_at, &mut info.last_error));
        Listing { items, total }
    }
}

/// Each state that `info` has counted weighs as much as its latest attempts.
fn add_attempts(info: &mut DestinationInfo, state: &DestinationState) {
    let before = (info.succeeded + info.failed).min(Tuning::FAILURE_RATIO_ATTEMPTS * info.queues) as f64;
    let added = (state.succeeded + state.failed).min(Tuning::FAILURE_RATIO_ATTEMPTS) as f64;
    info.failure_ratio = (info.failure_ratio * before + state.failure_ratio * added) / (before + added).max(1.0);
    (info.succeeded, info.failed) = (info.succeeded + state.succeeded, info.failed + state.failed);
}

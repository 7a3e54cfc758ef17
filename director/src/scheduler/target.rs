//! What the queues of one destination share: its limits and its retry budgets.

use std::collections::VecDeque;
use std::time::Duration;

use centrifuge_schemas::{Destination, Timestamp};

use super::budget::Budget;
use super::least::Least;
use super::pace::{Ceiling, Meter};

/// Fewer failures are no outage.
const OUTAGE_FAILURES: u64 = 50;
/// A failing source beside healthy ones can look like one recovery after another.
const BETWEEN_RECOVERIES: Duration = Duration::from_secs(60);

/// Failing queues and healthy ones have separate retry budgets, so one source's failures cost another nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Healthy,
    Probes,
}

/// Queues that wait for the same thing, and get it in turn.
#[derive(Debug, Default)]
pub struct Gate {
    pub waiters: VecDeque<usize>,
    /// A second line, which gets every other turn however long the first is.
    pub express: VecDeque<usize>,
    express_went_last: bool,
    /// Whether it stands in the ready line.
    pub ready: bool,
    pub timer: Option<Timestamp>,
}

impl Gate {
    pub fn len(&self) -> usize {
        self.waiters.len() + self.express.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The queue whose turn it is, and whether it stands in the express line.
    pub fn next(&self) -> Option<(usize, bool)> {
        let (ordinary, express) =
            (self.waiters.front().map(|id| (*id, false)), self.express.front().map(|id| (*id, true)));
        if self.express_went_last { ordinary.or(express) } else { express.or(ordinary) }
    }

    pub fn pop(&mut self) -> Option<usize> {
        self.express_went_last = self.next()?.1;
        if self.express_went_last { &mut self.express } else { &mut self.waiters }.pop_front()
    }
}

#[derive(Debug)]
pub struct Target {
    pub destination: Destination,
    pub group: usize,
    /// False while the config lacks the name.
    pub known: bool,
    /// This Director's parts of `rate_limit` and `max_concurrency`.
    pub rate_limit: Option<Ceiling>,
    pub slots: Option<u32>,
    pub limit: Gate,
    /// Queues that were crowded out, and suspects that were.
    pub benches: [VecDeque<usize>; 2],
    pub budgets: [(Budget, Gate); 2],
    pub queues: u32,
    pub suspect_queues: u32,
    pub in_flight: u32,
    pub suspect_in_flight: u32,
    pub starts: Meter,
    /// How quickly it answers when nothing queues.
    pub quickest: Least,
    pub held_at: Timestamp,
    pub succeeded: u64,
    pub failed: u64,
    /// Over about the last fifty attempts.
    pub failure_ratio: f64,
    down: bool,
    /// When it last came back from an outage. Queues too quiet to find that out themselves are told.
    pub recovered_at: Timestamp,
}

impl Target {
    pub fn new(destination: Destination, group: usize) -> Self {
        Self {
            destination,
            group,
            known: true,
            rate_limit: None,
            slots: None,
            limit: Gate::default(),
            benches: Default::default(),
            budgets: Default::default(),
            queues: 0,
            suspect_queues: 0,
            in_flight: 0,
            suspect_in_flight: 0,
            starts: Meter::default(),
            quickest: Least::default(),
            held_at: Timestamp::ZERO,
            succeeded: 0,
            failed: 0,
            failure_ratio: 0.0,
            down: false,
            recovered_at: Timestamp::ZERO,
        }
    }

    pub fn count(&mut self, failed: bool, now: Timestamp) {
        *if failed { &mut self.failed } else { &mut self.succeeded } += 1;
        self.failure_ratio += (f64::from(failed) - self.failure_ratio) / (self.succeeded + self.failed).min(50) as f64;
        self.down |= self.failure_ratio > 0.7 && self.failed >= OUTAGE_FAILURES;
        if self.down && self.failure_ratio < 0.1 && now.since(self.recovered_at) > BETWEEN_RECOVERIES {
            (self.down, self.recovered_at) = (false, now);
        }
    }

    pub fn is_limited(&self) -> bool {
        self.rate_limit.is_some() || self.slots.is_some()
    }

    /// When its limits allow the next attempt: `NEVER` if an open one must end first.
    pub fn opens_at(&self) -> Timestamp {
        if self.slots.is_some_and(|slots| self.in_flight >= slots) {
            return Timestamp::NEVER;
        }
        self.rate_limit.map_or(Timestamp::ZERO, Ceiling::next)
    }

    /// Whether the slots that are left are kept for sources that have no attempt open, so that none can take them all.
    pub fn is_crowded(&self) -> bool {
        self.queues > 1 && self.slots.is_some_and(|slots| self.in_flight >= slots - slots / 16)
    }

    /// While other sources are well, those that hang get half of `max_concurrency`.
    pub fn is_full_of_suspects(&self) -> bool {
        self.suspect_queues < self.queues
            && self.slots.is_some_and(|slots| self.suspect_in_flight >= (slots / 2).max(1))
    }

    pub fn was_held(&self, now: Timestamp) -> bool {
        now.since(self.held_at) < Duration::from_millis(500)
    }

    /// Its pace outlives its queues, or a slow limit would start afresh with each job.
    pub fn can_be_forgotten(&self, now: Timestamp) -> bool {
        let opens_at = self.opens_at();
        let mut gates = [&self.limit, &self.budgets[0].1, &self.budgets[1].1].into_iter();
        self.queues == 0
            && (opens_at <= now || opens_at == Timestamp::NEVER)
            && gates.all(|gate| !gate.ready && gate.timer.is_none())
    }
}

//! Jobs that leave without an attempt (expiry, cancelling, cycling), and queues that are forgotten.

use std::time::Duration;

use centrifuge_schemas::{Reason, Selector, Timestamp};

use super::backlog::Backlog;
use super::{Entry, Exit, Generation, Lane, Scheduler, Ticket, Turn};

/// Every queue is looked at once in this many steps, so a job expires at most half a second late.
const STEPS: usize = 20;
const STEP: Duration = Duration::from_millis(25);
/// Up to this many queues are looked at in one go, which lets a quiet Director sleep.
const FEW: usize = 2048;
/// Beyond this many queues, of under 1 KiB each, empty ones are forgotten as soon as their limits allow.
const CROWD: usize = 200_000;
/// Generations that are known to be forgotten. No attempt or commit outlasts so many cycles.
const FORGOTTEN: usize = 1024;

#[derive(Debug, Default)]
pub struct Sweep {
    pub next_at: Timestamp,
    cursor: usize,
    /// When the oldest waiting job was accepted, as of the last whole sweep.
    oldest: Option<Timestamp>,
    oldest_so_far: Option<Timestamp>,
}

impl Scheduler {
    /// Runs also while no attempt may start.
    pub fn upkeep(&mut self, now: Timestamp) {
        if now < self.sweep.next_at {
            return;
        }
        self.notice_overdue(now);
        let slots = self.queues.capacity();
        let (count, pause) = if slots <= FEW { (slots, STEP * STEPS as u32 / 2) } else { (slots / STEPS + 1, STEP) };
        let from = self.sweep.cursor;
        for id in from..(from + count).min(slots) {
            self.note_length(id, now);
            self.tend(id, now);
        }
        self.sweep.next_at = now + pause;
        self.sweep.cursor = if from + count < slots { from + count } else { 0 };
        if self.sweep.cursor == 0 {
            self.sweep.oldest = self.sweep.oldest_so_far.take();
            self.benches_due = true;
            self.forget_targets(now);
            self.count_failing(now);
        }
        self.shed(now);
    }

    /// For how long the oldest waiting job has been here.
    pub fn oldest_age(&self, now: Timestamp) -> Duration {
        self.sweep.oldest.map_or(Duration::ZERO, |accepted| now.since(accepted))
    }

    fn tend(&mut self, id: usize, now: Timestamp) {
        let Some(queue) = self.queues.get_mut(id) else { return };
        queue.backlog.shrink();
        self.sweep.oldest_so_far = self.sweep.oldest_so_far.into_iter().chain(queue.backlog.oldest()).min();
        if std::mem::replace(&mut queue.told_until, now) <= self.targets[queue.target].recovered_at {
            queue.backlog.bring_forward(now);
            self.wake(Turn::Queue(id));
        }
        let crowd = self.queues.len() > CROWD;
        let queue = &mut self.queues[id];
        if !queue.backlog.is_empty() && queue.backlog.first_expiry <= now && queue.next_search <= now {
            queue.next_search = now + Duration::from_micros(2 * queue.backlog.len() as u64);
            self.remove(id, Exit::Archive(Reason::Expired), |backlog| backlog.extract(|entry| entry.expire_at <= now));
        } else if queue.can_be_forgotten(crowd, now) {
            let queue = self.queues.remove(id);
            self.queue_index.remove(&queue.key);
            self.groups.leave(&queue.key);
            if let Some(at) = queue.timer {
                self.timers.remove(&(at, Turn::Queue(id)));
            }
            let target = &mut self.targets[queue.target];
            target.queues -= 1;
            target.suspect_queues -= u32::from(queue.suspect);
        }
    }

    fn count_failing(&mut self, now: Timestamp) {
        let probes = Lane::Probes as usize;
        let failing = self.targets.iter().filter(|(_, target)| target.budgets[probes].0.is_failing(now)).count();
        self.targets.iter_mut().for_each(|(_, target)| target.budgets[probes].0.failing = failing);
    }

    fn forget_targets(&mut self, now: Timestamp) {
        self.targets.retain(|_, target| {
            let forget = target.can_be_forgotten(now);
            if forget {
                self.target_index.remove(&target.destination);
                self.groups.remove(target.group);
            }
            !forget
        });
    }

    pub(super) fn remove(&mut self, id: usize, exit: Exit, pick: impl FnOnce(&mut Backlog) -> Vec<Entry>) -> usize {
        let backlog = &mut self.queues[id].backlog;
        let bytes = backlog.bytes();
        let entries = pick(backlog);
        let count = entries.len();
        self.waiting -= count;
        self.waiting_bytes -= bytes - backlog.bytes();
        self.dismiss(exit, entries);
        count
    }

    /// Archives the waiting jobs, and those in flight if their attempt fails.
    pub fn cancel(&mut self, selector: &Selector) -> usize {
        for (_, flight) in &mut self.pool.flights {
            flight.cancelled |= selector.matches(&self.queues[flight.queue].key);
        }
        let queues = selected(&self.queues, selector).into_iter();
        queues.map(|id| self.remove(id, Exit::Archive(Reason::Cancelled), |backlog| backlog.extract(|_| true))).sum()
    }

    /// Ends backoffs and, since an operator asks for it, `Retry-After` too. Limits and the retry budget still hold.
    pub fn retry(&mut self, selector: &Selector) -> usize {
        let mut jobs = 0;
        for id in selected(&self.queues, selector) {
            let queue = &mut self.queues[id];
            queue.backlog.bring_forward(Timestamp::NEVER);
            queue.retry_after = Timestamp::ZERO;
            jobs += queue.backlog.len();
            self.wake(Turn::Queue(id));
        }
        jobs
    }

    /// New jobs now come in `generation`; older ones are on their way out.
    pub fn begin(&mut self, generation: Generation) {
        self.newest = generation;
    }

    /// Drops the generation's waiting jobs, and those in flight when their attempts end. Queues keep what they learned.
    pub fn forget(&mut self, generation: Generation) {
        self.forgotten.insert(generation);
        if self.forgotten.len() > FORGOTTEN {
            self.forgotten.pop_first();
        }
        for id in selected(&self.queues, &Selector::default()) {
            self.remove(id, Exit::Forgotten, |backlog| backlog.extract(|entry| entry.generation == generation));
        }
    }

    /// Drops an open attempt's job without an outcome.
    pub fn abandon(&mut self, ticket: Ticket, now: Timestamp) {
        self.close(ticket, now);
    }

    /// Whether the generation has attempts open, and whether any of them may hang.
    pub fn open_attempts(&self, generation: Generation) -> (bool, bool) {
        let flights = self.pool.flights.iter().filter(|(_, flight)| flight.entry.generation == generation);
        flights.fold((false, false), |(_, slow), (_, flight)| (true, slow || self.queues[flight.queue].suspect))
    }

    pub fn has_leaving(&self) -> bool {
        !self.leaving.is_empty()
    }

    /// The next job that has left. The caller takes them as fast as it can write them down.
    pub fn next_leaving(&mut self) -> Option<(Exit, Entry)> {
        let (exit, entries) = self.leaving.front_mut()?;
        let left = (*exit, entries.pop()?);
        if entries.is_empty() {
            self.leaving.pop_front();
        }
        Some(left)
    }
}

fn selected(queues: &slab::Slab<super::Queue>, selector: &Selector) -> Vec<usize> {
    queues.iter().filter(|(_, queue)| selector.matches(&queue.key)).map(|(id, _)| id).collect()
}

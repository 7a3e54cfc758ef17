//! What the end of an attempt means for its job, its queue and its destination.

use centrifuge_schemas::control::LastError;
use centrifuge_schemas::settings::Timing;
use centrifuge_schemas::{Reason, Timestamp};
use rand::RngExt;

use super::backoff::backoff;
use super::bench::Bench;
use super::pool::{Flight, LARGE};
use super::{Entry, Rest, Scheduler, Ticket, Turn};
use crate::delivery::{Failure, Outcome, Verdict};

/// A destination's quickest reply is remembered for once to twice this long, as it may have become slower for good.
const QUICKEST_SECONDS: i64 = 30;
/// Attempts a second: well above the least that a queue's throttle slows it to.
const BUSY: f64 = 3.0;

/// What becomes of a job after an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Succeeded,
    Retry(Rest),
    Archive(Reason),
}

impl Scheduler {
    /// `None` if the ticket is not open.
    pub fn finish(&mut self, ticket: Ticket, outcome: &Outcome, timing: &Timing, now: Timestamp) -> Option<Next> {
        self.notice_overdue(now);
        let flight = self.close(ticket, now)?;
        let entry = Entry { waiting_since: now, ..flight.entry };
        // A wait beyond the job's life would stop its queue for nothing.
        let not_before = outcome.retry_after.map(|wait| (now + wait).min(entry.expire_at));
        self.learn(&flight, outcome, not_before, now);
        if let Some(lane) = flight.lane.filter(|_| outcome.verdict != Verdict::Retry) {
            self.wake(Turn::Budget(self.queues[flight.queue].target, lane));
        }
        let next = match outcome.verdict {
            Verdict::Succeeded => Next::Succeeded,
            Verdict::Refused => Next::Archive(Reason::Refused),
            Verdict::Blocked => Next::Archive(Reason::Blocked),
            Verdict::Retry if flight.cancelled => Next::Archive(Reason::Cancelled),
            Verdict::Retry if timing.max_attempts.is_some_and(|most| entry.attempts >= most) => {
                Next::Archive(Reason::Exhausted)
            }
            Verdict::Retry if entry.expire_at <= now => Next::Archive(Reason::Expired),
            Verdict::Retry => {
                let due = now + backoff(timing, entry.attempts, self.random.random());
                let rest = Rest { due: due.max(not_before.unwrap_or_default()).min(entry.expire_at), not_before };
                self.enqueue(flight.queue, entry, Some(rest));
                Next::Retry(rest)
            }
        };
        Some(next)
    }

    /// Takes back an attempt that was never made.
    pub fn put_back(&mut self, ticket: Ticket, now: Timestamp) {
        if let Some(flight) = self.close(ticket, now) {
            self.enqueue(flight.queue, Entry { attempts: flight.entry.attempts - 1, ..flight.entry }, None);
        }
    }

    /// Frees an attempt's slots, and wakes whoever waits for them.
    pub(super) fn close(&mut self, ticket: Ticket, now: Timestamp) -> Option<Flight> {
        let group = self.queues[self.pool.get(ticket)?.queue].group;
        let flight = self.pool.close(ticket, &mut self.groups[group].share)?;
        let queue = &mut self.queues[flight.queue];
        let target_id = queue.target;
        let target = &mut self.targets[target_id];
        queue.in_flight -= 1;
        queue.overdue -= u32::from(flight.overdue);
        queue.active_at = now;
        target.in_flight -= 1;
        target.suspect_in_flight -= u32::from(flight.suspect);
        if queue.suspect && !flight.overdue && queue.overdue == 0 {
            queue.suspect = false;
            target.suspect_queues -= 1;
        }
        let has_slots = target.slots.is_some();
        if flight.entry.size > LARGE {
            self.pool.count_large(&queue.key.source, -i64::from(flight.entry.size));
            self.call_up(Bench::Large, target_id, false);
        }
        // Those that have waited come before the queue whose slot this was.
        self.wake(Turn::Share(group));
        if has_slots {
            self.wake(Turn::Limit(target_id));
            self.call_up(Bench::Crowded, target_id, false);
        }
        if flight.suspect {
            self.call_up(Bench::Suspects, target_id, false);
            self.wake(Turn::Suspects);
        }
        self.wake(Turn::Queue(flight.queue));
        Some(flight)
    }

    fn learn(&mut self, flight: &Flight, outcome: &Outcome, not_before: Option<Timestamp>, now: Timestamp) {
        let queue = &mut self.queues[flight.queue];
        let target = &mut self.targets[queue.target];
        let replied = outcome.status.is_some();
        if !replied || queue.overdue == 0 {
            let was_prompt = std::mem::replace(&mut queue.prompt, replied && !flight.overdue);
            // One slow spell does not put a healthy queue in line with those that hang.
            if replied && was_prompt {
                target.suspect_queues -= u32::from(std::mem::take(&mut queue.suspect));
            }
        }
        if replied {
            let took = now.since(flight.started);
            self.pool.replied(took, target.quickest.add(took, now.as_secs() / QUICKEST_SECONDS), now);
        }
        // A refusal is the job's fault: the endpoint is up, and has answered.
        let failed = outcome.verdict == Verdict::Retry;
        if failed && (outcome.status == Some(429) || not_before.is_some()) {
            let stop = not_before.unwrap_or_default().since(now);
            queue.throttle.refused(stop, queue.in_flight, flight.started, now);
            queue.retry_after = queue.retry_after.max(not_before.unwrap_or_default());
        } else if outcome.failure == Some(Failure::Timeout) {
            queue.concurrency.timed_out(flight.started, now);
        } else {
            queue.concurrency.replied(failed, outcome.latency, flight.started, now);
        }
        // A busy source's own throttle answers its 429. Thousands of quiet ones are each too slow for theirs to matter.
        let throttled = outcome.status == Some(429) && queue.starts.rate(now) > BUSY;
        if let Some(lane) = flight.lane.filter(|_| !throttled) {
            target.budgets[lane as usize].0.retried(failed, flight.started, now);
        }
        if failed {
            queue.failed();
        } else {
            queue.throttle.accepted(queue.in_flight, now);
            queue.succeeded(now);
        }
        queue.erred = outcome.error.is_some();
        target.count(queue.erred, now);
        if let Some(error) = outcome.error.clone() {
            let (status, excerpt) = (outcome.status, outcome.excerpt.clone());
            queue.last_error = Some(Box::new(LastError { at: now, job: flight.entry.id, status, error, excerpt }));
        }
    }
}

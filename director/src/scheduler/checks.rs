//! What a queue must pass to start an attempt, in order. One that fails is left where whatever it lacks will wake it.

use centrifuge_schemas::Timestamp;
use centrifuge_schemas::control::Wait;

use super::attempt::RetryClass;
use super::destination::DestinationState;
use super::pool::Pool;
use super::queue::Queue;
use super::turns::{Place, Resource, Turn, Turns};

/// A queue whose turn it is, with all that decides whether it may start.
pub struct Candidate<'a> {
    pub id: usize,
    pub queue: &'a mut Queue,
    pub destination: &'a mut DestinationState,
    pub pool: &'a Pool,
    pub turns: &'a mut Turns,
    /// Its own turn, or that of a line in which it is first.
    pub turn: Turn,
    pub now: Timestamp,
}

impl Candidate<'_> {
    /// Whether what it stood in line for is there, or else when it will be.
    pub fn check_line(&mut self, resource: Resource) -> Result<(), Timestamp> {
        let queue = &self.queue;
        match resource {
            Resource::Limit(_) => {
                self.destination.check_limits(self.now).inspect_err(|_| self.destination.held_at = self.now)
            }
            Resource::RetryBudget(_, class) if queue.retry_class() == class && self.needs_permit() => {
                self.take_permit()
            }
            Resource::GroupSlot(group) if !self.pool.has_room_for_first(group, queue.is_untried()) => {
                Err(Timestamp::NEVER)
            }
            Resource::HangingSlot if !self.pool.has_room_for_hanging() => Err(Timestamp::NEVER),
            _ => Ok(()),
        }
    }

    /// The queue must have a job.
    pub fn check(&mut self) -> Result<(), Wait> {
        if self.queue.paused {
            return Err(Wait::Paused);
        } else if let Some(wait) = self.queue.unusable {
            return Err(wait);
        } else if let Err((wait, until)) = self.queue.check_rates(self.now) {
            self.turns.wake_at(Turn::Queue(self.id), until);
            return Err(wait);
        }
        let size = self.size_of_next_attempt()?;
        self.check_slots()?;
        self.check_reserves(size)?;
        self.check_hanging()?;
        self.check_limits()
    }

    fn size_of_next_attempt(&mut self) -> Result<u32, Wait> {
        self.queue.backlog.end_backoffs(self.now);
        if self.needs_permit() {
            self.ask_for_permit();
        }
        let backlog = &self.queue.backlog;
        if let Some(entry) = backlog.peek(self.queue.permit.is_some()) {
            let Some(batching) = &self.queue.batching else { return Ok(entry.size) };
            if let Err(due) = batching.check(entry, backlog, self.now) {
                self.turns.wake_at(Turn::Queue(self.id), due.min(backlog.next_due().unwrap_or(due)));
                return Err(Wait::Batch);
            }
            return Ok(batching.size(entry, backlog));
        } else if backlog.has_due_retry() {
            return Err(Wait::RetryBudget);
        }
        self.turns.wake_at(Turn::Queue(self.id), backlog.next_due().unwrap_or(Timestamp::NEVER));
        Err(Wait::Backoff)
    }

    fn needs_permit(&self) -> bool {
        self.queue.permit.is_none() && self.queue.backlog.has_due_retry()
    }

    fn take_permit(&mut self) -> Result<(), Timestamp> {
        let class = self.queue.retry_class();
        let budget = self.destination.budget(class);
        budget.check(self.now)?;
        budget.on_start(self.now);
        self.queue.permit = Some(class);
        Ok(())
    }

    /// The queue's first attempts go on while it stands in this line.
    fn ask_for_permit(&mut self) {
        let class = self.queue.retry_class();
        let budget = Resource::RetryBudget(self.queue.destination, class);
        if self.turns.waiting_for(budget) == 0 && self.take_permit().is_ok() {
            return;
        }
        // A healthy queue's retries do not wait behind those of an outage that is not its own.
        let place = if self.queue.succeeding {
            Place::Express
        } else if class == RetryClass::Healthy && self.queue.backlog.retrying() == 1 {
            Place::Front
        } else {
            Place::Back
        };
        self.turns.join(budget, self.id, place);
    }

    fn check_slots(&mut self) -> Result<(), Wait> {
        let (group, in_flight) = (self.queue.group, self.queue.in_flight);
        if self.queue.slots.is_some_and(|slots| in_flight >= slots) {
            return Err(Wait::MaxConcurrency);
        } else if in_flight > 0 {
            // The end of one of its own attempts wakes it.
            let allowed = self.queue.concurrency.check(in_flight).is_ok();
            if !(allowed && self.pool.has_room_for_another(group, in_flight)) {
                return Err(Wait::Concurrency);
            }
        } else if !self.pool.has_room_for_first(group, self.queue.is_untried()) {
            let place = if self.queue.hang.prompt { Place::Front } else { Place::Back };
            return self.wait_in_line(Resource::GroupSlot(group), place, Wait::SlowEndpoint);
        }
        Ok(())
    }

    /// Slots and bytes that are free, but kept for others.
    fn check_reserves(&mut self, size: u32) -> Result<(), Wait> {
        let queue = &self.queue;
        if queue.hang.hanging && self.destination.is_full_for_hanging() {
            self.wait_in_line(Resource::HangingLimit(queue.destination), Place::Back, Wait::MaxConcurrency)
        } else if queue.in_flight > 0 && self.destination.has_only_reserved_slots() {
            self.wait_in_line(Resource::UnreservedLimit(queue.destination), Place::Back, Wait::MaxConcurrency)
        } else if !self.pool.has_room_for_size(queue.group, &queue.key.source, size) {
            self.wait_in_line(Resource::LargeJobBytes, Place::Back, Wait::Concurrency)
        } else {
            Ok(())
        }
    }

    fn check_hanging(&mut self) -> Result<(), Wait> {
        let has_turn =
            self.queue.hang.hanging && self.pool.has_room_for_hanging() && self.is_next(Resource::HangingSlot);
        if self.queue.hang.check(has_turn, self.pool.has_unreserved_room()).is_ok() {
            return Ok(());
        }
        // A queue that is only slow does not wait behind all of those that never answer.
        let answers = self.queue.hang.overdue == 0 && self.queue.recovery.failures_in_a_row == 0;
        self.wait_in_line(Resource::HangingSlot, if answers { Place::Express } else { Place::Back }, Wait::SlowEndpoint)
    }

    fn check_limits(&mut self) -> Result<(), Wait> {
        let (destination, limit) = (&self.destination, Resource::Limit(self.queue.destination));
        let is_limited = destination.rate_limit.is_some() || destination.slots.is_some();
        if !is_limited || (self.is_next(limit) && destination.check_limits(self.now).is_ok()) {
            return Ok(());
        }
        let by_rate = destination.rate_limit.is_some() && !destination.is_full();
        self.wait_in_line(limit, Place::Back, if by_rate { Wait::RateLimit } else { Wait::MaxConcurrency })
    }

    /// Whether nobody waits for this, or its own wait for it has just ended.
    fn is_next(&self, resource: Resource) -> bool {
        self.turn == Turn::Line(resource) || self.turns.waiting_for(resource) == 0
    }

    fn wait_in_line(&mut self, resource: Resource, place: Place, wait: Wait) -> Result<(), Wait> {
        self.turns.join(resource, self.id, place);
        Err(wait)
    }
}

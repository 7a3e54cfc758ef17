//! Opens and closes attempts. It hands out turns for as long as there is room, tells the feedback loops of each start
//! and end, and wakes whoever waited for what an attempt held.

use std::time::Duration;

use centrifuge_schemas::{Reason, Timestamp};

use super::attempt::{Attempt, Feedback, Start, Ticket};
use super::checks::Candidate;
use super::crowding::Crowding;
use super::departures::Exit;
use super::entry::Generation;
use super::pool::Pool;
use super::queue::Queue;
use super::queues::Queues;
use super::tuning::{Capacity, Tuning};
use super::turns::{Resource, Turn, Turns};
use super::window::AdmissionWindow;
use crate::delivery::Outcome;

pub struct Dispatcher {
    pub pool: Pool,
    window: AdmissionWindow,
    crowding: Crowding,
    /// When to go on with the turns that were left over.
    resume_at: Option<Timestamp>,
    /// Hanging queues start no job of a generation before this.
    pub newest: Generation,
}

impl Dispatcher {
    pub fn new(capacity: Capacity) -> Self {
        let (pool, window) = (Pool::new(capacity), AdmissionWindow::new(capacity.window));
        Self { pool, window, crowding: Crowding::default(), resume_at: None, newest: Generation(0) }
    }

    /// Becoming overdue needs no deadline: it is noticed before the next start.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.window.check().err().into_iter().chain(self.resume_at).min()
    }

    /// Lets the open attempts age.
    pub fn advance(&mut self, queues: &mut Queues, now: Timestamp) {
        self.window.advance(now);
        while let Some((id, newly_hanging)) = self.pool.next_overdue(now) {
            let (queue, destination) = queues.with_destination(id);
            destination.hanging_queues += u32::from(!queue.hang.hanging);
            destination.hanging_in_flight += u32::from(newly_hanging);
            queue.hang.on_overdue();
        }
    }

    pub fn hand_out_turns(&mut self, queues: &mut Queues, turns: &mut Turns, now: Timestamp, starts: &mut Vec<Start>) {
        self.resume_at = None;
        for _ in 0..Tuning::TURNS_PER_POLL {
            let has_room = self.window.check().is_ok() && self.pool.has_room();
            let Some(turn) = has_room.then(|| turns.next()).flatten() else { return };
            starts.extend(self.take_turn(turn, queues, turns, now));
        }
        self.resume_at = Some(now + Duration::from_micros(1));
    }

    /// Starts at most one attempt.
    fn take_turn(&mut self, turn: Turn, queues: &mut Queues, turns: &mut Turns, now: Timestamp) -> Option<Start> {
        let id = match turn {
            Turn::Queue(id) => id,
            Turn::Line(resource) => turns.first_in(resource)?,
        };
        let (queue, destination) = queues.with_destination(id);
        let mut candidate = Candidate { id, queue, destination, pool: &self.pool, turns, turn, now };
        if let Turn::Line(resource) = turn {
            candidate.check_line(resource).map_err(|at| candidate.turns.wake_at(turn, at)).ok()?;
            candidate.turns.serve(resource);
        }
        let has_job = candidate.queue.backlog.ready() > 0;
        queue.wait = if has_job { candidate.check().err() } else { None };
        if !has_job || queue.wait.is_some() {
            return None;
        }
        let start = self.start(id, queues, now);
        queues.all[id].wake(id, turns);
        start
    }

    fn start(&mut self, id: usize, queues: &mut Queues, now: Timestamp) -> Option<Start> {
        let entry = queues.pop(id)?;
        let expired = entry.expire_at <= now;
        // An attempt that hangs would keep the old JobDB, and with it everyone's jobs there, from being drained.
        if expired || (queues.all[id].hang.hanging && entry.generation < self.newest) {
            queues.departures.push(
                if expired { Exit::Archive(Reason::Expired) } else { Exit::Forgotten },
                id,
                vec![entry],
            );
            return None;
        }
        let companions = queues.pop_companions(id, &entry, now);
        let (queue, destination) = queues.with_destination(id);
        let attempt = queue.on_start(id, entry, companions, now);
        destination.on_start(&attempt, queue);
        let entry = attempt.entry;
        let ticket = self.pool.open(self.window.on_start(now), attempt, queue.group, &queue.key.source);
        Some(Start { ticket, entry, at: now })
    }

    /// Closes an attempt, which has no `outcome` if it was never made. `None` if the ticket is not open.
    pub fn close(
        &mut self,
        ticket: Ticket,
        outcome: Option<&Outcome>,
        queues: &mut Queues,
        turns: &mut Turns,
        now: Timestamp,
    ) -> Option<(Attempt, Option<Feedback>)> {
        let (queue, destination) = queues.with_destination(self.pool.get(ticket)?.queue);
        let attempt = self.pool.close(ticket, queue.group, &queue.key.source);
        let was_hanging = queue.hang.hanging;
        self.window.release(ticket.serial);
        queue.release(&attempt, now);
        destination.release(&attempt);
        let end = outcome.map(|outcome| {
            let crowded = attempt.paid_by.is_some() && self.crowding.on_retry(queue.destination, now);
            if attempt.paid_by.is_none() {
                self.crowding.on_first_attempt(outcome.queued, now);
            }
            Feedback::new(&attempt, outcome, crowded, now)
        });
        if let Some((outcome, end)) = outcome.zip(end) {
            self.window.on_end(&end, &mut destination.latencies);
            queue.on_end(&end, attempt.entry.id, outcome);
            destination.on_end(&attempt, &end, queue);
            // A success may have raised the budget's rate.
            if let Some(class) = attempt.paid_by.filter(|_| !end.failed) {
                turns.wake(Turn::Line(Resource::RetryBudget(queue.destination, class)));
            }
        }
        destination.hanging_queues -= u32::from(was_hanging && !queue.hang.hanging);
        wake_for_freed_slot(&attempt, queue, destination.slots.is_some(), turns);
        Some((attempt, end))
    }
}

/// Those that have waited come before the queue whose slot this was.
fn wake_for_freed_slot(attempt: &Attempt, queue: &Queue, has_max_concurrency: bool, turns: &mut Turns) {
    if attempt.size > Tuning::LARGE_JOB_BYTES {
        turns.call_first(Resource::LargeJobBytes);
    }
    turns.wake(Turn::Line(Resource::GroupSlot(queue.group)));
    if has_max_concurrency {
        turns.wake(Turn::Line(Resource::Limit(queue.destination)));
        turns.call_first(Resource::UnreservedLimit(queue.destination));
    }
    if attempt.hanging {
        turns.call_first(Resource::HangingLimit(queue.destination));
        turns.wake(Turn::Line(Resource::HangingSlot));
    }
    queue.wake(attempt.queue, turns);
}

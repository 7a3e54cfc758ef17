//! Visits every queue about twice a second, a slice at a time, for what no event announces: jobs that expire, a
//! destination that has recovered, and queues that are no longer in use.

use centrifuge_schemas::{Reason, Timestamp};

use super::attempt::RetryClass;
use super::departures::Exit;
use super::overflow::Overflow;
use super::queues::Queues;
use super::tuning::Tuning;
use super::turns::Turns;

#[derive(Debug, Default)]
pub struct Sweep {
    pub next_at: Timestamp,
    cursor: usize,
    /// When the oldest waiting job was accepted, as of the last whole round.
    pub oldest: Option<Timestamp>,
    oldest_so_far: Option<Timestamp>,
}

impl Sweep {
    /// Visits the next slice. Returns whether that ended a round.
    pub fn step(&mut self, queues: &mut Queues, turns: &mut Turns, overflow: &mut Overflow, now: Timestamp) -> bool {
        let slots = queues.all.capacity();
        let (count, pause) = match Tuning::SWEEP_AT_ONCE {
            (few, interval) if slots <= few => (slots, interval),
            _ => (slots / Tuning::SWEEP_STEPS + 1, Tuning::SWEEP_STEP),
        };
        let end = (self.cursor + count).min(slots);
        for id in self.cursor..end {
            let Some(queue) = queues.all.get_mut(id) else { continue };
            self.oldest_so_far = self.oldest_so_far.into_iter().chain(queue.backlog.oldest()).min();
            overflow.note_length(queue, now);
            visit(id, queues, turns, now);
        }
        (self.cursor, self.next_at) = (if end < slots { end } else { 0 }, now + pause);
        if self.cursor == 0 {
            self.oldest = self.oldest_so_far.take();
            queues.forget_unused_destinations(now);
            let budgets = queues.destinations.iter_mut().map(|(_, state)| state.budget(RetryClass::Failing));
            let failing = budgets.filter(|budget| budget.is_failing(now)).count();
            queues.destinations.iter_mut().for_each(|(_, state)| state.budget(RetryClass::Failing).failing = failing);
        }
        self.cursor == 0
    }
}

fn visit(id: usize, queues: &mut Queues, turns: &mut Turns, now: Timestamp) {
    let too_many = queues.all.len() > Tuning::IDLE_QUEUES_MAX;
    let (queue, destination) = queues.with_destination(id);
    if std::mem::replace(&mut queue.swept_at, now) <= destination.recovered_at {
        queue.backlog.bring_forward(now);
        queue.wake(id, turns);
    }
    if queue.backlog.may_have_expired(now) {
        queues.dismiss(id, Exit::Archive(Reason::Expired), |backlog| backlog.extract_expired(now));
    } else if queue.can_be_forgotten(too_many, now) && turns.remove(id) {
        queues.forget(id);
    }
}

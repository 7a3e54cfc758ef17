//! Handing out turns, and what a queue must pass to start an attempt.

use std::time::Duration;

use centrifuge_schemas::control::Wait;
use centrifuge_schemas::{Reason, Timestamp};

use super::bench::Bench;
use super::groups::Group;
use super::pool::LARGE;
use super::{Entry, Exit, Lane, Scheduler, Ticket, Turn};

/// Payloads are fetched this many seconds ahead, up to `PREFETCH_JOBS` for one queue. At 20,000 jobs a second, half of
/// those last 100 ms, which covers a slow read now and then.
const PREFETCH_SECONDS: f64 = 0.5;
const PREFETCH_JOBS: usize = 4096;
/// Turns in one `poll`, a millisecond or two. When many queues wake only to wait again, replies are taken up in between.
const TURNS: usize = 4096;
const BETWEEN_POLLS: Duration = Duration::from_micros(1);
/// Queues that a gate lets through in one turn of its group.
const THROUGH_GATE: usize = 16;

/// An attempt to make. `entry.attempts` counts it.
#[derive(Clone, Copy, Debug)]
pub struct Start {
    pub ticket: Ticket,
    pub entry: Entry,
    pub at: Timestamp,
}

impl Scheduler {
    /// Adds to `starts` the attempts that may start now.
    pub fn poll(&mut self, now: Timestamp, starts: &mut Vec<Start>) {
        self.notice_overdue(now);
        while self.timers.first().is_some_and(|(at, _)| *at <= now)
            && let Some((_, turn)) = self.timers.pop_first()
        {
            *self.standing(turn).2 = None;
            self.wake(turn);
        }
        self.hand_out_turns(now, starts);
        // Only now, so that the benches keep their order.
        if std::mem::take(&mut self.benches_due) {
            self.empty_benches();
            self.hand_out_turns(now, starts);
        }
    }

    fn hand_out_turns(&mut self, now: Timestamp, starts: &mut Vec<Start>) {
        let mut turns = 0;
        while turns < TURNS
            && self.pool.has_room()
            && let Some(turn) = self.groups.pop()
        {
            *self.standing(turn).0 = false;
            match turn {
                Turn::Queue(id) => starts.extend(self.take_turn(id, turn, now)),
                gate => turns += self.open_gate(gate, now, starts),
            }
            turns += 1;
        }
        self.resume_at = (turns >= TURNS).then_some(now + BETWEEN_POLLS);
    }

    /// The jobs that follow an open attempt in its queue, when it is time to fetch their payloads.
    pub fn upcoming(&mut self, ticket: Ticket, now: Timestamp) -> Vec<Entry> {
        let Some(flight) = self.pool.get(ticket) else { return Vec::new() };
        let retries = flight.entry.attempts > 1;
        let queue = &mut self.queues[flight.queue];
        let count = ((queue.starts.rate(now) * PREFETCH_SECONDS) as usize).min(PREFETCH_JOBS);
        let (countdown, half) = (&mut queue.until_prefetch[usize::from(retries)], (count / 2) as u16);
        if *countdown > 0 {
            // A queue that has slowed down asks sooner, as the cache drops what waits for long.
            *countdown = (*countdown - 1).min(half);
            return Vec::new();
        }
        *countdown = half;
        queue.backlog.upcoming(retries, count)
    }

    /// Whether an open attempt's timing matters: its queue is paced, or has been stopped since it began.
    pub fn is_timed(&self, ticket: Ticket, now: Timestamp) -> bool {
        self.pool.get(ticket).map(|flight| &self.queues[flight.queue]).is_some_and(|queue| {
            let limited = queue.rate_limit.is_some() || self.targets[queue.target].rate_limit.is_some();
            limited || queue.paused || queue.retry_after > now
        })
    }

    pub(super) fn notice_overdue(&mut self, now: Timestamp) {
        while let Some((id, newly_suspect)) = self.pool.age(now) {
            let queue = &mut self.queues[id];
            let target = &mut self.targets[queue.target];
            queue.overdue += 1;
            target.suspect_queues += u32::from(!std::mem::replace(&mut queue.suspect, true));
            target.suspect_in_flight += u32::from(newly_suspect);
        }
    }

    /// Gives the first queues at the gate one turn each, for as long as the gate is open. Returns at most how many.
    fn open_gate(&mut self, gate: Turn, now: Timestamp, starts: &mut Vec<Start>) -> usize {
        let turns = self.gate(gate).map_or(0, |gate| gate.len()).min(THROUGH_GATE);
        for turn in 0..turns {
            if !self.pool.has_room() {
                break;
            }
            match self.admit(gate, now) {
                Ok(Some(id)) => starts.extend(self.take_turn(id, gate, now)),
                Ok(None) => {}
                Err(opens_at) => {
                    self.wake_at(gate, opens_at);
                    return turn;
                }
            }
        }
        self.wake(gate);
        turns
    }

    /// Lets the first queue through, or says when the gate opens.
    fn admit(&mut self, gate: Turn, now: Timestamp) -> Result<Option<usize>, Timestamp> {
        let Some((id, express)) = self.gate(gate).and_then(|gate| gate.next()) else { return Ok(None) };
        let queue = &mut self.queues[id];
        let target = &mut self.targets[queue.target];
        match gate {
            Turn::Suspects if !self.pool.has_room_for_suspects() => return Err(Timestamp::NEVER),
            Turn::Suspects => queue.lines.suspects = false,
            Turn::Share(group) if !self.pool.has_room_for_first(queue, &self.groups[group].share) => {
                return Err(Timestamp::NEVER);
            }
            Turn::Share(_) => queue.lines.share = false,
            Turn::Limit(_) if target.opens_at() > now => {
                target.held_at = now;
                return Err(target.opens_at());
            }
            Turn::Limit(_) => queue.lines.limit = false,
            Turn::Budget(_, lane) => {
                if queue.lane() == lane && queue.permit.is_none() && queue.backlog.has_due_retry() {
                    target.budgets[lane as usize].0.take(now)?;
                    queue.permit = Some(lane);
                }
                *if express { &mut queue.lines.express } else { &mut queue.lines.budget[lane as usize] } = false;
            }
            Turn::Queue(_) => {}
        }
        Ok(self.gate(gate).and_then(|gate| gate.pop()))
    }

    /// Starts one attempt, or leaves the queue where whatever it waits for will wake it.
    fn take_turn(&mut self, id: usize, through: Turn, now: Timestamp) -> Option<Start> {
        let cleared = self.clear(id, through, now);
        self.queues[id].wait = cleared.err().flatten();
        cleared.ok()?;
        let start = self.start(id, now);
        self.wake(Turn::Queue(id));
        start
    }

    /// `Err(None)` is an empty queue.
    fn clear(&mut self, id: usize, through: Turn, now: Timestamp) -> Result<(), Option<Wait>> {
        let queue = &self.queues[id];
        if queue.backlog.is_empty() {
            return Err(None);
        } else if queue.paused {
            return Err(Some(Wait::Paused));
        } else if !self.targets[queue.target].known {
            return Err(Some(Wait::UnknownDestination));
        } else if let Some((wait, until)) = queue.paced(now) {
            self.wake_at(Turn::Queue(id), until);
            return Err(Some(wait));
        }
        let size = self.next_job(id, now)?.size;
        self.clear_own_slots(id, size)?;
        Ok(self.clear_gates(id, through, now)?)
    }

    fn next_job(&mut self, id: usize, now: Timestamp) -> Result<Entry, Wait> {
        let queue = &mut self.queues[id];
        queue.backlog.ripen(now);
        let (target, lane) = (queue.target, queue.lane());
        let has_due_retry = queue.backlog.has_due_retry();
        if has_due_retry && queue.permit.is_none() && !*queue.budget_line() {
            self.ask_budget(id, target, lane, now);
        }
        let queue = &self.queues[id];
        if let Some(entry) = queue.backlog.peek(queue.permit.is_some()) {
            return Ok(*entry);
        }
        if let Some(due) = queue.backlog.next_due().filter(|_| !has_due_retry) {
            self.wake_at(Turn::Queue(id), due);
        }
        Err(if has_due_retry { Wait::RetryBudget } else { Wait::Backoff })
    }

    fn ask_budget(&mut self, id: usize, target: usize, lane: Lane, now: Timestamp) {
        let (budget, gate) = &mut self.targets[target].budgets[lane as usize];
        let queue = &mut self.queues[id];
        if gate.is_empty() && budget.take(now).is_ok() {
            queue.permit = Some(lane);
            return;
        }
        *queue.budget_line() = true;
        // A healthy queue's retries do not wait behind those of an outage that is not its own.
        if queue.proven {
            gate.express.push_back(id);
        } else if lane == Lane::Healthy && queue.backlog.retrying() == 1 {
            gate.waiters.push_front(id);
        } else {
            gate.waiters.push_back(id);
        }
        self.wake(Turn::Budget(target, lane));
    }

    fn clear_own_slots(&mut self, id: usize, size: u32) -> Result<(), Wait> {
        let queue = &mut self.queues[id];
        let (target, Group { share, gate, .. }) = (&self.targets[queue.target], &mut self.groups[queue.group]);
        // The end of one of its own attempts wakes a queue that fails these.
        if queue.in_flight >= queue.concurrency.limit() {
            queue.concurrency.reach();
            return Err(Wait::Concurrency);
        } else if queue.in_flight > 0 && !self.pool.has_room_for_another(queue.in_flight, share) {
            return Err(Wait::Concurrency);
        } else if queue.in_flight == 0 && !self.pool.has_room_for_first(queue, share) {
            // The end of one of its group's attempts opens the gate, sooner for a queue that has been tried.
            match std::mem::replace(&mut queue.lines.share, true) {
                true => {}
                false if queue.prompt => gate.waiters.push_front(id),
                false => gate.waiters.push_back(id),
            }
            return Err(Wait::SlowEndpoint);
        }
        let (bench, wait) = if queue.suspect && target.is_full_of_suspects() {
            (Bench::Suspects, Wait::MaxConcurrency)
        } else if queue.in_flight > 0 && target.is_crowded() {
            (Bench::Crowded, Wait::MaxConcurrency)
        } else if size > LARGE && !self.pool.has_room_for_large(&queue.key.source, share, size) {
            (Bench::Large, Wait::Concurrency)
        } else {
            return Ok(());
        };
        self.bench(bench, id);
        Err(wait)
    }

    /// A queue passes an open gate only if nobody waits there, or its own wait there has just ended.
    fn clear_gates(&mut self, id: usize, through: Turn, now: Timestamp) -> Result<(), Wait> {
        let queue = &mut self.queues[id];
        let limit = Turn::Limit(queue.target);
        let target = &mut self.targets[queue.target];
        let is_next = self.suspects.is_empty() || through == Turn::Suspects;
        // Its turn among the suspects keeps, or it would seldom find both gates open at once.
        queue.passed_suspects = queue.suspect
            && ((is_next && self.pool.has_room_for_suspects())
                || (queue.passed_suspects && self.pool.has_room_to_spare()));
        if queue.suspect && !queue.passed_suspects {
            if !std::mem::replace(&mut queue.lines.suspects, true) {
                // A queue that is only slow does not wait behind all of those that hang.
                let answers = queue.overdue == 0 && queue.failures_in_a_row == 0;
                if answers { &mut self.suspects.express } else { &mut self.suspects.waiters }.push_back(id);
                self.wake(Turn::Suspects);
            }
            return Err(Wait::SlowEndpoint);
        }
        let may_pass = target.limit.waiters.is_empty() || through == limit;
        if target.is_limited() && !(may_pass && target.opens_at() <= now) {
            let slots_taken = target.slots.is_some_and(|slots| target.in_flight >= slots);
            let wait = if slots_taken || target.rate_limit.is_none() { Wait::MaxConcurrency } else { Wait::RateLimit };
            if !std::mem::replace(&mut queue.lines.limit, true) {
                target.limit.waiters.push_back(id);
                self.wake(limit);
            }
            return Err(wait);
        }
        Ok(())
    }

    fn start(&mut self, id: usize, now: Timestamp) -> Option<Start> {
        let queue = &mut self.queues[id];
        let mut entry = queue.backlog.pop(queue.permit.is_some())?;
        self.waiting -= 1;
        self.waiting_bytes -= entry.bytes();
        if entry.expire_at <= now {
            self.dismiss(Exit::Archive(Reason::Expired), vec![entry]);
            return None;
        }
        // An attempt that hangs would keep the old JobDB, and with it everyone's jobs there, from being drained.
        if queue.suspect && entry.generation < self.newest {
            self.dismiss(Exit::Forgotten, vec![entry]);
            return None;
        }
        let target = &mut self.targets[queue.target];
        let lane = if entry.attempts == 0 {
            target.budgets[queue.lane() as usize].0.first_attempt(now);
            None
        } else {
            queue.permit.take()
        };
        entry.attempts = entry.attempts.saturating_add(1);
        queue.rate_limit.iter_mut().chain(&mut target.rate_limit).for_each(|ceiling| ceiling.take(now));
        queue.passed_suspects = false;
        if entry.size > LARGE {
            self.pool.count_large(&queue.key.source, entry.size.into());
        }
        queue.throttle.take(now);
        queue.starts.count(now);
        let ticket = self.pool.open((id, queue), &mut self.groups[queue.group].share, entry, lane, now);
        queue.in_flight += 1;
        target.starts.count(now);
        target.in_flight += 1;
        target.suspect_in_flight += u32::from(queue.suspect);
        Some(Start { ticket, entry, at: now })
    }
}

//! Whose turn it is, and who waits for what. Groups take turns in a round robin, and within each its queues and lines
//! do. A queue that cannot start leaves that rotation until an event, a timer or a [`Line`] wakes it.

use std::collections::{BTreeSet, HashMap, VecDeque};

use centrifuge_schemas::Timestamp;
use foldhash::fast::FixedState;

use super::attempt::RetryClass;
use super::groups::{Group, slot};
use super::tuning::Tuning;

/// What queues wait in line for. The numbers are destinations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    /// Its `rate_limit` and `max_concurrency`.
    Limit(usize),
    RetryBudget(usize, RetryClass),
    /// The group's part of the pool.
    GroupSlot(Group),
    /// The hanging queues' part of the pool.
    HangingSlot,
    /// What `max_concurrency` has for a queue with an attempt open, and for a hanging one.
    UnreservedLimit(usize),
    HangingLimit(usize),
    LargeJobBytes,
}

impl Resource {
    /// The group in which its line takes turns. The last three have none: they are free but kept for others, so nobody
    /// has to wait behind their lines, which `call_first` and `call_all` serve.
    fn group(self) -> Option<Group> {
        match self {
            Self::Limit(destination) | Self::RetryBudget(destination, _) => Some(Group::of_destination(destination)),
            Self::GroupSlot(group) => Some(group),
            Self::HangingSlot => Some(Group::DIRECTOR),
            Self::UnreservedLimit(_) | Self::HangingLimit(_) | Self::LargeJobBytes => None,
        }
    }

    /// Its bit in `Waiter::lines`.
    fn bit(self, express: bool) -> u16 {
        let kind = match self {
            Self::Limit(_) => 0,
            Self::RetryBudget(_, class) => 1 + class as u8,
            Self::GroupSlot(_) => 3,
            Self::HangingSlot => 4,
            Self::UnreservedLimit(_) => 5,
            Self::HangingLimit(_) => 6,
            Self::LargeJobBytes => 7,
        };
        1 << (2 * kind + u8::from(express))
    }
}

/// Who gets a turn: a queue, or a line on behalf of its first queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Turn {
    Queue(usize),
    Line(Resource),
}

/// Where a queue joins a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Back,
    Front,
    /// A second lane, which gets every other turn however long the first is.
    Express,
}

/// Queues that wait for the same thing, and get it in turn.
#[derive(Debug, Default)]
struct Line {
    /// The ordinary lane and the express one.
    lanes: [VecDeque<usize>; 2],
    express_went_last: bool,
    /// Of the present batch.
    served: u32,
    waiter: Waiter,
}

impl Line {
    fn len(&self) -> usize {
        self.lanes[0].len() + self.lanes[1].len()
    }

    fn express_is_next(&self) -> bool {
        self.lanes[0].is_empty() || !(self.express_went_last || self.lanes[1].is_empty())
    }
}

/// Where a queue or a line stands.
#[derive(Debug, Default)]
struct Waiter {
    group: Group,
    has_turn: bool,
    /// The lanes that it stands in, at most once in each.
    lines: u16,
    timer: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub struct Turns {
    queues: Vec<Waiter>,
    /// The fixed hash keeps a simulation repeatable.
    lines: HashMap<Resource, Line, FixedState>,
    by_group: Vec<VecDeque<Turn>>,
    /// The groups that have a turn to take.
    rotation: VecDeque<Group>,
    /// Turns that come before the rotation.
    urgent: Vec<Turn>,
    timers: BTreeSet<(Timestamp, Turn)>,
}

impl Turns {
    pub fn add(&mut self, queue: usize, group: Group) {
        *slot(&mut self.queues, queue) = Waiter { group, ..Waiter::default() };
    }

    /// False, and it stays, if the queue has a turn coming or stands in a line.
    pub fn remove(&mut self, queue: usize) -> bool {
        let waiter = &mut self.queues[queue];
        let is_idle = !waiter.has_turn && waiter.lines == 0;
        if let Some(at) = waiter.timer.take_if(|_| is_idle) {
            self.timers.remove(&(at, Turn::Queue(queue)));
        }
        is_idle
    }

    fn waiter(&mut self, turn: Turn) -> Option<&mut Waiter> {
        match turn {
            Turn::Queue(queue) => self.queues.get_mut(queue),
            Turn::Line(resource) => self.lines.get_mut(&resource).map(|line| &mut line.waiter),
        }
    }

    /// Gives it a turn, unless one is coming or it is an empty line.
    pub fn wake(&mut self, turn: Turn) {
        let waiter = match turn {
            Turn::Queue(queue) => self.queues.get_mut(queue),
            Turn::Line(resource) => {
                self.lines.get_mut(&resource).filter(|line| line.len() > 0).map(|line| &mut line.waiter)
            }
        };
        let Some(waiter) = waiter.filter(|waiter| !waiter.has_turn) else { return };
        waiter.has_turn = true;
        let turns = slot(&mut self.by_group, waiter.group.index());
        if turns.is_empty() {
            self.rotation.push_back(waiter.group);
        }
        turns.push_back(turn);
    }

    /// Keeps the earlier of two wishes: a needless turn costs little, and sets the timer again.
    pub fn wake_at(&mut self, turn: Turn, at: Timestamp) {
        let Some(waiter) = self.waiter(turn).filter(|waiter| at < waiter.timer.unwrap_or(Timestamp::NEVER)) else {
            return;
        };
        if let Some(later) = waiter.timer.replace(at) {
            self.timers.remove(&(later, turn));
        }
        self.timers.insert((at, turn));
    }

    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub fn fire_timers(&mut self, now: Timestamp) {
        while self.next_timer().is_some_and(|at| at <= now)
            && let Some((_, turn)) = self.timers.pop_first()
            && let Some(waiter) = self.waiter(turn)
        {
            waiter.timer = None;
            self.wake(turn);
        }
    }

    pub fn has_next(&self) -> bool {
        !(self.rotation.is_empty() && self.urgent.is_empty())
    }

    pub fn next(&mut self) -> Option<Turn> {
        let turn = self.urgent.pop().or_else(|| {
            let group = self.rotation.pop_front()?;
            let turns = &mut self.by_group[group.index()];
            if turns.len() > 1 {
                self.rotation.push_back(group);
            }
            turns.pop_front()
        })?;
        self.waiter(turn)?.has_turn = false;
        Some(turn)
    }

    pub fn waiting_for(&self, resource: Resource) -> usize {
        self.lines.get(&resource).map_or(0, Line::len)
    }

    /// Puts a queue in a line, unless it stands in that lane already.
    pub fn join(&mut self, resource: Resource, queue: usize, place: Place) {
        let (lines, bit) = (&mut self.queues[queue].lines, resource.bit(place == Place::Express));
        if std::mem::replace(lines, *lines | bit) & bit != 0 {
            return;
        }
        let line = self.lines.entry(resource).or_default();
        match place {
            Place::Back => line.lanes[0].push_back(queue),
            Place::Front => line.lanes[0].push_front(queue),
            Place::Express => line.lanes[1].push_back(queue),
        }
        if let Some(group) = resource.group() {
            line.waiter.group = group;
            self.wake(Turn::Line(resource));
        }
    }

    pub fn first_in(&self, resource: Resource) -> Option<usize> {
        let line = self.lines.get(&resource)?;
        line.lanes[usize::from(line.express_is_next())].front().copied()
    }

    fn pop(&mut self, resource: Resource) -> Option<usize> {
        let line = self.lines.get_mut(&resource)?;
        let express = line.express_is_next();
        let queue = line.lanes[usize::from(express)].pop_front()?;
        line.express_went_last = express;
        self.queues[queue].lines &= !resource.bit(express);
        Some(queue)
    }

    /// Lets the first queue through, in the line's own turn. The line goes on at once, until its batch is full.
    pub fn serve(&mut self, resource: Resource) {
        self.pop(resource);
        let Some(line) = self.lines.get_mut(&resource) else { return };
        line.served = if line.len() > 0 { (line.served + 1) % Tuning::LINE_BATCH } else { 0 };
        if line.served == 0 {
            return self.wake(Turn::Line(resource));
        }
        line.waiter.has_turn = true;
        self.urgent.push(Turn::Line(resource));
    }

    /// Gives the first in line the very next turn, or the queue whose attempt has just ended would take its slot back.
    pub fn call_first(&mut self, resource: Resource) {
        if let Some(queue) = self.pop(resource)
            && !std::mem::replace(&mut self.queues[queue].has_turn, true)
        {
            self.urgent.push(Turn::Queue(queue));
        }
    }

    /// Wakes every queue in the lines that take no turns, as the one that was called may have had no use for the slot.
    /// Also frees the lines that are not in use.
    pub fn call_all(&mut self) {
        let resources = self.lines.keys().filter(|resource| resource.group().is_none());
        for resource in resources.copied().collect::<Vec<_>>() {
            while let Some(queue) = self.pop(resource) {
                self.wake(Turn::Queue(queue));
            }
        }
        self.lines.retain(|_, line| line.len() > 0 || line.waiter.has_turn || line.waiter.timer.is_some());
    }
}

//! Decides which job starts when. It does no I/O and reads no clock: events and the time go in, and attempts to start,
//! jobs to give up and the next deadline come out.

mod backlog;
mod backoff;
mod bench;
mod budget;
mod concurrency;
mod finishing;
mod groups;
mod inspect;
mod least;
mod norm;
mod overflow;
mod pace;
mod pool;
mod queue;
mod rules;
mod split;
mod starting;
mod target;
#[cfg(test)]
mod tests;
mod throttle;
mod upkeep;

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::sync::Arc;

use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::{Destination, QueueKey, Reason, Selector, Timestamp};
use foldhash::HashMap;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use slab::Slab;

pub use backlog::{Entry, Generation};
pub use finishing::Next;
pub use inspect::{DestinationSurvey, QueueSurvey, Survey};
pub use pool::{Capacity, Ticket};
pub use starting::Start;

use groups::Groups;
use pool::Pool;
use queue::Queue;
use split::Split;
use target::{Gate, Lane, Target};

/// A queue this short gets through a new job soon, so the job's payload is worth keeping.
const SHALLOW: usize = 256;

/// Who gets a turn: a queue, or a gate on behalf of the queues that wait at it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Queue(usize),
    Limit(usize),
    Budget(usize, Lane),
    /// A group's share of the pool.
    Share(usize),
    Suspects,
}

/// When a job that has failed before may be tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rest {
    pub due: Timestamp,
    pub not_before: Option<Timestamp>,
}

/// Why a job has left the scheduler without a last attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Archive(Reason),
    /// Its JobDB is being let go, and the job with it.
    Forgotten,
}

pub struct Scheduler {
    queues: Slab<Queue>,
    queue_index: HashMap<QueueKey, usize>,
    targets: Slab<Target>,
    target_index: HashMap<Destination, usize>,
    pool: Pool,
    groups: Groups,
    /// When to go on with the turns that one `poll` left.
    resume_at: Option<Timestamp>,
    suspects: Gate,
    /// The group in which that gate takes its turns.
    suspects_group: usize,
    /// Queues whose next job is large, and found no room.
    large: VecDeque<usize>,
    benches_due: bool,
    timers: BTreeSet<(Timestamp, Turn)>,
    /// Jobs in backlogs.
    waiting: usize,
    waiting_bytes: u64,
    max_bytes: u64,
    overflow_bytes: u64,
    /// No search for jobs to shed begins before this.
    shed_at: Timestamp,
    /// The latest of any queue.
    long_until: Timestamp,
    leaving: VecDeque<(Exit, Vec<Entry>)>,
    /// Suspects start no job of a generation before this, and nobody does of one in `forgotten`.
    newest: Generation,
    forgotten: BTreeSet<Generation>,
    settings: Arc<Settings>,
    pauses: HashSet<Selector>,
    split: Split,
    sweep: upkeep::Sweep,
    random: SmallRng,
}

impl Scheduler {
    pub fn new(director: String, capacity: Capacity, settings: Arc<Settings>, seed: u64) -> Self {
        let mut groups = Groups::default();
        Self {
            queues: Slab::new(),
            queue_index: HashMap::default(),
            targets: Slab::new(),
            target_index: HashMap::default(),
            pool: Pool::new(capacity),
            suspects_group: groups.add(),
            groups,
            resume_at: None,
            suspects: Gate::default(),
            large: VecDeque::new(),
            benches_due: false,
            timers: BTreeSet::new(),
            waiting: 0,
            waiting_bytes: 0,
            max_bytes: u64::MAX,
            overflow_bytes: u64::MAX,
            shed_at: Timestamp::ZERO,
            long_until: Timestamp::ZERO,
            leaving: VecDeque::new(),
            newest: Generation(0),
            forgotten: BTreeSet::new(),
            settings,
            pauses: HashSet::new(),
            split: Split::new(director),
            sweep: upkeep::Sweep::default(),
            random: SmallRng::seed_from_u64(seed),
        }
    }

    /// Takes a job that is durable. Returns whether it is likely to start soon.
    pub fn accept(&mut self, key: &QueueKey, entry: Entry, rest: Option<Rest>, now: Timestamp) -> bool {
        let id = self.queue_for(key, now);
        let queue = &mut self.queues[id];
        queue.active_at = now;
        let shallow = SHALLOW.max(2 * queue.concurrency.limit() as usize);
        let soon = rest.is_none() && queue.ahead_of_new_job(now).is_some_and(|ahead| ahead < shallow);
        if let Some(not_before) = rest.and_then(|rest| rest.not_before) {
            queue.retry_after = queue.retry_after.max(not_before);
        }
        self.enqueue(id, entry, rest);
        soon
    }

    /// When `poll` or `upkeep` next has something to do, if no event comes first.
    pub fn next_deadline(&self, may_start: bool) -> Option<Timestamp> {
        let starts = [self.timers.first().map(|(at, _)| *at), self.pool.next_deadline(), self.resume_at];
        let sweep = (!self.targets.is_empty()).then_some(self.sweep.next_at);
        starts.into_iter().flatten().filter(|_| may_start).chain(sweep).min()
    }

    /// Whether jobs are waiting only for the Director itself.
    pub fn is_saturated(&self) -> bool {
        self.groups.has_turns()
    }

    pub fn in_flight(&self) -> usize {
        self.pool.flights.len()
    }

    pub fn queue_count(&self) -> usize {
        self.queues.len()
    }

    fn queue_for(&mut self, key: &QueueKey, now: Timestamp) -> usize {
        if let Some(&id) = self.queue_index.get(key) {
            return id;
        }
        let target = self.target_for(&key.destination, now);
        self.targets[target].queues += 1;
        // Tens of thousands of queues share one copy of their destination's name.
        let key = QueueKey { source: key.source.clone(), destination: self.targets[target].destination.clone() };
        let group = self.groups.join(&key, &self.targets[target]);
        let id = self.queues.insert(Queue::new(key.clone(), target, group, now));
        self.queue_index.insert(key, id);
        self.apply_rules_to_queue(id, now);
        id
    }

    fn target_for(&mut self, destination: &Destination, now: Timestamp) -> usize {
        if let Some(&id) = self.target_index.get(destination) {
            return id;
        }
        let id = self.targets.insert(Target::new(destination.clone(), self.groups.add()));
        self.target_index.insert(destination.clone(), id);
        self.apply_rules_to_target(id, now);
        id
    }

    fn enqueue(&mut self, id: usize, entry: Entry, rest: Option<Rest>) {
        if self.forgotten.contains(&entry.generation) {
            return self.dismiss(Exit::Forgotten, vec![entry]);
        }
        let backlog = &mut self.queues[id].backlog;
        match rest {
            Some(rest) => backlog.rest(entry, rest.due, rest.not_before.unwrap_or_default()),
            None => backlog.push(entry),
        }
        self.waiting += 1;
        self.waiting_bytes += entry.bytes();
        self.wake(Turn::Queue(id));
    }

    fn dismiss(&mut self, exit: Exit, entries: Vec<Entry>) {
        if !entries.is_empty() {
            self.leaving.push_back((exit, entries));
        }
    }

    fn gate(&mut self, turn: Turn) -> Option<&mut Gate> {
        match turn {
            Turn::Queue(_) => None,
            Turn::Limit(target) => Some(&mut self.targets[target].limit),
            Turn::Budget(target, lane) => Some(&mut self.targets[target].budgets[lane as usize].1),
            Turn::Share(group) => Some(&mut self.groups[group].gate),
            Turn::Suspects => Some(&mut self.suspects),
        }
    }

    /// Whether it stands in the ready line, whether it has anything to do there, and its timer.
    fn standing(&mut self, turn: Turn) -> (&mut bool, bool, &mut Option<Timestamp>) {
        let gate = match turn {
            Turn::Queue(id) => {
                let queue = &mut self.queues[id];
                return (&mut queue.lines.ready, !queue.backlog.is_empty(), &mut queue.timer);
            }
            Turn::Limit(target) => &mut self.targets[target].limit,
            Turn::Budget(target, lane) => &mut self.targets[target].budgets[lane as usize].1,
            Turn::Share(group) => &mut self.groups[group].gate,
            Turn::Suspects => &mut self.suspects,
        };
        let has_work = !gate.is_empty();
        (&mut gate.ready, has_work, &mut gate.timer)
    }

    /// Whether it must now be given a turn: it has something to do, and none is coming.
    fn make_ready(&mut self, turn: Turn) -> bool {
        let (ready, has_work, _) = self.standing(turn);
        has_work && !std::mem::replace(ready, true)
    }

    fn wake(&mut self, turn: Turn) {
        if self.make_ready(turn) {
            let group = match turn {
                Turn::Queue(id) => self.queues[id].group,
                Turn::Limit(target) | Turn::Budget(target, _) => self.targets[target].group,
                Turn::Share(group) => group,
                Turn::Suspects => self.suspects_group,
            };
            self.groups.push(group, turn);
        }
    }

    /// Keeps the earlier of two wishes: a needless turn costs little, and sets the timer again.
    fn wake_at(&mut self, turn: Turn, at: Timestamp) {
        let (_, _, timer) = self.standing(turn);
        if at < timer.unwrap_or(Timestamp::NEVER) {
            if let Some(later) = timer.replace(at) {
                self.timers.remove(&(later, turn));
            }
            self.timers.insert((at, turn));
        }
    }
}

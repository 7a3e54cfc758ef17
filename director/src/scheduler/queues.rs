//! Every queue and destination, and the count of the jobs that wait in them.

use centrifuge_schemas::order::KeyHash;
use centrifuge_schemas::{Destination, QueueKey, Selector, Timestamp};
use foldhash::HashMap;
use slab::Slab;

use super::backlog::{self, Backlog};
use super::departures::{Departures, Exit};
use super::destination::DestinationState;
use super::entry::{Entry, Generation, Ordered, RetryAt};
use super::groups::Sources;
use super::queue::Queue;
use super::turns::{Turn, Turns};

#[derive(Debug, Default)]
pub struct Queues {
    pub all: Slab<Queue>,
    index: HashMap<QueueKey, usize>,
    pub destinations: Slab<DestinationState>,
    /// A queue's own destination is not in it.
    pub destination_index: HashMap<Destination, usize>,
    sources: Sources,
    /// Jobs enter and leave backlogs only through this type, which keeps these two true.
    pub jobs: usize,
    pub bytes: u64,
    pub departures: Departures,
    /// The keys of the jobs that have ended since their JobDB last began a commit.
    pub ended: Vec<(Generation, KeyHash)>,
}

impl Queues {
    pub fn find(&self, key: &QueueKey) -> Option<usize> {
        self.index.get(key).copied()
    }

    pub fn select(&self, selector: &Selector) -> Vec<usize> {
        self.all.iter().filter(|(_, queue)| selector.matches(&queue.key)).map(|(id, _)| id).collect()
    }

    pub fn with_destination(&mut self, id: usize) -> (&mut Queue, &mut DestinationState) {
        let queue = &mut self.all[id];
        let destination = &mut self.destinations[queue.destination];
        (queue, destination)
    }

    /// Adds a queue that does not exist, and its destination if that is new too or the queue's `own`.
    pub fn add(&mut self, key: &QueueKey, own: bool, turns: &mut Turns, now: Timestamp) -> usize {
        // Tens of thousands of queues share one copy of their destination's name.
        let shared = self.destination_index.get_key_value(&key.destination).map_or(&key.destination, |(name, _)| name);
        let key = QueueKey { source: key.source.clone(), destination: shared.clone() };
        let id = self.all.insert(Queue::new(key.clone(), now));
        self.index.insert(key, id);
        self.join_destination(id, own, turns);
        id
    }

    fn join_destination(&mut self, id: usize, own: bool, turns: &mut Turns) {
        let queue = &mut self.all[id];
        let mut add = || self.destinations.insert(DestinationState::default());
        let index =
            if own { add() } else { *self.destination_index.entry(queue.key.destination.clone()).or_insert_with(add) };
        let destination = &mut self.destinations[index];
        destination.queues += 1;
        destination.hanging_queues += u32::from(queue.hang.hanging);
        queue.group = self.sources.join(&queue.key, own, index, destination.queues);
        (queue.destination, queue.own, queue.permit) = (index, own, None);
        turns.add(id, queue.group);
    }

    fn leave_destination(&mut self, id: usize) {
        let queue = &self.all[id];
        self.sources.leave(&queue.key, queue.own);
        let destination = &mut self.destinations[queue.destination];
        destination.queues -= 1;
        destination.hanging_queues -= u32::from(queue.hang.hanging);
    }

    /// Moves a queue between a shared destination and one of its own. False while it is busy with the one that it has.
    pub fn set_own(&mut self, id: usize, own: bool, turns: &mut Turns) -> bool {
        if self.all[id].own != own && self.all[id].in_flight == 0 && turns.remove(id) {
            self.leave_destination(id);
            self.join_destination(id, own, turns);
            self.all[id].wake(id, turns);
        }
        self.all[id].own == own
    }

    /// The queue must be empty.
    pub fn forget(&mut self, id: usize) {
        self.leave_destination(id);
        self.index.remove(&self.all.remove(id).key);
    }

    pub fn forget_unused_destinations(&mut self, now: Timestamp) {
        self.destinations.retain(|_, destination| !destination.can_be_forgotten(now));
        self.destination_index.retain(|_, id| self.destinations.contains(*id));
    }

    fn exit_for(&self, id: usize, entry: &Entry) -> Option<Exit> {
        let forgotten = self.departures.is_forgotten(entry.generation).then_some(Exit::Forgotten);
        forgotten.or_else(|| self.all[id].exit_for(entry))
    }

    pub fn push(&mut self, id: usize, entry: Entry, retry: Option<RetryAt>, turns: &mut Turns) {
        if let Some(exit) = self.exit_for(id, &entry) {
            return self.departures.push(exit, id, vec![entry]);
        }
        self.all[id].backlog.push(entry, retry);
        self.jobs += 1;
        self.bytes += entry.bytes();
        turns.wake(Turn::Queue(id));
    }

    /// Puts an ordered job in its key's line. Returns whether it is the first there, and must be `push`ed.
    pub fn line_up(&mut self, id: usize, entry: Entry, retry: Option<RetryAt>, ordered: Ordered) -> bool {
        let leaves = self.exit_for(id, &entry).is_some();
        let lines = self.all[id].backlog.lines.get_or_insert_default();
        if leaves || !(ordered.is_blocked || lines.has_line(ordered.rank.key, entry.generation)) {
            lines.push_out(ordered.rank, &entry);
            return true;
        }
        self.all[id].backlog.push_behind(ordered.rank, entry, retry, ordered.is_blocked);
        self.jobs += 1;
        self.bytes += entry.bytes();
        false
    }

    /// A job has succeeded or is given up, so the next of its key may follow.
    pub fn end(&mut self, id: usize, entry: &Entry, turns: &mut Turns) {
        let Some(queue) = self.all.get_mut(id) else { return };
        queue.notes.forget(entry);
        if let Some(key) = queue.backlog.lines.as_mut().and_then(|lines| lines.end(entry)) {
            self.ended.push((entry.generation, key));
            self.advance(id, key, entry.generation, turns);
        }
    }

    pub fn advance(&mut self, id: usize, key: KeyHash, generation: Generation, turns: &mut Turns) {
        if let Some((entry, retry)) = self.all[id].backlog.advance(key, generation) {
            self.jobs -= 1;
            self.bytes -= entry.bytes();
            self.push(id, entry, retry, turns);
        }
    }

    /// Takes the job that the queue starts next.
    pub fn pop(&mut self, id: usize) -> Option<Entry> {
        let queue = &mut self.all[id];
        let entry = queue.backlog.pop(queue.permit.is_some())?;
        self.jobs -= 1;
        self.bytes -= entry.bytes();
        Some(entry)
    }

    /// Takes the jobs that go in one batch with the one that `pop` has given.
    pub fn pop_companions(&mut self, id: usize, first: &Entry, now: Timestamp) -> Vec<Entry> {
        let Queue { batching: Some(batching), backlog, notes, .. } = &mut self.all[id] else { return Vec::new() };
        let companions = batching.take(first, backlog, notes, now);
        self.jobs -= companions.len();
        self.bytes -= backlog::bytes(&companions);
        companions
    }

    /// Sends away the jobs that `pick` takes from the queue's backlog, and returns their number.
    pub fn dismiss(&mut self, id: usize, exit: Exit, pick: impl FnOnce(&mut Backlog) -> Vec<Entry>) -> usize {
        let entries = pick(&mut self.all[id].backlog);
        let count = entries.len();
        self.jobs -= count;
        self.bytes -= backlog::bytes(&entries);
        self.departures.push(exit, id, entries);
        count
    }
}

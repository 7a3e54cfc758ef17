//! Every queue and destination, and the count of the jobs that wait in them.

use centrifuge_schemas::{Destination, QueueKey, Selector, Timestamp};
use foldhash::HashMap;
use slab::Slab;

use super::backlog::{self, Backlog, Entry, RetryAt};
use super::departures::{Departures, Exit};
use super::destination::DestinationState;
use super::groups::Sources;
use super::queue::Queue;
use super::turns::{Turn, Turns};

#[derive(Debug, Default)]
pub struct Queues {
    pub all: Slab<Queue>,
    index: HashMap<QueueKey, usize>,
    pub destinations: Slab<DestinationState>,
    pub destination_index: HashMap<Destination, usize>,
    sources: Sources,
    /// Jobs enter and leave backlogs only through this type, which keeps these two true.
    pub jobs: usize,
    pub bytes: u64,
    pub departures: Departures,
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

    /// Adds a queue that does not exist, and its destination if that is new too.
    pub fn add(&mut self, key: &QueueKey, turns: &mut Turns, now: Timestamp) -> usize {
        let entry = self.destination_index.entry(key.destination.clone());
        // Tens of thousands of queues share one copy of their destination's name.
        let key = QueueKey { source: key.source.clone(), destination: entry.key().clone() };
        let destination = *entry.or_insert_with(|| self.destinations.insert(DestinationState::default()));
        self.destinations[destination].queues += 1;
        let group = self.sources.join(&key, destination, self.destinations[destination].queues);
        let id = self.all.insert(Queue::new(key.clone(), destination, group, now));
        self.index.insert(key, id);
        turns.add(id, group);
        id
    }

    /// The queue must be empty.
    pub fn forget(&mut self, id: usize) {
        let queue = self.all.remove(id);
        self.index.remove(&queue.key);
        self.sources.leave(&queue.key);
        let destination = &mut self.destinations[queue.destination];
        destination.queues -= 1;
        destination.hanging_queues -= u32::from(queue.hang.hanging);
    }

    pub fn forget_unused_destinations(&mut self, now: Timestamp) {
        self.destinations.retain(|_, destination| !destination.can_be_forgotten(now));
        self.destination_index.retain(|_, id| self.destinations.contains(*id));
    }

    pub fn push(&mut self, id: usize, entry: Entry, retry: Option<RetryAt>, turns: &mut Turns) {
        if self.departures.is_forgotten(entry.generation) {
            return self.departures.push(Exit::Forgotten, vec![entry]);
        }
        self.all[id].backlog.push(entry, retry);
        self.jobs += 1;
        self.bytes += entry.bytes();
        turns.wake(Turn::Queue(id));
    }

    /// Takes the job that the queue starts next.
    pub fn pop(&mut self, id: usize) -> Option<Entry> {
        let queue = &mut self.all[id];
        let entry = queue.backlog.pop(queue.permit.is_some())?;
        self.jobs -= 1;
        self.bytes -= entry.bytes();
        Some(entry)
    }

    /// Sends away the jobs that `pick` takes from the queue's backlog, and returns their number.
    pub fn dismiss(&mut self, id: usize, exit: Exit, pick: impl FnOnce(&mut Backlog) -> Vec<Entry>) -> usize {
        let entries = pick(&mut self.all[id].backlog);
        let count = entries.len();
        self.jobs -= count;
        self.bytes -= backlog::bytes(&entries);
        self.departures.push(exit, entries);
        count
    }
}

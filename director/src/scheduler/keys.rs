//! The lines of all queues' order keys, as the engine needs them when order slots change hands.

use std::collections::BTreeSet;

use centrifuge_schemas::QueueKey;
use centrifuge_schemas::control::EarlierJob;
use centrifuge_schemas::order::{KeyHash, Rank, Slot};

use super::entry::Generation;
use super::queues::Queues;
use super::turns::Turns;

pub struct Keys<'a> {
    pub(super) queues: &'a mut Queues,
    pub(super) turns: &'a mut Turns,
}

impl Keys<'_> {
    /// The keys that have unfinished jobs in a JobDB, but for those of some slots. With repeats, and in no order.
    pub fn live(&self, generation: Generation, except: &BTreeSet<Slot>) -> Vec<KeyHash> {
        let mut keys = Vec::new();
        for (_, queue) in &self.queues.all {
            if let Some(lines) = queue.backlog.lines.as_ref().filter(|_| !except.contains(&Slot::of(&queue.key))) {
                keys.extend(lines.keys(generation));
            }
        }
        keys
    }

    /// The keys of a JobDB's jobs that have ended since the last call.
    pub fn take_ended(&mut self, generation: Generation) -> Vec<KeyHash> {
        self.queues.ended.extract_if(.., |(of, _)| *of == generation).map(|(_, key)| key).collect()
    }

    /// Lets the jobs of keys that are no longer blocked have their turns. Returns the slots that still have some.
    pub fn unblock(&mut self, generation: Generation, is_blocked: impl Fn(KeyHash) -> bool) -> BTreeSet<Slot> {
        let (mut slots, mut freed) = (BTreeSet::new(), Vec::new());
        for (id, queue) in &mut self.queues.all {
            let Some(lines) = &mut queue.backlog.lines else { continue };
            let (keys, still_blocked) = lines.unblock(generation, &is_blocked);
            freed.extend(keys.into_iter().map(|key| (id, key)));
            slots.extend(still_blocked.map(KeyHash::slot));
        }
        freed.into_iter().for_each(|(id, key)| self.queues.advance(id, key, generation, self.turns));
        slots
    }

    /// The generation's JobDB has been let go.
    pub fn forget(&mut self, generation: Generation) {
        self.take_ended(generation);
        for (_, queue) in &mut self.queues.all {
            queue.backlog.lines.take_if(|lines| {
                lines.forget(generation);
                lines.is_empty()
            });
        }
    }

    pub fn earlier_job(&self, queue: &QueueKey, rank: Rank, generations: &[Generation]) -> EarlierJob {
        let lines = self.queues.find(queue).and_then(|id| self.queues.all[id].backlog.lines.as_ref());
        lines.map(|lines| lines.earlier_job(rank, generations)).unwrap_or_default()
    }
}

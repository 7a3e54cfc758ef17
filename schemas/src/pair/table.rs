//! Every source's pairs and erasure, in memory.

use std::collections::HashMap;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::LoadedPair;
use crate::{Destination, Job, JobId, Name, QueueKey, Timestamp};

#[derive(Clone, Debug)]
pub enum SourceChange {
    Pair(Arc<LoadedPair>),
    /// The source and the name of a pair that the catalog no longer has, not even as removed.
    NoPair(Name, Name),
    /// The source's jobs from before that time are erased. It is `NEVER` while the erasure runs.
    Erased(Name, Timestamp),
}

#[derive(Debug, Default)]
pub struct SourceTable {
    /// Each source's are sorted by name.
    pairs: HashMap<Name, Vec<Arc<LoadedPair>>>,
    erased: HashMap<Name, Timestamp>,
}

impl SourceTable {
    pub fn apply(&mut self, change: SourceChange) {
        match change {
            SourceChange::Pair(loaded) => {
                let pairs = self.pairs.entry(loaded.pair.source.clone()).or_default();
                match pairs.binary_search_by(|other| other.pair.name.cmp(&loaded.pair.name)) {
                    Ok(place) => pairs[place] = loaded,
                    Err(place) => pairs.insert(place, loaded),
                }
            }
            SourceChange::NoPair(source, name) => {
                let Some(pairs) = self.pairs.get_mut(&source) else { return };
                pairs.retain(|other| other.pair.name != name);
                if pairs.is_empty() {
                    self.pairs.remove(&source);
                }
            }
            SourceChange::Erased(source, before) => _ = self.erased.insert(source, before),
        }
    }

    /// The changes that make an empty table like this one.
    pub fn changes(&self) -> Vec<SourceChange> {
        let erased = self.erased.iter().map(|(source, before)| SourceChange::Erased(source.clone(), *before));
        self.pairs.values().flatten().cloned().map(SourceChange::Pair).chain(erased).collect()
    }

    /// In no order. Their pairs include the removed ones.
    pub fn sources(&self) -> impl Iterator<Item = (&Name, &[Arc<LoadedPair>])> {
        self.pairs.iter().map(|(source, pairs)| (source, &pairs[..]))
    }

    fn pairs_of(&self, source: &str) -> &[Arc<LoadedPair>] {
        self.pairs.get(source).map_or(&[], Vec::as_slice)
    }

    /// It may be a removed one.
    pub fn pair(&self, queue: &QueueKey) -> Option<&Arc<LoadedPair>> {
        let Destination::Named(name) = &queue.destination else { return None };
        let pairs = self.pairs_of(&queue.source);
        pairs.binary_search_by(|other| other.pair.name.cmp(name)).ok().map(|place| &pairs[place])
    }

    pub fn is_being_erased(&self, source: &str) -> bool {
        self.erased.get(source) == Some(&Timestamp::NEVER)
    }

    /// An id has its record's time, so a record that is read again after the erasure stays erased.
    pub fn is_erased(&self, job: &Job) -> bool {
        self.erased.get(&job.queue.source).is_some_and(|before| job.replay_of.unwrap_or(job.id).time() < *before)
    }

    /// One job for each pair that wants the event. None, if it is unmatched.
    pub fn fan_out<'a>(&'a self, event: &'a Job) -> impl Iterator<Item = Job> + 'a {
        let wants = |loaded: &&Arc<LoadedPair>| event.event_type.as_ref().is_some_and(|kind| loaded.pair.wants(kind));
        self.pairs_of(&event.queue.source).iter().filter(wants).map(|loaded| Job {
            id: id_for(event.id, &loaded.pair.name),
            queue: loaded.pair.queue(),
            // The same at every pair, so that a search for it finds all that became of the event.
            idempotency_key: Some(event.key()),
            // Each is the first of its own replays.
            replay_of: None,
            ..event.clone()
        })
    }
}

/// It keeps the start of the event's id, which has its time and its place in Kafka.
fn id_for(event: JobId, destination: &str) -> JobId {
    event.with_digest(xxh3_64_with_seed(destination.as_bytes(), xxh3_64_with_seed(event.as_bytes(), 0)))
}

//! Rendezvous hashing: the Director that a queue's jobs go to, and the one that should hold an order slot. Every
//! release must choose alike.

use centrifuge_schemas::QueueKey;
use centrifuge_schemas::order::Slot;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub fn home<'a, T>(queue: &QueueKey, directors: &'a [T], id: impl Fn(&T) -> &str) -> Option<&'a T> {
    if let [only] = directors {
        return Some(only);
    }
    let seed = queue.digest();
    directors.iter().max_by_key(|director| xxh3_64_with_seed(id(director).as_bytes(), seed))
}

/// The Director with the highest is the slot's home.
pub fn slot_weight(slot: Slot, director: &str) -> u64 {
    xxh3_64_with_seed(director.as_bytes(), slot.0.into())
}

//! What happens to the fleet, in which order.

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use crate::{Role, Service};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// `kill -9`, and a restart soon after.
    Kill(Role),
    /// SIGSTOP for longer than a Consul session lasts.
    Freeze(Role),
    FreezeInTransaction,
    Restart(Service),
    /// MySQL's replica becomes the primary, and the former primary stays up, read-only.
    SwitchOver,
    /// MySQL's disk has no room for a while.
    FillDisk,
    /// Consul comes back without its data.
    WipeConsul,
    /// Kafka forgets the consumer group, while no ingest runs.
    LoseOffsets,
    /// Starts processes of a role, or sends them SIGTERM, until there are this many.
    Scale(Role, usize),
}

impl Event {
    pub fn is_fault(self) -> bool {
        !matches!(self, Self::Scale(..))
    }
}

/// The first fifteen are one of each kind. A short run takes only those, with the freezes first, since they last longest.
const DECK: [Event; 25] = [
    Event::FreezeInTransaction,
    Event::Freeze(Role::Manager),
    Event::Freeze(Role::Director),
    Event::Kill(Role::Director),
    Event::Kill(Role::Ingest),
    Event::Kill(Role::Manager),
    Event::Restart(Service::Mysql),
    Event::Restart(Service::Kafka),
    Event::Restart(Service::Consul),
    Event::Restart(Service::Minio),
    Event::Restart(Service::ConsulAgent),
    Event::SwitchOver,
    Event::FillDisk,
    Event::WipeConsul,
    Event::LoseOffsets,
    Event::Kill(Role::Director),
    Event::Kill(Role::Director),
    Event::Kill(Role::Director),
    Event::Kill(Role::Director),
    Event::Kill(Role::Director),
    Event::Kill(Role::Ingest),
    Event::Kill(Role::Ingest),
    Event::Kill(Role::Manager),
    Event::Kill(Role::Manager),
    Event::Kill(Role::Manager),
];
const KINDS: usize = 15;
const FREEZES: usize = 3;
const DIRECTORS: [usize; 4] = [1, 4, 1, 3];

/// At least `faults` faults. Among each deck of them, the Directors go to one, to four, and back.
pub fn with_faults(seed: u64, faults: usize) -> Vec<Event> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let (size, in_place) = if faults <= KINDS { (KINDS, FREEZES) } else { (DECK.len(), 0) };
    let mut events = Vec::new();
    for _ in 0..faults.div_ceil(size) {
        let mut deck = DECK[..size].to_vec();
        deck[in_place..].shuffle(&mut random);
        for (hand, directors) in deck.chunks(size.div_ceil(DIRECTORS.len())).zip(DIRECTORS) {
            events.extend(hand);
            events.push(Event::Scale(Role::Director, directors));
        }
    }
    events
}

/// Scaling and rebalances only.
pub fn without_faults() -> Vec<Event> {
    let steps = DIRECTORS.into_iter().zip([3, 1, 3, 2]);
    steps
        .flat_map(|(directors, ingests)| [Event::Scale(Role::Director, directors), Event::Scale(Role::Ingest, ingests)])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_gives_one_schedule_with_every_kind_of_fault() {
        for faults in [1, 100] {
            let events = with_faults(7, faults);
            assert_eq!(events, with_faults(7, faults));
            assert_ne!(events, with_faults(8, faults));
            assert!(events.iter().filter(|event| event.is_fault()).count() >= faults);
            assert!(DECK.iter().all(|kind| events.contains(kind)));
            assert!(events.contains(&Event::Scale(Role::Director, 4)));
        }
    }
}

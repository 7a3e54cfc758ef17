//! Which pairs there are, and which of them each job is for, as functions of their numbers.

use crate::traffic::Address;
use crate::{Queue, Traffic};

/// The sources are spread over this many origins, each with destinations of its own names.
pub const ORIGINS: u64 = 20;
/// Sets these sources apart from those of other traffic in the same cluster.
pub const SOURCE_PREFIX: &str = "tenant";
/// A prime above any number of pairs, so each lap of jobs visits every pair once, with the kinds mixed.
const STRIDE: u64 = 1_000_003;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A source's own URL, for its orders.
    Orders,
    /// A source's own URL, for its invoices.
    Invoices,
    /// A shared destination, which jobs name.
    Partner,
    /// A source's own URL, which gets a copy of each of its events.
    Mirror,
}

impl Kind {
    /// A pair's `types`; none for a shared destination.
    pub fn types(self) -> Option<&'static str> {
        match self {
            Self::Orders => Some("order.*"),
            Self::Invoices => Some("invoice.sent"),
            Self::Partner => None,
            Self::Mirror => Some("*"),
        }
    }

    fn event_type(self) -> Option<&'static str> {
        match self {
            Self::Orders => Some("order.paid"),
            Self::Invoices => Some("invoice.sent"),
            Self::Partner | Self::Mirror => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Orders => "orders",
            Self::Invoices => "invoices",
            Self::Partner => "partner",
            Self::Mirror => "mirror",
        }
    }

    pub fn destination(self, origin: u64) -> String {
        format!("{}{origin}", self.name())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Pair {
    pub number: u64,
    pub source: u64,
    pub kind: Kind,
}

impl Pair {
    pub fn origin(self) -> u64 {
        self.source % ORIGINS
    }

    pub fn queue(self) -> Queue {
        Queue::new(format!("{SOURCE_PREFIX}{}", self.source), self.kind.destination(self.origin()))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub sources: u64,
    /// How many pairs the jobs take turns at. Every source gets one of the first kind, then of the second, and so on.
    pub addressed: u64,
    pub kinds: &'static [Kind],
    /// Whether each source also has a [`Kind::Mirror`], so that its events become two jobs each.
    pub mirrored: bool,
    /// For comparison: the same queues on destinations in the config file, and no pair in the catalog.
    pub configured: bool,
}

impl Layout {
    pub const fn new(sources: u64, addressed: u64, kinds: &'static [Kind]) -> Self {
        Self { sources, addressed, kinds, mirrored: false, configured: false }
    }

    /// Each source has its own URL, a mirror, and a pair over a shared destination.
    pub const fn mirrored(sources: u64) -> Self {
        Self { mirrored: true, ..Self::new(sources, 2 * sources, &[Kind::Orders, Kind::Partner]) }
    }

    pub fn pairs(self) -> u64 {
        self.addressed + if self.mirrored { self.sources } else { 0 }
    }

    pub fn pair(self, number: u64) -> Pair {
        match number.checked_sub(self.addressed) {
            Some(source) => Pair { number, source, kind: Kind::Mirror },
            None => Pair { number, source: number % self.sources, kind: self.kinds[(number / self.sources) as usize] },
        }
    }

    pub fn pair_of(self, job: u64) -> Pair {
        self.pair(job % self.addressed * STRIDE % self.addressed)
    }

    /// The pair that gets a copy of `job`, if any does.
    pub fn mirror_of(self, job: u64) -> Option<Pair> {
        let pair = self.pair_of(job);
        (self.mirrored && pair.kind.event_type().is_some()).then(|| self.pair(self.addressed + pair.source))
    }

    pub fn traffic(self) -> Traffic {
        let address_of = move |job| match self.pair_of(job).kind.event_type() {
            None => Address::Destination,
            // With the type, its requests have the same headers as an event's.
            Some(kind) if self.configured => Address::DestinationAndType(kind),
            Some(kind) => Address::Type(kind),
        };
        Traffic::new(500, move |job| self.pair_of(job).queue()).addressed(address_of)
    }
}

#[cfg(test)]
mod tests {
    use foldhash::HashSet;

    use super::*;

    #[test]
    fn a_lap_of_jobs_visits_every_queue() {
        let layout = Layout::new(42_000, 88_000, &[Kind::Orders, Kind::Partner, Kind::Invoices]);
        let queues = (0..88_000).map(|job| layout.pair_of(job).queue());
        let queues: HashSet<_> = queues.map(|queue| (queue.source, queue.destination)).collect();
        let sources: HashSet<_> = queues.iter().map(|(source, _)| source).collect();
        assert_eq!((sources.len(), queues.len()), (42_000, 88_000));
    }
}

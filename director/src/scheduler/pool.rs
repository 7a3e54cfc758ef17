//! The attempts that are open, and the slots and bytes that they share.

use std::collections::VecDeque;
use std::time::Duration;

use centrifuge_schemas::{Name, Timestamp};
use foldhash::HashMap;
use slab::Slab;

use super::backlog::Entry;
use super::least::Least;
use super::queue::Queue;
use super::target::Lane;

/// An attempt is young for this long. Few may be young at once, which keeps the Director from starting work faster
/// than it finishes it, while an endpoint that is slow uses up nothing that others need.
const YOUNG: Duration = Duration::from_millis(25);
/// While all replies come from endpoints that outlast `YOUNG` anyway, it would only cap their rate.
const BRIEFLY_YOUNG: Duration = Duration::from_millis(10);
/// The fewest replies in a [`Period`].
const LATE_REPLIES: u32 = 16;
/// The longest that a [`Period`] waits for a prompt reply. Behind a real bottleneck, attempts pile up for two periods.
const PAUSE: Duration = Duration::from_millis(50);
/// An attempt that is open for this long makes its queue suspect.
pub const OVERDUE: Duration = Duration::from_secs(1);
/// Larger jobs may not take the last of the pool's bytes: a few of them that hang would stop everyone.
pub const LARGE: u32 = 16 << 10;

/// Parts of the pool are given in these.
const SIXTEENTHS: usize = 16;
const SUSPECTS: usize = 8;
/// What is left above this is for the small jobs of healthy queues that have no attempt open.
const SPARE: usize = 12;
const LARGE_OF_SOURCE: usize = 4;
/// Leaves room under `SPARE` for another group's job of the largest size.
const LARGE_OF_GROUP: usize = 9;
/// Below `SUSPECTS`, as these become suspects' attempts if they hang.
const UNTRIED_OF_GROUP: usize = 6;
/// Beyond this, a group's queues get one attempt each. It is below `SPARE`, so other groups' queues still get more.
const SPARE_OF_GROUP: usize = 10;
/// The quarter above `SPARE_OF_GROUP` does for a group's healthy queues what the pool's last quarter does for all.
const ALL_OF_GROUP: usize = 14;
/// Slots that a group holds beyond this do not count towards `SPARE`.
const COUNTED_OF_GROUP: usize = 11;

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub slots: usize,
    pub bytes: u64,
    pub window: usize,
    /// Waiting jobs, beyond which some go to the archive.
    pub jobs: usize,
}

/// Names one open attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    slot: usize,
    serial: u64,
}

#[derive(Debug)]
pub struct Flight {
    pub queue: usize,
    pub entry: Entry,
    pub started: Timestamp,
    /// The budget that paid for a retry.
    pub lane: Option<Lane>,
    /// It counts against the suspects' half.
    pub suspect: bool,
    pub overdue: bool,
    pub cancelled: bool,
    untried: bool,
    young: bool,
    serial: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    slots: usize,
    bytes: u64,
}

impl Usage {
    fn add(&mut self, size: u32) {
        self.slots += 1;
        self.bytes += u64::from(size);
    }

    fn remove(&mut self, size: u32) {
        self.slots -= 1;
        self.bytes -= u64::from(size);
    }

    fn is_below(self, capacity: &Capacity, part: usize) -> bool {
        self.slots * SIXTEENTHS < capacity.slots * part
            && self.bytes * (SIXTEENTHS as u64) < capacity.bytes * part as u64
    }
}

/// What one group of queues holds of the pool.
#[derive(Debug, Default)]
pub struct Share {
    /// This and `untried` leave out the bytes of large jobs.
    all: Usage,
    untried: Usage,
    large_bytes: u64,
}

impl Share {
    fn add(&mut self, flight: &Flight) {
        let small = self.count_large(&flight.entry, 1);
        self.all.add(small);
        if flight.untried {
            self.untried.add(small);
        }
    }

    fn remove(&mut self, flight: &Flight) {
        let small = self.count_large(&flight.entry, -1);
        self.all.remove(small);
        if flight.untried {
            self.untried.remove(small);
        }
    }

    /// Returns the bytes that are left to count.
    fn count_large(&mut self, entry: &Entry, sign: i64) -> u32 {
        if entry.size <= LARGE {
            return entry.size;
        }
        self.large_bytes = self.large_bytes.saturating_add_signed(sign * i64::from(entry.size));
        0
    }
}

/// When every reply in a period was late, everything is queueing, and attempts stay young for longer.
#[derive(Debug)]
struct Period {
    number: i64,
    began: Timestamp,
    replies: u32,
}

impl Period {
    /// Counts a reply, and returns the number of its period. Any pause of the process makes a burst of a slow
    /// endpoint's replies late, so a period also lasts half of a round trip, up to [`PAUSE`].
    fn count(&mut self, quickest: Duration, now: Timestamp) -> i64 {
        self.replies += 1;
        if self.replies >= LATE_REPLIES && now.since(self.began) >= (quickest / 2).min(PAUSE) {
            *self = Self { number: self.number + 1, began: now, replies: 0 };
        }
        self.number
    }
}

#[derive(Debug)]
pub struct Pool {
    pub capacity: Capacity,
    pub flights: Slab<Flight>,
    all: Usage,
    suspects: Usage,
    /// Slots beyond `COUNTED_OF_GROUP`.
    uncounted: usize,
    /// The bytes of large jobs, by source.
    large: HashMap<Name, u64>,
    young: usize,
    /// How long attempts stay young, by the reply at this time.
    youth: (Duration, Timestamp),
    lateness: Least,
    period: Period,
    /// In order of their start; those that have ended are skipped when they come up.
    growing_up: VecDeque<(Timestamp, Ticket)>,
    growing_old: VecDeque<(Timestamp, Ticket)>,
    serial: u64,
}

impl Pool {
    pub fn new(capacity: Capacity) -> Self {
        Self {
            capacity,
            flights: Slab::new(),
            all: Usage::default(),
            suspects: Usage::default(),
            uncounted: 0,
            large: HashMap::default(),
            young: 0,
            youth: (YOUNG, Timestamp::ZERO),
            lateness: Least::default(),
            period: Period { number: 0, began: Timestamp::ZERO, replies: 0 },
            growing_up: VecDeque::new(),
            growing_old: VecDeque::new(),
            serial: 0,
        }
    }

    pub fn has_room(&self) -> bool {
        self.young < self.capacity.window && self.all.is_below(&self.capacity, SIXTEENTHS)
    }

    pub fn has_room_for_suspects(&self) -> bool {
        self.suspects.is_below(&self.capacity, SUSPECTS)
    }

    pub fn has_room_to_spare(&self) -> bool {
        self.all.is_below(&self.capacity, SPARE)
    }

    /// For a queue that has no attempt open.
    pub fn has_room_for_first(&self, queue: &Queue, share: &Share) -> bool {
        share.all.is_below(&self.capacity, ALL_OF_GROUP)
            && (!queue.is_untried() || share.untried.is_below(&self.capacity, UNTRIED_OF_GROUP))
    }

    /// No queue gets more than half of the slots.
    pub fn has_room_for_another(&self, in_flight: u32, share: &Share) -> bool {
        in_flight as usize * 2 < self.capacity.slots
            && share.all.is_below(&self.capacity, SPARE_OF_GROUP)
            && Usage { slots: self.all.slots - self.uncounted, ..self.all }.is_below(&self.capacity, SPARE)
    }

    /// Neither a source nor a group can take all the bytes that large jobs have, however many queues it has.
    pub fn has_room_for_large(&self, source: &Name, share: &Share, size: u32) -> bool {
        let fits = |used: u64, part: usize| {
            used == 0 || (used + u64::from(size)) * SIXTEENTHS as u64 <= self.capacity.bytes * part as u64
        };
        fits(self.all.bytes, SPARE)
            && fits(share.large_bytes, LARGE_OF_GROUP)
            && fits(self.large.get(source).copied().unwrap_or(0), LARGE_OF_SOURCE)
    }

    fn is_uncounted(&self, share: &Share) -> bool {
        share.all.slots * SIXTEENTHS > self.capacity.slots * COUNTED_OF_GROUP
    }

    pub fn count_large(&mut self, source: &Name, bytes: i64) {
        let used = self.large.entry(source.clone()).or_default();
        *used = used.saturating_add_signed(bytes);
        if *used == 0 {
            self.large.remove(source);
        }
    }

    /// `queue`, whose number is `id`, does not count the attempt yet.
    pub fn open(
        &mut self,
        (id, queue): (usize, &Queue),
        share: &mut Share,
        entry: Entry,
        lane: Option<Lane>,
        now: Timestamp,
    ) -> Ticket {
        self.serial += 1;
        self.young += 1;
        self.all.add(entry.size);
        if queue.suspect {
            self.suspects.add(entry.size);
        }
        let flight = Flight {
            queue: id,
            entry,
            started: now,
            lane,
            suspect: queue.suspect,
            overdue: false,
            cancelled: false,
            untried: queue.is_untried(),
            young: true,
            serial: self.serial,
        };
        share.add(&flight);
        self.uncounted += usize::from(self.is_uncounted(share));
        let ticket = Ticket { slot: self.flights.insert(flight), serial: self.serial };
        self.growing_up.push_back((now, ticket));
        ticket
    }

    pub fn get(&self, ticket: Ticket) -> Option<&Flight> {
        self.flights.get(ticket.slot).filter(|flight| flight.serial == ticket.serial)
    }

    pub fn close(&mut self, ticket: Ticket, share: &mut Share) -> Option<Flight> {
        self.get(ticket)?;
        let flight = self.flights.remove(ticket.slot);
        self.young -= usize::from(flight.young);
        self.uncounted -= usize::from(self.is_uncounted(share));
        share.remove(&flight);
        self.all.remove(flight.entry.size);
        if flight.suspect {
            self.suspects.remove(flight.entry.size);
        }
        Some(flight)
    }

    /// Notes how much later a reply came than its destination's quickest. One prompt reply shows that the Director
    /// keeps up, so no slow endpoint can hold back the others by this.
    pub fn replied(&mut self, took: Duration, quickest: Duration, now: Timestamp) {
        let late = self.lateness.add(took - quickest, self.period.count(quickest, now));
        // What a shorter youth does shows a round trip later, so it shrinks no faster than that.
        let took = took.max(Duration::from_micros(100));
        let round_trips = now.since(self.youth.1).div_duration_f64(took);
        let faded = self.youth.0.mul_f64((-round_trips / 2.0).exp());
        // Where queueing is most of a reply's time, attempts must outlast it well. Where it is a small part, as much
        // would leave the cores half idle.
        let needed = late.mul_f64(1.0 + late.div_duration_f64(took).min(1.0));
        let least = if quickest > YOUNG { BRIEFLY_YOUNG } else { YOUNG };
        self.youth = (needed.max(faded).clamp(least, OVERDUE), now);
    }

    /// Ages the open attempts. Each call names the queue of one more that has become overdue, and whether that attempt
    /// has only now begun to count as a suspect's.
    pub fn age(&mut self, now: Timestamp) -> Option<(usize, bool)> {
        if now.since(self.youth.1) > OVERDUE {
            self.youth.0 = YOUNG;
        }
        while let Some(&(started, ticket)) = self.growing_up.front() {
            if self.get(ticket).is_some() {
                if started + self.youth.0 > now {
                    break;
                }
                self.flights[ticket.slot].young = false;
                self.young -= 1;
                self.growing_old.push_back((started, ticket));
            }
            self.growing_up.pop_front();
        }
        while let Some(&(started, ticket)) = self.growing_old.front() {
            let open = self.get(ticket).is_some();
            if open && started + OVERDUE > now {
                break;
            }
            self.growing_old.pop_front();
            if open {
                let flight = &mut self.flights[ticket.slot];
                flight.overdue = true;
                let newly = !std::mem::replace(&mut flight.suspect, true);
                if newly {
                    self.suspects.add(flight.entry.size);
                }
                return Some((flight.queue, newly));
            }
        }
        None
    }

    /// When ageing next makes room. Becoming overdue needs no deadline: it is noticed before the next start.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.growing_up
            .front()
            .filter(|_| self.young >= self.capacity.window)
            .map(|(started, _)| *started + self.youth.0)
    }
}

//! What comes from outside and may change at any time: settings, pairs, pauses, and this Director's part of the limits.
//! This copies them onto queues and destinations, so that no turn has to look them up.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use centrifuge_cluster::sources::Update;
use centrifuge_schemas::control::{Demand, DestinationDemand, QueueDemand, Wait};
use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::{Destination, QueueKey, Selector, Target, Timestamp};

use super::batching::Batching;
use super::departures::Exit;
use super::destination::DestinationState;
use super::pairs::{Pairs, Standing, is_mended};
use super::queue::Queue;
use super::queues::Queues;
use super::rate::TokenBucket;
use super::shares::LimitShares;
use super::tuning::Tuning;
use super::turns::{Resource, Turn, Turns};
use crate::clock::Offset;

pub struct Rules {
    pub settings: Arc<Settings>,
    pub shares: LimitShares,
    pub pairs: Pairs,
    pauses: HashSet<Selector>,
    /// Queues that are to change between a shared destination and their own, once they are idle.
    misplaced: BTreeSet<usize>,
}

impl Rules {
    pub fn new(director: String, settings: Arc<Settings>) -> Self {
        Self {
            settings,
            shares: LimitShares::new(director),
            pairs: Pairs::default(),
            pauses: HashSet::new(),
            misplaced: BTreeSet::new(),
        }
    }

    pub fn set_pauses(&mut self, pauses: Vec<Selector>, queues: &mut Queues, turns: &mut Turns) {
        let before = std::mem::replace(&mut self.pauses, pauses.into_iter().collect());
        let changed: Vec<&Selector> = before.symmetric_difference(&self.pauses).collect();
        for (id, queue) in queues.all.iter_mut().take_while(|_| !changed.is_empty()) {
            if changed.len() > Tuning::FEW_PAUSES || changed.iter().any(|pause| pause.matches(&queue.key)) {
                queue.paused = self.is_paused(&queue.key);
                queue.wake(id, turns);
            }
        }
    }

    pub fn add_queue(&mut self, key: &QueueKey, queues: &mut Queues, turns: &mut Turns, now: Timestamp) -> usize {
        let id = queues.add(key, self.pairs.standing(key, &self.settings).own, turns, now);
        queues.all[id].paused = self.is_paused(key);
        self.apply_to_queue(id, queues, turns, now);
        id
    }

    /// A changed pair touches its own queue, and no other.
    pub fn update_pairs(
        &mut self,
        update: Update,
        offset: Offset,
        queues: &mut Queues,
        turns: &mut Turns,
        now: Timestamp,
    ) {
        for id in self.pairs.update(update, offset, queues) {
            self.apply_to_queue(id, queues, turns, now);
        }
    }

    pub fn place_queues(&mut self, queues: &mut Queues, turns: &mut Turns, now: Timestamp) {
        for id in std::mem::take(&mut self.misplaced) {
            if queues.all.contains(id) {
                self.apply_to_queue(id, queues, turns, now);
            }
        }
    }

    fn apply_to_queue(&mut self, id: usize, queues: &mut Queues, turns: &mut Turns, now: Timestamp) {
        let Standing { pair, own, unusable, closed } = self.pairs.standing(&queues.all[id].key, &self.settings);
        let is_placed = queues.set_own(id, own, turns);
        self.misplaced.extend((!is_placed).then_some(id));
        let (queue, destination) = queues.with_destination(id);
        if !queue.own && destination.queues == 1 {
            self.limit_destination(&queue.key.destination, destination, now);
        }
        // At an erasure's start and end, so that the sweep forgets the queue.
        if [queue.closed, closed].iter().flatten().any(|(exit, _)| *exit == Exit::Erased) {
            (queue.last_error, queue.active_at) = (None, Timestamp::ZERO);
        }
        // Whatever else a queue can wait for has a line that wakes it.
        let mut is_freed = queue.unusable.is_some() || queue.rate_limit.is_some() || queue.slots.is_some();
        if is_mended(queue.pair.as_deref(), pair.as_deref()) {
            queue.backlog.bring_forward(now);
            is_freed = true;
        }
        (queue.pair, queue.closed, queue.unusable) = (pair, closed, unusable.or((!is_placed).then_some(Wait::Catalog)));
        self.limit_queue(queue, now);
        let batch = self.target(queue).batch().cloned();
        if queue.batching.as_ref().map(|batching| &batching.settings) != batch.as_ref() {
            (queue.batching, is_freed) = (batch.map(|batch| Batching::new(batch).into()), true);
        }
        // A queue that has a turn coming cannot be moved.
        if is_freed && is_placed {
            queue.wake(id, turns);
        }
        if let Some((exit, until)) = closed {
            queues.dismiss(id, exit, |backlog| backlog.extract(|entry| entry.created_at <= until));
        }
    }

    /// Applies a change to all destinations and, as that takes much longer, only if need be `to_queues`.
    pub fn apply(&mut self, to_queues: bool, queues: &mut Queues, turns: &mut Turns, now: Timestamp) {
        for (name, &id) in &queues.destination_index {
            self.limit_destination(name, &mut queues.destinations[id], now);
        }
        // Not in the index's order, which differs from run to run.
        for id in BTreeSet::from_iter(queues.destination_index.values()) {
            turns.wake(Turn::Line(Resource::Limit(*id)));
        }
        for id in if to_queues { queues.select(&Selector::default()) } else { Vec::new() } {
            self.apply_to_queue(id, queues, turns, now);
        }
    }

    /// Whether any limit must be split among Directors.
    pub fn has_limits(&self) -> bool {
        self.pairs.have_had_limits || self.settings.has_limits()
    }

    fn limit_destination(&self, name: &Destination, destination: &mut DestinationState, now: Timestamp) {
        let settings = self.settings.destination(name);
        let (rate_limit, slots) = settings.map_or((None, None), |settings| {
            let limits = &settings.limits;
            let share = self.shares.of_destination(name.name(), limits.max_concurrency.unwrap_or(0));
            (limits.rate.map(|rate| rate.0 * share.rate), limits.max_concurrency.map(|_| share.slots))
        });
        TokenBucket::configure(&mut destination.rate_limit, rate_limit, now);
        destination.slots = slots;
    }

    fn limit_queue(&self, queue: &mut Queue, now: Timestamp) {
        let (rate, slots) = self.limits_of(queue);
        let share = if rate.is_some() || slots.is_some() { self.shares.of_queue(&queue.key) } else { 0.0 };
        TokenBucket::configure(&mut queue.rate_limit, rate.map(|rate| rate * share), now);
        queue.slots = slots.map(|slots| ((f64::from(slots) * share) as u32).max(u32::from(share > 0.0)));
    }

    /// Its rate and its `max_concurrency`, over all Directors.
    fn limits_of(&self, queue: &Queue) -> (Option<f64>, Option<u32>) {
        let target = self.target(queue);
        (target.rate(&queue.key.source).map(|rate| rate.0), target.pair.and_then(|pair| pair.max_concurrency))
    }

    fn target<'a>(&'a self, queue: &'a Queue) -> Target<'a> {
        Target::new(&self.settings, &queue.key.destination, queue.pair.as_ref().and_then(|it| it.settings.as_ref()))
    }

    fn is_paused(&self, key: &QueueKey) -> bool {
        !self.pauses.is_empty()
            && Selector::covering(key).iter().chain([&Selector::default()]).any(|pause| self.pauses.contains(pause))
    }

    /// How much of each limit this Director uses and wants, by which the Manager splits them.
    pub fn demand(&self, queues: &Queues, turns: &Turns, now: Timestamp) -> Demand {
        let mut demand = Demand::default();
        for (name, settings) in &self.settings.destinations {
            let (rate_limit, max_concurrency) =
                (settings.limits.rate.map(|rate| rate.0), settings.limits.max_concurrency);
            if rate_limit.is_none() && max_concurrency.is_none() {
                continue;
            }
            let mut wanted = DestinationDemand { rate_limit, max_concurrency, ..DestinationDemand::default() };
            if let Some(&id) = queues.destination_index.get(&Destination::Named(name.clone())) {
                let destination = &queues.destinations[id];
                wanted.rate = destination.starts.rate(now);
                wanted.in_flight = destination.in_flight;
                let held = now.since(destination.held_at) < Tuning::DEMAND_MEMORY
                    || (destination.in_flight > 0 && destination.has_only_reserved_slots());
                let waiting = turns.waiting_for(Resource::Limit(id)) + turns.waiting_for(Resource::UnreservedLimit(id));
                wanted.held_queues = (waiting as u32).max(u32::from(held));
            }
            demand.destinations.insert(name.clone(), wanted);
        }
        let queues = queues.all.iter().take(if self.has_limits() { usize::MAX } else { 0 });
        let limited =
            queues.filter(|(_, queue)| (queue.rate_limit.is_some() || queue.slots.is_some()) && queue.len() > 0);
        for (_, queue) in limited.filter(|(_, queue)| self.shares.is_shared(&queue.key)) {
            // One share serves both limits, so the one that is used more speaks for it.
            let (rate, slots) = self.limits_of(queue);
            let slots = slots.map(|slots| (f64::from(slots), f64::from(queue.in_flight)));
            let uses = rate.map(|limit| (limit, queue.starts.rate(now))).into_iter().chain(slots);
            let (rate_limit, rate) = uses.max_by(|a, b| (a.1 / a.0).total_cmp(&(b.1 / b.0))).unwrap_or_default();
            let held = queue.wait == Some(Wait::RateLimit) || queue.slots.is_some_and(|slots| queue.in_flight >= slots);
            demand.queues.push((queue.key.clone(), QueueDemand { rate_limit, rate, held }));
        }
        demand
    }
}

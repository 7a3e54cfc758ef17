//! What comes from outside and may change at any time: settings, pauses, and this Director's part of the limits. This
//! copies them onto queues and destinations, so that no turn has to look them up.

use std::collections::HashSet;
use std::sync::Arc;

use centrifuge_schemas::control::{Demand, DestinationDemand, QueueDemand, Wait};
use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::{Destination, QueueKey, Selector, Timestamp};

use super::destination::DestinationState;
use super::queue::Queue;
use super::queues::Queues;
use super::rate::TokenBucket;
use super::shares::LimitShares;
use super::tuning::Tuning;
use super::turns::{Resource, Turn, Turns};

pub struct Rules {
    pub settings: Arc<Settings>,
    pub shares: LimitShares,
    pauses: HashSet<Selector>,
}

impl Rules {
    pub fn new(director: String, settings: Arc<Settings>) -> Self {
        Self { settings, shares: LimitShares::new(director), pauses: HashSet::new() }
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

    pub fn apply_to_new(&self, id: usize, queues: &mut Queues, now: Timestamp) {
        let (queue, destination) = queues.with_destination(id);
        queue.paused = self.is_paused(&queue.key);
        self.limit_queue(queue, now);
        if destination.queues == 1 {
            self.limit_destination(&queue.key.destination, destination, now);
        }
    }

    /// Applies a change to all destinations and, as that takes much longer, only if need be `to_queues`.
    pub fn apply(&self, to_queues: bool, queues: &mut Queues, turns: &mut Turns, now: Timestamp) {
        for (name, &id) in &queues.destination_index {
            self.limit_destination(name, &mut queues.destinations[id], now);
        }
        // Not in the index's order, which differs from run to run.
        queues.destinations.iter().for_each(|(id, _)| turns.wake(Turn::Line(Resource::Limit(id))));
        for (id, queue) in queues.all.iter_mut().take_while(|_| to_queues) {
            // Whatever else a queue can wait for has a line that wakes it.
            if queue.rate_limit.is_some() || queue.wait == Some(Wait::UnknownDestination) {
                queue.wake(id, turns);
            }
            self.limit_queue(queue, now);
        }
    }

    fn limit_destination(&self, name: &Destination, destination: &mut DestinationState, now: Timestamp) {
        let settings = self.settings.destination(name);
        destination.known = settings.is_some() || !name.is_named();
        let (rate_limit, slots) = settings.map_or((None, None), |settings| {
            let limits = &settings.limits;
            let share = self.shares.of_destination(name.name(), limits.max_concurrency.unwrap_or(0));
            (limits.rate.map(|rate| rate.0 * share.rate), limits.max_concurrency.map(|_| share.slots))
        });
        TokenBucket::configure(&mut destination.rate_limit, rate_limit, now);
        destination.slots = slots;
    }

    fn limit_queue(&self, queue: &mut Queue, now: Timestamp) {
        let rate_limit = self.source_limit(&queue.key).map(|rate| rate * self.shares.of_queue(&queue.key));
        TokenBucket::configure(&mut queue.rate_limit, rate_limit, now);
    }

    fn source_limit(&self, key: &QueueKey) -> Option<f64> {
        Some(self.settings.destination(&key.destination)?.limits.rate_for(&key.source)?.0)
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
        let queues = queues.all.iter().take(if self.settings.has_limits() { usize::MAX } else { 0 });
        let limited = queues.filter(|(_, queue)| queue.rate_limit.is_some() && queue.len() > 0);
        for (_, queue) in limited.filter(|(_, queue)| self.shares.is_shared(&queue.key)) {
            let rate_limit = self.source_limit(&queue.key).unwrap_or_default();
            let held = queue.wait == Some(Wait::RateLimit);
            demand.queues.push((queue.key.clone(), QueueDemand { rate_limit, rate: queue.starts.rate(now), held }));
        }
        demand
    }
}

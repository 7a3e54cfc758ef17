//! What comes from outside and may change at any time: settings, pauses, and this Director's part of the limits.

use std::sync::Arc;

use centrifuge_schemas::control::{Demand, DestinationDemand, Member, QueueDemand, Shares, Wait};
use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::{Destination, QueueKey, Selector, Timestamp};

use super::pace::Ceiling;
use super::{Scheduler, Turn};

/// Comparing a queue with this many pauses is quicker than looking up all that could cover it.
const FEW_PAUSES: usize = 16;

impl Scheduler {
    pub fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    pub fn set_settings(&mut self, settings: Arc<Settings>, now: Timestamp) {
        self.settings = settings;
        self.apply_rules(true, now);
    }

    pub fn set_pauses(&mut self, pauses: Vec<Selector>) {
        let before = std::mem::replace(&mut self.pauses, pauses.into_iter().collect());
        let changed: Vec<Selector> = before.symmetric_difference(&self.pauses).cloned().collect();
        if changed.is_empty() {
            return;
        }
        let may_change = |key: &QueueKey| changed.len() > FEW_PAUSES || changed.iter().any(|pause| pause.matches(key));
        for id in 0..self.queues.capacity() {
            if let Some(queue) = self.queues.get(id).filter(|queue| may_change(&queue.key)) {
                self.queues[id].paused = self.is_paused(&queue.key);
                self.wake(Turn::Queue(id));
            }
        }
    }

    pub fn set_members(&mut self, members: &[Member], now: Timestamp) {
        if self.split.set_members(members) {
            self.apply_rules(self.settings.has_limits(), now);
        }
    }

    pub fn propose_shares(&mut self, shares: Shares, now: Timestamp) {
        let queues_changed = self.split.propose(shares);
        self.apply_rules(queues_changed && self.settings.has_limits(), now);
    }

    /// False if no such shares were proposed.
    pub fn confirm_shares(&mut self, epoch: u64, now: Timestamp) -> bool {
        let Some(queues_changed) = self.split.confirm(epoch) else { return false };
        self.apply_rules(queues_changed && self.settings.has_limits(), now);
        true
    }

    pub fn has_share(&self) -> bool {
        self.split.is_from_manager()
    }

    /// Whether it has a part of the limits, or needs none.
    pub fn can_deliver(&self) -> bool {
        self.split.has_part() || !self.settings.has_limits()
    }

    pub fn demand(&self, now: Timestamp) -> Demand {
        let mut demand = Demand::default();
        for (name, settings) in &self.settings.destinations {
            let (rate_limit, max_concurrency) =
                (settings.limits.rate.map(|rate| rate.0), settings.limits.max_concurrency);
            if rate_limit.is_none() && max_concurrency.is_none() {
                continue;
            }
            let mut wanted = DestinationDemand { rate_limit, max_concurrency, ..DestinationDemand::default() };
            if let Some(&id) = self.target_index.get(&Destination::Named(name.clone())) {
                let target = &self.targets[id];
                wanted.rate = target.starts.rate(now);
                wanted.in_flight = target.in_flight;
                let held = target.was_held(now) || (target.in_flight > 0 && target.is_crowded());
                wanted.held_queues =
                    ((target.limit.waiters.len() + target.benches[0].len()) as u32).max(u32::from(held));
            }
            demand.destinations.insert(name.clone(), wanted);
        }
        let queues = self.queues.iter().take(if self.settings.has_limits() { usize::MAX } else { 0 });
        let limited = queues.filter(|(_, queue)| queue.rate_limit.is_some() && queue.len() > 0);
        for (_, queue) in limited.filter(|(_, queue)| self.split.is_shared(&queue.key)) {
            let rate_limit = self.source_limit(&queue.key).unwrap_or_default();
            let held = queue.wait == Some(Wait::RateLimit);
            demand.queues.push((queue.key.clone(), QueueDemand { rate_limit, rate: queue.starts.rate(now), held }));
        }
        demand
    }

    fn apply_rules(&mut self, to_queues: bool, now: Timestamp) {
        for id in 0..self.targets.capacity() {
            if self.targets.contains(id) {
                self.apply_rules_to_target(id, now);
                self.wake(Turn::Limit(id));
            }
        }
        for id in (0..self.queues.capacity()).take_while(|_| to_queues) {
            let Some(queue) = self.queues.get(id) else { continue };
            // Nothing else that a queue can wait for ends here without a gate or a bench calling it.
            let may_go_on = queue.rate_limit.is_some() || queue.wait == Some(Wait::UnknownDestination);
            self.apply_limit_to_queue(id, now);
            if may_go_on {
                self.wake(Turn::Queue(id));
            }
        }
    }

    pub(super) fn apply_rules_to_target(&mut self, id: usize, now: Timestamp) {
        let target = &mut self.targets[id];
        let settings = self.settings.destination(&target.destination);
        target.known = settings.is_some() || !target.destination.is_named();
        let (rate_limit, slots) = settings.map_or((None, None), |settings| {
            let limits = &settings.limits;
            let share = self.split.of_destination(target.destination.name(), limits.max_concurrency.unwrap_or(0));
            (limits.rate.map(|rate| rate.0 * share.rate), limits.max_concurrency.map(|_| share.slots))
        });
        Ceiling::set(&mut target.rate_limit, rate_limit, now);
        target.slots = slots;
    }

    pub(super) fn apply_rules_to_queue(&mut self, id: usize, now: Timestamp) {
        self.queues[id].paused = self.is_paused(&self.queues[id].key);
        self.apply_limit_to_queue(id, now);
    }

    fn apply_limit_to_queue(&mut self, id: usize, now: Timestamp) {
        let key = &self.queues[id].key;
        let rate_limit = self.source_limit(key).map(|rate| rate * self.split.of_queue(key));
        Ceiling::set(&mut self.queues[id].rate_limit, rate_limit, now);
    }

    fn source_limit(&self, key: &QueueKey) -> Option<f64> {
        Some(self.settings.destination(&key.destination)?.limits.rate_for(&key.source)?.0)
    }

    fn is_paused(&self, key: &QueueKey) -> bool {
        !self.pauses.is_empty()
            && Selector::covering(key).iter().chain([&Selector::default()]).any(|pause| self.pauses.contains(pause))
    }
}

//! The split of every limit among the Directors: a pure function of their demand.

use std::collections::{BTreeMap, BTreeSet};

use centrifuge_cluster::home;
use centrifuge_schemas::control::{Demand, DestinationDemand, DestinationShare, QueueDemand, Shares};
use centrifuge_schemas::{Name, QueueKey};

use super::fair::{self, Usage};

/// Bounds each round's messages. When there are more, they take turns.
pub(super) const MAX_SPLIT_QUEUES: usize = 10_000;
/// Such a turn lasts this many of a slot's, so that a queue has time to grow into its part.
pub(super) const SPLIT_QUEUE_TURNS: usize = 5;

/// Both are by Director.
pub(super) type Demands = BTreeMap<String, Demand>;
pub(super) type Split = BTreeMap<String, Shares>;

/// `previous` is the last split that all Directors took. The epochs are left at zero.
pub(super) fn split(demands: &Demands, previous: &Split, turn: usize) -> Split {
    let homes: Vec<String> = demands.iter().filter(|(_, demand)| demand.takes_jobs).map(|(id, _)| id.clone()).collect();
    let mut shares = vec![Shares { homes: homes.clone(), ..Shares::default() }; demands.len()];
    let limited: BTreeSet<&Name> = demands.values().flat_map(|demand| demand.destinations.keys()).collect();
    for name in limited {
        for (shares, share) in shares.iter_mut().zip(split_destination(name, demands, previous, turn)) {
            shares.destinations.insert(name.clone(), share);
        }
    }
    for (queue, parts) in split_queues(demands, previous, &homes, turn) {
        shares.iter_mut().zip(parts).for_each(|(shares, part)| shares.queues.push((queue.clone(), part)));
    }
    demands.keys().cloned().zip(shares).collect()
}

fn split_destination(name: &Name, demands: &Demands, previous: &Split, turn: usize) -> Vec<DestinationShare> {
    let unlimited = DestinationDemand::default();
    let wants: Vec<_> = demands.values().map(|demand| demand.destinations.get(name).unwrap_or(&unlimited)).collect();
    let usages = |used: &dyn Fn(&DestinationDemand) -> f64| -> Vec<Usage> {
        let usage = |(want, demand): (&&DestinationDemand, &Demand)| Usage {
            used: used(want),
            held_queues: want.held_queues,
            open: demand.takes_jobs,
        };
        wants.iter().zip(demands.values()).map(usage).collect()
    };
    let rates = fair::fractions(&usages(&|want| want.rate_limit.map_or(0.0, |limit| want.rate / limit)));
    // While a new config spreads, Directors disagree; the lowest limit suits them all.
    let slots = match wants.iter().filter_map(|want| want.max_concurrency).min() {
        None => vec![0; wants.len()],
        Some(limit) => {
            let granted = |id| Some(previous.get(id)?.destinations.get(name)?.slots);
            let holds = demands.keys().zip(&wants).map(|(id, want)| want.in_flight.max(granted(id).unwrap_or(0)));
            let holds: Vec<u32> = holds.collect();
            let usages = usages(&|want| f64::from(want.in_flight) / f64::from(limit));
            fair::hand_over(limit, &fair::slots(limit, &usages, &holds, turn), &holds)
        }
    };
    rates.into_iter().zip(slots).map(|(rate, slots)| DestinationShare { rate, slots }).collect()
}

/// Every Director's part of each queue that has jobs away from its home.
fn split_queues<'a>(
    demands: &'a Demands,
    previous: &Split,
    homes: &[String],
    turn: usize,
) -> Vec<(&'a QueueKey, Vec<f64>)> {
    let mut queues: BTreeMap<&QueueKey, BTreeMap<&String, Usage>> = BTreeMap::new();
    for (id, demand) in demands {
        for (queue, QueueDemand { rate_limit, rate, held }) in &demand.queues {
            let usage = Usage { used: rate / rate_limit, held_queues: (*held).into(), open: true };
            queues.entry(queue).or_default().insert(id, usage);
        }
    }
    let was_split: BTreeSet<_> =
        previous.values().take(1).flat_map(|shares| &shares.queues).map(|(key, _)| key).collect();
    queues.retain(|queue, usages| {
        let Some(home) = home(queue, homes, String::as_str) else { return true };
        // A home says nothing of a queue until it is split, and may well be busy with it.
        let silent = if was_split.contains(queue) { Usage::default() } else { BUSY };
        usages.entry(home).or_insert(Usage { open: true, ..silent });
        usages.len() > 1
    });
    let split = |(queue, usages): (&'a QueueKey, BTreeMap<_, Usage>)| {
        let parts = fair::fractions(&usages.values().copied().collect::<Vec<_>>());
        let parts: BTreeMap<_, _> = usages.into_keys().zip(parts).collect();
        (queue, demands.keys().map(|id| parts.get(id).copied().unwrap_or(0.0)).collect())
    };
    let mut queues: Vec<_> = queues.into_iter().collect();
    if queues.len() > MAX_SPLIT_QUEUES {
        let first = (turn / SPLIT_QUEUE_TURNS).wrapping_mul(MAX_SPLIT_QUEUES) % queues.len();
        queues.rotate_left(first);
        let reports = demands.values().flat_map(|demand| &demand.queues);
        let held: BTreeSet<_> = reports.filter(|(_, want)| want.held).map(|(queue, _)| queue).collect();
        queues.sort_by_cached_key(|(queue, _)| !held.contains(queue));
    }
    queues.into_iter().take(MAX_SPLIT_QUEUES).map(split).collect()
}

const BUSY: Usage = Usage { used: 1.0, held_queues: 1, open: true };

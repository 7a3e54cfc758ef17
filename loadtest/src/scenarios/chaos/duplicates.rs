//! Which faults the duplicates are owed to.
//!
//! A job is sent again because a fault kept its delivery, or its record's offset, from being written down. So a
//! duplicate is charged to the event that is nearest in time to the job's first delivery. Faults overlap, which makes
//! this an estimate.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use super::schedule::Event;
use crate::Arrival;
use crate::scenarios::Part;

/// For each of `events`, with when it struck: how many duplicates it is charged with.
pub fn charge(events: &[(Instant, Event)], arrivals: &[Arrival]) -> Vec<usize> {
    let (mut delivered, mut counts) = (HashMap::<u64, Instant>::new(), vec![0; events.len()]);
    for arrival in arrivals {
        let Some(job) = arrival.job else { continue };
        if let Some(&last) = delivered.get(&job) {
            let distance = |(at, _): &(Instant, Event)| last.max(*at) - last.min(*at);
            let earlier = events.iter().enumerate().filter(|(_, (at, _))| *at <= arrival.at);
            if let Some((index, _)) = earlier.min_by_key(|(_, event)| distance(event)) {
                counts[index] += 1;
            }
        }
        if arrival.succeeded() {
            delivered.insert(job, arrival.at);
        }
    }
    counts
}

pub fn report(part: &mut Part, events: &[(Instant, Event)], arrivals: &[Arrival]) {
    let mut kinds = BTreeMap::<String, Vec<usize>>::new();
    for ((_, event), count) in events.iter().zip(charge(events, arrivals)) {
        let kind = if event.is_fault() { format!("{event:?}") } else { "Scale, which is no fault".to_owned() };
        kinds.entry(kind).or_default().push(count);
    }
    for (kind, counts) in kinds {
        part.say(format!("duplicates of each {kind}: {counts:?}"));
        part.note(format!("duplicates for each {kind}"), counts.iter().sum::<usize>() as f64 / counts.len() as f64, "");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Role, secs};

    #[test]
    fn a_duplicate_goes_to_the_fault_beside_its_first_delivery_not_to_the_one_before_the_repeat() {
        let start = Instant::now();
        let arrival = |job, second, status| Arrival {
            at: start + secs(second),
            job: Some(job),
            status,
            body_hash: 0,
            key_hash: 0,
        };
        let events = [(start + secs(3), Event::Kill(Role::Ingest)), (start + secs(9), Event::WipeConsul)];
        let arrivals = [arrival(2, 1, 500), arrival(1, 2, 200), arrival(1, 10, 200), arrival(2, 10, 200)];
        assert_eq!(charge(&events, &arrivals), [1, 0]);
    }
}

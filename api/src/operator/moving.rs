//! The jobs that are between Directors, listed as a Director lists its own.

use centrifuge_schemas::QueueKey;
use centrifuge_schemas::control::{DestinationInfo, Listing, QueueInfo, QueueQuery, Wait};

use super::counts::{Count, Waiting};

fn matching<'a>(count: &'a Count, query: &QueueQuery) -> impl Iterator<Item = (&'a QueueKey, &'a Waiting)> + use<'a> {
    let query = QueueQuery { search: query.search.as_deref().map(str::to_lowercase), ..query.clone() };
    count.queues.iter().filter(move |(queue, _)| query.matches(queue, false))
}

fn listing<T>(items: Vec<T>) -> Listing<T> {
    Listing { total: items.len() as u64, items }
}

pub(super) fn queues(count: &Count, query: &QueueQuery) -> Listing<QueueInfo> {
    let describe = |(queue, waiting): (&QueueKey, &Waiting)| QueueInfo {
        source: queue.source.clone(),
        destination: queue.destination.name().clone(),
        length: waiting.jobs,
        in_flight: 0,
        retrying: waiting.retrying,
        oldest_at: Some(waiting.oldest_at),
        waiting: Some(Wait::Moving),
        waiting_until: None,
        failing: false,
        concurrency: 0,
        last_error: None,
    };
    listing(matching(count, query).map(describe).collect())
}

/// One item for each queue; merging adds them up.
pub(super) fn destinations(count: &Count, query: &QueueQuery) -> Listing<DestinationInfo> {
    let describe = |(queue, waiting): (&QueueKey, &Waiting)| DestinationInfo {
        destination: queue.destination.name().clone(),
        queues: 1,
        failing_queues: 0,
        length: waiting.jobs,
        in_flight: 0,
        oldest_at: Some(waiting.oldest_at),
        waiting: Some(Wait::Moving),
        succeeded: 0,
        failed: 0,
        failure_ratio: 0.0,
        last_error: None,
    };
    listing(matching(count, query).map(describe).collect())
}
